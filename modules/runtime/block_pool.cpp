#include "runtime/block_pool.hpp"

#include <algorithm>
#include <bit>

namespace gyre::engine {
namespace {

/// Below this size, malloc reuses memory without going to the system.
constexpr size_t kSmallestBlock = size_t{64} << 10;

/// A block serves tensors down to half its size, so a small result that is kept never holds on to a large block.
bool serves(size_t blockBytes, size_t tensorBytes) {
    return blockBytes >= tensorBytes && blockBytes / 2 <= tensorBytes;
}

/// Up to an eighth more, so that a tensor that grows from run to run seldom needs a new block.
size_t withRoomToGrow(size_t bytes) {
    return static_cast<size_t>(roundUp(static_cast<int64_t>(bytes), static_cast<int64_t>(std::bit_floor(bytes) / 8)));
}

}  // namespace

Tensor BlockPool::take(DataType type, const Shape& shape) {
    const size_t bytes = static_cast<size_t>(checkedTotal(shape)) * sizeOf(type);
    if (bytes < kSmallestBlock || bytes > kMostBytes) return TensorStorage::uninitialized(type, shape);

    // The latest block is the likeliest to be in a cache still.
    const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(),
                                    [&](const Block& block) { return serves(block.bytes, bytes) && block.isIdle(); });
    if (found == blocks_.rend()) {
        addBlock(withRoomToGrow(bytes));
    } else {
        std::rotate(found.base() - 1, found.base(), blocks_.end());
    }
    const std::shared_ptr<void>& memory = blocks_.back().memory;
    // use_count() is a relaxed load. Dropping a reference orders us after the thread that dropped the last tensor.
    std::shared_ptr<void>(memory).reset();
    // The tensor's copies have a count of their own, in which TensorStorage::isUnshared doesn't see the pool.
    return TensorStorage::inBlock(type, shape, {std::make_shared<std::shared_ptr<void>>(memory), memory.get()});
}

void BlockPool::recycle(Tensor& tensor, DataType type, const Shape& shape) {
    if (tensor.type() != type || tensor.shape() != shape || !TensorStorage::isUnshared(tensor)) {
        tensor = take(type, shape);
    }
}

void BlockPool::addBlock(size_t bytes) {
    // The new block can stand in for the idle ones that are a little smaller.
    std::erase_if(blocks_, [&](const Block& block) { return serves(bytes, block.bytes) && block.isIdle(); });
    size_t total = bytes;
    for (const Block& block : blocks_) total += block.bytes;
    while (total > kMostBytes || blocks_.size() >= kMostBlocks) {
        total -= blocks_.front().bytes;
        blocks_.erase(blocks_.begin());
    }
    blocks_.push_back({allocateBytes(bytes), bytes});
}

}  // namespace gyre::engine
