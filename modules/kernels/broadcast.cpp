#include "kernels/broadcast.hpp"

#include <cstddef>
#include <cstring>

namespace gyre::kernels {
namespace {

template <typename Bits>
void gather(const BroadcastReader& reader, const std::byte* source, int64_t first, int64_t count, std::byte* target) {
    constexpr auto kSize = static_cast<int64_t>(sizeof(Bits));
    const int64_t step = reader.columnStride() * kSize;
    for (BroadcastReader::Cursor cursor(reader, first, count); !cursor.done();) {
        const auto [offset, rows, columns] = cursor.next();
        for (int64_t row = 0; row < rows; ++row, target += columns * kSize) {
            const std::byte* from = source + (offset + row * reader.rowStride()) * kSize;
            if (step == kSize) {
                std::memcpy(target, from, columns * kSize);
            } else if (step == 0) {
                Bits value;
                std::memcpy(&value, from, kSize);
#pragma GCC unroll 4
                for (int64_t k = 0; k < columns; ++k) std::memcpy(target + k * kSize, &value, kSize);
            } else {
                for (int64_t k = 0; k < columns; ++k) std::memcpy(target + k * kSize, from + k * step, kSize);
            }
        }
    }
}

}  // namespace

Shape axesInMemoryOrder(const engine::TensorSpec& spec) {
    Shape order;
    for (size_t axis = spec.rank(); axis-- > 0;) {
        if (spec.shape[axis] <= 1) continue;
        order.push_back(static_cast<int64_t>(axis));
        for (size_t k = order.size() - 1; k > 0 && spec.strides[order[k]] < spec.strides[order[k - 1]]; --k) {
            std::swap(order[k], order[k - 1]);
        }
    }
    return order;
}

BroadcastReader::BroadcastReader(const engine::TensorSpec& source, const engine::TensorSpec& target)
    : type_(source.type) {
    const auto missing = static_cast<int64_t>(target.rank() - source.rank());
    size_t count = 0;
    for (const int64_t axis : axesInMemoryOrder(target)) {
        const bool repeats = axis < missing || source.shape[axis - missing] == 1;
        const int64_t stride = repeats ? 0 : source.strides[axis - missing];
        if (count > 0 && stride == axes_[count - 1].size * axes_[count - 1].stride) {
            axes_[count - 1].size *= target.shape[axis];
        } else {
            axes_[count++] = {target.shape[axis], stride};
        }
    }
    if (count == 0) axes_[0].stride = 1;
    rank_ = std::max<size_t>(count, 2);
}

const void* BroadcastReader::read(const void* source, int64_t first, int64_t count, void* scratch) const {
    const auto* from = static_cast<const std::byte*>(source);
    auto* to = static_cast<std::byte*>(scratch);
    if (isContiguous()) return from + first * sizeOf(type_);
    switch (sizeOf(type_)) {
        case 1: gather<uint8_t>(*this, from, first, count, to); break;
        case 2: gather<uint16_t>(*this, from, first, count, to); break;
        case 4: gather<uint32_t>(*this, from, first, count, to); break;
        default: gather<uint64_t>(*this, from, first, count, to); break;
    }
    return scratch;
}

}  // namespace gyre::kernels
