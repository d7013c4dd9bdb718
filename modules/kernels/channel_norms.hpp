#pragma once

// Normalisations of feature maps [batch, channels, pixels...]. Each reads up to a vector past the end of its input.

#include "core/activation.hpp"
#include "core/thread_pool.hpp"
#include "kernels/reduce.hpp"

namespace gyre::kernels {

/// y = activation((x - mean) / sqrt(variance + epsilon) * scale + bias), with the statistics of each group of channels
/// of each sample. An instance normalisation has a group for each channel. No size is 0.
struct GroupNormalization {
    size_t scratchBytes() const;

    int64_t batch = 1;
    int64_t channels = 1;
    int64_t groups = 1;
    int64_t pixels = 1;
    /// Otherwise the tensors are dense.
    bool channelsLast = false;
    /// Whether the scale and the bias are [groups], and not [channels].
    bool hasGroupParameters = false;
    float epsilon = 0;
    engine::Activation activation{};
};

/// y may be x. The result doesn't depend on the number of threads.
void normalizeGroups(const GroupNormalization& form, const float* x, const float* scale, const float* bias, float* y,
                     void* scratch, engine::ThreadPool& pool);

/// y = x / (bias + weight * the sum of squares over a window) ^ exponent, along each line of `split`.
struct LocalResponse {
    AxisSplit split;
    /// How far the window reaches towards the start and the end of a line. Neither exceeds the line's size.
    int64_t before = 0;
    int64_t after = 0;
    double weight = 0;
    double bias = 1;
    double exponent = 0;
};

/// x and y don't overlap.
void normalizeLocally(const LocalResponse& form, const float* x, float* y, engine::ThreadPool& pool);
void normalizeLocally(const LocalResponse& form, const double* x, double* y, engine::ThreadPool& pool);

}  // namespace gyre::kernels
