#include "graph/trace/tracer.hpp"

#include "graph/trace/traced_node.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {
namespace {

/// For the nodes whose other inputs are weights and settings.
void refuseOtherInputsAlong(const TracedNode& node, size_t except) {
    for (size_t k = 0; k < node.inputCount(); ++k) {
        if (k != except && node.isAlong(k)) node.refuseMixing();
    }
}

/// The padding at the end of a window, which may be computed from the length as long as it stays bounded.
Size padAfterOf(TracedNode& node, const SlidingWindow& window) {
    const auto [input, element] = window.padAfterSource;
    if (!node.dependsOnLength(input)) return window.padAfter;
    const std::vector<Size> amounts = node.takeSizes(input);
    for (size_t k = 0; k < amounts.size(); ++k) {
        if (k == element ? !amounts[k].isKnown() || amounts[k].gain() != 0 : !amounts[k].isConstant())
            node.refuseLengthUse();
    }
    return amounts[element];
}

void followWindow(TracedNode& node, const SlidingWindow& window) {
    const AxisFacts& input = node.in(0);
    refuseOtherInputsAlong(node, 0);
    const Size after = padAfterOf(node, window);
    const bool isPointwise = window.isPointwise() && after == 0;
    if (input.hasKeys() || (input.outer != 1 && !isPointwise)) node.refuseMixing();
    if (!isPointwise) node.requireFreeTime();
    if (window.border == Border::Wrap) throw Obstacle{"wraps around from one end of time to the other"};
    if (window.border != Border::Constant && (window.padBefore < 0 || !after.staysAtLeast(0, 0))) node.refuseMixing();

    const Size ticks = (input.length + after + (window.padBefore - window.span)).dividedBy(window.stride) + 1;
    node.result = {isPointwise ? Treatment::Pointwise : Treatment::Window, ticks, window, after.highest()};
    const Size length = ticks * window.upsampling - (window.cropBefore + window.cropAfter);
    node.out(0) = {Dependence::Along, window.axis, input.outer, length};
    checkOutputSizes(node);
}

/// The axis of the result into which the traced axis goes.
size_t regroupedAxis(TracedNode& node, const Regrouping& regrouping) {
    const AxisFacts& input = node.in(0);
    const Shape& result = node.outputFacts(0).spec.shape;
    if (node.options.goal == TraceGoal::FixedTime) {
        // The axis whose positions span the same elements of the row-major order as the parts of the traced one.
        const int64_t outer = totalOf(node.shape(0), 0, input.axis) * input.outer;
        for (size_t axis = 0; axis < result.size(); ++axis) {
            if (totalOf(result, 0, axis + 1) % (outer * node.options.probe) == 0) return axis;
        }
    } else if (node.dependsOnLength(node.axes.sizes.input)) {
        const std::vector<Size> sizes = node.takeSizes(node.axes.sizes.input);
        return static_cast<size_t>(std::ranges::find_if_not(sizes, &Size::isConstant) - sizes.begin());
    } else if (regrouping.growsInto[input.axis] != kMixed) {
        return static_cast<size_t>(regrouping.growsInto[input.axis]);
    }
    node.refuseMixing();
}

void followRegrouping(TracedNode& node, const Regrouping& regrouping) {
    if (!node.isAlong(0)) node.refuseLengthUse();
    refuseOtherInputsAlong(node, 0);
    const AxisFacts& input = node.in(0);
    const Shape& from = node.shape(0);
    const Shape& to = node.outputFacts(0).spec.shape;
    if (to.total() == 0) node.refuseMixing();
    node.result = {Treatment::Pointwise, input.length};
    AxisFacts& output = node.out(0);
    output = input;
    if (input.hasKeys()) {
        // Only the axes before those of the queries and keys may change, as where heads join the batch.
        const size_t kept = from.size() - std::min(input.axis, input.keyAxis);
        if (kept > to.size() || !std::equal(from.end() - kept, from.end(), to.end() - kept)) node.refuseMixing();
        output.axis += to.size() - from.size();
        output.keyAxis += to.size() - from.size();
        return checkOutputSizes(node);
    }

    output.axis = regroupedAxis(node, regrouping);
    const int64_t before = totalOf(from, 0, input.axis) * input.outer;
    if (before % totalOf(to, 0, output.axis) != 0) node.refuseMixing();
    output.outer = before / totalOf(to, 0, output.axis);
    const int64_t inputRow = totalOf(from, input.axis + 1, from.size());
    const int64_t outputRow = totalOf(to, output.axis + 1, to.size());
    const int64_t common = std::gcd(inputRow, outputRow);
    node.result.ticks = input.length.dividedBy(outputRow / common);
    output.length = node.result.ticks * (inputRow / common);
    if (output.length.period() > input.length.period()) node.requireFreeTime();
    if (inputRow != outputRow || output.outer != input.outer) output.origin = Origin::Data;
    checkOutputSizes(node);
}

void followJoining(TracedNode& node, size_t along) {
    const AxisFacts& input = node.in(along);
    refuseOtherInputsAlong(node, along);
    if (input.outer != 1 || input.hasKeys()) node.refuseMixing();
    node.requireFreeTime();
    for (size_t k = 0; k < along; ++k) {
        if (node.in(k).dependence == Dependence::Latest)
            throw Obstacle{"puts the end of the sequence before its start"};
    }
    node.result = {Treatment::Join, input.length};
    const int64_t added = node.outputFacts(0).spec.shape[input.axis] - node.shape(along)[input.axis];
    node.out(0) = {Dependence::Along, input.axis, 1, input.length + added};
}

void followCounting(TracedNode& node) {
    const Size start = node.takeSizes(0)[0];
    const Size limit = node.takeSizes(1)[0];
    const Size step = node.takeSizes(2)[0];
    if (node.options.goal == TraceGoal::Batch || !start.isConstant() || !step.isConstant()) node.refuseLengthUse();
    node.requireFreeTime();
    const Size count = (limit - start + step - 1).dividedBy(step.at(0));
    node.result = {Treatment::Count, count};
    node.out(0) = {Dependence::Along, 0, 1, count,
                   start == 0 && step == 1 ? Origin::PositionCopies : Origin::Positions};
}

void followAccumulation(TracedNode& node) {
    const AxisFacts& input = node.in(0);
    if (input.outer != 1 || input.hasKeys()) node.refuseMixing();
    node.requireFreeTime();
    node.result = {Treatment::Accumulate, input.length};
    node.out(0) = {Dependence::Along, input.axis, 1, input.length};
}

void followTriangle(TracedNode& node) {
    followLabels(node);
    const AxisFacts& input = node.in(0);
    const size_t rows = node.shape(0).size() - 2;
    if (input.axis < rows && (!input.hasKeys() || input.keyAxis < rows)) return;
    if (input.axis != rows || input.keyAxis != rows + 1) node.refuseMixing();
    node.result.treatment = Treatment::Triangle;
    node.out(0).origin = std::max(input.origin, Origin::Positions);
}

bool isOnSteps(const TracedNode& node, const Recurrence::Sequence& sequence) {
    const size_t k = sequence.position;
    return node.isAlong(k) && node.in(k).axis == resolveAxis(sequence.stepAxis, node.shape(k).size());
}

void checkCanContinue(TracedNode& node, const Size& steps) {
    const Recurrence& recurrence = *node.recurrence;
    const std::span<const std::string> names = node.options.carriedNames;
    if (!recurrence.isForward) throw Obstacle{"runs backwards through time"};
    if (!names.empty() && std::ranges::count(names, node.node.name) == 0) {
        throw Obstacle{"runs through time, but is not among the layers that carry their state"};
    }
    if (const size_t lengths = recurrence.lengthsInput; node.has(lengths)) {
        const auto isWhole = [&](const Size& length) { return node.isEquivalent(length, steps); };
        if (!node.known(lengths) || node.isAlong(lengths) || !std::ranges::all_of(node.takeSizes(lengths), isWhole)) {
            throw Obstacle{"has sequence_lens that may differ from the chunk's length"};
        }
    }
    for (size_t k = 0; k < node.inputCount(); ++k) {
        const bool isSequence = std::ranges::count(recurrence.inputs, k, &Recurrence::Sequence::position) > 0;
        if (!node.has(k) || isSequence || node.in(k).dependence <= Dependence::First) continue;
        throw Obstacle{fmt::format("takes its {} from what changes with each chunk",
                                   Signature(node.node.op->info.inputs).name(k))};
    }
}

void followSteps(TracedNode& node) {
    const Recurrence& recurrence = *node.recurrence;
    if (node.options.goal == TraceGoal::Batch) node.refuseMixing();
    const Size steps = node.in(recurrence.inputs[0].position).length;
    for (const Recurrence::Sequence& sequence : recurrence.inputs) {
        if (!node.has(sequence.position)) continue;
        const AxisFacts& input = node.in(sequence.position);
        if (!isOnSteps(node, sequence) || input.outer != 1 || input.hasKeys() ||
            !node.isEquivalent(input.length, steps)) {
            node.refuseMixing();
        }
    }
    checkCanContinue(node, steps);
    node.result = {Treatment::Recur, steps};
    for (const Recurrence::State& state : recurrence.states) {
        if (node.gives(state.finalOutput)) node.out(state.finalOutput) = {.dependence = Dependence::Latest};
    }
    for (const auto& [k, stepAxis] : recurrence.outputs) {
        if (node.gives(k))
            node.out(k) = {Dependence::Along, resolveAxis(stepAxis, node.outputFacts(k).spec.rank()), 1, steps};
    }
}

/// For a node with an input that has the axis, or depends on its length.
void followAxis(TracedNode& node) {
    const AxisMap& axes = node.axes;
    const auto isAlongAxis = [&](size_t input, size_t axis) {
        return node.isAlong(input) && node.in(input).axis == axis;
    };
    if (axes.as<RangeFitting>() != nullptr && (node.options.goal == TraceGoal::Batch || node.in(0).hasKeys())) {
        throw Obstacle{fmt::format("quantises by a range that it takes across {}", node.axisName())};
    }
    if (node.recurrence && isOnSteps(node, node.recurrence->inputs[0])) return followSteps(node);
    if (const auto* regrouping = axes.as<Regrouping>()) return followRegrouping(node, *regrouping);
    if (const auto* slicing = axes.as<Slicing>()) return followSlicing(node, *slicing);
    if (const auto* indexing = axes.as<Indexing>()) return followIndexing(node, *indexing);
    if (axes.as<Counting>() != nullptr) return followCounting(node);
    if (axes.as<Triangle>() != nullptr) return followTriangle(node);
    if (const auto* sum = axes.as<Accumulation>(); sum != nullptr && isAlongAxis(0, sum->axis))
        return followAccumulation(node);
    if (const auto* joining = axes.as<Joining>(); joining != nullptr && node.inputCount() > 1) {
        for (size_t k = 0; k < node.inputCount(); ++k) {
            if (isAlongAxis(k, joining->axis)) return followJoining(node, k);
        }
    }
    if (const auto* weighting = axes.as<Weighting>(); weighting != nullptr && weighting->axis == node.in(0).keyAxis) {
        node.result = {Treatment::Pointwise, node.in(0).length};
        (node.out(0) = node.in(0)).scores.push_back(node.node.inputs[0]);
        return;
    }
    if (const SlidingWindow* window = node.isAlong(0) ? axes.windowAlong(node.in(0).axis) : nullptr) {
        const bool passes =
            axes.inputLabel(0, window->axis) != kMixed && !node.dependsOnLength(window->padAfterSource.first);
        if (!passes) return followWindow(node, *window);
    }
    followLabels(node);
    if (axes.dropsUnitAxes && node.options.goal != TraceGoal::FixedTime && node.in(0).outer == 1 &&
        !node.in(0).length.staysAtLeast(2, 1)) {
        throw Obstacle{
            fmt::format("names no axes, so it would drop that of {} whenever its size is 1", node.axisName())};
    }
}

class Tracer {
public:
    Tracer(const Model& model, const ModelFacts& facts, const TraceOptions& options, const NodeEvaluator& evaluate)
        : model_(model), facts_(facts), options_(options), evaluate_(evaluate) {
        trace_.values.resize(model.values.size());
    }

