#include "positions.hpp"

#include <cstring>
#include <new>

namespace gyre::command {
namespace {

/// A tensor as [blocks, positions, bytes], where the positions are those of one run through an axis.
struct Blocks {
    Blocks(DataType type, const Shape& shape, std::size_t axis, std::int64_t runs)
        : count(runs), length(shape[axis] / runs), bytes(sizeOf(type)) {
        for (std::size_t k = 0; k < shape.size(); ++k) {
            if (k < axis) count *= shape[k];
            if (k > axis) bytes *= static_cast<std::size_t>(shape[k]);
        }
    }
    std::size_t offset(std::int64_t block, std::int64_t position) const {
        return static_cast<std::size_t>(block * length + position) * bytes;
    }

    std::int64_t count;
    std::int64_t length;
    std::size_t bytes;
};

}  // namespace

Tensor cut(const Tensor& sequence, std::size_t axis, std::int64_t first, std::int64_t count) {
    Shape shape = sequence.shape();
    shape[axis] = count;
    Tensor chunk(sequence.type(), shape);
    const Blocks whole(sequence.type(), sequence.shape(), axis, 1);
    const std::size_t bytes = whole.offset(0, count);
    for (std::int64_t block = 0; block < whole.count && !chunk.empty(); ++block) {
        std::memcpy(static_cast<char*>(chunk.data()) + static_cast<std::size_t>(block) * bytes,
                    static_cast<const char*>(sequence.data()) + whole.offset(block, first), bytes);
    }
    return chunk;
}

Shape withLeadingAxis(const Shape& shape) {
    Shape longer = {1};
    for (const std::int64_t size : shape) longer.push_back(size);
    return longer;
}

bool Joiner::fits(const Tensor& part) const {
    if (type_ == DataType::Undefined || shape_[axis_] == 0 || part.shape()[axis_] == 0) return true;
    Shape expected = shape_;
    expected[axis_] = part.shape()[axis_];
    return part.type() == type_ && part.shape() == expected;
}

void Joiner::append(const Tensor& part) {
    const std::int64_t earlier = type_ == DataType::Undefined ? 0 : shape_[axis_];
    if (earlier > 0 && part.shape()[axis_] == 0) return;
    type_ = part.type();
    shape_ = part.shape();
    shape_[axis_] += earlier;
    if (part.empty() || shape_.total() > mostKept_) return;

    if (size_ + part.byteSize() > capacity_) {
        const std::size_t capacity = size_ + size_ / 4 + part.byteSize();
        char* const grown = static_cast<char*>(std::realloc(bytes_.get(), capacity));
        if (grown == nullptr) throw std::bad_alloc();
        static_cast<void>(bytes_.release());
        bytes_.reset(grown);
        capacity_ = capacity;
    }
    std::memcpy(bytes_.get() + size_, part.data(), part.byteSize());
    size_ += part.byteSize();
    lengths_.push_back(part.shape()[axis_] / runs_);
}

Tensor Joiner::take() {
    if (type_ == DataType::Undefined || shape_.total() > mostKept_) return {};
    const Blocks blocks(type_, shape_, axis_, runs_);
    const std::shared_ptr<char> parts = std::move(bytes_);
    if (blocks.count == 1 && parts) return Tensor::wrap(type_, shape_, parts.get(), parts);

    Tensor whole(type_, shape_);
    const char* next = parts.get();
    std::int64_t first = 0;
    for (const std::int64_t length : lengths_) {
        const std::size_t bytes = blocks.offset(0, length);
        for (std::int64_t block = 0; block < blocks.count; ++block, next += bytes) {
            std::memcpy(static_cast<char*>(whole.data()) + blocks.offset(block, first), next, bytes);
        }
        first += length;
    }
    return whole;
}

}  // namespace gyre::command
