// Follows the axis through the operators that select positions: Slice, Gather and their kin.

#include "graph/trace/traced_node.hpp"

#include <algorithm>
#include <limits>

namespace gyre::engine {
namespace {

/// A slice from the start that ends beyond this is taken for a limit on the length, which a stream can't know of.
constexpr int64_t kMostFirstPositions = 64;

struct Bounds {
    size_t axis;
    Size start;
    Size end;
    int64_t step;
};

std::vector<Bounds> boundsOf(TracedNode& node, const Slicing& slicing) {
    std::vector<Bounds> bounds;
    for (const Slicing::Range& range : slicing.ranges)
        bounds.push_back({range.axis, range.start, range.end, range.step});
    for (const auto& [input, bound] :
         {std::pair(slicing.startsInput, &Bounds::start), {slicing.endsInput, &Bounds::end}}) {
        if (!node.has(input)) continue;
        const std::vector<Size> sizes = node.takeSizes(input);
        for (size_t k = 0; k < bounds.size(); ++k) bounds[k].*bound = sizes[k];
    }
    return bounds;
}

bool isLastIndex(const TracedNode& node, const Size& index) {
    const Size& length = node.in(0).length;
    return index == -1 ||
           (node.options.goal == TraceGoal::FixedTime ? node.isEquivalent(index, length - 1) : index == length - 1);
}

/// The index at which a slice of input 0's axis ends, counted from the start. A constant may lie beyond the length.
Size endOf(const TracedNode& node, const Size& end) {
    const Size& length = node.in(0).length;
    if (!end.isConstant()) return Size::min(end, length, node.shortestLength);
    // Exporters write an open end as the largest int32 or int64.
    const int64_t open = node.options.goal == TraceGoal::FixedTime ? length.at(node.options.probe) * node.in(0).outer
                                                                   : std::numeric_limits<int32_t>::max();
    return end.at(0) >= open ? length : end.at(0) < 0 ? length + end : end;
}

bool keepsAll(const TracedNode& node, const Bounds& bounds) {
    const AxisFacts& input = node.in(0);
    const bool reachesEnd = endOf(node, bounds.end) == input.length || bounds.end == input.length * input.outer;
    const bool cutsRuns = input.outer != 1 && !bounds.end.isConstant() && bounds.end != input.length * input.outer;
    return bounds.start == 0 && bounds.step == 1 && reachesEnd && !cutsRuns;
}

void giveLast(TracedNode& node) {
    if (node.options.goal == TraceGoal::Batch || node.in(0).outer != 1 || node.in(0).hasKeys()) node.refuseSelection();
    node.result = {Treatment::Last, node.in(0).length};
    node.out(0) = {.dependence = Dependence::Latest};
}

/// For a node that reads no more than the first `count` positions.
void giveFirst(TracedNode& node, int64_t count) {
    const AxisFacts& input = node.in(0);
    if (node.options.goal != TraceGoal::FreeTime || input.outer != 1 || input.hasKeys() || count < 1 ||
        count > std::min(kMostFirstPositions, input.length.at(node.options.probe))) {
        node.refuseSelection();
    }
    node.result = {Treatment::First, 1, {.axis = input.axis, .span = count}};
    node.out(0) = {.dependence = Dependence::First};
}

void sliceAxis(TracedNode& node, const Bounds& bounds) {
    const AxisFacts& input = node.in(0);
    const Size end = endOf(node, bounds.end);
    if (bounds.step < 1 || input.outer != 1 || input.hasKeys() || !end.isKnown()) node.refuseSelection();
    // Where a fixed length makes the last index a constant, an open end would mean all from that index on.
    const bool isOpenRange = bounds.start.isConstant() && bounds.start.at(0) >= 0 && bounds.end != bounds.start + 1;
    if (isLastIndex(node, bounds.start) && end == input.length && !isOpenRange) return giveLast(node);
    if (!bounds.start.isConstant() || bounds.start.at(0) < 0) node.refuseSelection();
    if (end.isConstant()) return giveFirst(node, end.at(0));
    if (node.options.goal == TraceGoal::Batch || !end.grows()) node.refuseSelection();
    node.requireFreeTime();
    const Size kept = (end - bounds.start + (bounds.step - 1)).dividedBy(bounds.step);
    node.result = {
        Treatment::Window, kept, {.axis = input.axis, .stride = bounds.step, .padBefore = -bounds.start.at(0)}};
    node.out(0) = {Dependence::Along, input.axis, 1, kept};
}

/// The axes that are cut to the length become the traced axis, beside the one that input 0 may have already. Of two
/// such axes, the later one counts keys.
void sliceTable(TracedNode& node, const std::vector<Bounds>& cuts) {
    const AxisFacts& input = node.in(0);
    if (node.options.goal == TraceGoal::Batch || cuts.empty() || input.hasKeys() || input.outer != 1)
        node.refuseLengthUse();
    node.requireFreeTime();
    const Size length = input.isAlong() ? input.length : cuts[0].end - cuts[0].start;
    std::vector<size_t> axes(input.isAlong() ? 1 : 0, input.axis);
    for (const Bounds& cut : cuts) {
        const bool countsUp = cut.step == 1 && cut.start.isConstant() && cut.start.at(0) >= 0 && cut.end.grows();
        if (!countsUp || cut.end - cut.start != length || axes.size() == 2) node.refuseLengthUse();
        axes.push_back(cut.axis);
    }
    std::ranges::sort(axes);
    const size_t keyAxis = axes.size() == 2 ? axes[1] : kNoPosition;
    node.result = {.treatment = Treatment::Table,
                   .ticks = length,
                   .keyInputs = input.isAlong() && input.axis == keyAxis ? 1U : 0U};
    const Origin origin = input.dependence == Dependence::None ? Origin::Positions : Origin::Data;
    node.out(0) = {Dependence::Along, axes[0], 1, length, origin, keyAxis};
}

/// Whether each index into the traced axis of input 0 is that of the position at which it lies in input 1.
bool looksUpOwnPosition(const TracedNode& node, const Indexing& indexing) {
    const AxisFacts& indices = node.in(1);
    if (!node.isAlong(1) || indices.origin != Origin::PositionCopies || !node.known(1)) return false;
    if (indices.hasKeys() || indices.outer != 1 || !node.isEquivalent(indices.length, node.in(0).length)) return false;
    const Shape& shape = node.shape(1);
    const int64_t inner = totalOf(shape, indices.axis + 1, shape.size());
    const auto tuple = static_cast<int64_t>(std::max<size_t>(indexing.tupleSize, 1));
    const auto values = node.known(1)->plain().convertedTo(DataType::Int64).toVector<int64_t>();
    for (int64_t k = 0; k < std::ssize(values); ++k) {
        const bool addressesAxis = static_cast<size_t>(k % tuple) + indexing.firstAxis == node.in(0).axis;
        if (addressesAxis && values[k] != k / inner % shape[indices.axis]) return false;
    }
    return shape[indices.axis] > 1;
}

}  // namespace

void followSlicing(TracedNode& node, const Slicing& slicing) {
    const AxisFacts& input = node.in(0);
    std::vector<Bounds> ofTime;
    std::vector<Bounds> toLength;
    for (const Bounds& bounds : boundsOf(node, slicing)) {
        const bool isTraced = input.isAlong() && (bounds.axis == input.axis || bounds.axis == input.keyAxis);
        if (isTraced && !keepsAll(node, bounds)) ofTime.push_back(bounds);
        if (!isTraced && !(bounds.start.isConstant() && bounds.end.isConstant())) toLength.push_back(bounds);
    }
    if (!ofTime.empty() && !toLength.empty()) node.refuseLengthUse();
    if (!ofTime.empty()) return sliceAxis(node, ofTime[0]);
    if (!input.isAlong() || !toLength.empty()) return sliceTable(node, toLength);
    node.result = {Treatment::Pointwise, input.length};
    node.out(0) = input;
}

void followIndexing(TracedNode& node, const Indexing& indexing) {
    const AxisFacts& input = node.in(0);
    const bool addressesAxis = input.isAlong() && input.axis >= indexing.firstAxis &&
                               input.axis < indexing.firstAxis + std::max<size_t>(indexing.tupleSize, 1);
    if (!addressesAxis) return followLabels(node);
    if (node.options.goal == TraceGoal::FreeTime && !input.hasKeys() && input.outer == 1 &&
        looksUpOwnPosition(node, indexing)) {
        node.result = {Treatment::Lookup, input.length};
        const size_t axis = node.axes.outputAxis(0, node.axes.inputLabel(1, node.in(1).axis));
        node.out(0) = {Dependence::Along, axis, 1, input.length, std::max(input.origin, Origin::Positions)};
        return;
    }
    if (indexing.tupleSize != 0 || !node.known(1) || node.in(1).dependence != Dependence::None) node.refuseSelection();
    const std::vector<Size> indices = node.takeSizes(1);
    if (std::ranges::all_of(indices, [&](const Size& index) { return isLastIndex(node, index); }))
        return giveLast(node);
    int64_t count = 0;
    for (const Size& index : indices) {
        if (!index.isConstant() || index.at(0) < 0) node.refuseSelection();
        count = std::max(count, index.at(0) + 1);
    }
    giveFirst(node, count);
}

}  // namespace gyre::engine