    Trace trace(std::span<const AxisFacts> inputs) && {
        for (size_t k = 0; k < inputs.size(); ++k) trace_.values[model_.graph.inputs[k].value] = inputs[k];
        for (size_t k = 0; k < facts_.nodesPassed && trace_.obstacle.empty(); ++k) visitOrRecord(facts_.nodes[k]);
        if (trace_.obstacle.empty() && !facts_.failure.empty()) {
            trace_.obstacle = "the model is tied to one size, by " + facts_.failure;
        }
        for (const Port& output : model_.graph.outputs) {
            const AxisFacts& facts = trace_.values[output.value];
            if (!trace_.obstacle.empty() || !(facts.dependsOnLength() || facts.hasKeys())) continue;
            trace_.obstacle = fmt::format("the output '{}' {}", model_.values[output.value].name,
                                          facts.hasKeys() ? "has two axes of time" : "is computed from a size");
        }
        return std::move(trace_);
    }

private:
    void visitOrRecord(const NodeFacts& entry) {
        TracedNode node(entry, facts_, trace_, options_, shortest_);
        try {
            visit(entry, node);
            trace_.nodes.push_back(std::move(node.result));
        } catch (const Obstacle& obstacle) {
            trace_.obstacle = fmt::format("{} {}", describe(node.node), obstacle.reason);
        } catch (...) {
            trace_.obstacle = fmt::format("{} can't be followed: {}", describe(node.node), caughtFault().message);
        }
    }

