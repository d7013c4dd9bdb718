#pragma once

#include "runtime/scheduler.hpp"
#include "runtime/stream/pipeline/row_queue.hpp"

namespace gyre::engine {

struct PipelineState {
    /// How many have been fed.
    int64_t positions = 0;
    std::vector<RowQueue> queues{};
    /// Tensor() where one is not filled yet.
    std::vector<Tensor> registers{};
};

/// Memory for the last two numbers of ticks that a segment took. Where a stride doesn't divide the length of the
/// chunks, that number alternates between two values.
template <typename Memory>
class MemoryByTicks {
public:
    explicit MemoryByTicks(const Memory& blank) : memory_{blank, blank} {}

    Memory& of(int64_t ticks) {
        if (ticks_[latest_] != ticks) latest_ = 1 - latest_;
        ticks_[latest_] = ticks;
        return memory_[latest_];
    }

private:
    std::array<Memory, 2> memory_;
    std::array<int64_t, 2> ticks_{};
    size_t latest_ = 0;
};

/// The plans and scratch memory of a pipeline, which serve one step of one stream at a time.
struct PipelineWorkspace {
    struct Runner {
        Runner(const Segment& segment, const PlanOptions& options, std::shared_ptr<Arena> arena,
               std::shared_ptr<DeviceWorkspace> onDevice);

        Scheduler scheduler;
        std::vector<TensorView> inputs;
        /// For the inputs that lie nowhere else, such as padded rows.
        MemoryByTicks<std::vector<Tensor>> made;
        /// Those that go to a queue stay here, to be written again by the next step.
        MemoryByTicks<std::vector<Tensor>> outputs;
    };

    PipelineWorkspace() = default;
    PipelineWorkspace(const Pipeline& pipeline, const PlanOptions& options);

    /// One for each segment.
    std::vector<std::unique_ptr<Runner>> runners;
};

/// One step of a stream through a pipeline, with the memory that the stream keeps for its results.
class PipelineStep {
public:
    struct Arguments {
        const Pipeline& pipeline;
        PipelineWorkspace& workspace;
        /// The model's own, dense and followed by slack.
        std::span<const TensorView> inputs;
        /// How many positions the frames add. 0 ends the sequence.
        int64_t added;
        /// For each of the model's outputs. One that gets no new positions is left as it is.
        std::span<Tensor> results;
        ThreadPool& pool;
        size_t memoryLimit;
    };

    /// Writes only rows that `state` doesn't count yet, so a fault leaves the state as it was.
    void run(const Arguments& arguments, PipelineState& state);
    void commit(PipelineState& state) noexcept;

private:
    void runSegment(const Arguments& arguments, size_t index, RowRange ticks, PipelineState& state);
    void bind(const Arguments& arguments, const SegmentInput& input, RowRange ticks, PipelineState& state, Tensor& made,
              TensorView& view) const;

    int64_t positions_ = 0;
    std::vector<Tensor> registers_;
    /// For each segment, the outputs that outlive the step. A PipelineStep serves one pipeline.
    std::vector<MemoryByTicks<ResultPool>> generations_;
};

}  // namespace gyre::engine
