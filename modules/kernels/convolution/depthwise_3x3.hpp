#pragma once

#include "kernels/gemm.hpp"

namespace gyre::kernels {

/// Whole rows of a depthwise convolution's output, for the commonest window. Its nine weights stay in registers while
/// the window slides over all the rows, one vector of channels at a time.
struct DepthwiseBand {
    static bool suits(const WindowAxis& axis) {
        return axis.kernel == 3 && axis.dilation == 1 && axis.stride <= 2 && axis.input >= 2 && axis.padBefore >= 0 &&
               axis.padBefore <= 1 && axis.reach({0, axis.output}).last <= axis.input + 1;
    }

    /// The lines of the input, null for padding. Output row r reads three, from r * lineStep on.
    const float* const* lines;
    int64_t lineStep;
    int64_t rows;
    int64_t pixelStride;
    const WindowAxis& axis;
    const Panels& weights;
    /// Without gaps.
    float* result;
    /// A SplitEpilogue's quick part, with an alpha of 1 and no residual.
    const Epilogue& epilogue;
};

void convolveBand(const DepthwiseBand& band);

}  // namespace gyre::kernels
