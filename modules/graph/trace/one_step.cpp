#include "graph/trace/one_step.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr std::string_view kMixes = "mixes values across time";

/// How a value that has no axis of time came from one that has.
enum class Selection : uint8_t { None, First, Last };

struct Marks {
    AxisMask axes = 0;
    Selection selection = Selection::None;
    /// A Reshape may have merged time into another axis, from which a later Reshape may take it again.
    bool hidesTime = false;
    /// It is computed from the shape of a value with an axis of time.
    bool isMeasured = false;
    /// It is computed from an element of such a shape that is 1, and so may be the length.
    bool followsLength = false;
};

bool includes(AxisMask mask, size_t axis) { return axis < Shape::kMaxRank && (mask >> axis & 1) != 0; }

/// Whether a node that makes one position of `size` positions along an axis would give others for longer frames. Unless
/// the axis is certain to become the steps, a reduction or a window over a whole picture doesn't count.
bool shortens(const AxisMap& axes, size_t axis, int64_t size, bool isCertain) {
    const SlidingWindow* window = axes.windowAlong(axis);
    const bool framesEvenly =
        window != nullptr && window->span == size && window->stride == size && window->padBefore == 0;
    const bool isOnLine = axes.as<Slicing>() != nullptr || (window != nullptr && axes.outputs[0].size() <= 3);
    return size > 1 && !framesEvenly && (isCertain || isOnLine);
}

class OneStepTracer {
public:
    OneStepTracer(const ModelFacts& facts, std::span<const Node* const> carried)
        : facts_(facts), carried_(carried), marks_(facts.values.size()) {}

    OneStepTrace trace(const Graph& graph, std::span<const AxisMask> inputs) && {
        for (size_t k = 0; k < inputs.size(); ++k) marks_[graph.inputs[k].value].axes = inputs[k];
        for (const NodeFacts& entry : facts_.nodes) {
            if (!entry.isNested) visit(entry);
        }
        for (const Marks& marks : marks_) trace_.masks.push_back(marks.axes);
        return std::move(trace_);
    }

private:
    Marks marksOf(ValueId value) const { return value == kNoValue ? Marks() : marks_[value]; }

    void refuse(const Node& node, std::string_view reason) {
        if (trace_.obstacle.empty()) trace_.obstacle = fmt::format("{} {}", describe(node), reason);
    }

    /// An axis that has grown beyond size 1 was broadcast, and so is not time.
    void addAxes(const Node& node, size_t output, AxisMask axes) {
        if (output >= node.outputs.size() || node.outputs[output] == kNoValue) return;
        marks_[node.outputs[output]].axes |= axes & unitAxes(facts_.shape(node.outputs[output]));
    }

    Marks marksOfInputs(const NodeFacts& entry) const {
        Marks all;
        const auto note = [&](ValueId value) {
            const Marks marks = marksOf(value);
            all = {all.axes | marks.axes, std::max(all.selection, marks.selection), all.hidesTime || marks.hidesTime,
                   all.isMeasured || marks.isMeasured, all.followsLength || marks.followsLength};
        };
        for (size_t k = 0; k < entry.node->inputs.size(); ++k) {
            if (entry.axes.reads(k)) note(entry.node->inputs[k]);
        }
        std::ranges::for_each(entry.node->captures, note);
        return all;
    }

    /// Everything but the axes.
    Marks marksOfOutput(const NodeFacts& entry, ValueId output, const Marks& all) const {
        const bool hasTime = all.axes != 0 || all.hidesTime;
        const bool measures = entry.axes.as<Measuring>() != nullptr;
        if (hasTime && !measures) return {0, all.selection, all.hidesTime || entry.axes.as<Regrouping>() != nullptr};
        const bool isMeasured = measures ? hasTime : all.isMeasured;
        const bool isNumber = facts_.values[output].known && facts_.spec(output).total() == 1;
        return {.selection = measures ? Selection::None : all.selection,
                .isMeasured = isMeasured,
                .followsLength =
                    isMeasured && isNumber && ((all.followsLength && !measures) || facts_.integers(output)[0] == 1)};
    }

