// Goes through the nodes in order, and finds each one a segment. A node joins the latest segment among those of its
// inputs if that segment never has to wait for the others. A window always begins a segment.

#include "runtime/stream/pipeline/segmenter.hpp"

#include "graph/hidden_state.hpp"
#include "runtime/stream/pipeline/attention.hpp"
#include "runtime/stream/pipeline/segment_links.hpp"

#include <algorithm>
#include <limits>
#include <set>

namespace gyre::engine {
namespace {

using InputKind = SegmentInput::Kind;
using OutputKind = SegmentOutput::Kind;

/// What a value that is not queued needs before it can be computed.
struct Prerequisite {
    void add(const Prerequisite& other) {
        *this = {std::max(segment, other.segment), std::max(earliest, other.earliest)};
    }

    /// The last segment that fills a register or a queue from which it is computed.
    size_t segment = 0;
    int64_t earliest = 1;
};

class Segmenter {
public:
    explicit Segmenter(const TracedModel& traced)
        : traced_(traced), links_(traced), prerequisites_(traced.model.values.size()) {}

    SegmentedModel cut(std::span<const size_t> frames, const DisabledPasses& disabled) && {
        addFrames(frames);
        for (size_t index = 0; index < traced_.proof.facts.nodes.size(); ++index) {
            if (!traced_.entry(index).isNested && traced_.entry(index).branch == nullptr) visit(index);
        }
        std::vector<Progress> outputs = addOutputs();
        return {std::move(links_).finish(disabled), std::move(outputs)};
    }

private:
    const Node& nodeAt(size_t index) const { return *traced_.entry(index).node; }

    void addFrames(std::span<const size_t> frames) {
        SegmentGraph& root = links_.addSegment("the frames", Size::proportional(1));
        for (const size_t frame : frames) {
            const ValueId value = traced_.model.graph.inputs[frame].value;
            root.define(value, root.addInput({InputKind::Model, frame}, traced_.model.values[value].name));
            traced_.time(value).isAlong() ? settle(value, root) : keep(value, root);
        }
    }

    void settle(ValueId value, const SegmentGraph& home) {
        links_.setHome(value, home);
        prerequisites_[value] = {links_.indexOf(home)};
    }

    /// The number of positions from which on a segment has run.
    static int64_t firstRun(const Segment& segment) {
        return std::max(segment.ready.earliest,
                        segment.ready.amount.grows() ? segment.ready.amount.firstReaching(1) : 1);
    }

    /// Puts a value that a segment has computed into a register.
    void keep(ValueId value, SegmentGraph& graph) {
        const int64_t earliest = firstRun(graph.segment);
        const size_t index =
            links_.addRegister({traced_.model.values[value].name, "value", traced_.spec(value), earliest});
        graph.addOutput({OutputKind::Register, index}, graph.require(value));
        links_.setRegister(value, index);
        prerequisites_[value] = {links_.indexOf(graph), earliest};
    }

    Prerequisite prerequisiteOf(size_t index) const {
        const NodeFacts& entry = traced_.entry(index);
        Prerequisite all;
        for (size_t k = 0; k < entry.node->inputs.size() && entry.axes.as<Measuring>() == nullptr; ++k) {
            if (entry.node->inputs[k] != kNoValue && entry.axes.reads(k))
                all.add(prerequisites_[traced_.resolve(entry.node->inputs[k])]);
        }
        for (const ValueId capture : entry.node->captures) all.add(prerequisites_[traced_.resolve(capture)]);
        return all;
    }

    void visit(size_t index) {
        const Node& node = nodeAt(index);
        switch (traced_.step(index).treatment) {
            case Treatment::Window: return addWindow(index);
            case Treatment::Join: return addJoin(index);
            case Treatment::Recur: return addRecurrence(index);
            case Treatment::Accumulate: return addAccumulation(index);
            case Treatment::Attend: return addSumOverKeys(index);
            case Treatment::First: return addFirst(index);
            case Treatment::Last: {
                SegmentGraph& graph = segmentFor(index);
                graph.compute(index);
                return keep(node.outputs[0], graph);
            }
            default: break;
        }
        const auto isQueued = [&](ValueId value) { return value != kNoValue && traced_.isQueued(value); };
        SegmentGraph* graph = std::ranges::any_of(node.outputs, isQueued) ? &segmentFor(index) : nullptr;
        if (graph != nullptr) graph->compute(index);
        for (const ValueId output : node.outputs) {
            if (output == kNoValue) continue;
            prerequisites_[output] = prerequisiteOf(index);
            if (graph != nullptr) settle(output, *graph);
        }
    }

