#pragma once

#include "kernels/gradient/convolution.hpp"
#include "layers/convolution/conv_attributes.hpp"

namespace gyre::engine {

/// Where a convolution's strides are 1, its dX is a convolution too: of dY, by the weights with their taps reversed and
/// their channels and filters swapped. So in float32 it can use the forward kernels, Winograd's among them.
class FlippedConvolution {
public:
    static bool suits(const kernels::ConvolutionShape& forward);

    FlippedConvolution(const kernels::ConvolutionShape& forward, ConvAttributes attributes, const Settings& settings);

    size_t scratchBytes() const;
    /// Writes dX alone.
    void run(const kernels::gradient::ConvolutionGradients& operands, void* buffer, ThreadPool& pool) const;

private:
    struct Memory;

    /// One group of the flipped weights, in ONNX's order.
    Shape groupShape_;
    int64_t groups_;
    int threads_;
    MatrixLayout weightLayout_;
    std::shared_ptr<const kernels::ConvolutionKernel> kernel_;
};

}  // namespace gyre::engine
