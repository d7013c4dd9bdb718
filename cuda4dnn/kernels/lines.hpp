#pragma once

// The kernels in which a team of threads shares each line of a tensor.

#include "cuda4dnn/kernels/addressing.hpp"

#include <cuda_runtime_api.h>

namespace gyre::cuda4dnn {

struct Teams {
    static constexpr int kMostThreads = 1024;

    /// Over the lines, and over the elements of one.
    Walk across;
    Walk along;
    /// Threads for each line, and lines for each block. Both are powers of 2.
    int members = 1;
    int linesOfBlock = 1;
    /// Whether neighbouring threads take neighbouring lines, rather than neighbouring elements of one. They should read
    /// neighbours in memory.
    bool interleaved = false;
};

struct LineElements {
    Elements elements;
    Steps across;
    Steps along;
};

enum class Fold { Sum, Max, Min, Product };

/// output = finish(fold(prepare(x)) / divisor)
struct ReduceKernel {
    enum class Function { None, Abs, Square, Root, Log };

    void enqueue(cudaStream_t stream) const;

    Teams teams;
    Function prepare = Function::None;
    Fold fold = Fold::Sum;
    float divisor = 1;
    Function finish = Function::None;
    /// If set, the int64 position in a line of one axis is given instead: the first or last that holds the result, or
    /// NaN.
    bool givesPosition = false;
    Fold amongPositions = Fold::Min;
    LineElements input;
    LineElements output;
};

/// Here and in the next, the output may be the input.
struct SoftmaxKernel {
    void enqueue(cudaStream_t stream) const;

    Teams teams;
    bool logarithm = false;
    LineElements input;
    LineElements output;
};

/// As work::Normalization. A scale or bias whose data is null is left out.
struct NormalizeKernel {
    void enqueue(cudaStream_t stream) const;

    Teams teams;
    bool centered = true;
    float epsilon = 0;
    float gain = 1;
    LineElements input;
    LineElements output;
    LineElements scale;
    LineElements bias;
};

}  // namespace gyre::cuda4dnn
