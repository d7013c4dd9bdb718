#pragma once

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <memory>
#include <string>

namespace gyre::engine {

inline constexpr size_t kAlignment = 64;

/// After the end of every tensor and internal buffer that a layer sees, this many bytes may be read, though never
/// written, so that a kernel can load its last vector whole. They may hold anything, NaN included.
inline constexpr size_t kReadableSlack = 64;

/// Uninitialised, aligned and followed by slack; large blocks ask for huge pages. More than the process may still
/// allocate is a Resource fault.
std::shared_ptr<void> allocateBytes(size_t bytes);

/// Whether a kernel may read the slack after a caller's memory, which ends at `end`: it may if the slack lies in the
/// same page, except under a sanitizer.
bool canReadSlackAfter(const void* end);

/// Refuses `bytes` if they exceed `limit`, or (where `limit` is 0) what the process may still allocate.
void checkMemory(size_t bytes, size_t limit);

/// As in "1.5 GB".
std::string describeBytes(size_t bytes);

/// The engine's access to the private parts of Tensor.
struct TensorStorage {
    static Tensor uninitialized(DataType type, const Shape& shape);
    /// A tensor at the start of `block`, which came from allocateBytes with at least the tensor's size.
    static Tensor inBlock(DataType type, const Shape& shape, std::shared_ptr<void> block);
    /// Whether the elements came from allocateBytes, rather than from the caller.
    static bool hasSlack(const Tensor& tensor) { return tensor.ownsAllocation_; }
    /// Whether nobody else can see the elements, so that they may be overwritten.
    static bool isUnshared(const Tensor& tensor);
    /// Makes `tensor` an unshared one of this type and shape, reusing its memory if it is all that already.
    static void recycle(Tensor& tensor, DataType type, const Shape& shape);
};

}  // namespace gyre::engine
