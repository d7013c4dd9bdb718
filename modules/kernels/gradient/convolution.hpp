#pragma once

#include "core/tensor_view.hpp"
#include "kernels/convolution/convolution.hpp"

namespace gyre::kernels::gradient {

/// The images are compact and channels-last. A gradient that isn't wanted is null, and `x` may be if dW is.
struct ConvolutionGradients {
    const void* x = nullptr;
    const void* w = nullptr;
    const void* dY = nullptr;
    /// Of w and dW, by the axes [filters, channels of a group, spatial...].
    engine::Strides weightStrides{};

    void* dX = nullptr;
    void* dW = nullptr;
    void* dB = nullptr;
};

/// For a shape that is neither transposed nor simplified. Its strides aren't used.
size_t convolutionScratchBytes(const ConvolutionShape& shape, DataType type, int threads);
void convolutionBackward(const ConvolutionShape& shape, DataType type, const ConvolutionGradients& operands,
                         void* buffer, engine::ThreadPool& pool);

}  // namespace gyre::kernels::gradient
