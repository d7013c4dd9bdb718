#pragma once

// Arithmetic on quantised numbers, where q stands for (q - zeroPoint) * scale. Results round
// to the nearest, ties to even, and saturate; NaN gives the lowest. A vector may be loaded whole at the end of an
// array.

#include "core/thread_pool.hpp"
#include "core/types.hpp"

#include <array>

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
/// Widens [lowest, highest] to hold the values. It ignores NaN.
void widenRange(const float* values, int64_t count, float& lowest, float& highest);
/// Fits that form and quantises to it, on several threads where that pays.
Quantization quantizeDynamically(const float* values, uint8_t* quantized, int64_t count, engine::ThreadPool& pool);

/// Rows of int8 or uint8 that lie `stride` apart.
struct ByteRows {
    const uint8_t* data = nullptr;
    int64_t stride = 0;
};

struct ByteResult {
    uint8_t* data = nullptr;
    int64_t stride = 0;
};

/// How a number of steps becomes a byte: it is rounded, gains the zero point, and is limited to the type's range and to
/// [lowest, highest].
struct ByteRounding {
    DataType type = DataType::UInt8;
    int32_t zeroPoint = 0;
    int32_t lowest = INT8_MIN;
    int32_t highest = UINT8_MAX;
};

/// target[k] = rounding(values[k] / divisor + shift)
void roundSteps(const float* values, float divisor, float shift, const ByteRounding& rounding, uint8_t* target,
                int64_t count);

/// A function of a byte, as its result for each pattern of bits.
using ByteTable = std::array<uint8_t, 256>;

/// `result` may be `source`.
void lookUp(const ByteTable& table, ByteRows source, ByteResult result, int64_t rows, int64_t columns);

/// The sum of two quantised numbers of one 8-bit type: rounding(a * aRatio + (b * bRatio + shift)). Which way a result
/// near a tie goes depends on the order of these operations, and this is ONNX Runtime's.
struct ByteSum {
    static ByteSum of(const Quantization& a, const Quantization& b, const Quantization& result);

    float aRatio = 1;
    float bRatio = 1;
    float shift = 0;
    ByteRounding rounding{};
};

/// `result` may be either operand.
void addBytes(const ByteSum& sum, ByteRows a, ByteRows b, ByteResult result, int64_t rows, int64_t columns);

/// Turns int8 into the uint8 that are 128 more. `target` may be `source`.
void flipSigns(const uint8_t* source, uint8_t* target, int64_t count);

/// sums[column] = the sum over the rows of (element - zero point), for dense rows.
void sumColumns(const void* quantized, const Quantization& form, int64_t rows, int64_t columns, float* sums);

/// The factors that take a product's sums to its results: a * b[k * step] / result, for k below `count`. `step` is 0
/// or 1.
void combineScales(float a, const float* b, int64_t step, float result, float* factors, int64_t count);

struct QuantizedOperand {
    const void* data;
    Quantization form;
};

/// result = a * b, for one 8-bit type. `result` may be either operand.
void multiplyBytes(const QuantizedOperand& a, const QuantizedOperand& b, const Quantization& form, void* result,
                   int64_t count);

}  // namespace gyre::kernels
