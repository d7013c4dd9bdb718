#pragma once

// What the backward passes share: scratch matrices, and products that read alike in float32 and float64.

#include "core/memory.hpp"
#include "kernels/gemm.hpp"

#include <type_traits>

namespace gyre::kernels::gradient {

/// Rows without gaps, `stride` apart.
template <typename T>
struct Block {
    T* operator[](int64_t row) const { return data + row * stride; }
    Block rowsFrom(int64_t first, int64_t count) const { return {(*this)[first], count, columns, stride}; }
    Block columnsFrom(int64_t first, int64_t count) const { return {data + first, rows, count, stride}; }
    Matrix<T> matrix() const { return {data, rows, columns, stride, 1}; }

    void clear() const {
        for (int64_t row = 0; row < rows; ++row) std::fill_n((*this)[row], columns, T{0});
    }

    T* data = nullptr;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t stride = columns;
};

/// Hands out the parts of one buffer. Without a buffer it only measures.
class Scratch {
public:
    explicit Scratch(void* buffer = nullptr) : buffer_(static_cast<char*>(buffer)) {}

    template <typename T>
    T* take(int64_t count) {
        const int64_t start = used_;
        const int64_t bytes = engine::checkedAdd(engine::checkedMultiply(count, sizeof(T)), 2 * kLine - 1);
        used_ = engine::checkedAdd(used_, bytes / kLine * kLine);
        return buffer_ != nullptr ? reinterpret_cast<T*>(buffer_ + start) : nullptr;
    }

    /// Rows are an odd number of cache lines apart, so that a walk down a column doesn't stay in one set of the cache.
    template <typename T>
    Block<T> block(int64_t rows, int64_t columns) {
        constexpr auto kPerLine = static_cast<int64_t>(kLine / sizeof(T));
        const int64_t stride = columns < kPerLine ? columns : (engine::ceilDiv(columns, kPerLine) | 1) * kPerLine;
        return {take<T>(engine::checkedMultiply(rows, stride)), rows, columns, stride};
    }

    size_t bytes() const { return static_cast<size_t>(used_); }

private:
    static constexpr auto kLine = static_cast<int64_t>(engine::kAlignment);

    char* buffer_;
    int64_t used_ = 0;
};

/// The right-hand side of products: packed in float32, and left where it lies in float64.
template <typename T>
class Factor {
public:
    static constexpr int64_t kMostLanes = 16;

    Factor() = default;
    /// With room for any matrix up to this size.
    Factor(Scratch& scratch, int64_t depth, int64_t columns) {
        if (kPacks)
            storage_ = scratch.take<float>(engine::checkedMultiply(depth, engine::roundUp(columns, kMostLanes)));
    }

    void set(const Matrix<T>& b, engine::ThreadPool& pool) {
        b_ = b;
        if constexpr (kPacks) panels_ = packPanels(b, storage_, pool);
    }

    /// result = a @ b + bias, which is one row or null.
    void multiply(const Matrix<T>& a, const Block<T>& result, engine::ThreadPool& pool, const T* bias = nullptr) const {
        if constexpr (kPacks) {
            gemm(a, panels_, {result.data, result.stride}, {.bias = bias}, pool);
        } else {
            for (int64_t row = 0; bias != nullptr && row < a.rows; ++row) std::copy_n(bias, b_.columns, result[row]);
            gemm(a, b_, result.data, result.stride, pool, 1, bias != nullptr ? 1 : 0);
        }
    }

    /// result += a @ b
    void accumulate(const Matrix<T>& a, const Block<T>& result, engine::ThreadPool& pool) const {
        if constexpr (kPacks) {
            gemm(a, panels_, {result.data, result.stride}, {.residual = {result.data, result.stride}}, pool);
        } else {
            gemm(a, b_, result.data, result.stride, pool, 1, 1);
        }
    }

private:
    static constexpr bool kPacks = std::is_same_v<T, float>;

    Matrix<T> b_;
    Panels panels_;
    float* storage_ = nullptr;
};

/// target[column] += the sum of the block's rows.
template <typename T>
void addRows(const Block<T>& block, T* __restrict target) {
    for (int64_t row = 0; row < block.rows; ++row) {
        const T* values = block[row];
        for (int64_t column = 0; column < block.columns; ++column) target[column] += values[column];
    }
}

/// The same, with the threads sharing out the columns.
template <typename T>
void addRows(const Block<T>& block, T* target, engine::ThreadPool& pool) {
    constexpr int64_t kStripColumns = 128;
    constexpr double kNanosecondsPerElement = 0.3;
    const double nanoseconds = kNanosecondsPerElement * static_cast<double>(block.rows * kStripColumns);
    pool.parallelFor(engine::ceilDiv(block.columns, kStripColumns), nanoseconds, [&](int64_t first, int64_t last, int) {
        const int64_t column = first * kStripColumns;
        addRows(block.columnsFrom(column, std::min(last * kStripColumns, block.columns) - column), target + column);
    });
}

}  // namespace gyre::kernels::gradient
