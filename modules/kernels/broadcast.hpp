#pragma once

#include "core/tensor_view.hpp"

#include <algorithm>
#include <array>

namespace gyre::kernels {

/// Reads a tensor of any layout as if it had been broadcast to a compact target and stored in the target's order.
/// Elementwise kernels thus see only flat blocks, and each operand's axes merge regardless of the other operands'.
class BroadcastReader {
public:
    /// `rows` runs of `columns` elements, the first at `offset` in the source.
    struct Patch {
        int64_t offset;
        int64_t rows;
        int64_t columns;
    };

    /// Walks the patches that make up a block of the target.
    class Cursor {
    public:
        Cursor(const BroadcastReader& reader, int64_t first, int64_t count) : reader_(reader), left_(count) {
            for (size_t axis = 0; axis < reader.rank_; ++axis) {
                const auto [size, stride] = reader.axes_[axis];
                const int64_t outer = quotient(first, size);
                index_[axis] = first - outer * size;
                first = outer;
                offset_ += index_[axis] * stride;
            }
        }

        bool done() const { return left_ == 0; }

        Patch next() {
            const Axis* axes = reader_.axes_.data();
            Patch patch{offset_, 1, std::min(axes[0].size - index_[0], left_)};
            if (patch.columns == axes[0].size) {
                patch.rows = axes[1].size - index_[1];
                if (patch.rows * patch.columns > left_) patch.rows = quotient(left_, patch.columns);
            }
            left_ -= patch.rows * patch.columns;
            offset_ += patch.rows * axes[1].stride - index_[0] * axes[0].stride;
            index_[0] = 0;
            index_[1] += patch.rows;
            for (size_t axis = 1; axis + 1 < reader_.rank_ && index_[axis] == axes[axis].size; ++axis) {
                offset_ += axes[axis + 1].stride - axes[axis].size * axes[axis].stride;
                index_[axis] = 0;
                ++index_[axis + 1];
            }
            return patch;
        }

    private:
        /// A 64-bit division takes some processors as long as a whole block's arithmetic.
        static int64_t quotient(int64_t value, int64_t divisor) {
            if (value < divisor) return 0;
            return value >> 32 == 0 ? static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor) : value / divisor;
        }

        const BroadcastReader& reader_;
        std::array<int64_t, Shape::kMaxRank> index_;
        int64_t offset_ = 0;
        int64_t left_;
    };

    BroadcastReader() = default;
    /// The source's shape must broadcast to the target's, but for leading axes of size 1.
    BroadcastReader(const engine::TensorSpec& source, const engine::TensorSpec& target);

    DataType type() const { return type_; }
    int64_t columns() const { return axes_[0].size; }
    int64_t columnStride() const { return axes_[0].stride; }
    int64_t rowStride() const { return axes_[1].stride; }
    /// Whether the whole source is one run, of neighbours or of a single element.
    bool isContiguous() const { return axes_[1].size == 1 && columnStride() == 1; }
    bool isUniform() const { return axes_[1].size == 1 && columnStride() == 0; }

    /// Elements [first, first + count) side by side: where they lie in the source, or else copied to `scratch`.
    const void* read(const void* source, int64_t first, int64_t count, void* scratch) const;

private:
    struct Axis {
        int64_t size = 1;
        int64_t stride = 0;
    };

    /// Innermost first, and at least two.
    std::array<Axis, Shape::kMaxRank> axes_{};
    size_t rank_ = 2;
    DataType type_ = DataType::Undefined;
};

/// Reads one operand a block at a time, in blocks that never grow. A single value is spread over a block only once.
class OperandBlocks {
public:
    static constexpr int64_t kElements = 1024;

    OperandBlocks(const BroadcastReader& reader, const void* source) : reader_(reader), source_(source) {}

    /// At most kElements, which last until the next call.
    const void* read(int64_t first, int64_t count) {
        if (block_ == nullptr || !reader_.isUniform()) block_ = reader_.read(source_, first, count, scratch_.data());
        return block_;
    }

private:
    const BroadcastReader& reader_;
    const void* source_;
    const void* block_ = nullptr;
    alignas(64) std::array<std::byte, kElements * sizeof(uint64_t)> scratch_;
};

/// The axes of a compact tensor that have more than one element, from the innermost in memory to the outermost.
Shape axesInMemoryOrder(const engine::TensorSpec& spec);

}  // namespace gyre::kernels