    void visit(const NodeFacts& entry, TracedNode& node) {
        // The layers that users write count as random, unless they describe their axes.
        if ((node.node.op->info.isRandom && node.axes.inputs.empty()) || node.axes.as<Randomness>() != nullptr) {
            throw Obstacle{"draws random numbers, or runs code that doesn't describe its axes"};
        }
        if (entry.isNested) return;
        if (options_.goal == TraceGoal::FixedTime && entry.hasShapes && entry.recurrence) markClock(node);
        if (entry.branch != nullptr) return leaveBranch(node, *entry.branch);
        if (entry.hasShapes && followSizeArithmetic(node, evaluate_)) return;

        Dependence others = Dependence::None;
        bool meetsAxis = false;
        const auto note = [&](const AxisFacts& facts) {
            meetsAxis = meetsAxis || facts.isAlong() || facts.dependsOnLength();
            if (!facts.isAlong()) others = std::max(others, facts.dependence);
        };
        for (const ValueId value : node.node.captures) note(trace_.values[value]);
        const bool capturesAxis = meetsAxis;
        for (size_t k = 0; k < node.inputCount(); ++k) {
            if (node.has(k) && node.axes.reads(k)) note(node.in(k));
        }
        if (!meetsAxis) {
            for (size_t k = 0; k < node.node.outputs.size(); ++k) {
                if (node.gives(k)) node.out(k).dependence = others;
            }
            return;
        }
        if (!entry.hasShapes) {
            throw Obstacle{
                fmt::format("depends on data for its shapes, so its way with {} is unknown", node.axisName())};
        }
        if (capturesAxis) node.refuseMixing();
        followAxis(node);
        if (others == Dependence::Latest && node.result.treatment != Treatment::Join) {
            throw Obstacle{"applies to every step a value that changes with each chunk"};
        }
        node.refuseUntakenSizes();
        checkLengths(node);
    }

