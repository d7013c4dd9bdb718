#pragma once

#include "core/activation.hpp"

#include <cstdint>

namespace gyre::kernels {

/// target[k] = activation(source[k]) for k below `count`. The two are the same array or don't overlap, and nothing
/// past their ends is touched. NaN stays NaN.
void activate(const engine::Activation& activation, const float* source, float* target, int64_t count);
void activate(const engine::Activation& activation, const double* source, double* target, int64_t count);

/// The same in place, for `rows` runs of `count` values that begin `stride` apart.
void activateRows(const engine::Activation& activation, float* values, int64_t rows, int64_t count, int64_t stride);

double activate(const engine::Activation& activation, double x);

}  // namespace gyre::kernels
