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

/// Where results go: rows that lie `stride` apart, each without gaps.
struct Result {
    Result from(int64_t row, int64_t column) const { return {data + row * stride + column, stride}; }

    float* data = nullptr;
    int64_t stride = 0;
};

/// What happens to a sum before it leaves the cache. Each part is optional:
///
///     y = activation(sum * alpha * scale[column] + bias[column] + residual[row, column])
///     y = y * lateScale[column] + lateBias[column]
///
/// A vector may be loaded whole at the end of any of these arrays. `residual` may be the result's own memory.
struct Epilogue {
    /// The same for the part of the result that starts there.
    Epilogue from(int64_t row, int64_t column) const {
        const auto shifted = [&](const float* values) { return values ? values + column : nullptr; };
        return {alpha,      shifted(scale),     shifted(bias),    residual.from(row, column),
                activation, shifted(lateScale), shifted(lateBias)};
    }

    float alpha = 1;
    const float* scale = nullptr;
    const float* bias = nullptr;
    Rows residual{};
    engine::Activation activation{};
    const float* lateScale = nullptr;
    const float* lateBias = nullptr;
};

/// result = epilogue(sums), which may be the same memory.
void applyEpilogue(const Epilogue& epilogue, Rows sums, Result result, int64_t rows, int64_t columns);

/// The part of an epilogue that kernels apply in their registers, and the part that they leave to applyEpilogue.
struct SplitEpilogue {
    explicit SplitEpilogue(const Epilogue& whole);

    /// Does what is left for a part of the result, given as for Epilogue::from.
    void finish(Result result, int64_t row, int64_t column, int64_t rows, int64_t columns) const {
        if (!hasRest) return;
        const Result part = result.from(row, column);
        applyEpilogue(rest.from(row, column), {part.data, part.stride}, part, rows, columns);
    }

    /// It has no late parts, and its activation is Identity, Relu, Clip or HardSwish.
    Epilogue quick;
    Epilogue rest;
    bool hasRest = false;
};

}  // namespace gyre::kernels