    /// With a fixed length, exporters fold a value that is expanded to that length into a constant. A recurrent node
    /// that takes the same input at each of its steps still runs through time.
    void markClock(TracedNode& node) {
        const auto [input, stepAxis] = node.recurrence->inputs[0];
        const Shape& shape = node.shape(input);
        const size_t axis = resolveAxis(stepAxis, shape.size());
        if (node.in(input).dependence != Dependence::None || !node.known(input) || shape[axis] != options_.probe)
            return;
        const auto values = node.known(input)->plain().convertedTo(DataType::Float64).toVector<double>();
        const int64_t row = totalOf(shape, axis + 1, shape.size());
        for (int64_t k = 0; k < std::ssize(values); ++k) {
            if (values[k] != values[k - k / row % shape[axis] * row]) return;
        }
        trace_.values[node.node.inputs[input]] = {Dependence::Along, axis, 1, Size::proportional(1), Origin::Uniform};
    }

    void leaveBranch(TracedNode& node, const Graph& branch) {
        if (node.in(0).dependence != Dependence::None || node.dependsOnLength(0)) node.refuseLengthUse();
        for (size_t k = 0; k < node.node.outputs.size(); ++k) {
            if (node.gives(k)) node.out(k) = trace_.values[branch.outputs[k].value];
        }
    }

    /// Holds what the description implies against what getMemoryShapes said.
    void checkLengths(TracedNode& node) {
        for (size_t k = 0; k < node.node.outputs.size(); ++k) {
            if (!node.gives(k) || !node.out(k).isAlong()) continue;
            const AxisFacts& output = node.out(k);
            const Shape& shape = node.outputFacts(k).spec.shape;
            if (!output.length.grows() || !output.length.isMonotone()) node.refuseLengthUse();
            const int64_t size = output.outer * output.length.at(options_.probe);
            if (output.axis >= shape.size() || shape[output.axis] != size) node.refuseMixing();
            if (output.hasKeys() && shape[output.keyAxis] != size) node.refuseMixing();
            shortest_ = std::max(shortest_, output.length.firstReaching(1));
        }
    }

    const Model& model_;
    const ModelFacts& facts_;
    const TraceOptions& options_;
    const NodeEvaluator& evaluate_;
    Trace trace_;
    int64_t shortest_ = 1;
};

}  // namespace

Trace traceAxis(const Model& model, const ModelFacts& facts, std::span<const AxisFacts> inputs,
                const TraceOptions& options, const NodeEvaluator& evaluate) {
    return Tracer(model, facts, options, evaluate).trace(inputs);
}

}  // namespace gyre::engine
