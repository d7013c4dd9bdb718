#pragma once

#include "core/function_ref.hpp"
#include "core/tensor_view.hpp"
#include "core/types.hpp"

#include <algorithm>
#include <cstddef>

namespace gyre::engine {

/// Sets element k of a dense tensor of any type to `valueAt(k)`, in order.
inline void generate(const TensorView& output, FunctionRef<double(int64_t)> valueAt) {
    constexpr int64_t kBlock = 256;
    double values[kBlock];
    const int64_t total = output.total();
    for (int64_t first = 0; first < total; first += kBlock) {
        const int64_t count = std::min(kBlock, total - first);
        for (int64_t k = 0; k < count; ++k) values[k] = valueAt(first + k);
        convertElements(values, DataType::Float64, output.as<std::byte>() + first * sizeOf(output.type), output.type,
                        count);
    }
}

}  // namespace gyre::engine
