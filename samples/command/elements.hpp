#pragma once

#include <gyre/tensor.hpp>

namespace gyre::command {

/// Up to `count` elements from a row-major position on, as a vector that shares them.
inline Tensor elementsOf(Tensor tensor, std::int64_t first, std::int64_t count) {
    char* const start = static_cast<char*>(tensor.data()) + static_cast<std::size_t>(first) * sizeOf(tensor.type());
    return Tensor::wrap(tensor.type(), {std::min(count, tensor.total() - first)}, start);
}

/// The same elements as doubles.
inline std::vector<double> doublesOf(const Tensor& tensor, std::int64_t first, std::int64_t count) {
    return elementsOf(tensor, first, count).convertedTo(DataType::Float64).toVector<double>();
}

/// Reading a tensor in blocks of this many elements avoids a second copy of it.
inline constexpr std::int64_t kBlockElements = 1 << 14;

}  // namespace gyre::command
