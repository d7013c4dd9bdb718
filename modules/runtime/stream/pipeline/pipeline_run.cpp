#include "runtime/stream/pipeline/pipeline_run.hpp"

#include "runtime/device/workspace.hpp"
#include "runtime/stream/decoder.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using InputKind = SegmentInput::Kind;

/// Refuses a length that the model wouldn't take whole.
void checkLength(const Pipeline& pipeline, int64_t n) {
    for (const Segment& segment : pipeline.segments) {
        const int64_t ticks = segment.ticks.at(n);
        bool isShort = ticks < 1;
        for (const SegmentInput& input : segment.inputs) {
            if (input.kind != InputKind::Rows || isShort) continue;
            const int64_t length = pipeline.queues[input.index].length.at(n);
            const int64_t last = input.rowsOf({0, ticks}).last;
            if (input.readsAll && last != length) {
                failInput(
                    "the sequence can't end after {} positions: '{}' would have {}, but the layers from {} on need {}",
                    n, pipeline.queues[input.index].name, length, segment.head, last);
            }
            isShort = last > length + std::max<int64_t>(input.window.padAfter, 0);
        }
        if (isShort) failInput("the sequence can't end after {} positions: it is too short for {}", n, segment.head);
    }
}

/// The size of a window over the number of its taps that count, for each tick.
void writeCorrections(const SegmentInput& input, RowRange ticks, int64_t length, float* factors) {
    const SlidingWindow::Divisor divisor = input.window.divisor.value_or(SlidingWindow::Divisor{1, 0, 0});
    for (int64_t tick = ticks.first; tick < ticks.last; ++tick) {
        const RowRange rows = input.rowsOf({tick, tick + 1});
        const auto tapsBefore = [&](int64_t row) {
            return ceilDiv(std::clamp(row, rows.first, rows.last) - rows.first, divisor.dilation);
        };
        const int64_t counted = tapsBefore(length + divisor.countedAfter) - tapsBefore(-divisor.countedBefore);
        *factors++ = static_cast<float>(tapsBefore(rows.last)) / static_cast<float>(std::max<int64_t>(counted, 1));
    }
}

/// The rows that the segment is given. Keys have room to spare, until their window begins to slide and keeps its size.
RowRange paddedRows(const SegmentInput& input, RowRange ticks) {
    const RowRange rows = input.rowsOf(ticks);
    return input.padsKeys && rows.first == 0 ? RowRange{0, capacityFor(rows.last)} : rows;
}

}  // namespace

int64_t Pipeline::firstNeededRow(size_t queue, int64_t n) const {
    int64_t first = kEndless;
    for (const auto& [segment, position] : queues[queue].readers) {
        const SegmentInput& input = segments[segment].inputs[position];
        const int64_t done = segments[segment].ready.at(n);
        first = std::min(first, input.rowsOf({done, done + 1}).first);
        // The padding at the end repeats the last rows, wherever the end turns out to be.
        if (input.window.border != Border::Constant)
            first = std::min(first, queues[queue].ready.at(n) - input.window.padAfter - 1);
    }
    return std::max<int64_t>(first, 0);
}

PipelineWorkspace::Runner::Runner(const Segment& segment, const PlanOptions& options, std::shared_ptr<Arena> arena,
                                  std::shared_ptr<DeviceWorkspace> onDevice)
    : scheduler(segment.program, options, std::move(arena), std::move(onDevice)),
      inputs(segment.inputs.size()),
      made(std::vector<Tensor>(segment.inputs.size())),
      outputs(std::vector<Tensor>(segment.outputs.size())) {}

PipelineWorkspace::PipelineWorkspace(const Pipeline& pipeline, const PlanOptions& options) {
    const auto arena = std::make_shared<Arena>();
    const std::shared_ptr<DeviceWorkspace> onDevice = makeWorkspace(options.settings.device);
    for (const Segment& segment : pipeline.segments)
        runners.push_back(std::make_unique<Runner>(segment, options, arena, onDevice));
}

void PipelineStep::run(const Arguments& arguments, PipelineState& state) {
    const Pipeline& pipeline = arguments.pipeline;
    positions_ = checkedAdd(state.positions, arguments.added);
    if (arguments.added == 0) checkLength(pipeline, positions_);
    state.queues.resize(pipeline.queues.size());
    registers_ = state.registers;
    registers_.resize(pipeline.registers.size());
    while (generations_.size() < pipeline.segments.size())
        generations_.emplace_back(ResultPool(pipeline.segments[generations_.size()].outputs.size()));
    for (size_t index = 0; index < pipeline.segments.size(); ++index) {
        const Segment& segment = pipeline.segments[index];
        const auto isMissing = [&](const SegmentInput& input) {
            return input.kind == InputKind::Register && registers_[input.index].type() == DataType::Undefined;
        };
        const RowRange ticks = segment.summarises ? RowRange{0, std::ranges::any_of(segment.inputs, isMissing) ? 0 : 1}
                                                  : RowRange{segment.ready.at(state.positions),
                                                             arguments.added == 0 ? segment.ticks.at(positions_)
                                                                                  : segment.ready.at(positions_)};
        if (ticks.size() > 0) runSegment(arguments, index, ticks, state);
    }
}