    /// Whether a segment that exists can take on a node without having to wait longer than it does.
    bool suits(const SegmentGraph& graph, size_t index, const Prerequisite& needs) const {
        const Segment& segment = graph.segment;
        if (closed_.contains(&graph) || needs.earliest > segment.ready.earliest ||
            !traced_.perTick(traced_.step(index).ticks, segment.ticks)) {
            return false;
        }
        bool hasQueuedInput = false;
        for (size_t k = 0; k < nodeAt(index).inputs.size(); ++k) {
            const ValueId input = nodeAt(index).inputs[k];
            if (input == kNoValue || !traced_.entry(index).axes.reads(k) || !traced_.isQueued(input)) continue;
            const std::optional<int64_t> rows = traced_.perTick(traced_.time(input).length, segment.ticks);
            const Progress supply = links_.progressOf(input);
            if (!rows || supply.earliest > segment.ready.earliest ||
                !(supply.amount - segment.ready.amount * *rows).staysAtLeast(0, 0))
                return false;
            hasQueuedInput = true;
        }
        return hasQueuedInput || segment.ready.amount == segment.ticks;
    }

    SegmentGraph& segmentFor(size_t index) {
        const Prerequisite needs = prerequisiteOf(index);
        SegmentGraph& latest = links_.segments()[needs.segment];
        return suits(latest, index, needs) ? latest : beginSegment(index);
    }

    SegmentGraph& beginSegment(size_t index) {
        return links_.addSegment(describe(nodeAt(index)), traced_.step(index).ticks, prerequisiteOf(index).earliest);
    }

    /// A segment that has all the positions of a value with the axis.
    SegmentGraph& segmentWith(ValueId value) {
        if (SegmentGraph* home = links_.homeOf(value)) return *home;
        const std::string head = fmt::format("the value '{}'", traced_.model.values[value].name);
        SegmentGraph& graph = links_.addSegment(head, traced_.time(value).length);
        graph.require(value);
        links_.setHome(traced_.resolve(value), graph);
        return graph;
    }

    size_t queueOf(ValueId value) {
        if (!traced_.isQueued(value)) segmentWith(value);
        return links_.queueOf(value);
    }

    void addWindow(size_t index) {
        const Node& node = nodeAt(index);
        const NodeTrace& step = traced_.step(index);
        const SlidingWindow& window = step.window;
        const ValueId output = node.outputs[0];
        SegmentInput input{InputKind::Rows, queueOf(node.inputs[0]), window};
        input.window.padAfter = step.mostPadAfter;
        SegmentGraph& graph = beginSegment(index);
        ValueId result = links_.read(graph, input, node.inputs[0]);
        if (traced_.entry(index).axes.as<Slicing>() != nullptr) {
            result = graph.slice(index, result, 0, window.stride);
        } else {
            Node copy = graph.copyNode(index, Role::Queries, result, window.unpadded);
            result = copy.outputs[0];
            graph.add(std::move(copy));
        }
        if (window.divisor) {
            input.kind = InputKind::Corrections;
            const ValueId factors =
                graph.castUnrounded(graph.addInput(input, "corrections"), traced_.spec(output).type);
            result = graph.add({"Mul", {result, graph.alongAxis(factors, window.axis, traced_.spec(output).rank())}});
        }
        if (window.cropBefore == 0 && window.cropAfter == 0) {
            graph.define(output, result);
            return settle(output, graph);
        }
        const Progress& ready = graph.segment.ready;
        const size_t uncropped =
            links_.addQueue(output, step.ticks * window.upsampling, {ready.amount * window.upsampling, ready.earliest});
        links_.write(graph, result, output, {OutputKind::Rows, uncropped, 0, window.upsampling});
        SegmentGraph& next = links_.addSegment(describe(node), traced_.time(output).length);
        next.define(output, links_.read(next, {InputKind::Rows, uncropped, {.padBefore = -window.cropBefore}}, output));
        settle(output, next);
    }

