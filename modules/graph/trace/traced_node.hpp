#pragma once

#include "graph/trace/tracer.hpp"

namespace gyre::engine {

/// Thrown inside a trace. The reason continues a sentence that begins with the node.
struct Obstacle {
    std::string reason;
};

/// The node that a trace has reached, with what is known of its inputs and outputs.
class TracedNode {
public:
    /// `shortest` is the least length for which the nodes before this one give anything.
    TracedNode(const NodeFacts& entry, const ModelFacts& facts, Trace& trace, const TraceOptions& choices,
               int64_t shortest);

    size_t inputCount() const { return node.inputs.size(); }
    bool has(size_t input) const { return node.input(input) != kNoValue; }
    /// An input of which only the type is read doesn't count as having the axis.
    bool isAlong(size_t input) const { return has(input) && axes.reads(input) && in(input).isAlong(); }
    bool dependsOnLength(size_t input) const { return has(input) && axes.reads(input) && in(input).dependsOnLength(); }
    const AxisFacts& in(size_t input) const { return trace_.values[node.inputs[input]]; }
    const Shape& shape(size_t input) const { return facts_.shape(node.inputs[input]); }
    const WeightPtr& known(size_t input) const { return facts_.values[node.inputs[input]].known; }

    bool gives(size_t output) const { return output < node.outputs.size() && node.outputs[output] != kNoValue; }
    AxisFacts& out(size_t output) { return trace_.values[node.outputs[output]]; }
    const ValueFacts& outputFacts(size_t output) const { return facts_.values[node.outputs[output]]; }

    /// The elements of a known input as functions of the length. The caller answers for what the node does with them.
    std::vector<Size> takeSizes(size_t input);
    /// Refuses the inputs that depend on the length and that nobody has taken.
    void refuseUntakenSizes() const;
    /// Whether two sizes are equal for every length that the model takes.
    bool isEquivalent(const Size& left, const Size& right) const;

    /// "time" or "the batch".
    std::string_view axisName() const { return options.goal == TraceGoal::Batch ? "the batch" : "time"; }
    [[noreturn]] void refuseMixing() const;
    [[noreturn]] void refuseLengthUse() const;
    [[noreturn]] void refuseSelection() const;
    /// For what a stream can do only with buffers, which need a free length.
    void requireFreeTime() const;

    const Node& node;
    const AxisMap& axes;
    const std::optional<Recurrence>& recurrence;
    const TraceOptions& options;
    const int64_t shortestLength;
    NodeTrace result;

private:
    const ModelFacts& facts_;
    Trace& trace_;
    std::vector<bool> isTaken_;
};

/// Follows the length through Shape and the arithmetic on its result. False if the node is not such arithmetic.
bool followSizeArithmetic(TracedNode& node, const NodeEvaluator& evaluate);
/// Passes the axis from the inputs to the outputs by their labels. Whatever has no label must do without it.
void followLabels(TracedNode& node);
/// Refuses the node unless each element of its AxisMap::sizes suits output 0, whose facts are set.
void checkOutputSizes(TracedNode& node);
/// For Slicing and Indexing.
void followSlicing(TracedNode& node, const Slicing& slicing);
void followIndexing(TracedNode& node, const Indexing& indexing);

}  // namespace gyre::engine
