#pragma once

#include <gyre/net.hpp>

namespace gyre::test {

/// A convolution of 8 channels with its bias, residual and activation. It is channels-last, and needs no copies.
struct ConvolutionBlock {
    Shape weights;
    /// Empty for none.
    std::string activation;
    int64_t groups = 1;
    Target target = DNN_TARGET_CUDA;
    /// In the image and in the residual.
    bool hasNaN = false;
};

/// Compares it with the CPU, and returns the names of the kernels that have one, each in brackets.
std::string kernelsOf(const ConvolutionBlock& block);

}  // namespace gyre::test
