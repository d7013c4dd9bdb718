#pragma once

// The kernels of convolution and pooling, and the one that finishes the sums of a library.

#include "core/activation.hpp"
#include "cuda4dnn/kernels/addressing.hpp"

#include <cuda_runtime_api.h>

namespace gyre::cuda4dnn {

/// As work::Epilogue. A part whose data is null is left out.
struct EpilogueOperands {
    Elements scale;
    Elements bias;
    Elements residual;
    engine::Activation activation;
    Elements lateScale;
    Elements lateBias;
};

/// output = epilogue(sums), both dense [rows, columns] and perhaps the same memory.
struct FinishKernel {
    void enqueue(cudaStream_t stream) const;

    int count = 0;
    Divisor columns;
    Elements sums;
    Elements output;
    EpilogueOperands epilogue;
};

inline constexpr int kSpatialAxes = 3;

/// A window over an image, for a compact channels-last output.
struct Windows {
    /// As work::Slide.
    struct Axis {
        int size = 1;
        int inputStride = 0;
        int kernel = 1;
        Divisor stride;
        int dilation = 1;
        int padBefore = 0;
        int padAfter = 0;
    };

    /// Over the output's channels, its three spatial axes from the last to the first, and the batch.
    Walk walk;
    /// Whether a position of the walk is kWide channels.
    bool isWide = false;
    /// From the last to the first.
    Axis axes[kSpatialAxes];
    int batchStride = 0;
    int channelStride = 0;
};

/// Where a weight lies, by its group, its filter and channel within the group, and its taps from the last axis on.
struct FilterSteps {
    int group = 0;
    int filter = 0;
    int channel = 0;
    int taps[kSpatialAxes] = {};
};

/// Any convolution, with its epilogue. A thread sums all of its outputs' terms, which suits those that have few, such
/// as depthwise ones. For the rest it is the last resort.
struct ConvolveKernel {
    void enqueue(cudaStream_t stream) const;

    Windows windows;
    bool transposed = false;
    int groupChannels = 0;
    Divisor groupFilters;
    FilterSteps weightSteps;
    Elements input;
    Elements weights;
    Elements output;
    EpilogueOperands epilogue;
};

struct PoolKernel {
    void enqueue(cudaStream_t stream) const;

    Windows windows;
    bool isMax = true;
    bool countsPadding = false;
    Elements input;
    Elements output;
};

}  // namespace gyre::cuda4dnn
