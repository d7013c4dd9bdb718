#pragma once

// The inner loops of attention and its kin. They read up to a vector past the end of their arrays.

#include <cstdint>

namespace gyre::kernels {

/// y = x * cosines + sign * partners * sines: one half of a rotation whose tables have an entry for each element.
void rotateHalf(const float* x, const float* cosines, const float* partners, const float* sines, float sign,
                int64_t count, float* y);

/// Turns `count` pairs by their angles. Pair k is elements 2k and 2k + 1 if `interleaved`, else k and k + count.
void rotatePairs(const float* x, const float* cosines, const float* sines, int64_t count, bool interleaved, float* y);

/// y[t] = bias + the sum over k of x[t + k] * weights[k], for t below `count`.
void filterRow(const float* x, const float* weights, int64_t taps, float bias, int64_t count, float* y);

/// One token's work on the state S [keySize, valueSize] of one head of linear attention:
///
///     S = decay * S;  S += key x (value, or beta * (value - S' key));  output = scale * S' query
struct LinearAttentionStep {
    int64_t keySize = 0;
    int64_t valueSize = 0;
    /// How many rows `queries` and `outputs` have.
    int64_t queryCount = 0;
    float scale = 1;
    const float* queries = nullptr;
    const float* key = nullptr;
    const float* value = nullptr;
    /// [keySize]
    const float* decay = nullptr;
    /// Null without the delta rule.
    const float* beta = nullptr;
    float* outputs = nullptr;
};

void advanceLinearAttention(const LinearAttentionStep& step, float* state);

}  // namespace gyre::kernels
