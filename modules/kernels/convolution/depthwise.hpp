#pragma once

#include "kernels/convolution/convolution.hpp"

#include <array>

namespace gyre::kernels {

/// One filter for each channel, with vectors across the channels and a tile of outputs along the last axis.
class DepthwiseConvolution final : public ConvolutionKernel {
public:
    /// The most lines of the input that one line of the output may read.
    static constexpr int64_t kMaxLines = 128;

    static bool suits(const ConvolutionShape& shape);
    static double cycles(const ConvolutionShape& shape);

    DepthwiseConvolution(const ConvolutionShape& shape, int threads);

    std::string name() const override { return "depthwise"; }
    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override;

    /// An image of two axes of which only some rows are kept: row y lies where row y % rows would.
    struct Ring {
        int64_t slotOf(int64_t y) const { return y < rows ? y : y % rows; }

        const float* data;
        int64_t rows;
    };
    /// On this thread, these rows of that image's output. The first goes to `target`.
    void computeRows(Ring input, const ConvolutionOperands& operands, int64_t image, IndexRange rows,
                     float* target) const;

private:
    struct Work {
        Ring input;
        const Panels& weights;
        const SplitEpilogue& epilogue;
    };

    /// `pixel` is the number in the batch of the first row's first, which goes to `target`.
    void compute(const Work& work, int64_t plane, IndexRange rows, IndexRange columns, int64_t pixel,
                 float* target) const;
    void computeLine(const Work& work, int64_t plane, int64_t row, IndexRange columns, int64_t pixel,
                     float* target) const;
    void computeBand(const Work& work, IndexRange rows, float* target) const;

    /// Planes, rows and columns.
    std::array<WindowAxis, 3> axes_{};
    std::array<int64_t, 3> strides_{};
    int64_t batch_;
    int64_t batchStride_;
    int64_t channels_;
    bool flipped_;
    int64_t lineParts_;
    int64_t columnParts_;
    /// How many rows make a DepthwiseBand, or 0 where that kernel doesn't suit.
    int64_t bandRows_ = 0;
};

}  // namespace gyre::kernels
