#pragma once

#include "core/thread_pool.hpp"
#include "kernels/reduce.hpp"

namespace gyre::kernels {

/// Running sums or products along each line of `split`.
struct Accumulator {
    AxisSplit split;
    bool multiplies = false;
    /// Leaves each element out of its own result.
    bool exclusive = false;
    bool reverse = false;
};

/// For floats and for integers of 32 or 64 bits, which wrap around. The terms of a line are taken one by one in order,
/// so the rounding is that of a plain loop. x and y don't overlap.
void accumulateLines(const Accumulator& accumulator, DataType type, const void* x, void* y, engine::ThreadPool& pool);

}  // namespace gyre::kernels