    void visit(const NodeFacts& entry) {
        const Node& node = *entry.node;
        const Marks all = marksOfInputs(entry);
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            if (node.outputs[k] == kNoValue) continue;
            marks_[node.outputs[k]] = entry.branch != nullptr ? marks_[entry.branch->outputs[k].value]
                                                              : marksOfOutput(entry, node.outputs[k], all);
        }
        if (entry.branch != nullptr || entry.axes.as<Measuring>() != nullptr) return;
        if (std::ranges::count(carried_, &node) > 0) return visitRecurrent(entry, all);
        if (all.followsLength && usesLength(entry, all)) refuse(node, "computes with the sequence's length");
        if (entry.axes.as<Regrouping>() != nullptr && (all.axes != 0 || all.hidesTime))
            return addAxes(node, 0, ~AxisMask{0});
        if (all.axes == 0) return;
        if (all.selection != Selection::None) refuse(node, "applies to every step a value that is taken from one step");
        if (!entry.hasShapes) return refuse(node, "depends on data for its shapes, so its way with time is unknown");
        for (size_t k = 0; k < node.inputs.size(); ++k) {
            for (size_t axis = 0; axis < Shape::kMaxRank && entry.axes.reads(k); ++axis) {
                if (includes(marksOf(node.inputs[k]).axes, axis)) follow(entry, k, axis);
            }
        }
    }

    /// Whether the node counts up to the length, cuts a table to it, or applies it to data. Other uses are for shapes.
    bool usesLength(const NodeFacts& entry, const Marks& all) const {
        const Node& node = *entry.node;
        if (entry.axes.as<Counting>() != nullptr) return true;
        if (const auto* slicing = entry.axes.as<Slicing>()) {
            const Marks data = marksOf(node.inputs[0]);
            return marksOf(node.input(slicing->endsInput)).followsLength && !data.isMeasured && data.axes == 0;
        }
        for (size_t k = 0; k < std::min(node.inputs.size(), entry.axes.inputs.size()); ++k) {
            if (marksOf(node.inputs[k]).followsLength && (all.axes != 0 || all.hidesTime)) return true;
        }
        return false;
    }

    void visitRecurrent(const NodeFacts& entry, const Marks& all) {
        const Node& node = *entry.node;
        const Recurrence& recurrence = *entry.recurrence;
        if (all.selection == Selection::Last) refuse(node, "sees only the last step");
        const ValueId x = node.inputs[recurrence.inputs[0].position];
        const size_t steps = resolveAxis(recurrence.inputs[0].stepAxis, facts_.spec(x).rank());
        trace_.reachesSteps = trace_.reachesSteps || includes(marks_[x].axes, steps);
        for (const auto& [output, axis] : recurrence.outputs) {
            if (output >= node.outputs.size() || node.outputs[output] == kNoValue) continue;
            marks_[node.outputs[output]] = {1U << resolveAxis(axis, facts_.spec(node.outputs[output]).rank())};
        }
        for (const Recurrence::State& state : recurrence.states) {
            if (state.finalOutput >= node.outputs.size() || node.outputs[state.finalOutput] == kNoValue) continue;
            marks_[node.outputs[state.finalOutput]] = {.selection = Selection::Last};
        }
    }

    /// True if the node selects from the axis or keeps all of it.
    bool followSelection(const NodeFacts& entry, size_t axis) {
        const Node& node = *entry.node;
        const auto select = [&](int64_t index) {
            marks_[node.outputs[0]].selection = index < 0 ? Selection::Last : Selection::First;
            return true;
        };
        const auto* indexing = entry.axes.as<Indexing>();
        if (indexing != nullptr && indexing->tupleSize == 0 && indexing->firstAxis == axis) {
            const ValueId indices = node.inputs[1];
            return facts_.values[indices].known && facts_.shape(indices).total() == 1 &&
                   select(facts_.integers(indices)[0]);
        }
        const auto* slicing = entry.axes.as<Slicing>();
        if (slicing == nullptr) return false;
        const auto range = std::ranges::find(slicing->ranges, axis, &Slicing::Range::axis);
        if (range == slicing->ranges.end() || range->step != 1 || facts_.shape(node.outputs[0])[axis] != 1)
            return false;
        if (range->start == -1) return select(-1);
        addAxes(node, 0, 1U << axis);
        return range->start == 0;
    }

    void follow(const NodeFacts& entry, size_t input, size_t axis) {
        const Node& node = *entry.node;
        if (input == 0 && followSelection(entry, axis)) return;
        const int64_t label = entry.axes.inputLabel(input, axis);
        const bool isInTriangle =
            entry.axes.as<Triangle>() != nullptr && axis + 2 >= facts_.spec(node.inputs[0]).rank();
        bool isKept = false;
        for (size_t k = 0; k < node.outputs.size() && !isInTriangle; ++k) {
            const size_t place = entry.axes.outputAxis(k, label);
            isKept = isKept || place != kNoPosition;
            if (place != kNoPosition) addAxes(node, k, 1U << place);
        }
        const bool isSqueezed = label != kMixed && entry.axes.moves(input);
        if (isKept || isSqueezed || isSummedWithWeights(entry, label)) return;
        refuse(node, kMixes);
        // The trace goes on, to learn whether this axis is the one that becomes the steps.
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            if (node.outputs[k] == kNoValue) continue;
            const bool keepsRank = facts_.spec(node.outputs[k]).rank() == facts_.spec(node.inputs[input]).rank();
            marks_[node.outputs[k]].axes |= keepsRank ? 1U << axis : unitAxes(facts_.shape(node.outputs[k]));
        }
    }

    /// An axis that a product or a convolution sums against weights holds features.
    bool isSummedWithWeights(const NodeFacts& entry, int64_t label) const {
        for (size_t k = 0; k < std::min(entry.node->inputs.size(), entry.axes.inputs.size()); ++k) {
            const size_t axis = axisLabelled(entry.axes.inputs[k], label);
            if (axis != kNoPosition && !includes(marksOf(entry.node->inputs[k]).axes, axis)) return true;
        }
        return false;
    }

    const ModelFacts& facts_;
    std::span<const Node* const> carried_;
    std::vector<Marks> marks_;
    OneStepTrace trace_;
};

}  // namespace

