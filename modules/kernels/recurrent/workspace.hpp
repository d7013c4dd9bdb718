#pragma once

// The scratch memory of the recurrent engine.

#include "core/memory.hpp"
#include "kernels/recurrent/schedule.hpp"

namespace gyre::kernels::recurrent {

struct Sample {
    int64_t index;
    int64_t length;
};

/// Hands out aligned arrays from a block of memory, or only counts their bytes.
class BumpAllocator {
public:
    explicit BumpAllocator(void* memory = nullptr) : memory_(static_cast<char*>(memory)) {}

    template <typename T>
    T* take(int64_t count) {
        T* array = memory_ != nullptr && count > 0 ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
        used_ += static_cast<size_t>(engine::roundUp(count * int64_t{sizeof(T)}, engine::kAlignment));
        return array;
    }
    size_t used() const { return used_; }

private:
    char* memory_;
    size_t used_ = 0;
};

/// An odd number of blocks keeps rows out of each other's cache sets.
inline int64_t strideFor(int64_t blocks) { return (blocks | 1) * kBlockUnits; }

/// One scan's memory. Pairs are indexed by the parity of the step that reads them.
template <typename T>
struct Workspace {
    using Row = ProductRow<T>;

    Workspace(const Problem& problem, const Schedule& schedule, BumpAllocator& memory)
        : stateStride(strideFor(blocksOf(problem.units))),
          sumStride(strideFor(problem.gates * blocksOf(problem.units))),
          gatheredStride(strideFor(blocksOf(problem.inputSize))) {
        const int64_t rows = schedule.groups == 1 ? problem.batch : engine::ceilDiv(problem.batch, schedule.groups);
        const int64_t rowsOfH = problem.hasRecurrentProduct() ? rows : 0;
        const int64_t rowsOfC = problem.hasPeepholeMatrices ? rows : 0;
        const int64_t rowsOfNewC = problem.takesTwoPasses() ? rows : 0;
        const int64_t rowsAhead = schedule.stageBlocks != 0 ? rows : 0;
        samples = memory.take<Sample>(rows);
        inputRanges = memory.take<ByteRange>(problem.ranges != Ranges::None ? rows : 0);
        hRanges = memory.take<ByteRange>(problem.ranges != Ranges::None ? rows : 0);
        masks = memory.take<const T*>(problem.cell.kind == CellKind::Sru ? rows : 0);
        inputRows = memory.take<Row>(schedule.inputRows);
        for (int parity = 0; parity < 2; ++parity) {
            h[parity] = memory.take<T>(rows * stateStride);
            c[parity] = memory.take<T>(problem.cell.kind != CellKind::Rnn ? rows * stateStride : 0);
            hRows[parity] = memory.take<Row>(rowsOfH);
            cRows[parity] = memory.take<Row>(rowsOfC);
            newCRows[parity] = memory.take<Row>(rowsOfNewC);
            begunRows[parity] = memory.take<Row>(rowsAhead);
            pairedRows[parity] = memory.take<Row>(2 * rowsAhead);
        }
        fromH[0] = memory.take<T>(rowsOfH * sumStride);
        fromH[1] = rowsAhead != 0 ? memory.take<T>(rows * sumStride) : fromH[0];
        fromC = memory.take<T>(rowsOfC * sumStride);
        fromNewC = memory.take<T>(rowsOfNewC * sumStride);
        gathered = memory.take<T>(problem.gathersInput ? schedule.inputRows * gatheredStride : 0);
        fromInput = memory.take<T>(schedule.inputRows * sumStride);
    }

    int64_t stateStride;
    int64_t sumStride;
    int64_t gatheredStride;

    /// Longest first.
    Sample* samples;
    const T** masks;
    /// One for each sample, or null without Problem::ranges.
    ByteRange* inputRanges;
    ByteRange* hRanges;
    T* gathered;
    T* h[2];
    T* c[2];

    /// The sums, and the rows of the products that give them.
    T* fromInput;
    T* fromH[2];
    T* fromC;
    T* fromNewC;
    Row* inputRows;
    Row* hRows[2];
    Row* cRows[2];
    Row* newCRows[2];
    /// For looking ahead: rows that add to sums already begun; and each of those followed by the next step's row.
    Row* begunRows[2];
    Row* pairedRows[2];
};

template <typename T>
size_t workspaceBytes(const Problem& problem, const Schedule& schedule) {
    BumpAllocator counter;
    const Workspace<T> workspace(problem, schedule, counter);
    return counter.used();
}

}  // namespace gyre::kernels::recurrent
