#pragma once

#include "layers/quantized/operands.hpp"

#include <variant>

namespace gyre::engine {

/// A layer that gives 8-bit numbers element by element, as an integer product that may absorb it sees it.
class ByteFollower : public Layer {
public:
    /// Adds the input at position `other`, which has the output's shape and layout.
    struct Addition {
        kernels::ByteSum sum;
        size_t other;
    };
    /// Nothing that can be absorbed, a function of a byte, a sum, or the quantisation of float32.
    using Step = std::variant<std::monostate, kernels::ByteTable, Addition, Quantization>;

    /// What the layer does to input `link`.
    virtual Step byteStep(const Inputs& in, size_t link, const TensorSpec& output) const = 0;
};

}  // namespace gyre::engine
