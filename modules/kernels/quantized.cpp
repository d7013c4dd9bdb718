#include "kernels/quantized.hpp"

#include "kernels/simd_targets.hpp"
#include "kernels/window_axis.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// Stores no more than `room` lanes.
template <class D>
HWY_INLINE void storeWithin(hn::Vec<D> values, D d, void* target, int64_t offset, int64_t room) {
    auto* place = static_cast<hn::TFromD<D>*>(target) + offset;
    if (room >= kLanes) return hn::StoreU(values, d, place);
    storeFirst(values, d, place, static_cast<size_t>(room));
}

template <typename T>
HWY_INLINE IntegerVector loadWidened(const void* source, int64_t offset) {
    return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<T, Integers>(), static_cast<const T*>(source) + offset));
}

HWY_INLINE IntegerVector loadIntegers(const void* source, DataType type, int64_t offset) {
    if (type == DataType::UInt8) return loadWidened<uint8_t>(source, offset);
    if (type == DataType::Int8) return loadWidened<int8_t>(source, offset);
    return type == DataType::UInt16 ? loadWidened<uint16_t>(source, offset) : loadWidened<int16_t>(source, offset);
}

HWY_INLINE IntegerVector loadCentered(const void* source, const Quantization& form, int64_t offset) {
    return hn::Sub(loadIntegers(source, form.type, offset), hn::Set(Integers(), form.zeroPoint));
}

void roundRun(const float* values, float divisor, float shift, const ByteRounding& rounding, uint8_t* target,
              int64_t count) {
    const Floats d;
    ByteRounder(rounding).storeRun(target, count, [&](int64_t k) HWY_ATTR {
        return hn::Add(hn::Div(hn::LoadU(d, values + k), hn::Set(d, divisor)), hn::Set(d, shift));
    });
}

void quantizeToWords(const float* values, Quantization form, void* quantized, int64_t count) {
    const Floats d;
    const auto lowest = static_cast<float>((form.type == DataType::Int16 ? INT16_MIN : 0) - form.zeroPoint);
    const Vector low = hn::Set(d, lowest), high = hn::Set(d, lowest + UINT16_MAX);
    const hn::Rebind<uint16_t, Integers> words;
    for (int64_t k = 0; k < count; k += kLanes) {
        const Vector steps = hn::Div(hn::LoadU(d, values + k), hn::Set(d, form.scale));
        const Vector limited = hn::Min(hn::IfThenElse(hn::Gt(steps, low), steps, low), high);
        const auto whole = hn::Add(hn::NearestInt(limited), hn::Set(Integers(), form.zeroPoint));
        storeWithin(hn::TruncateTo(words, hn::BitCast(hn::RebindToUnsigned<Integers>(), whole)), words, quantized, k,
                    count - k);
    }
}

template <typename T>
void dequantizeAs(const void* quantized, Quantization form, float* values, int64_t count) {
    const Floats d;
    const IntegerVector zeroPoint = hn::Set(Integers(), form.zeroPoint);
    const Vector scale = hn::Set(d, form.scale);
    const auto valuesAt = [&](int64_t k) HWY_ATTR {
        return hn::Mul(hn::ConvertTo(d, hn::Sub(loadWidened<T>(quantized, k), zeroPoint)), scale);
    };
    int64_t k = 0;
    for (; k + kLanes <= count; k += kLanes) hn::StoreU(valuesAt(k), d, values + k);
    if (k < count) storeWithin(valuesAt(k), d, values, k, count - k);
}

void dequantizeRun(const void* quantized, Quantization form, float* values, int64_t count) {
    const auto run = form.type == DataType::UInt8    ? dequantizeAs<uint8_t>
                     : form.type == DataType::Int8   ? dequantizeAs<int8_t>
                     : form.type == DataType::UInt16 ? dequantizeAs<uint16_t>
                                                     : dequantizeAs<int16_t>;
    run(quantized, form, values, count);
}

