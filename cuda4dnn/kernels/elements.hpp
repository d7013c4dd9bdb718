#pragma once

// The kernels that give each thread one element of the output, or kWide neighbours. Each `enqueue` launches one.

#include "core/element_step.hpp"
#include "cuda4dnn/kernels/addressing.hpp"

#include <cuda_runtime_api.h>

namespace gyre::cuda4dnn {

/// Elementwise steps in float32. Without any it is a copy.
struct ChainKernel {
    static constexpr int kMostOperands = 8;
    static constexpr int kMostSteps = 16;

    void enqueue(cudaStream_t stream) const;

    Walk walk;
    /// Whether a position of the walk is kWide elements.
    bool isWide = false;
    int stepCount = 0;
    StridedElements output;
    StridedElements operands[kMostOperands];
    engine::ElementStep steps[kMostSteps];
};

/// A copy between any two types, by the rules of Cast.
struct ConvertKernel {
    void enqueue(cudaStream_t stream) const;

    Walk walk;
    StridedElements source;
    StridedElements target;
};

struct SelectKernel {
    void enqueue(cudaStream_t stream) const;

    Walk walk;
    StridedElements condition;
    StridedElements ifTrue;
    StridedElements ifFalse;
    StridedElements output;
};

/// As work::Resampling. Elements of any type can be copied, and only floats blended.
struct ResampleKernel {
    struct Table {
        /// Null where the axis stays as it is.
        const int* firsts = nullptr;
        const float* weights = nullptr;
        Divisor taps;
    };

    void enqueue(cudaStream_t stream) const;

    Walk walk;
    /// The product of the tables' taps, or 0 if none has weights.
    int blendedTaps = 0;
    Table tables[kMaxAxes];
    StridedElements input;
    StridedElements output;
    Elements fill;
};

/// Turns int32 or int64 indices, which may count from the end, into positions in [0, size). One that is out of range is
/// reported, and becomes 0.
struct IndexKernel {
    void enqueue(cudaStream_t stream) const;

    int count = 0;
    int size = 0;
    Elements indices;
    int* positions = nullptr;
    /// The two fields of an engine::DataFault.
    std::int64_t* isRaised = nullptr;
    std::int64_t* culprit = nullptr;
};

}  // namespace gyre::cuda4dnn
