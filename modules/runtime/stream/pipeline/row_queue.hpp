#pragma once

#include "runtime/stream/pipeline/pipeline.hpp"

namespace gyre::engine {

/// The rows of a value that lie between two segments. Rows go by their index in the whole sequence. Copies share the
/// memory until one of them writes.
class RowQueue {
public:
    /// Writes rows from index `first` on, in place where there is room. It keeps those from `keepFrom` up to `first`,
    /// so it doesn't change what a stream that then fails its step still needs.
    void write(const Tensor& rows, int64_t first, int64_t keepFrom, size_t memoryLimit);

    /// Makes the memory reach up to the row `last`, so that a view may include rows that hold anything.
    void reserve(int64_t last, size_t memoryLimit);

    /// The rows must be held.
    TensorView view(const TensorSpec& row, RowRange rows) const;
    /// Copies rows that may lie outside [0, length) into `padded`, taking those from the window's border.
    void gather(const TensorSpec& row, RowRange rows, int64_t length, const SlidingWindow& window,
                Tensor& padded) const;

private:
    const std::byte* address(int64_t index, size_t rowBytes) const;

    /// [capacity, row...]
    Tensor storage_;
    /// The index of its first row.
    int64_t base_ = 0;
};

/// [count, row...]
Shape shapeOfRows(const TensorSpec& row, int64_t count);

}  // namespace gyre::engine