void findRange(const float* values, int64_t count, float& lowest, float& highest) {
    const Floats d;
    constexpr int kChains = 4;
    Vector low[kChains], high[kChains];
    GYRE_UNROLLED for (int chain = 0; chain < kChains; ++chain) low[chain] = high[chain] = hn::Zero(d);
    // These two keep their first operand where the second is NaN.
    const auto take = [&](int chain, Vector next) HWY_ATTR {
        low[chain] = math::atMost(low[chain], next);
        high[chain] = math::atLeast(high[chain], next);
    };
    int64_t k = 0;
    for (; k + kChains * kLanes <= count; k += kChains * kLanes) {
        GYRE_UNROLLED for (int chain = 0; chain < kChains; ++chain)
            take(chain, hn::LoadU(d, values + k + chain * kLanes));
    }
    for (; k < count; k += kLanes) {
        const auto inside = hn::FirstN(d, static_cast<size_t>(std::min(count - k, kLanes)));
        take(0, hn::IfThenElseZero(inside, hn::LoadU(d, values + k)));
    }
    GYRE_UNROLLED for (int chain = 1; chain < kChains; ++chain) {
        take(0, low[chain]);
        take(0, high[chain]);
    }
    lowest = std::min(lowest, hn::GetLane(hn::MinOfLanes(d, low[0])));
    highest = std::max(highest, hn::GetLane(hn::MaxOfLanes(d, high[0])));
}

void lookUpRows(const ByteTable& table, ByteRows source, ByteResult result, int64_t rows, int64_t columns) {
    for (; rows > 0; --rows, source.data += source.stride, result.data += result.stride) {
        int64_t k = 0;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
        // A shuffle looks up 16 entries. With shorter vectors 16 of them are no quicker than the plain loop.
        const hn::ScalableTag<uint8_t> d;
        for (; k + kLanes < columns; k += 4 * kLanes) {
            const auto bytes = hn::LoadU(d, source.data + k);
            const auto low = hn::And(bytes, hn::Set(d, 15)), high = hn::ShiftRight<4>(bytes);
            auto found = hn::Zero(d);
            GYRE_UNROLLED for (size_t part = 0; part < 16; ++part) {
                const auto entries = hn::TableLookupBytes(hn::LoadDup128(d, &table[16 * part]), low);
                found = hn::IfThenElse(hn::Eq(high, hn::Set(d, static_cast<uint8_t>(part))), entries, found);
            }
            if (k + 4 * kLanes <= columns) {
                hn::StoreU(found, d, result.data + k);
            } else {
                storeFirst(found, d, result.data + k, static_cast<size_t>(columns - k));
            }
        }
#endif
        for (; k < columns; ++k) result.data[k] = table[source.data[k]];
    }
}

template <typename T>
HWY_INLINE void addRowsOf(const ByteSum& sum, ByteRows a, ByteRows b, ByteResult result, int64_t rows,
                          int64_t columns) {
    const Floats d;
    const ByteRounder rounder(sum.rounding);
    const Vector aRatio = hn::Set(d, sum.aRatio), bRatio = hn::Set(d, sum.bRatio), shift = hn::Set(d, sum.shift);
    for (; rows > 0; --rows, a.data += a.stride, b.data += b.stride, result.data += result.stride) {
        rounder.storeRun(result.data, columns, [&](int64_t k) HWY_ATTR {
            const Vector partial = hn::MulAdd(hn::ConvertTo(d, loadWidened<T>(b.data, k)), bRatio, shift);
            return hn::MulAdd(hn::ConvertTo(d, loadWidened<T>(a.data, k)), aRatio, partial);
        });
    }
}

void addRows(const ByteSum& sum, ByteRows a, ByteRows b, ByteResult result, int64_t rows, int64_t columns) {
    if (sum.rounding.type == DataType::Int8) return addRowsOf<int8_t>(sum, a, b, result, rows, columns);
    addRowsOf<uint8_t>(sum, a, b, result, rows, columns);
}