void PipelineStep::runSegment(const Arguments& arguments, size_t index, RowRange ticks, PipelineState& state) {
    const Segment& segment = arguments.pipeline.segments[index];
    PipelineWorkspace::Runner& runner = *arguments.workspace.runners[index];
    std::vector<Tensor>& made = runner.made.of(ticks.size());
    std::vector<Tensor>& outputs = runner.outputs.of(ticks.size());
    // Making room moves a queue, so it comes before any view of one. The queries may lie in the queue of the keys.
    for (const SegmentInput& input : segment.inputs) {
        if (input.kind == InputKind::Rows && input.padsKeys)
            state.queues[input.index].reserve(paddedRows(input, ticks).last, arguments.memoryLimit);
    }
    for (size_t k = 0; k < segment.inputs.size(); ++k)
        bind(arguments, segment.inputs[k], ticks, state, made[k], runner.inputs[k]);

    const std::span<Tensor> own = generations_[index].of(ticks.size()).next();
    const auto swapOwnOutputs = [&] {
        for (size_t k = 0; k < own.size(); ++k) {
            if (segment.outputs[k].kind != SegmentOutput::Kind::Rows) std::swap(own[k], outputs[k]);
        }
    };
    swapOwnOutputs();
    runner.scheduler.run(runner.inputs, outputs, arguments.pool);
    swapOwnOutputs();

    for (size_t k = 0; k < own.size(); ++k) {
        const SegmentOutput& output = segment.outputs[k];
        if (output.kind == SegmentOutput::Kind::Rows) {
            const int64_t first = output.firstRow.at(positions_) + ticks.first * output.rowsPerTick;
            state.queues[output.index].write(outputs[k], first,
                                             arguments.pipeline.firstNeededRow(output.index, state.positions),
                                             arguments.memoryLimit);
        } else {
            (output.kind == SegmentOutput::Kind::Register ? registers_[output.index]
                                                          : arguments.results[output.index]) = own[k];
        }
    }
}

void PipelineStep::bind(const Arguments& arguments, const SegmentInput& input, RowRange ticks, PipelineState& state,
                        Tensor& made, TensorView& view) const {
    if (input.kind == InputKind::Model || input.kind == InputKind::Register) {
        view = input.kind == InputKind::Model ? arguments.inputs[input.index] : TensorView(registers_[input.index]);
        return;
    }
    const RowRange rows = input.rowsOf(ticks);
    const RowRange given = paddedRows(input, ticks);
    if (input.kind == InputKind::Count) {
        TensorStorage::recycle(made, DataType::Int64, Shape());
        *made.data<int64_t>() = rows.size();
        view = TensorView(made);
        return;
    }
    if (input.kind == InputKind::Positions) {
        TensorStorage::recycle(made, DataType::Int64, {given.size()});
        auto* const positions = made.data<int64_t>();
        // Those of padding stay within the tables that they may index.
        for (int64_t k = 0; k < given.size(); ++k) positions[k] = std::min(rows.first + k, rows.last - 1);
        view = TensorView(made);
        return;
    }
    const QueueInfo& queue = arguments.pipeline.queues[input.index];
    const int64_t length = arguments.added == 0 ? queue.length.at(positions_) : kEndless;
    if (input.kind == InputKind::Corrections) {
        TensorStorage::recycle(made, DataType::Float32, {ticks.size()});
        writeCorrections(input, ticks, length, made.data<float>());
    } else if (rows.first < 0 || rows.last > length) {
        checkMemory(TensorSpec(queue.row.type, shapeOfRows(queue.row, rows.size())).byteSize(), arguments.memoryLimit);
        state.queues[input.index].gather(queue.row, rows, length, input.window, made);
    } else if (given.last > rows.last && !contains(kFloats, queue.row.type)) {
        // Integers may be indices, so their padding must be zeros.
        state.queues[input.index].gather(queue.row, given, rows.last, input.window, made);
    } else {
        made = Tensor();
        view = state.queues[input.index].view(queue.row, given);
        return;
    }
    view = TensorView(made);
}

void PipelineStep::commit(PipelineState& state) noexcept {
    state.positions = positions_;
    state.registers.swap(registers_);
    // The old generation must be unshared for the next step to write into it.
    registers_.clear();
}

}  // namespace gyre::engine
