#pragma once

// Every gather and scatter comes down to a list of equal slices of one tensor, which another holds end to end.

#include "core/thread_pool.hpp"
#include "core/types.hpp"

#include <span>
#include <type_traits>

namespace gyre::engine {

/// Sizes and offsets count elements.
struct Slices {
    std::span<const int64_t> offsets{};
    int64_t length = 1;
    /// The list applies to this many blocks, one after the other.
    int64_t blocks = 1;
    int64_t blockLength = 0;
};

/// How a scatter combines an update with what is there. ONNX's names are in this order.
enum class ScatterReduction { None, Add, Multiply, Max, Min };

/// Calls `visit(bytes)`, with a compile-time constant for the sizes that one instruction moves.
template <typename Visitor>
void withByteCount(size_t bytes, const Visitor& visit) {
    if (bytes == 4) return visit(std::integral_constant<size_t, 4>());
    if (bytes == 8) return visit(std::integral_constant<size_t, 8>());
    if (bytes == 1) return visit(std::integral_constant<size_t, 1>());
    visit(bytes);
}

void gatherSlices(const Slices& slices, DataType type, const void* data, void* gathered, ThreadPool& pool);

/// In order, so that the last of several updates to one place wins.
void scatterSlices(const Slices& slices, DataType type, const void* updates, void* data, ScatterReduction reduction);

}  // namespace gyre::engine
