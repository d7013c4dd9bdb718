#pragma once

#include "kernels/convolution/depthwise.hpp"
#include "kernels/convolution/direct.hpp"

#include <optional>

namespace gyre::kernels {

/// A depthwise convolution of two axes with the direct one before it, the pointwise one after it, or both. They take
/// turns on a few rows at a time, so that the wide tensors between them never leave the cache.
class SeparableConvolution {
public:
    /// Whether joining these two, the second reading the first's channels-last output, would pay.
    static bool paysBefore(const ConvolutionShape& direct, const ConvolutionShape& depthwise, int threads);
    static bool paysAfter(const ConvolutionShape& depthwise, const ConvolutionShape& direct, int threads);

    /// `before` or `after` may be null.
    SeparableConvolution(const ConvolutionShape* before, const ConvolutionShape& depthwise,
                         const ConvolutionShape* after, int threads);

    std::string name() const;
    /// For each thread.
    int64_t scratchFloats() const { return ringFloats_ + bandFloats_ + (before_ ? before_->scratchFloats() : 0); }

    /// `operands` has an entry for each of the convolutions, in order. Only the last may have a residual.
    void run(const float* input, const ConvolutionOperands* operands, float* output, float* scratch,
             engine::ThreadPool& pool) const;

private:
    void computeRows(const float* input, const ConvolutionOperands* operands, int64_t image, IndexRange rows,
                     float* output, float* scratch) const;

    std::optional<DirectConvolution> before_;
    DepthwiseConvolution depthwise_;
    /// The filters of the pointwise convolution, or 0.
    int64_t filtersAfter_;

    /// These describe the depthwise convolution.
    WindowAxis rowAxis_;
    WindowAxis columnAxis_;
    int64_t batch_;
    int64_t batchStride_;
    int64_t channels_;

    int64_t bandRows_;
    int64_t ringRows_;
    int64_t ringFloats_;
    int64_t bandFloats_;
    int64_t parts_;
};

}  // namespace gyre::kernels
