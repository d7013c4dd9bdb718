// These are plain loops without branches, which the compiler vectorises once for each of Highway's targets. Written
// with Highway's operations, each would need its own steps between lanes of different widths.

#include "kernels/typed_loops.hpp"

#include "core/types.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/typed_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using engine::ElementOp;
using enum engine::ElementOp;

template <ElementOp op, typename T>
HWY_INLINE auto evaluate(T x, T y) {
    if constexpr (op == IsNaN) return static_cast<uint8_t>(x != x);
    if constexpr (op == Not) return static_cast<uint8_t>(x == 0);
    if constexpr (op == Equal) return static_cast<uint8_t>(x == y);
    if constexpr (op == Less) return static_cast<uint8_t>(x < y);
    if constexpr (op == LessOrEqual) return static_cast<uint8_t>(x <= y);
    if constexpr (op == Add) return x + y;
    if constexpr (op == Sub) return x - y;
    if constexpr (op == Mul) return x * y;
    if constexpr (op == Div) return x / y;
    if constexpr (op == Max) return x < y ? y : x;
    if constexpr (op == Min) return y < x ? y : x;
    if constexpr (op == BitwiseAnd) return static_cast<T>(x & y);
    if constexpr (op == BitwiseOr) return static_cast<T>(x | y);
    if constexpr (op == BitwiseXor) return static_cast<T>(x ^ y);
}

template <ElementOp op, typename T>
HWY_NOINLINE void applyStep(const void* left, const void* right, void* result, int64_t count) {
    const auto* x = static_cast<const T*>(left);
    const auto* y = static_cast<const T*>(right);
    auto* z = static_cast<decltype(evaluate<op>(T{}, T{}))*>(result);
    for (int64_t k = 0; k < count; ++k) z[k] = evaluate<op>(x[k], y[k]);
}

template <ElementOp op, typename T>
void applySwapped(const void* first, const void* second, void* result, int64_t count) {
    applyStep<op, T>(second, first, result, count);
}

template <typename T, ElementOp... ops>
StepLoop findAmong(ElementOp op) {
    StepLoop loop = nullptr;
    ((loop = op == ops ? applyStep<ops, T> : loop), ...);
    return loop;
}

template <typename T, ElementOp... ops>
StepLoop findAmongComparisonsOr(ElementOp op) {
    if (op == Greater) return applySwapped<Less, T>;
    if (op == GreaterOrEqual) return applySwapped<LessOrEqual, T>;
    return findAmong<T, Equal, Less, LessOrEqual, ops...>(op);
}

/// Arithmetic is done unsigned, where it wraps around.
template <typename T>
StepLoop findForIntegers(ElementOp op) {
    const StepLoop arithmetic = findAmong<std::make_unsigned_t<T>, Add, Sub, Mul>(op);
    return arithmetic != nullptr ? arithmetic : findAmongComparisonsOr<T, Max, Min>(op);
}

template <typename Bits>
void selectElements(const void* flags, const void* ifTrue, const void* ifFalse, void* result, int64_t count) {
    for (int64_t k = 0; k < count; ++k) {
        Bits yes;
        Bits no;
        std::memcpy(&yes, static_cast<const Bits*>(ifTrue) + k, sizeof(Bits));
        std::memcpy(&no, static_cast<const Bits*>(ifFalse) + k, sizeof(Bits));
        const Bits chosen = static_cast<const uint8_t*>(flags)[k] != 0 ? yes : no;
        std::memcpy(static_cast<Bits*>(result) + k, &chosen, sizeof(Bits));
    }
}

template <typename From, typename To>
void castElements(const void* source, void* target, int64_t count) {
    const auto* from = static_cast<const From*>(source);
    auto* to = static_cast<To*>(target);
    for (int64_t k = 0; k < count; ++k) to[k] = static_cast<To>(from[k]);
}

template <typename From>
void findNonZeros(const void* source, void* target, int64_t count) {
    const auto* from = static_cast<const From*>(source);
    auto* to = static_cast<uint8_t*>(target);
    for (int64_t k = 0; k < count; ++k) to[k] = from[k] != 0;
}

