#pragma once

#include "kernels/epilogue.hpp"
#include "kernels/quantized.hpp"

#include <optional>

namespace gyre::kernels {

/// What becomes of a product's exact sums before they leave the cache, and where the results go. By `type`:
///
///     int32     sum + bias[column]
///     float32   real(that * scales[column])
///     8 bits    that / quantizeBy, rounded; then the table, the residual and the late table
///
/// Only `scales` is required, and not for int32. A vector may be loaded whole at the end of any array.
struct IntegerEpilogue {
    /// Bytes that are laid out like the result, and may be the result's own memory.
    struct Residual {
        const void* data = nullptr;
        ByteSum sum{};
        /// Whether the residual is the left operand of `sum`.
        bool isLeft = false;
    };

    DataType type = DataType::Int32;
    void* result = nullptr;
    /// The elements from one row of the result to the next.
    int64_t stride = 0;

    const int32_t* bias = nullptr;
    const float* scales = nullptr;
    /// For a matrix product whose rows each have a form of their own: what to add to A's zero point, and for the real
    /// results a factor of the scales.
    const int32_t* rowZeroPoints = nullptr;
    const float* rowScales = nullptr;
    /// For 8 bits it is used only with `quantizeBy`.
    Epilogue real{};
    std::optional<float> quantizeBy{};
    ByteRounding rounding{};
    const ByteTable* table = nullptr;
    Residual residual{};
    const ByteTable* lateTable = nullptr;
};

/// A block of sums that already hold the bias: int32 [rows, kStride], aligned, which may be overwritten.
struct SumBlock {
    static constexpr int64_t kStride = 64;
    static constexpr int64_t kMaxRows = 48;

    int32_t* sums = nullptr;
    /// Its place in the result.
    int64_t row = 0;
    int64_t column = 0;
    int64_t rows = 0;
    int64_t columns = 0;
};

void finishSums(const IntegerEpilogue& epilogue, const SumBlock& block);

}  // namespace gyre::kernels
