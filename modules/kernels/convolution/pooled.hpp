#pragma once

#include "kernels/convolution/direct.hpp"
#include "kernels/pooling.hpp"

namespace gyre::kernels {

/// A direct convolution of two axes and the max pooling after it, one pooled row at a time, so that the larger tensor
/// between them never leaves the cache.
class PooledConvolution final : public ConvolutionKernel {
public:
    static bool pays(const ConvolutionShape& shape, const Pooling& pooling);

    PooledConvolution(const ConvolutionShape& shape, const Pooling& pooling, int threads);

    std::string name() const override { return convolution_.name() + " + max pooling"; }
    int64_t scratchFloats() const override { return ringFloats_ + poolingFloats_ + convolution_.scratchFloats(); }
    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override;

private:
    /// Puts these rows of an image's convolution, which may be padding, into the ring that `scratch` begins with.
    void fillRing(const float* input, const ConvolutionOperands& operands, int64_t image, IndexRange rows,
                  float* scratch) const;

    DirectConvolution convolution_;
    /// The pooling's first axis.
    WindowAxis rowAxis_;
    /// Of the ring, which holds one window's rows. Their order doesn't matter to a maximum.
    Pooling ringPooling_;
    int64_t batch_;
    int64_t ringFloats_;
    int64_t poolingFloats_;
    int64_t parts_;
};

}  // namespace gyre::kernels