// The zero point is added before the rounding, as in ONNX Runtime.
template <typename T>
HWY_INLINE void multiplyRunOf(QuantizedOperand a, QuantizedOperand b, Quantization form, void* result, int64_t count) {
    const Floats d;
    const Vector ratio = hn::Set(d, a.form.scale * b.form.scale / form.scale);
    const auto centered = [&](const QuantizedOperand& operand, int64_t k) HWY_ATTR {
        return hn::ConvertTo(d, hn::Sub(loadWidened<T>(operand.data, k), hn::Set(Integers(), operand.form.zeroPoint)));
    };
    ByteRounder({form.type}).storeRun(static_cast<uint8_t*>(result), count, [&](int64_t k) HWY_ATTR {
        return hn::MulAdd(hn::Mul(centered(a, k), centered(b, k)), ratio,
                          hn::Set(d, static_cast<float>(form.zeroPoint)));
    });
}

void multiplyRun(QuantizedOperand a, QuantizedOperand b, Quantization form, void* result, int64_t count) {
    if (form.type == DataType::Int8) return multiplyRunOf<int8_t>(a, b, form, result, count);
    multiplyRunOf<uint8_t>(a, b, form, result, count);
}

void flipRun(const uint8_t* source, uint8_t* target, int64_t count) {
    const hn::ScalableTag<uint8_t> d;
    constexpr auto kBytes = static_cast<int64_t>(hn::MaxLanes(d));
    int64_t k = 0;
    for (; k + kBytes <= count; k += kBytes)
        hn::StoreU(hn::Xor(hn::LoadU(d, source + k), hn::Set(d, 0x80)), d, target + k);
    for (; k < count; ++k) target[k] = source[k] ^ 0x80;
}

void sumColumnsOf(const void* quantized, Quantization form, int64_t rows, int64_t columns, float* sums) {
    // The sum of this many bytes fits an int32.
    constexpr int64_t kRowsAtOnce = int64_t{1} << 23;
    for (int64_t k = 0; k < columns; k += kLanes) {
        Vector total = hn::Zero(Floats());
        for (int64_t row = 0; row < rows;) {
            IntegerVector sum = hn::Zero(Integers());
            for (const int64_t last = std::min(rows, row + kRowsAtOnce); row < last; ++row) {
                sum = hn::Add(sum, loadCentered(quantized, form, row * columns + k));
            }
            total = hn::Add(total, hn::ConvertTo(Floats(), sum));
        }
        storeUpTo(total, sums + k, columns - k);
    }
}

