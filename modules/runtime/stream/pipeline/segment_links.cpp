#include "runtime/stream/pipeline/segment_links.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {
namespace {

/// How a value's elements are arranged as rows.
struct RowLayout {
    RowLayout(const TensorSpec& spec, const AxisFacts& time) : axis(time.axis), isSplit(time.outer != 1) {
        merged.assign(spec.shape.begin(), spec.shape.end());
        merged[axis] = -1;
        split = merged;
        if (isSplit) split.insert(split.begin() + static_cast<ptrdiff_t>(axis++), time.outer);
    }

    /// The permutation that brings time to the front, or the one that takes it back.
    std::vector<int64_t> permutation(bool toFront) const {
        std::vector<int64_t> order(split.size());
        std::iota(order.begin(), order.end(), 0);
        const auto end = order.begin() + static_cast<ptrdiff_t>(axis) + 1;
        std::rotate(order.begin(), toFront ? end - 1 : order.begin() + 1, end);
        return order;
    }

    /// The value's shape, with -1 for time; and the same with an axis of its own for the runs through time, if there
    /// are several. `axis` is time in the latter.
    std::vector<int64_t> merged;
    std::vector<int64_t> split;
    size_t axis;
    bool isSplit;
};

/// Queues hold float16 values as float32, since the whole model doesn't round them between its nodes.
bool isWidened(const TensorSpec& value) { return value.type == DataType::Float16; }

}  // namespace

SegmentLinks::SegmentLinks(const TracedModel& traced) : traced_(traced), places_(traced.model.values.size()) {}

SegmentGraph& SegmentLinks::addSegment(std::string head, const Size& ticks, int64_t earliest) {
    SegmentGraph& graph = segments_.emplace_back(
        traced_, [this](SegmentGraph& into, ValueId value, Role role) { return import(into, value, role); });
    graph.segment = {.head = std::move(head), .ticks = ticks, .ready = {ticks, earliest}};
    indices_[&graph] = ranks_.size();
    ranks_.push_back(2 * ranks_.size() + 1);
    return graph;
}

SegmentGraph& SegmentLinks::addPrologue(const SegmentGraph& next) {
    SegmentGraph& graph = addSegment(next.segment.head, 1, next.segment.ready.earliest);
    ranks_.back() = ranks_[indexOf(next)] - 1;
    return graph;
}

size_t SegmentLinks::indexOf(const SegmentGraph& graph) const { return indices_.at(&graph); }

SegmentGraph* SegmentLinks::homeOf(ValueId value) {
    const size_t home = places_[traced_.resolve(value)].home;
    return home == kNoPosition ? nullptr : &segments_[home];
}

Progress SegmentLinks::progressOf(ValueId value) const {
    const Place& place = places_[traced_.resolve(value)];
    if (place.queue != kNoPosition) return pipeline_.queues[place.queue].ready;
    const Segment& home = segments_[place.home].segment;
    return {home.ready.amount * traced_.perTick(traced_.time(value).length, home.ticks).value_or(1),
            home.ready.earliest};
}

size_t SegmentLinks::addQueue(ValueId like, Size length, Progress ready) {
    RowLayout layout(traced_.spec(like), traced_.time(like));
    layout.split.erase(layout.split.begin() + static_cast<ptrdiff_t>(layout.axis));
    pipeline_.queues.push_back(
        {traced_.model.values[like].name,
         {isWidened(traced_.spec(like)) ? DataType::Float32 : traced_.spec(like).type, layout.split},
         std::move(length),
         std::move(ready)});
    return pipeline_.queues.size() - 1;
}

size_t SegmentLinks::queueOf(ValueId value) {
    value = traced_.resolve(value);
    if (places_[value].queue != kNoPosition) return places_[value].queue;
    SegmentGraph& home = segments_[places_[value].home];
    const int64_t rows = traced_.perTick(traced_.time(value).length, home.segment.ticks).value_or(1);
    const size_t queue = addQueue(value, home.segment.ticks * rows, progressOf(value));
    write(home, home.require(value), value, {SegmentOutput::Kind::Rows, queue, 0, rows});
    return places_[value].queue = queue;
}

