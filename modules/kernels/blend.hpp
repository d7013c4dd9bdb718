#pragma once

// Weighted sums of runs of numbers: the arithmetic of every kind of interpolation. A vector may be loaded whole at the
// end of a source run, but nothing is written past a target.

#include "kernels/epilogue.hpp"

#include <cstdint>

namespace gyre::kernels {

/// Runs of a source, by where they start, and their weights.
template <typename T>
struct Taps {
    const int64_t* offsets;
    const T* weights;
    int64_t count;
};

/// target[k] = the sum of weights[t] * source[offsets[t] + k], for k below `length`.
void blend(const float* source, const Taps<float>& taps, float* target, int64_t length);
void blend(const double* source, const Taps<double>& taps, double* target, int64_t length);

/// Output x sums the `taps` pixels from firsts[x] on, tap t by weights[t * outputs + x].
template <typename T>
struct RowFilter {
    const int64_t* firsts;
    const T* weights;
    int64_t taps;
    int64_t outputs;
};

/// Filters a row of pixels that each hold `channels` numbers.
void filterRow(const float* source, const RowFilter<float>& filter, float* target, int64_t channels);
void filterRow(const double* source, const RowFilter<double>& filter, double* target, int64_t channels);

/// A filter for rows of single floats, with vectors along the row. Its tables are followed by a readable vector, in
/// which `firsts` repeats its last value. Without weights it picks the pixels at `firsts`.
struct PlaneFilter {
    const int32_t* firsts;
    const float* weights;
    int64_t taps;
    int64_t outputs;
};

void filterRows(Rows source, const PlaneFilter& filter, Result target, int64_t rows);

}  // namespace gyre::kernels
