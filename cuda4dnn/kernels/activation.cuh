#pragma once

#include "core/activation.hpp"

#include <cuda_runtime.h>

#include <cmath>

namespace gyre::cuda4dnn {

/// Keeps NaN, unlike fminf and fmaxf. With low > high it gives `high`.
__device__ inline float limited(float x, float low, float high) {
    const float raised = x < low ? low : x;
    return raised > high ? high : raised;
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/// The activations that take more than a few instructions. Out of line, they don't swell every loop that may need one.
__attribute__((noinline)) __device__ inline float activateSmoothly(engine::Activation activation, float x) {
    using Kind = engine::Activation::Kind;
    constexpr float kRootOfHalf = 0.70710678F;
    constexpr float kRootOfEightOverPi = 1.59576912F;
    const float alpha = activation.alpha;
    switch (activation.kind) {
        case Kind::Sigmoid: return sigmoid(x);
        case Kind::Swish: return x * sigmoid(alpha * x);
        case Kind::Tanh: return tanhf(x);
        case Kind::ScaledTanh: return alpha * tanhf(activation.beta * x);
        case Kind::Elu: return x < 0 ? alpha * expm1f(x) : x;
        case Kind::Softsign: return fabsf(x) == INFINITY ? copysignf(1, x) : x / (1 + fabsf(x));
        case Kind::Softplus: return (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)));
        case Kind::Gelu: return x == -INFINITY ? 0 : x * (erfcf(-x * kRootOfHalf) / 2);
        case Kind::GeluTanh: return x * sigmoid(kRootOfEightOverPi * (x + 0.044715F * x * x * x));
        default: return x;
    }
}

__device__ inline float activate(const engine::Activation& activation, float x) {
    using Kind = engine::Activation::Kind;
    const float alpha = activation.alpha;
    const float beta = activation.beta;
    switch (activation.kind) {
        case Kind::Identity: return x;
        case Kind::Relu: return x < 0 ? 0 : x;
        case Kind::Clip: return limited(x, alpha, beta);
        case Kind::LeakyRelu: return x < 0 ? alpha * x : x;
        case Kind::ThresholdedRelu: return x <= alpha ? 0 : x;
        case Kind::Affine: return alpha * x + beta;
        case Kind::HardSigmoid: return limited(alpha * x + beta, 0, 1);
        case Kind::HardSwish: return x * limited(x * (1.0F / 6) + 0.5F, 0, 1);
        default: return activateSmoothly(activation, x);
    }
}

}  // namespace gyre::cuda4dnn
