// Elementwise steps on float32. Each step is a loop over a block that stays in L1, and only the last writes the output.

#include "kernels/activation.hpp"
#include "kernels/copy.hpp"
#include "kernels/elementwise_kernels.hpp"
#include "kernels/simd_targets.hpp"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise_float.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::all;
using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

/// The running value, an operand and the output of one block take 24 KB.
constexpr int64_t kBlock = 2048;

/// The part of an operand that meets rows * columns consecutive values. A uniform row is one value, repeated.
struct OperandRows {
    const float* data;
    int64_t columns;
    bool uniform = false;
    int64_t rows = 1;
    int64_t rowStride = 0;
};

/// A row's last vector is written whole: the next row overwrites the excess, and `target` has room for the last one's.
template <class D>
HWY_INLINE void expandShortRows(D d, const OperandRows& source, float* target) {
    const auto [data, columns, uniform, rows, rowStride] = source;
    for (int64_t first = 0; first < columns; first += static_cast<int64_t>(hn::Lanes(d))) {
        // The last vectors go first, as their excess covers the starts of the rows.
        const int64_t k = (columns - 1 - first) / hn::Lanes(d) * hn::Lanes(d);
        for (int64_t row = 0; row < rows; ++row) {
            const float* from = data + row * rowStride;
            hn::StoreU(uniform ? hn::Set(d, *from) : hn::LoadU(d, from + k), d, target + row * columns + k);
        }
    }
}

HWY_INLINE void expandRows(const OperandRows& source, int64_t step, float* target) {
    const auto [data, columns, uniform, rows, rowStride] = source;
    const bool isRun = uniform || step == 1;
    if (isRun && columns <= 4) return expandShortRows(hn::CappedTag<float, 4>(), source, target);
    if (isRun && columns <= 2 * kCount) return expandShortRows(kTag, source, target);
    // An operand in the other layout. Below this size, setting up the transpose takes longer than it saves.
    constexpr int64_t kFewestTransposed = 256;
    if (!isRun && rowStride == 1 && rows >= 4 && rows * columns >= kFewestTransposed) {
        return StridedCopy(sizeof(float), {rows, columns}, {1, step}, {columns, 1}).run(data, target);
    }
    for (int64_t row = 0; row < rows; ++row, target += columns) {
        const float* from = data + row * rowStride;
        if (uniform) {
            for (int64_t k = 0; k < columns; k += kCount) hn::StoreU(all(*from), kTag, target + k);
        } else if (isRun) {
            lanes::forEach(0, columns, [&](auto at) HWY_ATTR { hn::StoreU(at.load(from), kTag, target + at.offset); });
        } else {
            for (int64_t k = 0; k < columns; ++k) target[k] = from[k * step];
        }
    }
}

HWY_INLINE OperandRows nextRows(const BroadcastReader& reader, BroadcastReader::Cursor& cursor, const float* source) {
    const auto [offset, rows, columns] = cursor.next();
    return {source + offset, columns, reader.columnStride() == 0, rows, reader.rowStride()};
}

/// Elements [first, first + count) side by side: where they lie in the source, or else in `scratch`.
HWY_NOINLINE const float* expand(const BroadcastReader& reader, const float* source, int64_t first, int64_t count,
                                 float* scratch) {
    float* target = scratch;
    for (BroadcastReader::Cursor cursor(reader, first, count); !cursor.done();) {
        const OperandRows part = nextRows(reader, cursor, source);
        if (part.columns == count && reader.columnStride() == 1) return part.data;
        expandRows(part, reader.columnStride(), target);
        target += part.rows * part.columns;
    }
    return scratch;
}

template <typename Function>
HWY_INLINE void mapBlock(const float* x, float* result, int64_t count, const Function& function) {
    lanes::forEach(0, count, [&](auto at) HWY_ATTR { at.store(function(at.load(x)), result); });
}

template <typename Function>
HWY_INLINE void combineRows(const float* x, const OperandRows& operand, float* result, const Function& function) {
    const int64_t columns = operand.columns;
    const int64_t rowStride = operand.rowStride;
    const float* y = operand.data;
    if (operand.uniform) {
        for (int64_t rows = operand.rows; rows > 0; --rows, x += columns, y += rowStride, result += columns) {
            mapBlock(x, result, columns, [&, right = all(*y)](Floats left) HWY_ATTR { return function(left, right); });
        }
        return;
    }
    for (int64_t rows = operand.rows; rows > 0; --rows, x += columns, y += rowStride, result += columns) {
        lanes::forEach(0, columns, [&](auto at) HWY_ATTR { at.store(function(at.load(x), at.load(y)), result); });
    }
}

