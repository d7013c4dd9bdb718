#pragma once

#include "core/tensor_view.hpp"
#include "core/thread_pool.hpp"

#include <array>
#include <cstddef>

namespace gyre::kernels {

/// Copies a block of elements from one layout to another. Whatever depends on the shape is worked out once, so a run
/// costs a few nanoseconds beyond its bytes.
class StridedCopy {
public:
    /// One loop of the copy, with its steps in bytes.
    struct Axis {
        int64_t size = 1;
        int64_t sourceStep = 0;
        int64_t targetStep = 0;
    };
    /// Runs the three innermost loops, over pieces of `bytes` bytes.
    using Kernel = void (*)(const Axis* axes, size_t bytes, const std::byte* source, std::byte* target);

    /// Copies nothing.
    StridedCopy() = default;
    /// Strides count elements and may be negative. Those of the source may be 0, so all zeros fill with one value.
    StridedCopy(size_t elementSize, const Shape& shape, const engine::Strides& sourceStrides,
                const engine::Strides& targetStrides);
    /// Between tensors of one type and shape.
    StridedCopy(const engine::TensorSpec& source, const engine::TensorSpec& target)
        : StridedCopy(sizeOf(source.type), source.shape, source.strides, target.strides) {}

    /// Each address is that of the element whose indices are all 0. The two blocks must not overlap.
    void run(const void* source, void* target, engine::ThreadPool& pool) const;
    /// On this thread alone.
    void run(const void* source, void* target) const;

    /// For profiles, as in "transpose".
    const char* name() const { return name_; }

private:
    using Axes = std::array<Axis, Shape::kMaxRank>;

    void chooseKernel();
    void runLoops(const Axes& axes, size_t axis, const std::byte* source, std::byte* target) const;

    /// Outermost first, and at least three.
    Axes axes_{};
    size_t rank_ = 0;
    size_t pieceBytes_ = 0;
    int64_t totalBytes_ = 0;
    /// Null where the whole copy is one piece.
    Kernel kernel_ = nullptr;
    const char* name_ = "memcpy";
};

/// std::memcpy, with threads where that pays.
void copyBytes(const void* source, void* target, size_t bytes, engine::ThreadPool& pool);

/// engine::convertElements, with vectors between the common types, and with threads where that pays.
void convert(const void* source, DataType sourceType, void* target, DataType targetType, int64_t count,
             engine::ThreadPool& pool);

}  // namespace gyre::kernels
