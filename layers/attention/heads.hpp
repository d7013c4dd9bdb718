#pragma once

#include "core/tensor_view.hpp"

#include <string_view>

namespace gyre::engine {

/// A tensor [batch, heads, steps, size] as it is, or [batch, steps, heads * size] seen as one. `heads` is the value of
/// the attribute `attribute`, or 0 if the node lacks it.
inline TensorSpec splitHeads(const TensorSpec& tensor, std::string_view name, int64_t heads,
                             std::string_view attribute) {
    const auto& [type, shape, strides] = tensor;
    if (shape.size() == 4) {
        if (heads != 0 && heads != shape[1])
            failInput("{} is {}, expected {} heads as {} says", name, shape, heads, attribute);
        return tensor;
    }
    if (shape.size() != 3) {
        failInput("{} is {}, expected [batch, heads, steps, size] or [batch, steps, heads * size]", name, shape);
    }
    if (heads < 1) failModel("{} has rank 3, so the attribute {} must be 1 or more", name, attribute);
    if (shape[2] % heads != 0)
        failInput("{} is {}, expected a last size that is a multiple of {}, {}", name, shape, attribute, heads);
    const int64_t size = shape[2] / heads;
    return {type, {shape[0], heads, shape[1], size}, {strides[0], size * strides[2], strides[1], strides[2]}};
}

/// The strides with which the tensor broadcasts against one of this rank, which is at least its own.
inline Strides broadcastStrides(const TensorSpec& tensor, size_t rank) {
    Strides strides = filledShape(rank - tensor.rank(), 0);
    for (size_t axis = 0; axis < tensor.rank(); ++axis)
        strides.push_back(tensor.shape[axis] == 1 ? 0 : tensor.strides[axis]);
    return strides;
}

}  // namespace gyre::engine
