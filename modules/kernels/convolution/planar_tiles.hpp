#pragma once

// The inner loops of the planar method. Vectors run along the pixels.

#include "kernels/epilogue.hpp"

#include <span>

namespace gyre::kernels {

/// result[filter, x] = the sum over the terms of weights[filter * filterStride + term.weight] * source[term.source +
/// x], which is then scaled, shifted and activated.
struct PlanarRun {
    struct Term {
        int64_t source;
        int64_t weight;
    };

    const float* source;
    std::span<const Term> terms;
    int64_t length;
    const float* weights;
    int64_t filterStride;
    int64_t filters;
    /// Each is null, or has a value for each filter.
    const float* scale;
    const float* bias;
    /// One of SplitEpilogue::quick's.
    engine::Activation activation;
    Result result;
};

void convolveRun(const PlanarRun& run);

/// Planes of rows, of which the target's have `width` neighbouring floats.
struct PlaneCopy {
    int64_t planes;
    int64_t rows;
    int64_t width;
    const float* source;
    int64_t sourcePlaneStride;
    int64_t sourceRowStride;
    float* target;
    int64_t targetPlaneStride;
    int64_t targetRowStride;
};

/// target[x] = source[x * step]. Less than a vector of zeros is written after each row, before the next row is.
void gatherRows(const PlaneCopy& copy, int64_t step);

/// target[x] = source[x % period * phaseStride + x / period]
void interleaveRows(const PlaneCopy& copy, int64_t period, int64_t phaseStride);

}  // namespace gyre::kernels