/// The step on each lane, in float64.
HWY_NOINLINE Floats evaluateLanes(const ElementStep& step, Floats x, Floats y) {
    HWY_ALIGN float left[kCount];
    HWY_ALIGN float right[kCount];
    hn::Store(step.swapped ? y : x, kTag, left);
    hn::Store(step.swapped ? x : y, kTag, right);
    for (int64_t k = 0; k < kCount; ++k) left[k] = static_cast<float>(evaluateStep(step, left[k], right[k]));
    return hn::Load(kTag, left);
}

HWY_INLINE bool isWithin(Floats x, float limit) { return hn::AllTrue(kTag, hn::Le(hn::Abs(x), all(limit))); }

/// Most vectors need none of the steps that keep huge and tiny powers right.
HWY_INLINE Floats exponential(Floats x) {
    return HWY_LIKELY(isWithin(x, 87)) ? math::detail::expInRange(kTag, x) : math::exp(kTag, x);
}

/// Highway's functions hold for angles up to 39,000 with fused multiply-adds, and for fewer without.
HWY_INLINE Floats trigonometric(const ElementStep& step, Floats x) {
    if (!isWithin(x, HWY_NATIVE_FMA ? 30000 : 1000)) return evaluateLanes(step, x, x);
    return step.op == ElementOp::Sin   ? hn::Sin(kTag, x)
           : step.op == ElementOp::Cos ? hn::Cos(kTag, x)
                                       : hn::Atan(kTag, x);
}

/// e^(y * ln x) is as wrong, relatively, as that product is absolutely, so it serves only while the product is small.
HWY_INLINE Floats power(const ElementStep& step, Floats value, Floats operand) {
    const Floats base = step.swapped ? operand : value;
    const Floats exponent = step.swapped ? value : operand;
    // An odd power of -0 is -0, so only +0 takes the short way.
    const auto isPositiveZero = hn::And(hn::Eq(base, all(0)), hn::Gt(hn::CopySign(all(1), base), all(0)));
    const auto vanishes = hn::And(isPositiveZero, hn::Gt(exponent, all(0)));
    const Floats logarithm = hn::IfThenZeroElse(vanishes, hn::Mul(exponent, math::log(kTag, base)));
    if (!isWithin(logarithm, 8)) return evaluateLanes(step, value, operand);
    return hn::IfThenZeroElse(vanishes, math::exp(kTag, logarithm));
}

HWY_INLINE Floats halfPower(Floats x) {
    return hn::Abs(hn::IfThenElse(hn::Eq(x, all(-std::numeric_limits<float>::infinity())), x, hn::Sqrt(x)));
}

/// tanh(ln(1 + e)) is n / (n + 2) with n = e * (e + 2), and is 1 in float32 from x = 20 on.
HWY_INLINE Floats mish(Floats x) {
    const Floats e = math::exp(kTag, math::atMost(x, all(20)));
    const Floats n = hn::Mul(e, hn::Add(e, all(2)));
    return hn::Mul(x, hn::Div(n, hn::Add(n, all(2))));
}

/// Adding 2^23 leaves no bits for a fraction.
HWY_INLINE Floats roundToEven(Floats x) {
    const Floats limit = all(0x1p23F);
    const Floats size = hn::Abs(x);
    return hn::IfThenElse(hn::Lt(size, limit), hn::CopySign(hn::Sub(hn::Add(size, limit), limit), x), x);
}

void applyUnary(const ElementStep& step, const float* in, float* result, int64_t count) {
    using enum ElementOp;
    const auto map = [&](const auto& function) HWY_ATTR { mapBlock(in, result, count, function); };
    switch (step.op) {
        case Activate: return activate(step.activation, in, result, count);
        case Abs: return map([](Floats x) HWY_ATTR { return hn::Abs(x); });
        case Neg: return map([](Floats x) HWY_ATTR { return hn::Neg(x); });
        case Floor: return map([](Floats x) HWY_ATTR { return hn::Floor(x); });
        case Ceil: return map([](Floats x) HWY_ATTR { return hn::Ceil(x); });
        case Round: return map([](Floats x) HWY_ATTR { return roundToEven(x); });
        case Square: return map([](Floats x) HWY_ATTR { return hn::Mul(x, x); });
        case Cube: return map([](Floats x) HWY_ATTR { return hn::Mul(hn::Mul(x, x), x); });
        case Sqrt: return map([](Floats x) HWY_ATTR { return hn::Sqrt(x); });
        case HalfPower: return map([](Floats x) HWY_ATTR { return halfPower(x); });
        case Reciprocal: return map([](Floats x) HWY_ATTR { return hn::Div(all(1), x); });
        case Exp: return map([](Floats x) HWY_ATTR { return exponential(x); });
        case Log: return map([](Floats x) HWY_ATTR { return math::log(kTag, x); });
        case Erf: return map([](Floats x) HWY_ATTR { return math::erf(kTag, x); });
        case Mish: return map([](Floats x) HWY_ATTR { return mish(x); });
        case Selu:
            activate({engine::Activation::Kind::Elu, step.alpha}, in, result, count);
            return activate({engine::Activation::Kind::Affine, step.beta}, result, result, count);
        case Sign:
            return map([](Floats x)
                           HWY_ATTR { return hn::IfThenElse(hn::Gt(hn::Abs(x), all(0)), hn::CopySign(all(1), x), x); });
        case Sin:
        case Cos:
        case Atan: return map([&](Floats x) HWY_ATTR { return trigonometric(step, x); });
        default:
            for (int64_t k = 0; k < count; ++k) result[k] = static_cast<float>(evaluateStep(step, in[k]));
    }
}

