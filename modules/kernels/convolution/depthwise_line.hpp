#pragma once

#include "kernels/gemm.hpp"

#include <span>

namespace gyre::kernels {

/// A run of a depthwise convolution's outputs along the last axis.
struct DepthwiseLine {
    /// The outputs that are computed together.
    static constexpr int kTile = 8;

    /// A line of the input that the outputs read, and the row of the weights for its first tap.
    struct Source {
        const float* pixels;
        int64_t firstTap;
    };

    std::span<const Source> sources;
    /// From one tap's row of the weights to the next one's: 1 or -1.
    int64_t tapStep;
    int64_t pixelStride;
    const WindowAxis& axis;
    IndexRange outputs;
    const Panels& weights;
    /// Both begin at output 0. The epilogue is a SplitEpilogue's quick part, with an alpha of 1.
    Result result;
    Epilogue epilogue;
};

void convolveLine(const DepthwiseLine& line);

}  // namespace gyre::kernels
