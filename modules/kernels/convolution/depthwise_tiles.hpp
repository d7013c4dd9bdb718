#pragma once

// The inner loops of a depthwise convolution. Vectors run across the channels.

#include "kernels/epilogue.hpp"
#include "kernels/window_axis.hpp"

#include <span>

namespace gyre::kernels {

/// Some rows and columns of the output, for some of the channels.
struct DepthwiseBlock {
    /// What the offsets of the input's lines count from, and the floats from one pixel to the next.
    const float* input;
    int64_t pixelStride;
    /// [vectors of channels, taps, lanes]
    const float* weights;
    int64_t taps;
    int64_t channels;
    int64_t rows;
    /// The result and the residual begin at the block's first output, and their strides lead to the next column.
    Result result;
    int64_t resultRowStride;
    /// A SplitEpilogue's quick part, with an alpha of 1.
    Epilogue epilogue;
    int64_t residualRowStride;
};

/// The windows of a block, for any kernel, stride and dilation. No tap that lies in the padding is computed.
struct DepthwiseWindows {
    /// A line of the input that a row of the output reads, and the tap at which the kernel's row for it begins.
    struct Source {
        int64_t offset;
        int64_t firstTap;
    };

    /// Evenly spaced outputs of each row. Output k is at the column `output + k * outputStep`. Its tap j has the weight
    /// `firstTap + j * tapStep`, and reads the pixel `start + k * advance + j * dilation`.
    struct Segment {
        int64_t output;
        int64_t count;
        int64_t start;
        int64_t firstTap;
        int64_t taps;
        /// If the windows slide: the pixels start + m * dilation exist for m in [firstInside, lastInside). Otherwise
        /// all of a segment's pixels do.
        int64_t firstInside;
        int64_t lastInside;
    };

    /// Row r reads the sources from sourceStarts[r] to sourceStarts[r + 1].
    const Source* sources;
    const int64_t* sourceStarts;
    std::span<const Segment> segments;
    int64_t outputStep;
    int64_t advance;
    int64_t dilation;
    int64_t tapStep;
    /// Whether a pixel is loaded once for all the outputs that read it. `advance` is then one or two dilations.
    bool slides;
};

void convolveBlock(const DepthwiseBlock& block, const DepthwiseWindows& windows);

/// The commonest window. Its nine weights stay in registers while it slides over all the rows, one vector of channels
/// at a time. It takes no residual.
struct Depthwise3x3 {
    static constexpr int64_t kPadding = INT64_MIN;

    static bool suits(const WindowAxis& axis) {
        return axis.kernel == 3 && axis.dilation == 1 && axis.stride <= 2 && axis.input >= 2 && axis.padBefore >= 0 &&
               axis.padBefore <= 1 && axis.reach({0, axis.output}).last <= axis.input + 1;
    }

    /// The offsets of the input's lines, or kPadding. Output row r reads three, from r * lineStep on.
    const int64_t* lines;
    int64_t lineStep;
    WindowAxis columns;
};

void convolveBlock(const DepthwiseBlock& block, const Depthwise3x3& windows);

}  // namespace gyre::kernels