AxisMask unitAxes(const Shape& shape) {
    AxisMask mask = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) mask |= shape[axis] == 1 ? 1U << axis : 0;
    return mask;
}

const Node* findShorteningNode(const ModelFacts& facts, const NodeFacts& recurrent) {
    ValueId value = recurrent.node->inputs[recurrent.recurrence->inputs[0].position];
    AxisMask axes = 1U << resolveAxis(recurrent.recurrence->inputs[0].stepAxis, facts.spec(value).rank());
    bool isCertain = true;
    for (auto entry = facts.nodes.rbegin(); entry != facts.nodes.rend(); ++entry) {
        const Node& node = *entry->node;
        const auto output = static_cast<size_t>(std::ranges::find(node.outputs, value) - node.outputs.begin());
        if (output == node.outputs.size()) continue;
        const auto data = std::ranges::find_if(
            node.inputs, [&](ValueId input) { return input != kNoValue && !facts.values[input].known; });
        if (data == node.inputs.end()) break;
        const Shape& before = facts.shape(*data);
        AxisMask sources = entry->axes.as<Regrouping>() != nullptr ? unitAxes(before) : 0;
        isCertain = isCertain && entry->axes.as<Regrouping>() == nullptr;
        for (size_t axis = 0; axis < before.size(); ++axis) {
            const int64_t label = entry->axes.inputLabel(static_cast<size_t>(data - node.inputs.begin()), axis);
            if (includes(axes, entry->axes.outputAxis(output, label))) sources |= 1U << axis;
            const bool keepsPlace =
                before.size() == facts.spec(value).rank() || entry->axes.windowAlong(axis) != nullptr;
            const bool staysInPlace = label == kMixed && includes(axes, axis) && keepsPlace;
            if (staysInPlace && !entry->axes.outputs.empty() && shortens(entry->axes, axis, before[axis], isCertain))
                return &node;
            if (staysInPlace && before[axis] == 1) sources |= 1U << axis;
        }
        std::tie(value, axes) = std::pair(*data, sources);
    }
    return nullptr;
}

OneStepTrace traceOneStep(const Model& model, const ModelFacts& facts, std::span<const AxisMask> inputs,
                          std::span<const Node* const> carried) {
    return OneStepTracer(facts, carried).trace(model.graph, inputs);
}

}  // namespace gyre::engine
