#include "runtime/stream/analysis/input_axes.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {

std::vector<ValueId> TraceSubject::inputValues(std::span<const size_t> positions) const {
    std::vector<ValueId> values;
    for (const size_t input : positions) values.push_back(inputValue(input));
    return values;
}

std::vector<size_t> InputAxes::freeAxes(size_t k) const {
    std::vector<size_t> axes;
    for (size_t axis = 0; axis < shape(k).size(); ++axis) {
        const std::optional<Shape>& declared = port(k).shape;
        if (!declared || (axis < declared->size() && (*declared)[axis] < 0)) axes.push_back(axis);
    }
    return axes;
}

std::vector<AxisChoice> InputAxes::choices(const std::vector<std::vector<size_t>>& candidates) const {
    const auto fitsNames = [&](const AxisChoice& start, size_t axis) {
        for (size_t k = 0; k < start.size(); ++k) {
            if (!agrees(k, start[k], start.size(), axis) || !agrees(start.size(), axis, k, start[k])) return false;
        }
        return true;
    };
    std::vector<AxisChoice> found(1);
    for (size_t k = 0; k < count() && found.size() <= kMostChoices; ++k) {
        std::vector<AxisChoice> longer;
        for (const AxisChoice& start : found) {
            for (const size_t axis : candidates[k]) {
                if (!fitsNames(start, axis)) continue;
                longer.push_back(start);
                longer.back().push_back(axis);
            }
        }
        found = std::move(longer);
    }
    if (found.size() <= kMostChoices) std::erase(found, AxisChoice(count(), kNoPosition));
    return found;
}

/// Whether input `other` has no axis of the name that `axis` has in input `k`, or has chosen that axis.
bool InputAxes::agrees(size_t k, size_t axis, size_t other, size_t otherAxis) const {
    if (axis >= port(k).axisNames.size() || port(k).axisNames[axis].empty()) return true;
    const std::vector<std::string>& names = port(other).axisNames;
    const auto same = std::ranges::find(names, port(k).axisNames[axis]);
    return same == names.end() || static_cast<size_t>(same - names.begin()) == otherAxis;
}

int64_t InputAxes::commonLength(const AxisChoice& choice) const {
    int64_t length = 0;
    for (size_t k = 0; k < count(); ++k) {
        if (choice[k] != kNoPosition) length = std::gcd(length, shape(k)[choice[k]]);
    }
    return length;
}

TraceSubject InputAxes::resized(const AxisChoice& choice, int64_t from, int64_t to) const {
    TraceSubject subject = subject_;
    for (size_t k = 0; k < count(); ++k) {
        if (choice[k] == kNoPosition) continue;
        TensorSpec& spec = subject.inputs[inputs_[k]].spec;
        Shape sizes = spec.shape;
        sizes[choice[k]] = checkedMultiply(sizes[choice[k]] / from, to);
        spec = TensorSpec(spec.type, sizes);
    }
    return subject;
}

std::vector<AxisFacts> InputAxes::traced(const AxisChoice& choice, int64_t length) const {
    std::vector<AxisFacts> facts(subject_.inputs.size());
    for (size_t k = 0; k < count(); ++k) {
        facts[inputs_[k]] = choice[k] == kNoPosition ? AxisFacts{Dependence::Latest}
                                                     : AxisFacts{Dependence::Along, choice[k], 1,
                                                                 Size::proportional(shape(k)[choice[k]] / length)};
    }
    return facts;
}

}  // namespace gyre::engine