void SegmentLinks::write(SegmentGraph& graph, ValueId local, ValueId like, SegmentOutput output) {
    const RowLayout layout(traced_.spec(like), traced_.time(like));
    if (isWidened(traced_.spec(like))) local = graph.cast(local, DataType::Float32);
    if (layout.isSplit) local = graph.add({"Reshape", {local, graph.integers(layout.split)}});
    if (layout.axis != 0) local = graph.add({"Transpose", {local}, {{"perm", layout.permutation(true)}}});
    graph.addOutput(std::move(output), local);
}

ValueId SegmentLinks::read(SegmentGraph& graph, SegmentInput input, ValueId like) {
    const QueueInfo& queue = pipeline_.queues[input.index];
    SlidingWindow& window = input.window;
    Progress& ready = graph.segment.ready;
    ready.earliest = std::max(ready.earliest, queue.ready.earliest);
    if (ready.amount.grows()) {
        const Size placements = (queue.ready.amount + (window.padBefore - window.span)).dividedBy(window.stride) + 1;
        ready.amount = Size::min(ready.amount, placements, 0);
        if (!ready.amount.isKnown()) refuseStream(graph.segment.head + " has strides whose product is too large");
    }
    // A border that repeats rows needs those rows first, and a segment that runs once needs its whole window.
    const int64_t needed = !ready.amount.grows()              ? window.span
                           : window.border == Border::Reflect ? window.padBefore + 1
                           : window.border == Border::Edge    ? 1
                                                              : 0;
    if (needed > 0) ready.earliest = std::max(ready.earliest, queue.ready.amount.firstReaching(needed));
    if (!window.fill.empty()) window.fill = window.fill.convertedTo(queue.row.type).clone();
    window.unpadded = {};

    const RowLayout layout(traced_.spec(like), traced_.time(like));
    ValueId local = graph.addInput(std::move(input), queue.name);
    if (isWidened(traced_.spec(like))) local = graph.castUnrounded(local, DataType::Float16);
    if (layout.axis != 0) local = graph.add({"Transpose", {local}, {{"perm", layout.permutation(false)}}});
    return layout.isSplit ? graph.add({"Reshape", {local, graph.integers(layout.merged)}}) : local;
}

size_t SegmentLinks::addRegister(RegisterInfo info) {
    pipeline_.registers.push_back(std::move(info));
    return pipeline_.registers.size() - 1;
}

ValueId SegmentLinks::import(SegmentGraph& graph, ValueId value, Role role) {
    const std::string& name = traced_.model.values[value].name;
    if (places_[value].registerIndex != kNoPosition)
        return graph.addInput({SegmentInput::Kind::Register, places_[value].registerIndex}, name);
    if (traced_.isQueued(value)) {
        const std::optional<int64_t> rows = traced_.perTick(traced_.time(value).length, graph.segment.ticks);
        if (!rows)
            refuseStream(fmt::format("{} takes '{}' at another rate than its other inputs", graph.segment.head, name));
        return read(graph, rowsInput(SegmentInput::Kind::Rows, queueOf(value), role, *rows), value);
    }
    if (traced_.producer(value) != kNoPosition) return kNoValue;
    const std::vector<Port>& inputs = traced_.model.graph.inputs;
    const auto input = static_cast<size_t>(std::ranges::find(inputs, value, &Port::value) - inputs.begin());
    return graph.addInput({SegmentInput::Kind::Model, input}, name);
}

Pipeline SegmentLinks::finish(const DisabledPasses& disabled) && {
    std::vector<size_t> order(segments_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t index) { return ranks_[index]; });
    for (const size_t index : order) {
        const Segment& segment = pipeline_.segments.emplace_back(std::move(segments_[index]).finish(disabled));
        for (size_t k = 0; k < segment.inputs.size(); ++k) {
            if (segment.inputs[k].kind != SegmentInput::Kind::Rows) continue;
            pipeline_.queues[segment.inputs[k].index].readers.emplace_back(pipeline_.segments.size() - 1, k);
        }
    }
    return std::move(pipeline_);
}

}  // namespace gyre::engine