void combineScaleRun(float a, const float* b, int64_t step, float result, float* factors, int64_t count) {
    const Floats d;
    for (int64_t k = 0; k < count; k += kLanes) {
        const Vector scales = step == 0 ? hn::Set(d, *b) : hn::LoadU(d, b + k);
        storeUpTo(hn::Div(hn::Mul(hn::Set(d, a), scales), hn::Set(d, result)), factors + k, count - k);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(roundRun);
HWY_EXPORT(quantizeToWords);
HWY_EXPORT(dequantizeRun);
HWY_EXPORT(findRange);
HWY_EXPORT(lookUpRows);
HWY_EXPORT(addRows);
HWY_EXPORT(multiplyRun);
HWY_EXPORT(flipRun);
HWY_EXPORT(sumColumnsOf);
HWY_EXPORT(combineScaleRun);

void quantize(const float* values, const Quantization& form, void* quantized, int64_t count) {
    if (sizeOf(form.type) == 2) return HWY_DYNAMIC_DISPATCH(quantizeToWords)(values, form, quantized, count);
    roundSteps(values, form.scale, 0, {form.type, form.zeroPoint}, static_cast<uint8_t*>(quantized), count);
}

void roundSteps(const float* values, float divisor, float shift, const ByteRounding& rounding, uint8_t* target,
                int64_t count) {
    HWY_DYNAMIC_DISPATCH(roundRun)(values, divisor, shift, rounding, target, count);
}

void dequantize(const void* quantized, const Quantization& form, float* values, int64_t count) {
    HWY_DYNAMIC_DISPATCH(dequantizeRun)(quantized, form, values, count);
}

void widenRange(const float* values, int64_t count, float& lowest, float& highest) {
    HWY_DYNAMIC_DISPATCH(findRange)(values, count, lowest, highest);
}

Quantization fitUInt8(const float* values, int64_t count) {
    constexpr float kSteps = 255;
    float lowest = 0, highest = 0;
    widenRange(values, count, lowest, highest);
    const float scale = highest == lowest ? 1 : (highest - lowest) / kSteps;
    const float zero = -lowest / scale;
    return {DataType::UInt8, scale, static_cast<int32_t>(std::nearbyint(zero > 0 ? std::min(zero, kSteps) : 0))};
}

Quantization quantizeDynamically(const float* values, uint8_t* quantized, int64_t count, engine::ThreadPool& pool) {
    // A smaller part takes less time than handing it to another thread.
    constexpr int64_t kSmallestPart = 8192, kMostParts = 64;
    const int64_t parts = std::clamp<int64_t>(count / kSmallestPart, 1, std::min<int64_t>(pool.threads(), kMostParts));
    std::array<float, 2 * kMostParts + 16> bounds{};
    pool.run(parts, [&](int64_t index, int /*worker*/) {
        const IndexRange part = IndexRange{0, count}.part(index, parts);
        widenRange(values + part.first, part.size(), bounds[2 * index], bounds[2 * index + 1]);
    });
    const Quantization form = fitUInt8(bounds.data(), 2 * parts);
    pool.run(parts, [&](int64_t index, int /*worker*/) {
        const IndexRange part = IndexRange{0, count}.part(index, parts);
        quantize(values + part.first, form, quantized + part.first, part.size());
    });
    return form;
}

void lookUp(const ByteTable& table, ByteRows source, ByteResult result, int64_t rows, int64_t columns) {
    if (source.stride == columns && result.stride == columns) columns *= std::exchange(rows, 1);
    HWY_DYNAMIC_DISPATCH(lookUpRows)(table, source, result, rows, columns);
}

ByteSum ByteSum::of(const Quantization& a, const Quantization& b, const Quantization& result) {
    const float aRatio = a.scale / result.scale, bRatio = b.scale / result.scale;
    const float zeros = std::fma(aRatio, static_cast<float>(a.zeroPoint), bRatio * static_cast<float>(b.zeroPoint));
    return {aRatio, bRatio, static_cast<float>(result.zeroPoint) - zeros, {result.type}};
}

void addBytes(const ByteSum& sum, ByteRows a, ByteRows b, ByteResult result, int64_t rows, int64_t columns) {
    if (a.stride == columns && b.stride == columns && result.stride == columns) columns *= std::exchange(rows, 1);
    HWY_DYNAMIC_DISPATCH(addRows)(sum, a, b, result, rows, columns);
}

void multiplyBytes(const QuantizedOperand& a, const QuantizedOperand& b, const Quantization& form, void* result,
                   int64_t count) {
    HWY_DYNAMIC_DISPATCH(multiplyRun)(a, b, form, result, count);
}

void flipSigns(const uint8_t* source, uint8_t* target, int64_t count) {
    HWY_DYNAMIC_DISPATCH(flipRun)(source, target, count);
}

void sumColumns(const void* quantized, const Quantization& form, int64_t rows, int64_t columns, float* sums) {
    HWY_DYNAMIC_DISPATCH(sumColumnsOf)(quantized, form, rows, columns, sums);
}

void combineScales(float a, const float* b, int64_t step, float result, float* factors, int64_t count) {
    HWY_DYNAMIC_DISPATCH(combineScaleRun)(a, b, step, result, factors, count);
}

}  // namespace gyre::kernels
#endif
