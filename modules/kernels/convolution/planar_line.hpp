#pragma once

#include "kernels/gemm.hpp"

namespace gyre::kernels {

/// sums[filter, x] = the sum over k of weight(k, filter) * source[offsets[k] + x], for one group's filters.
struct PlanarLine {
    const float* source;
    const int64_t* offsets;
    const Panels& weights;
    int64_t width;
    Result sums;
};

void convolveLine(const PlanarLine& line);

}  // namespace gyre::kernels
