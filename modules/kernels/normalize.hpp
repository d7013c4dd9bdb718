#pragma once

// Normalisations that finish a line of a tensor while it is in cache. Each may work in place, and reads up to a vector
// past the end of its arrays.

#include "core/thread_pool.hpp"
#include "kernels/reduce.hpp"

namespace gyre::kernels {

enum class SoftmaxForm { Probability, Logarithm };

/// Along each line of `split`. In float32 a probability below about 1e-38 is 0.
void softmax(const float* x, float* y, const AxisSplit& split, SoftmaxForm form, engine::ThreadPool& pool);
void softmax(const double* x, double* y, const AxisSplit& split, SoftmaxForm form, engine::ThreadPool& pool);

/// y = (x - mean) / sqrt(variance + epsilon) * gain * scale + bias for each row of `size` values.
struct RowNormalization {
    int64_t size = 0;
    float epsilon = 0;
    /// If not, the mean is taken as 0.
    bool centered = true;
    float gain = 1;
    /// Optional, [size].
    const float* scale = nullptr;
    const float* bias = nullptr;
};

void normalizeRows(const float* x, float* y, int64_t rows, const RowNormalization& form, engine::ThreadPool& pool);

}  // namespace gyre::kernels
