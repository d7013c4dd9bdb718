#pragma once

// Exact products of 8-bit matrices: sums [rows, columns] = (A - its zero point) @ (B - its zero points), in int32. A
// is unsigned and is read where it lies, up to 3 bytes past the end of each run. Nothing here allocates.

#include "core/thread_pool.hpp"
#include "kernels/integer/epilogue.hpp"
#include "kernels/integer/panels.hpp"
#include "kernels/window_axis.hpp"

namespace gyre::kernels {

/// epilogue(a @ b), for a `b` whose depth is one run. Inside a task, pass ThreadPool::serial().
void gemm(ByteRows a, int64_t rows, int32_t zeroPoint, const BytePanels& b, const IntegerEpilogue& epilogue,
          engine::ThreadPool& pool);

/// An A whose quad (row, q) begins at data[rowOffsets[row] + quadOffsets[q]]. In a convolution the rows are windows.
struct GatheredBytes {
    static constexpr int64_t kMaxCount = 216;

    const uint8_t* data = nullptr;
    int32_t zeroPoint = 0;
    const int64_t* rowOffsets = nullptr;
    int64_t count = 0;
    /// Null stands for 4 * q.
    const int64_t* quadOffsets = nullptr;
};

/// On this thread, the columns of those panels of epilogue(a @ b). Element (0, 0) of the whole of a @ b is element
/// (`row`, `column`) of the epilogue.
void multiplyRows(const GatheredBytes& a, const BytePanels& b, IndexRange panels, const IntegerEpilogue& epilogue,
                  int64_t row, int64_t column);

/// How many rows to give multiplyRows at a time.
int64_t rowsPerBlock(int64_t quads, int64_t columns);

/// A product's tasks: each takes one part of the rows and one part of the panels.
struct IntegerTasks {
    /// `rowBytes` is how much of A is read for each row, and the rows can be cut into `mostRowParts` at most.
    IntegerTasks(int64_t rows, int64_t rowBytes, int64_t mostRowParts, int64_t quads, int64_t columns, int64_t panels,
                 int threads);

    int64_t rowParts = 1;
    int64_t panelParts = 1;
};

}  // namespace gyre::kernels