    /// The parts write one after another into the output's queue: those before the sequence as soon as they can, and
    /// those after it at the flush.
    void addJoin(size_t index) {
        const Node& node = nodeAt(index);
        const ValueId output = node.outputs[0];
        const size_t axis = traced_.time(output).axis;
        const auto sequence =
            std::ranges::find_if(node.inputs, [&](ValueId value) { return traced_.time(value).isAlong(); });
        const auto rowsOf = [&](ValueId part) {
            return traced_.spec(part).total() == 0 ? 0 : traced_.spec(part).shape[axis];
        };
        queueOf(*sequence);
        // The parts before the sequence are written all at once, so not before the sum below counts all of them.
        Progress ready = links_.progressOf(*sequence);
        ready.earliest = std::max(ready.earliest, ready.amount.firstReaching(0));
        for (const ValueId part : std::span(node.inputs.begin(), sequence)) {
            ready = {ready.amount + rowsOf(part),
                     std::max(ready.earliest, prerequisites_[traced_.resolve(part)].earliest)};
        }
        const size_t queue = links_.addQueue(output, traced_.time(output).length, ready);
        Size firstRow;
        for (auto part = node.inputs.begin(); part != node.inputs.end(); ++part) {
            if (part != sequence && rowsOf(*part) == 0) continue;
            const Size& ticks = part == sequence ? traced_.time(*part).length : Size(1);
            SegmentGraph& graph = links_.addSegment(describe(node), ticks, ready.earliest);
            if (part > sequence) graph.segment.ready.amount = 0;
            const int64_t rows = part == sequence ? 1 : rowsOf(*part);
            links_.write(graph, graph.require(*part), output, {OutputKind::Rows, queue, firstRow, rows});
            firstRow = firstRow + ticks * rows;
            closed_.insert(&graph);
            prerequisites_[output] = {links_.indexOf(graph)};
        }
        links_.setQueue(output, queue);
    }

    /// Gives the local value of a new register that `prologue` fills, and returns the register's index.
    size_t addState(SegmentGraph& prologue, RegisterInfo info, ValueId first) {
        info.earliest = prologue.segment.ready.earliest;
        const size_t index = links_.addRegister(std::move(info));
        prologue.addOutput({OutputKind::Register, index}, first);
        return index;
    }

    void addRecurrence(size_t index) {
        const NodeFacts& entry = traced_.entry(index);
        const Node& node = *entry.node;
        SegmentGraph& graph = segmentFor(index);
        NodeEdit withoutStates;
        for (const Recurrence::State& state : entry.recurrence->states)
            withoutStates.inputs.emplace_back(state.initialInput, Tensor(DataType::Bool, Shape()));
        Node copy = graph.copyNode(index, Role::Queries, kNoValue, withoutStates);
        for (const ValueId output : node.outputs) {
            if (output != kNoValue && traced_.time(output).isAlong()) settle(output, graph);
        }
        SegmentGraph& prologue = links_.addPrologue(graph);
        for (size_t k = 0; k < entry.states.size(); ++k) {
            const Recurrence::State& state = entry.recurrence->states[k];
            const TensorSpec& spec = entry.states[k];
            const ValueId initial = node.input(state.initialInput);
            const ValueId first =
                initial != kNoValue ? prologue.require(initial) : prologue.constant(Tensor(spec.type, spec.shape));
            const size_t held = addState(prologue, {uniqueName(traced_.model, node), state.name, spec}, first);
            slotAt(copy.inputs, state.initialInput) = graph.addInput({InputKind::Register, held}, state.name);
            ValueId& last = slotAt(copy.outputs, state.finalOutput);
            if (last == kNoValue) last = graph.addValue(state.name);
            graph.addOutput({OutputKind::Register, held}, last);
            if (state.finalOutput < node.outputs.size() && node.outputs[state.finalOutput] != kNoValue) {
                links_.setRegister(node.outputs[state.finalOutput], held);
                prerequisites_[node.outputs[state.finalOutput]] = {links_.indexOf(graph)};
            }
        }
        graph.add(std::move(copy));
    }