void applyBinary(const ElementStep& step, const float* value, const OperandRows& operand, float* result) {
    using enum ElementOp;
    const auto combine = [&](const auto& function) HWY_ATTR { combineRows(value, operand, result, function); };
    const auto combineInOrder = [&](const auto& function) HWY_ATTR {
        step.swapped ? combine([&](Floats x, Floats y) HWY_ATTR { return function(y, x); }) : combine(function);
    };
    switch (step.op) {
        case Add: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
        case Mul: return combine([](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
        case Max: return combine([](Floats x, Floats y) HWY_ATTR { return lanes::larger(x, y); });
        case Min: return combine([](Floats x, Floats y) HWY_ATTR { return lanes::smaller(x, y); });
        case Sub: return combineInOrder([](Floats x, Floats y) HWY_ATTR { return hn::Sub(x, y); });
        case Div: return combineInOrder([](Floats x, Floats y) HWY_ATTR { return hn::Div(x, y); });
        case PRelu:
            return combineInOrder([](Floats x, Floats y)
                                      HWY_ATTR { return hn::IfThenElse(hn::Lt(x, all(0)), hn::Mul(x, y), x); });
        case Pow: return combine([&](Floats x, Floats y) HWY_ATTR { return power(step, x, y); });
        default: return combine([&](Floats x, Floats y) HWY_ATTR { return evaluateLanes(step, x, y); });
    }
}

/// Rows that are long enough to fill their vectors are read where they lie, and others are first put side by side.
HWY_INLINE void applyWithOperand(const ElementStep& step, const float* value, const BroadcastReader& reader,
                                 const float* source, int64_t first, int64_t count, float* result) {
    if (reader.isContiguous()) return applyBinary(step, value, {source + first, count}, result);
    if (reader.isUniform()) return applyBinary(step, value, {source, count, true}, result);
    const bool hasRuns = reader.columnStride() == 0 || reader.columnStride() == 1;
    if (!hasRuns || (reader.columns() <= 2 * kCount && reader.columns() % kCount != 0)) {
        HWY_ALIGN float expanded[kBlock + kCount];
        return applyBinary(step, value, {expand(reader, source, first, count, expanded), count}, result);
    }
    int64_t done = 0;
    for (BroadcastReader::Cursor cursor(reader, first, count); !cursor.done();) {
        const OperandRows part = nextRows(reader, cursor, source);
        applyBinary(step, value + done, part, result + done);
        done += part.rows * part.columns;
    }
}

void runFloats(const ElementwiseChain& chain, const void* const* operands, void* output, int64_t first, int64_t last) {
    HWY_ALIGN float running[kBlock + kCount];
    const std::span<const ElementStep> steps = chain.steps();
    const auto address = [&](size_t operand) { return static_cast<const float*>(operands[operand]); };
    // Only the running value has to be contiguous, so it starts from whichever of the first two operands is.
    const size_t start =
        steps[0].takesOperand() && !chain.reader(0).isContiguous() && chain.reader(1).isContiguous() ? 1 : 0;
    ElementStep firstStep = steps[0];
    firstStep.swapped ^= start == 1;
    for (; first < last; first += kBlock) {
        const int64_t count = std::min(kBlock, last - first);
        const BroadcastReader& source = chain.reader(start);
        const float* value =
            source.isContiguous() ? address(start) + first : expand(source, address(start), first, count, running);
        for (size_t k = 0, used = 0; k < steps.size(); ++k) {
            const ElementStep& step = k == 0 ? firstStep : steps[k];
            float* result = k + 1 == steps.size() ? static_cast<float*>(output) + first : running;
            if (step.takesOperand()) {
                const size_t operand = ++used == 1 ? 1 - start : used;
                applyWithOperand(step, value, chain.reader(operand), address(operand), first, count, result);
            } else {
                applyUnary(step, value, result, count);
            }
            value = result;
        }
    }
}

}  // namespace

ElementwiseChain::Kernel findFloatChainKernel() { return runFloats; }

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(findFloatChainKernel);

ElementwiseChain::Kernel floatChainKernel() { return HWY_DYNAMIC_DISPATCH(findFloatChainKernel)(); }

}  // namespace gyre::kernels
#endif
