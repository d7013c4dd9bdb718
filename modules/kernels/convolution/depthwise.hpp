#pragma once

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/depthwise_tiles.hpp"
#include "kernels/convolution/window_runs.hpp"

#include <array>

namespace gyre::kernels {

/// One filter for each channel, plain or transposed, with vectors across the channels.
///
/// Channels-last tensors are read and written where they lie, unless the kernel is large. Otherwise the work is staged:
/// one vector of channels of a block is copied to scratch memory, where its pixels are neighbours in the first cache.
/// That copy also transposes a dense input, and one like it writes a dense output.
class DepthwiseConvolution final : public ConvolutionKernel {
public:
    static bool suits(const ConvolutionShape& shape);
    static double cycles(const ConvolutionShape& shape, bool writesDense);
    static bool stagesInput(const ConvolutionShape& shape);

    DepthwiseConvolution(const ConvolutionShape& shape, const ConvolutionOptions& options);

    std::string name() const override { return "depthwise"; }
    int64_t scratchFloats() const override { return stagedInputFloats_ + stagedOutputFloats_; }
    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override;

    /// An image of two axes of which only some rows are kept: row y lies where row y % rows would.
    struct Ring {
        int64_t slotOf(int64_t y) const { return y < rows ? y : y % rows; }

        const float* data;
        int64_t rows;
    };
    /// On this thread, these rows of that image's output. The first goes to `target`. Nothing may be staged.
    void computeRows(Ring input, const ConvolutionOperands& operands, int64_t image, IndexRange rows,
                     float* target) const;

private:
    /// A block of one plane of the output.
    struct Work {
        Ring input;
        const Panels& weights;
        const SplitEpilogue& epilogue;
        int64_t plane;
        IndexRange rows;
        IndexRange columns;
        IndexRange channels;
        /// The number in the batch of the block's first pixel, and the place of that pixel's channel 0.
        int64_t pixel;
        float* target;
        float* scratch;
    };

    /// The part of the input that a block reads, and its strides in the memory that the inner loops see.
    struct Reach {
        std::array<IndexRange, 3> ranges;
        std::array<int64_t, 3> strides;
    };

    using Convolve = engine::FunctionRef<void(const DepthwiseBlock&)>;

    void chooseBlocks(const ConvolutionShape& shape, int64_t tasks);
    void compute(const Work& work) const;
    void compute3x3(const Work& work, const Reach& reach) const;
    void computeSegments(const Work& work, const Reach& reach) const;
    /// `origin` is the input's column that the segments count from. Returns their number.
    size_t listSegments(IndexRange columns, int64_t origin, DepthwiseWindows::Segment* segments) const;
    void forEachBlock(const Work& work, const Reach& reach, Convolve convolve) const;

    /// Planes, rows and columns.
    std::array<PhasedAxis, 3> axes_;
    std::array<int64_t, 3> strides_{};
    int64_t batch_;
    int64_t batchStride_;
    int64_t channels_;
    int64_t channelStride_;
    bool writesDense_;
    bool is3x3_ = false;
    /// If not 0, windows slide along a row, over every so manyth output of a phase.
    int64_t slidingStep_ = 0;

    int64_t blockRows_ = 1;
    int64_t blockColumns_ = 1;
    int64_t blockChannels_;
    int64_t tasks_;
    int64_t stagedInputFloats_ = 0;
    int64_t stagedOutputFloats_ = 0;
};

}  // namespace gyre::kernels
