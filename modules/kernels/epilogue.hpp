#pragma once

#include "core/activation.hpp"

#include <cstdint>

namespace gyre::kernels {

/// Rows of floats that lie `stride` apart; null for none. A stride of 0 repeats one row.
struct Rows {
    Rows from(int64_t row, int64_t column) const { return {data ? data + row * stride + column : nullptr, stride}; }

    const float* data = nullptr;
    int64_t stride = 0;
};

/// What happens to a sum before it leaves the cache. Each part is optional:
///
///     y = activation(sum * alpha * scale[column] + bias[column] + residual[row, column])
///     y = y * lateScale[column] + lateBias[column] + lateResidual[row, column]
///
/// A vector may be loaded whole at the end of any of these arrays. `residual` may be the result's own memory.
struct Epilogue {
    /// The same for the part of the result that starts there.
    Epilogue from(int64_t row, int64_t column) const {
        const auto shifted = [&](const float* values) { return values ? values + column : nullptr; };
        return {alpha,      shifted(scale),     shifted(bias),     residual.from(row, column),
                activation, shifted(lateScale), shifted(lateBias), lateResidual.from(row, column)};
    }

    float alpha = 1;
    const float* scale = nullptr;
    const float* bias = nullptr;
    Rows residual{};
    engine::Activation activation{};
    const float* lateScale = nullptr;
    const float* lateBias = nullptr;
    Rows lateResidual{};
};

}  // namespace gyre::kernels