/// A block goes through int32 unless it holds NaN or a value that doesn't fit there.
template <typename To>
void truncateFloats(const void* source, void* target, int64_t count) {
    constexpr int64_t kBlock = 512;
    for (int64_t first = 0; first < count; first += kBlock) {
        const float* from = static_cast<const float*>(source) + first;
        To* to = static_cast<To*>(target) + first;
        const int64_t size = std::min(kBlock, count - first);
        int32_t largest = 0;
        for (int64_t k = 0; k < size; ++k) largest = std::max(largest, std::bit_cast<int32_t>(from[k]) & INT32_MAX);
        if (largest >= std::bit_cast<int32_t>(0x1p31F)) {
            engine::convertElements(from, DataType::Float32, to, kDataTypeOf<To>, size);
            continue;
        }
        for (int64_t k = 0; k < size; ++k) {
            const auto whole = static_cast<int32_t>(from[k]);
            to[k] = static_cast<To>(std::is_same_v<To, uint8_t> ? std::min(std::max(whole, 0), 255) : whole);
        }
    }
}

template <typename From, typename... Targets>
ConversionLoop findCast(DataType target) {
    ConversionLoop loop = target == DataType::Bool ? findNonZeros<From> : nullptr;
    ((loop = target == kDataTypeOf<Targets> ? castElements<From, Targets> : loop), ...);
    return loop;
}

}  // namespace

StepLoop stepLoopFor(ElementOp op, DataType type) {
    switch (type) {
        case DataType::Float32: return findAmongComparisonsOr<float, IsNaN>(op);
        case DataType::Float64: return findAmongComparisonsOr<double, Add, Sub, Mul, Div>(op);
        case DataType::Int32: return findForIntegers<int32_t>(op);
        case DataType::Int64: return findForIntegers<int64_t>(op);
        case DataType::UInt8:
        case DataType::Bool: return findAmongComparisonsOr<uint8_t, Not, BitwiseAnd, BitwiseOr, BitwiseXor>(op);
        default: return nullptr;
    }
}

SelectionLoop selectionLoopFor(size_t elementSize) {
    switch (elementSize) {
        case 1: return selectElements<uint8_t>;
        case 2: return selectElements<uint16_t>;
        case 4: return selectElements<uint32_t>;
        default: return selectElements<uint64_t>;
    }
}

ConversionLoop conversionLoopFor(DataType source, DataType target) {
    switch (source) {
        case DataType::Bool:
        case DataType::UInt8: return findCast<uint8_t, float, int32_t, int64_t>(target);
        case DataType::Int32: return findCast<int32_t, float, int64_t, uint8_t>(target);
        case DataType::Int64: return findCast<int64_t, float, int32_t, uint8_t>(target);
        case DataType::Int8: return target == DataType::Float32 ? castElements<int8_t, float> : nullptr;
        case DataType::Int16: return target == DataType::Float32 ? castElements<int16_t, float> : nullptr;
        case DataType::Float64: return target == DataType::Float32 ? castElements<double, float> : nullptr;
        case DataType::Float32: break;
        default: return nullptr;
    }
    switch (target) {
        case DataType::UInt8: return truncateFloats<uint8_t>;
        case DataType::Int32: return truncateFloats<int32_t>;
        case DataType::Int64: return truncateFloats<int64_t>;
        default: return findCast<float, double>(target);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(stepLoopFor);
HWY_EXPORT(selectionLoopFor);
HWY_EXPORT(conversionLoopFor);

StepLoop findStepLoop(engine::ElementOp op, DataType type) { return HWY_DYNAMIC_DISPATCH(stepLoopFor)(op, type); }

SelectionLoop findSelectionLoop(size_t elementSize) { return HWY_DYNAMIC_DISPATCH(selectionLoopFor)(elementSize); }

ConversionLoop findConversionLoop(DataType source, DataType target) {
    return HWY_DYNAMIC_DISPATCH(conversionLoopFor)(source, target);
}

}  // namespace gyre::kernels
#endif
