#pragma once

#include "core/memory.hpp"

#include <memory>
#include <vector>

namespace gyre::engine {

/// Memory for the large tensors that pass between a Net and its caller. A fresh page costs several times as much as
/// writing it, so the pool remembers the blocks that it has given out, and gives each out again once every tensor on it
/// has gone. The pool serves one thread at a time. Its tensors may be dropped on any thread, and may outlive it.
class BlockPool {
public:
    /// The pool forgets its least recently used blocks beyond these bounds.
    static constexpr size_t kMostBytes = size_t{256} << 20;
    static constexpr size_t kMostBlocks = 256;

    /// An uninitialised tensor that nobody else can see.
    Tensor take(DataType type, const Shape& shape);
    /// As TensorStorage::recycle, with any new memory from this pool.
    void recycle(Tensor& tensor, DataType type, const Shape& shape);

private:
    struct Block {
        bool isIdle() const { return memory.use_count() == 1; }

        std::shared_ptr<void> memory;
        size_t bytes;
    };

    void addBlock(size_t bytes);

    /// The most recently used is last.
    std::vector<Block> blocks_;
};

}  // namespace gyre::engine
