#pragma once

// Arithmetic on quantised numbers, where q stands for (q - zeroPoint) * scale. Sums are exact in int32. Results round
// to the nearest, ties to even, and saturate; NaN gives the lowest. A vector may be loaded whole at the end of an
// array.

#include "core/thread_pool.hpp"
#include "core/types.hpp"

namespace gyre::kernels {

/// `type` is an integer of 8 or 16 bits.
struct Quantization {
    bool operator==(const Quantization&) const = default;

    DataType type = DataType::UInt8;
    float scale = 1;
    int32_t zeroPoint = 0;
};

void quantize(const float* values, const Quantization& form, void* quantized, int64_t count);
void dequantize(const void* quantized, const Quantization& form, float* values, int64_t count);

/// The uint8 form whose range just holds these values and 0, as DynamicQuantizeLinear chooses it.
Quantization fitUInt8(const float* values, int64_t count);

/// Subtracts the zero point from 8-bit numbers, as products need them.
void center(const void* quantized, const Quantization& form, int16_t* centered, int64_t count);

struct QuantizedOperand {
    const void* data;
    Quantization form;
};

/// result = a + b, or a * b.
void combineQuantized(bool multiply, const QuantizedOperand& a, const QuantizedOperand& b, const Quantization& form,
                      void* result, int64_t count);

/// The right-hand side of a product is packed in panels of this many columns. Depths come in pairs, which one
/// instruction multiplies and adds: a panel is int16 [pairs, kIntegerPanelColumns, 2].
inline constexpr int64_t kIntegerPanelColumns = 16;

/// sum[row, column] = bias[column] + the products of a row of A and a column of B.
struct IntegerProduct {
    /// Pair p of a row is the two numbers from a[rowOffsets[row] + pairOffsets[p]] on.
    const int16_t* a = nullptr;
    const int64_t* rowOffsets = nullptr;
    const int64_t* pairOffsets = nullptr;
    int64_t rows = 0;
    int64_t pairs = 0;
    /// Column c reads A from c places further on, and has 0 as the second of each pair.
    bool depthwise = false;

    const int16_t* panels = nullptr;
    int64_t columns = 0;
    const int32_t* bias = nullptr;

    /// By `resultType`, a result is the sum itself (int32), sum * scales[column] + realBias[column] (float32), or
    /// sum * scales[column] + zeroPoint (8 bits).
    DataType resultType = DataType::Int32;
    const float* scales = nullptr;
    const float* realBias = nullptr;
    int32_t zeroPoint = 0;
    void* result = nullptr;
    int64_t resultStride = 0;
};

void multiplyIntegers(const IntegerProduct& product, engine::ThreadPool& pool);

}  // namespace gyre::kernels
