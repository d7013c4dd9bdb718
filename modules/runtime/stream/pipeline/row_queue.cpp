#include "runtime/stream/pipeline/row_queue.hpp"

#include "core/memory.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

/// The row that stands at an index outside [0, length), for a border that repeats rows.
int64_t borderRow(int64_t index, int64_t length, Border border) {
    if (border == Border::Edge || length == 1) return std::clamp<int64_t>(index, 0, length - 1);
    const int64_t period = 2 * (length - 1);
    const int64_t phase = (index % period + period) % period;
    return phase < length ? phase : period - phase;
}

void fillBytes(std::byte* target, size_t count, const Tensor& element) {
    if (element.empty()) {
        std::fill_n(target, count, std::byte{0});
        return;
    }
    for (size_t k = 0; k < count; k += element.byteSize()) std::memcpy(target + k, element.data(), element.byteSize());
}

}  // namespace

Shape shapeOfRows(const TensorSpec& row, int64_t count) {
    Shape shape = {count};
    for (const int64_t size : row.shape) shape.push_back(size);
    return shape;
}

const std::byte* RowQueue::address(int64_t index, size_t rowBytes) const {
    return static_cast<const std::byte*>(storage_.data()) + static_cast<size_t>(index - base_) * rowBytes;
}

void RowQueue::write(const Tensor& rows, int64_t first, int64_t keepFrom, size_t memoryLimit) {
    const int64_t count = rows.shape()[0];
    if (count == 0) return;
    const size_t rowBytes = rows.byteSize() / static_cast<size_t>(count);
    const int64_t kept = std::max<int64_t>(first - keepFrom, 0);
    const int64_t capacity = TensorStorage::isUnshared(storage_) ? storage_.shape()[0] : 0;
    if (kept == 0 || first + count > base_ + capacity || capacity == 0) {
        // With room for the kept rows twice over, moving them costs no more than writing them did.
        Tensor target = storage_;
        if (capacity < 2 * kept + count) {
            Shape shape = rows.shape();
            shape[0] = checkedAdd(count, checkedMultiply(kept, capacity == 0 ? 2 : 3));
            checkMemory(TensorSpec(rows.type(), shape).byteSize(), memoryLimit);
            target = TensorStorage::uninitialized(rows.type(), shape);
        }
        if (kept > 0)
            std::memmove(target.data(), address(first - kept, rowBytes), static_cast<size_t>(kept) * rowBytes);
        storage_ = std::move(target);
        base_ = first - kept;
    }
    std::memcpy(const_cast<std::byte*>(address(first, rowBytes)), rows.data(), rows.byteSize());
}

void RowQueue::reserve(int64_t last, size_t memoryLimit) {
    Shape shape = storage_.shape();
    if (base_ + std::exchange(shape[0], last - base_) >= last) return;
    checkMemory(TensorSpec(storage_.type(), shape).byteSize(), memoryLimit);
    Tensor larger = TensorStorage::uninitialized(storage_.type(), shape);
    if (!storage_.empty()) std::memcpy(larger.data(), storage_.data(), storage_.byteSize());
    storage_ = std::move(larger);
}

TensorView RowQueue::view(const TensorSpec& row, RowRange rows) const {
    return {{row.type, shapeOfRows(row, rows.size())}, const_cast<std::byte*>(address(rows.first, row.byteSize()))};
}

void RowQueue::gather(const TensorSpec& row, RowRange rows, int64_t length, const SlidingWindow& window,
                      Tensor& padded) const {
    TensorStorage::recycle(padded, row.type, shapeOfRows(row, rows.size()));
    const size_t rowBytes = row.byteSize();
    for (int64_t index = rows.first; index < rows.last && rowBytes > 0;) {
        std::byte* target = static_cast<std::byte*>(padded.data()) + static_cast<size_t>(index - rows.first) * rowBytes;
        const bool isInside = index >= 0 && index < length;
        const bool repeatsRow = !isInside && window.border != Border::Constant;
        const int64_t end = repeatsRow ? index + 1 : std::min(index < 0 ? 0 : isInside ? length : rows.last, rows.last);
        const size_t bytes = static_cast<size_t>(end - index) * rowBytes;
        if (isInside || repeatsRow) {
            std::memcpy(target, address(isInside ? index : borderRow(index, length, window.border), rowBytes), bytes);
        } else {
            fillBytes(target, bytes, window.fill);
        }
        index = end;
    }
}

}  // namespace gyre::engine
