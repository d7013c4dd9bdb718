#pragma once

// ONNX's Conv and ConvTranspose, and NumPy's matmul, in float64 and straight from their definitions.

#include <gyre/tensor.hpp>

#include <vector>

namespace gyre::reference {

/// Each list has an entry for every spatial axis, and `pads` has two.
struct Convolution {
    /// `b` may be a default Tensor.
    Tensor operator()(const Tensor& x, const Tensor& w, const Tensor& b) const;

    std::vector<int64_t> strides{};
    std::vector<int64_t> dilations{};
    std::vector<int64_t> pads{};
    int64_t group = 1;
    bool transposed = false;
    /// Only where transposed.
    std::vector<int64_t> outputPadding{};
};

Tensor matMul(const Tensor& a, const Tensor& b);

/// Axis k of the result is axis order[k] of `x`, whose type it keeps.
Tensor permuted(const Tensor& x, const std::vector<int64_t>& order);

}  // namespace gyre::reference
