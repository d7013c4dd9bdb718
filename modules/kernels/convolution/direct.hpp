#pragma once

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/window_runs.hpp"

namespace gyre::kernels {

/// A convolution as one matrix product, whose rows are the windows and are reached through tables of offsets.
class DirectConvolution final : public ConvolutionKernel {
public:
    static double cycles(const ConvolutionShape& shape);

    /// Whether computePixels may be called for a few rows at a time, and is quick then.
    static bool suitsRows(const ConvolutionShape& shape);

    DirectConvolution(const ConvolutionShape& shape, int threads);

    std::string name() const override;
    int64_t scratchFloats() const override { return scratchFloats_; }
    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override;

    /// On this thread, these pixels of the batch. They are whole rows of the first axis, of one image. The first goes
    /// to `target`.
    void computePixels(const float* input, const ConvolutionOperands& operands, IndexRange pixels, float* target,
                       float* scratch) const {
        compute({input, operands, {0, groups_ * panelCount_}, scratch}, pixels, target);
    }

private:
    /// Where the product finds the windows.
    enum class Source {
        /// In the input itself, since none reaches the padding.
        Input,
        /// In a copy of a band of the input, with its padding.
        Band,
    };

    struct Work {
        const float* input;
        const ConvolutionOperands& operands;
        /// Counted through all the groups.
        IndexRange panels;
        float* scratch;
    };

    void chooseSource(const ConvolutionShape& shape);
    void layOutBand(const ConvolutionShape& shape);
    void tabulate(const ConvolutionShape& shape);
    void compute(const Work& work, IndexRange pixels, float* target) const;
    void copyBand(const float* image, IndexRange rows, float* band) const;
    /// `pixel` is the first one's number in the batch, and `positions` are theirs on the grid of windows in `source`.
    void multiply(const Work& work, const float* source, IndexRange positions, int64_t pixel, float* target) const;

    /// The batch, then the spatial axes, with the input's strides.
    std::vector<WindowAxis> axes_;
    std::vector<int64_t> strides_;
    int64_t channels_;
    int64_t channelStride_;
    int64_t filters_;
    int64_t groups_;
    int64_t taps_;
    int64_t pixels_;
    int64_t panelCount_;
    int64_t blockRows_;
    Source source_ = Source::Input;

    /// A band is some whole images (axis 0), or some rows of one (axis 1).
    size_t bandAxis_ = 0;
    int64_t bandRows_ = 1;
    int64_t rowPixels_ = 1;
    bool bandIsPlanar_ = false;

    /// Of whatever the product reads.
    std::vector<int64_t> sourceStrides_;
    int64_t sourceChannelStride_;
    std::vector<GridAxis> windowGrid_;
    /// Empty where there is one tap.
    std::vector<int64_t> depthOffsets_;

    int64_t scratchFloats_ = 0;
    int64_t pixelParts_ = 1;
    int64_t panelParts_ = 1;
};

}  // namespace gyre::kernels