    /// The total so far is kept in float64, so that many short chunks round no worse than one long one.
    void addAccumulation(size_t index) {
        const Node& node = nodeAt(index);
        const Accumulation& sum = *traced_.entry(index).axes.as<Accumulation>();
        const TensorSpec& spec = traced_.spec(node.outputs[0]);
        const DataType wide = contains(kFloats, spec.type) ? DataType::Float64 : spec.type;
        Shape shape = spec.shape;
        shape[sum.axis] = 1;
        SegmentGraph& graph = segmentFor(index);
        const ValueId terms = graph.cast(graph.require(node.inputs[0]), wide);
        Node copy = graph.copyNode(index, Role::Queries, terms);
        const ValueId partial = copy.outputs[0] = graph.addValue(node.name);
        graph.add(std::move(copy));

        SegmentGraph& prologue = links_.addPrologue(graph);
        const Tensor start =
            Tensor(shape, std::vector<int64_t>(static_cast<size_t>(shape.total()), sum.multiplies ? 1 : 0))
                .convertedTo(wide);
        const size_t held =
            addState(prologue, {uniqueName(traced_.model, node), "total", {wide, shape}}, prologue.constant(start));
        const std::string_view combine = sum.multiplies ? "Mul" : "Add";
        const ValueId totals = graph.add({combine, {partial, graph.addInput({InputKind::Register, held}, "total")}});
        const auto last = [&](ValueId local) {
            return graph.add({"Gather", {local, graph.integers({-1})}, {{"axis", static_cast<int64_t>(sum.axis)}}});
        };
        graph.addOutput({OutputKind::Register, held},
                        sum.isExclusive ? graph.add({combine, {last(totals), last(terms)}}) : last(totals));
        graph.define(node.outputs[0], graph.castUnrounded(totals, spec.type));
        settle(node.outputs[0], graph);
    }

    /// The plan changes as the keys grow, so no other work joins this segment.
    void addSumOverKeys(size_t index) {
        SegmentGraph& graph = beginSegment(index);
        addAttention(graph, index, traced_, links_.pipeline());
        closed_.insert(&graph);
        settle(nodeAt(index).outputs[0], graph);
    }

    void addFirst(size_t index) {
        const Node& node = nodeAt(index);
        const SegmentInput input{
            InputKind::Rows, queueOf(node.inputs[0]), {.span = traced_.step(index).window.span, .stride = kEndless}};
        SegmentGraph& graph = beginSegment(index);
        graph.add(graph.copyNode(index, Role::Queries, links_.read(graph, input, node.inputs[0])));
        keep(node.outputs[0], graph);
    }

    std::vector<Progress> addOutputs() {
        const std::vector<Port>& outputs = traced_.model.graph.outputs;
        std::vector<Progress> progress(outputs.size());
        for (size_t k = 0; k < outputs.size(); ++k) {
            if (!traced_.time(outputs[k].value).isAlong()) continue;
            SegmentGraph& graph = segmentWith(outputs[k].value);
            graph.addOutput({OutputKind::Result, k}, graph.require(outputs[k].value));
            progress[k] = links_.progressOf(outputs[k].value);
        }
        for (size_t k = 0; k < outputs.size(); ++k) {
            if (traced_.time(outputs[k].value).isAlong()) continue;
            SegmentGraph& graph = links_.addSegment("the results", 1);
            graph.segment.summarises = true;
            graph.addOutput({OutputKind::Result, k}, graph.require(outputs[k].value));
        }
        return progress;
    }

    const TracedModel& traced_;
    SegmentLinks links_;
    std::vector<Prerequisite> prerequisites_;
    std::set<const SegmentGraph*> closed_;
};

}  // namespace

SegmentedModel cutIntoSegments(const TracedModel& traced, std::span<const size_t> frames,
                               const DisabledPasses& disabled) {
    return Segmenter(traced).cut(frames, disabled);
}

}  // namespace gyre::engine
