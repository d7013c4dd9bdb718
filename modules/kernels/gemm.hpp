#pragma once

// Matrix products: result [rows, columns] = A [rows, depth] @ B [depth, columns]. In float32, B is packed into panels
// a few vectors wide and A is read where it lies. Nothing here allocates, and a vector may be loaded whole at the end
// of any operand.

#include "core/thread_pool.hpp"
#include "kernels/epilogue.hpp"
#include "kernels/window_axis.hpp"

namespace gyre::kernels {

/// Element (row, column) is data[row * rowStride + column * columnStride]. Strides may be 0 or negative.
template <typename T>
struct Matrix {
    Matrix transposed() const { return {data, columns, rows, columnStride, rowStride}; }

    const T* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t rowStride = columns;
    int64_t columnStride = 1;
};

/// A B as the kernels read it, for the SIMD target in use. It owns nothing. Panel p holds `depth` rows of the columns
/// from p * width on. The last panel may be narrower, and is filled up with zeros to whole vectors. A matrix of very
/// few columns has panels of width 1, whose products run along the depth instead.
struct Panels {
    /// The layout for a matrix of this size, without data.
    static Panels layoutFor(int64_t depth, int64_t columns);
    /// The same with panels that are one vector wide.
    static Panels narrowLayoutFor(int64_t depth, int64_t columns);

    /// The floats that it takes.
    int64_t size() const { return depth * paddedColumns; }
    int64_t count() const { return engine::ceilDiv(columns, width); }
    const float* panel(int64_t index) const { return data + index * panelStride; }
    int64_t columnsOf(int64_t index) const { return std::min(width, columns - index * width); }
    int64_t rowStrideOf(int64_t index) const {
        return unpackedRowStride != 0 ? unpackedRowStride : std::min(width, paddedColumns - index * width);
    }

    const float* data = nullptr;
    int64_t depth = 0;
    int64_t columns = 0;
    int64_t paddedColumns = 0;
    int64_t width = 1;
    int64_t panelStride = 0;
    /// Set for a matrix that is read where it lies.
    int64_t unpackedRowStride = 0;
};

/// Packs `b` into `target`, which has room for Panels::layoutFor(b.rows, b.columns).size() floats and should be
/// aligned.
Panels packPanels(const Matrix<float>& b, float* target, engine::ThreadPool& pool = engine::ThreadPool::serial());

/// The same in a given layout.
void packPanels(const Matrix<float>& b, const Panels& layout, float* target, engine::ThreadPool& pool);

/// Packs `b` as the columns from `firstColumn` on of a wider matrix that is laid out as `layout`. The part that holds
/// the last column also writes the zeros after it.
void packColumns(const Matrix<float>& b, const Panels& layout, int64_t firstColumn, float* target);

/// The reverse: writes the columns from `firstColumn` on to `target`, by the sizes and strides of `b`.
void unpackColumns(const Panels& panels, int64_t firstColumn, const Matrix<float>& b, float* target);

/// result = epilogue(a @ b). To add to the result, name it as the epilogue's residual. Inside a task, pass
/// ThreadPool::serial().
void gemm(const Matrix<float>& a, const Panels& b, Result result, const Epilogue& epilogue, engine::ThreadPool& pool);

/// The same for a B that isn't packed. `scratch` has
/// gemmScratchBytes(b.rows, b.columns) aligned bytes.
void gemm(const Matrix<float>& a, const Matrix<float>& b, Result result, const Epilogue& epilogue, void* scratch,
          engine::ThreadPool& pool);
size_t gemmScratchBytes(int64_t depth, int64_t columns);

/// result = alpha * a @ b + beta * result, in float64. A beta of 0 ignores what the result held.
void gemm(const Matrix<double>& a, const Matrix<double>& b, double* result, int64_t resultStride,
          engine::ThreadPool& pool, double alpha = 1, double beta = 0);

/// An A whose element (row, k) is data[rowOffsets[row] + depthOffsets[k]]. In a convolution the rows are the windows
/// and the depths their taps.
struct GatheredRows {
    static constexpr int64_t kMaxCount = 224;

    const float* data = nullptr;
    const int64_t* rowOffsets = nullptr;
    int64_t count = 0;
    /// Null stands for k * depthStride.
    const int64_t* depthOffsets = nullptr;
    int64_t depthStride = 1;
};

/// On this thread, the columns of those panels of epilogue(a @ b).
void multiplyRows(const GatheredRows& a, const Panels& b, IndexRange panels, Result result, const Epilogue& epilogue);

/// How many rows to give multiplyRows at a time.
int64_t rowsPerBlock(const Panels& b);

/// A product's tasks: each takes one part of the rows and one part of the panels.
struct ProductTasks {
    /// `rowFloats` is how much of A is read for each row.
    ProductTasks(int64_t rows, int64_t rowFloats, const Panels& b, int threads);

    int64_t rowParts = 1;
    int64_t panelParts = 1;
};

}  // namespace gyre::kernels
