// Asking for a tensor keeps the passes from fusing it away. So the search first asks for all tensors, which finds a
// difference that doesn't depend on fusion. If nothing differs then, it bisects for the shortest start of the graph
// that has to stay fused for the difference to show.

#include "check/first_difference.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

/// Each refusal has planned the model once, so this bounds the time for a model that refuses nearly every tensor.
constexpr int kMostRefusals = 256;

struct Search {
    /// The first difference in names[begin, end). A request that is refused, or too large, is made again in halves.
    std::optional<Comparison> scan(std::size_t begin, std::size_t end) {
        if (refusals >= kMostRefusals) return std::nullopt;
        try {
            const std::vector<std::string> asked(names.data() + begin, names.data() + end);
            const std::vector<Comparison> results = compareRuns(tested, reference, asked, tolerance);
            const auto found = std::ranges::find(results, false, &Comparison::agrees);
            return found != results.end() ? std::optional(*found) : std::nullopt;
        } catch (const CancelledError&) {
            throw;
        } catch (const Error&) {
            ++refusals;
        }
        if (end - begin == 1) return std::nullopt;
        const std::size_t middle = (begin + end) / 2;
        const std::optional<Comparison> early = scan(begin, middle);
        return early ? early : scan(middle, end);
    }

    const Runner& tested;
    const Runner& reference;
    const std::vector<std::string>& names;
    Tolerance tolerance;
    int refusals = 0;
};

}  // namespace

std::vector<Comparison> compareRuns(const Runner& tested, const Runner& reference,
                                    const std::vector<std::string>& names, Tolerance tolerance) {
    const std::vector<Tensor> tensors = tested(names);
    const std::vector<Tensor> rights = reference(names);
    std::vector<Comparison> results;
    for (std::size_t k = 0; k < names.size(); ++k) {
        if (isAbsent(tensors[k]) || isAbsent(rights[k])) continue;
        results.push_back(compare(names[k], tensors[k], rights[k], tolerance));
    }
    return results;
}

std::optional<Comparison> findFirstDifference(const Runner& tested, const Runner& reference,
                                              const std::vector<std::string>& names, Tolerance tolerance) {
    if (names.empty()) return std::nullopt;
    Search search{tested, reference, names, tolerance};
    std::optional<Comparison> first = search.scan(0, names.size());
    if (first) return first;
    for (std::size_t agreeing = 0, differing = names.size(); differing - agreeing > 1;) {
        const std::size_t middle = (agreeing + differing) / 2;
        const std::optional<Comparison> found = search.scan(middle, names.size());
        (found ? differing : agreeing) = middle;
        if (found) first = found;
    }
    return first;
}

}  // namespace gyre::command
