#pragma once

// Memory that is kept from one run to the next, so that a run with a cached plan allocates nothing.

#include "core/memory.hpp"

#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace gyre::engine {

/// A block that grows to the largest size asked of it. Growing loses its contents.
class Arena {
public:
    void* reserve(size_t bytes) {
        if (bytes > capacity_ || !block_) {
            capacity_ = 0;
            block_.reset();
            block_ = allocateBytes(bytes);
            capacity_ = bytes;
        }
        return block_.get();
    }
    size_t capacity() const { return capacity_; }

private:
    std::shared_ptr<void> block_;
    size_t capacity_ = 0;
};

/// Tensors for a run to write its results into. There are two generations, since a caller usually still holds the last
/// results while it asks for the next.
class ResultPool {
public:
    explicit ResultPool(size_t count) : current_(count), spare_(count) {}

    size_t size() const { return current_.size(); }
    std::span<Tensor> next() {
        for (size_t k = 0; k < current_.size(); ++k) {
            if (!TensorStorage::isUnshared(current_[k])) std::swap(current_[k], spare_[k]);
        }
        return current_;
    }

private:
    std::vector<Tensor> current_;
    std::vector<Tensor> spare_;
};

}  // namespace gyre::engine
