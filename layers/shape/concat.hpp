#pragma once

#include "core/tensor_view.hpp"

#include <vector>

namespace gyre::engine {

struct Concatenation {
    TensorSpec output;
    /// Where each part begins in the output, in elements.
    std::vector<int64_t> offsets;
};

/// Checks that one or more parts fit together along an axis, and chooses the layout of the whole.
Concatenation concatenate(const std::vector<TensorSpec>& parts, int64_t axis);

}  // namespace gyre::engine
