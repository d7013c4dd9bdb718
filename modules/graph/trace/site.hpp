#pragma once

#include "graph/trace/tracer.hpp"

#include <optional>

namespace gyre::engine {

/// Thrown inside a trace. The reason continues a sentence that begins with the node.
struct Obstacle {
    std::string reason;
};

/// An integer that grows in a straight line with the number of parts.
struct Size {
    bool is(int64_t constant) const { return slope == 0 && value == constant; }

    int64_t value = 0;
    int64_t slope = 0;
};

/// A label for each axis of a tensor. Axes of one label run in step: each index of an output's is computed in the same
/// way, from that index alone of the inputs'. An input of size 1 there is broadcast.
using Labels = Shape;
inline constexpr int64_t kMixed = -1;

/// first, first + 1 ...
Labels countedLabels(size_t rank, int64_t first = 0);

/// A node that a trace has reached, as the rules see it.
class Site {
public:
    /// A skipped input is null. The outputs have their shapes, and get the rest from the rules.
    Site(const Node& source, const TraceOptions& choices, std::vector<const Fact*> inputs, std::vector<Fact> outputs);

    bool has(size_t input) const { return input < in.size() && in[input] != nullptr; }
    bool isAlong(size_t input) const { return has(input) && in[input]->dependence == Dependence::Along; }
    bool isSloped(size_t input) const { return has(input) && !in[input]->slopes.empty(); }
    bool tracesTime() const { return !options.carriers.empty(); }
    const Shape& shape(size_t input) const { return in[input]->spec.shape; }
    size_t rank(size_t input) const { return shape(input).size(); }
    size_t outputRank() const { return out[0].spec.rank(); }

    int64_t integer(std::string_view attribute, int64_t fallback) const;
    std::string_view text(std::string_view attribute, std::string_view fallback) const;
    /// The attribute, or else the input, or else nothing. The input must be known and constant.
    std::vector<int64_t> ints(std::string_view attribute, size_t input = ~size_t{0}) const;
    /// The same, but its values may grow with the axis, and the rule then answers for what they do.
    std::vector<Size> sizes(std::string_view attribute, size_t input);
    std::vector<double> numbers(size_t input) const;

    /// Whether a size is that of an axis of this size which holds the parts, for any number of them.
    bool isSizeOfAxis(Size size, int64_t axisSize) const;
    bool isProportional(Size size) const { return size.slope > 0 && isSizeOfAxis(size, size.value); }

    /// Passes the axis from the inputs to the outputs. Whatever has no labels must do without it.
    void follow(const std::vector<Labels>& inputLabels, const std::vector<Labels>& outputLabels);
    /// For a node that selects the end of input 0's axis.
    void giveLatest();
    /// Refuses the inputs that the rule didn't answer for.
    void finish() const;

    [[noreturn]] void refuseMixing() const;
    [[noreturn]] void refuseSizeUse() const;
    /// "time" or "the batch".
    std::string_view axisName() const { return tracesTime() ? "time" : "the batch"; }

    const Node& node;
    const TraceOptions& options;
    std::vector<const Fact*> in;
    std::vector<Fact> out;

private:
    void expectInStep(size_t input, const Labels& labels, const Fact& leader, int64_t label) const;

    std::vector<bool> slopesAnswered_;
};

}  // namespace gyre::engine
