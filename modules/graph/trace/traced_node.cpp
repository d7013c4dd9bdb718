#include "graph/trace/traced_node.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {

TracedNode::TracedNode(const NodeFacts& entry, const ModelFacts& facts, Trace& trace, const TraceOptions& choices,
                       int64_t shortest)
    : node(*entry.node),
      axes(entry.axes),
      recurrence(entry.recurrence),
      options(choices),
      shortestLength(shortest),
      facts_(facts),
      trace_(trace),
      isTaken_(node.inputs.size()) {}

std::vector<Size> TracedNode::takeSizes(size_t input) {
    if (!known(input) || in(input).dependence != Dependence::None) {
        throw Obstacle{fmt::format("is steered by a computed value, so its way with {} is unknown", axisName())};
    }
    isTaken_[input] = true;
    if (dependsOnLength(input)) return in(input).sizes;
    const std::vector<int64_t> integers = facts_.integers(node.inputs[input]);
    std::vector<Size> sizes(integers.begin(), integers.end());
    if (!contains(kFloats, known(input)->type())) return sizes;
    const std::vector<double> reals = known(input)->plain().convertedTo(DataType::Float64).toVector<double>();
    for (size_t k = 0; k < sizes.size(); ++k) {
        if (reals[k] != static_cast<double>(integers[k])) sizes[k] = Size::unknown();
    }
    return sizes;
}

void TracedNode::refuseUntakenSizes() const {
    for (size_t k = 0; k < inputCount(); ++k) {
        if (dependsOnLength(k) && !isTaken_[k]) refuseLengthUse();
    }
}

// Two sizes that grow equally fast may still differ in their rounding, as after a stride and an upsampling. The model
// then takes only the lengths at which they agree.
bool TracedNode::isEquivalent(const Size& left, const Size& right) const {
    if (!left.isKnown() || !right.isKnown() || left.at(options.probe) != right.at(options.probe)) return false;
    return options.goal == TraceGoal::FixedTime || left.rateOver(right) == 1;
}

void TracedNode::refuseMixing() const { throw Obstacle{fmt::format("mixes values across {}", axisName())}; }

void TracedNode::refuseLengthUse() const {
    throw Obstacle{options.goal == TraceGoal::Batch ? "computes with the batch's size"
                                                    : "computes with the sequence's length"};
}

void TracedNode::refuseSelection() const { throw Obstacle{fmt::format("selects by position in {}", axisName())}; }

void TracedNode::requireFreeTime() const {
    if (options.goal == TraceGoal::Batch) refuseMixing();
    if (options.goal == TraceGoal::FreeTime) return;
    throw Obstacle{"reaches across time, which streams only in a model that is exported with a free length"};
}

}  // namespace gyre::engine
