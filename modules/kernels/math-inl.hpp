// Functions of float vectors, for sources that Highway compiles once for each target. Each is within a few ulp,
// saturates for huge and infinite inputs, and keeps NaN. Include it after <hwy/foreach_target.h>.

#if defined(GYRE_KERNELS_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_MATH_INL
#undef GYRE_KERNELS_MATH_INL
#else
#define GYRE_KERNELS_MATH_INL
#endif

#include "core/activation.hpp"

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Whether the target has 32 vector registers, and not 16. Register tiles are sized by it.
inline constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;

/// The first `count` lanes, at most all of them, and zeros. Nothing past them is touched.
template <class D>
HWY_INLINE hn::Vec<D> loadFirst(D d, const hn::TFromD<D>* source, size_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    for (size_t lane = 0; lane < count && lane < hn::MaxLanes(D()); ++lane) lanes[lane] = source[lane];
    return hn::Load(d, lanes);
#else
    return hn::MaskedLoad(hn::FirstN(d, count), d, source);
#endif
}

template <class D>
HWY_INLINE void storeFirst(hn::Vec<D> values, D d, hn::TFromD<D>* target, size_t count) {
#if HWY_ARCH_ARM_A64 || HWY_TARGET == HWY_SSE4
    // By halves: if the vector went through the stack, GCC would keep it there for all of its life.
    constexpr size_t kHalf = hn::MaxLanes(D()) / 2;
    if (count >= hn::MaxLanes(D())) return hn::StoreU(values, d, target);
    if constexpr (kHalf > 0) {
        const hn::Half<D> half;
        if (count <= kHalf) return storeFirst(hn::LowerHalf(half, values), half, target, count);
        hn::StoreU(hn::LowerHalf(half, values), half, target);
        storeFirst(hn::UpperHalf(half, values), half, target + kHalf, count - kHalf);
    }
#elif HWY_MEM_OPS_MIGHT_FAULT
    HWY_ALIGN hn::TFromD<D> lanes[hn::MaxLanes(D())];
    hn::Store(values, d, lanes);
    for (size_t lane = 0; lane < count && lane < hn::MaxLanes(D()); ++lane) target[lane] = lanes[lane];
#else
    hn::BlendedStore(values, hn::FirstN(d, count), d, target);
#endif
}

namespace math {

// x86's minimum and maximum return their second operand when either is NaN. Those of other targets drop the NaN.
inline constexpr bool kBoundsKeepNaN = HWY_TARGET == HWY_SSE4 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

template <class V>
HWY_INLINE V atLeast(V x, V low) {
    return kBoundsKeepNaN ? hn::Max(low, x) : hn::IfThenElse(hn::Lt(x, low), low, x);
}

template <class V>
HWY_INLINE V atMost(V x, V high) {
    return kBoundsKeepNaN ? hn::Min(high, x) : hn::IfThenElse(hn::Gt(x, high), high, x);
}

template <class D>
HWY_INLINE hn::Vec<D> clamp(D d, hn::Vec<D> x, hn::TFromD<D> low, hn::TFromD<D> high) {
    return atMost(atLeast(x, hn::Set(d, low)), hn::Set(d, high));
}

/// The coefficients run from the highest power down. Those in this file are minimax fits.
template <class D, typename... Rest>
HWY_INLINE hn::Vec<D> polynomial(D d, hn::Vec<D> x, float highest, Rest... rest) {
    hn::Vec<D> sum = hn::Set(d, highest);
    ((sum = hn::MulAdd(sum, x, hn::Set(d, rest))), ...);
    return sum;
}

namespace detail {

// ln 2 in two parts, the first so short that its product with any exponent is exact.
inline constexpr float kLn2High = 0.693359375f;
inline constexpr float kLn2Low = -2.12194440e-4f;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Adding this rounds a number to an integer n, and leaves the exponent field of 2^n in the sum's lowest bits.
inline constexpr float kRounder = 0x1.8p23f + 127;

/// 2^n from n + kRounder, for n in [-126, 127]; 128 gives infinity.
template <class D>
HWY_INLINE hn::Vec<D> powerOfTwo(D d, hn::Vec<D> rounded) {
    return hn::BitCast(d, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), rounded)));
}

/// Returns q and sets `rounded` to n + kRounder, so that e^x = 2^n * (1 + q).
template <class D>
HWY_INLINE hn::Vec<D> splitExp(D d, hn::Vec<D> x, hn::Vec<D>& rounded) {
    rounded = hn::MulAdd(x, hn::Set(d, 1.44269504f), hn::Set(d, kRounder));
    const auto n = hn::Sub(rounded, hn::Set(d, kRounder));
    const auto r = hn::NegMulAdd(n, hn::Set(d, kLn2Low), hn::NegMulAdd(n, hn::Set(d, kLn2High), x));
    const auto curve = polynomial(d, r, 1.38825178e-3f, 8.36653817e-3f, 4.16672004e-2f, 1.66665435e-1f, 4.99999982e-1f);
    return hn::MulAdd(hn::Mul(r, r), curve, r);
}

/// e^x and e^x - 1 for x in [-87, 88].
template <class D>
HWY_INLINE hn::Vec<D> expInRange(D d, hn::Vec<D> x) {
    hn::Vec<D> rounded;
    const auto q = splitExp(d, x, rounded);
    const auto scale = powerOfTwo(d, rounded);
    return hn::MulAdd(scale, q, scale);
}

template <class D>
HWY_INLINE hn::Vec<D> expm1InRange(D d, hn::Vec<D> x) {
    hn::Vec<D> rounded;
    const auto q = splitExp(d, x, rounded);
    const auto scale = powerOfTwo(d, rounded);
    return hn::MulAdd(scale, q, hn::Sub(scale, hn::Set(d, 1.0f)));
}

/// Beyond this erfc is below 3e-9.
inline constexpr float kErfcLimit = 4.2f;

/// ln(erfc(x)) for x in [0, kErfcLimit].
template <class D>
HWY_INLINE hn::Vec<D> logErfc(D d, hn::Vec<D> x) {
    return hn::Mul(x, polynomial(d, x, 6.19299422e-6f, -9.09944671e-5f, 5.42296104e-4f, -1.51309363e-3f, 2.12551617e-5f,
                                 1.92184792e-2f, -1.02792256e-1f, -6.36618229e-1f, -1.12837919f));
}

}  // namespace detail

template <class D>
HWY_INLINE hn::Vec<D> exp(D d, hn::Vec<D> x) {
    // Underflow is slow, so lanes whose result is 0, such as a softmax's masked ones, never get that far.
    const auto vanishes = hn::Lt(x, hn::Set(d, -104.0f));
    hn::Vec<D> rounded;
    const auto q = detail::splitExp(d, hn::IfThenZeroElse(vanishes, atMost(x, hn::Set(d, 89.0f))), rounded);
    // 2^n may be no normal float, so it is applied in two halves.
    const auto rounder = hn::Set(d, detail::kRounder);
    const auto half = hn::MulAdd(hn::Sub(rounded, rounder), hn::Set(d, 0.5f), rounder);
    const auto first = detail::powerOfTwo(d, half);
    const auto second = detail::powerOfTwo(d, hn::Add(hn::Sub(rounded, half), rounder));
    return hn::IfThenZeroElse(vanishes, hn::Mul(hn::MulAdd(first, q, first), second));
}

/// The natural logarithm: -infinity at 0, and NaN below.
template <class D>
HWY_INLINE hn::Vec<D> log(D d, hn::Vec<D> x) {
    const hn::RebindToUnsigned<D> bitLanes;
    const hn::RebindToSigned<D> integerLanes;
    const auto subnormal = hn::Lt(x, hn::Set(d, std::numeric_limits<float>::min()));
    const auto normal = hn::Mul(x, hn::IfThenElse(subnormal, hn::Set(d, 0x1p23f), hn::Set(d, 1.0f)));

    // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    const auto rootOfHalf = hn::BitCast(bitLanes, hn::Set(d, 0.70710678f));
    const auto bits = hn::Sub(hn::BitCast(bitLanes, normal), rootOfHalf);
    const auto n = hn::Sub(hn::ConvertTo(d, hn::ShiftRight<23>(hn::BitCast(integerLanes, bits))),
                           hn::IfThenElseZero(subnormal, hn::Set(d, 23.0f)));
    const auto mantissa = hn::BitCast(d, hn::Add(hn::And(bits, hn::Set(bitLanes, 0x7FFFFFu)), rootOfHalf));
    const auto f = hn::Sub(mantissa, hn::Set(d, 1.0f));

    const auto curve = polynomial(d, f, 8.73482969e-2f, -1.43075162e-1f, 1.49179758e-1f, -1.65705090e-1f,
                                  1.99620720e-1f, -2.50017552e-1f, 3.33339502e-1f, -4.99999916e-1f);
    const auto small = hn::MulAdd(n, hn::Set(d, detail::kLn2Low), hn::MulAdd(hn::Mul(f, f), curve, f));
    auto result = hn::MulAdd(n, hn::Set(d, detail::kLn2High), small);
    result = hn::IfThenElse(hn::Lt(x, hn::Set(d, detail::kInfinity)), result, x);
    result = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, -detail::kInfinity), result);
    return hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::Set(d, std::numeric_limits<float>::quiet_NaN()), result);
}

template <class D>
HWY_INLINE hn::Vec<D> sigmoid(D d, hn::Vec<D> x) {
    // At the upper limit the power of two is infinite, so the result is exactly 0.
    hn::Vec<D> rounded;
    const auto q = detail::splitExp(d, clamp(d, hn::Neg(x), -20.0f, 88.8f), rounded);
    const auto one = hn::Set(d, 1.0f);
    return hn::Div(one, hn::MulAdd(detail::powerOfTwo(d, rounded), hn::Add(q, one), one));
}

template <class D>
HWY_INLINE hn::Vec<D> tanh(D d, hn::Vec<D> x) {
    const auto grown = detail::expm1InRange(d, clamp(d, hn::Add(x, x), -20.0f, 20.0f));
    return hn::Div(grown, hn::Add(grown, hn::Set(d, 2.0f)));
}

template <class D>
HWY_INLINE hn::Vec<D> erf(D d, hn::Vec<D> x) {
    const auto size = atMost(hn::Abs(x), hn::Set(d, detail::kErfcLimit));
    return hn::CopySign(detail::expm1InRange(d, detail::logErfc(d, size)), x);
}

/// ln(1 + e^x).
template <class D>
HWY_INLINE hn::Vec<D> softplus(D d, hn::Vec<D> x) {
    const auto one = hn::Set(d, 1.0f);
    const auto small = exp(d, hn::Neg(hn::Abs(x)));
    const auto sum = hn::Add(one, small);
    const auto lostInSum = hn::Sub(small, hn::Sub(sum, one));
    return hn::Add(atLeast(x, hn::Zero(d)), hn::Add(log(d, sum), hn::Div(lostInSum, sum)));
}

/// x times the normal distribution's integral up to x. Below -3 the error is under 1e-7, but more than a few ulp.
template <class D>
HWY_INLINE hn::Vec<D> gelu(D d, hn::Vec<D> x) {
    const auto size = hn::Mul(hn::Abs(x), hn::Set(d, 0.70710678f));
    const auto bounded = hn::IfThenElseZero(hn::Lt(size, hn::Set(d, detail::kErfcLimit)), size);
    const auto tail = detail::expInRange(d, detail::logErfc(d, bounded));
    return hn::NegMulAdd(hn::Mul(bounded, hn::Set(d, 0.70710678f)), tail, atLeast(x, hn::Zero(d)));
}

/// The activation of kind `kind`, which is fixed while compiling.
template <engine::Activation::Kind kind, class D>
HWY_INLINE hn::Vec<D> activateAs(D d, hn::Vec<D> x, [[maybe_unused]] float alpha, [[maybe_unused]] float beta) {
    using enum engine::Activation::Kind;
    [[maybe_unused]] const auto zero = hn::Zero(d);
    if constexpr (kind == Identity) return x;
    if constexpr (kind == Relu) return atLeast(x, zero);
    if constexpr (kind == Clip) return clamp(d, x, alpha, beta);
    if constexpr (kind == LeakyRelu) return hn::IfThenElse(hn::Lt(x, zero), hn::Mul(x, hn::Set(d, alpha)), x);
    if constexpr (kind == ThresholdedRelu) return hn::IfThenZeroElse(hn::Le(x, hn::Set(d, alpha)), x);
    if constexpr (kind == Affine) return hn::MulAdd(x, hn::Set(d, alpha), hn::Set(d, beta));
    if constexpr (kind == HardSigmoid) return clamp(d, activateAs<Affine>(d, x, alpha, beta), 0.0f, 1.0f);
    if constexpr (kind == HardSwish) return hn::Mul(x, activateAs<HardSigmoid>(d, x, 1.0f / 6, 0.5f));
    if constexpr (kind == Sigmoid) return sigmoid(d, x);
    if constexpr (kind == Swish) return hn::Mul(x, sigmoid(d, hn::Mul(x, hn::Set(d, alpha))));
    if constexpr (kind == Tanh) return tanh(d, x);
    if constexpr (kind == ScaledTanh) return hn::Mul(hn::Set(d, alpha), tanh(d, hn::Mul(x, hn::Set(d, beta))));
    if constexpr (kind == Elu) {
        const auto below = hn::Mul(hn::Set(d, alpha), detail::expm1InRange(d, clamp(d, x, -20.0f, 0.0f)));
        return hn::IfThenElse(hn::Lt(x, zero), below, x);
    }
    if constexpr (kind == Softsign) {
        const auto finite = clamp(d, x, -0x1p30f, 0x1p30f);
        return hn::Div(finite, hn::Add(hn::Abs(finite), hn::Set(d, 1.0f)));
    }
    if constexpr (kind == Softplus) return softplus(d, x);
    if constexpr (kind == Gelu) return gelu(d, x);
    if constexpr (kind == GeluTanh) {
        // (1 + tanh(u)) / 2 is sigmoid(2u), and u is sqrt(2 / pi) * (x + 0.044715 x^3).
        return hn::Mul(x, sigmoid(d, hn::Mul(x, polynomial(d, hn::Mul(x, x), 7.13548163e-2f, 1.59576912f))));
    }
}

/// Any activation, as a call: it keeps callers small, and costs them their registers.
template <class D>
HWY_NOINLINE hn::Vec<D> activateByCall(D d, const engine::Activation& activation, hn::Vec<D> x) {
    using enum engine::Activation::Kind;
    const auto [kind, alpha, beta] = activation;
    switch (kind) {
        case Identity: break;
        case Relu: return activateAs<Relu>(d, x, alpha, beta);
        case Clip: return activateAs<Clip>(d, x, alpha, beta);
        case LeakyRelu: return activateAs<LeakyRelu>(d, x, alpha, beta);
        case ThresholdedRelu: return activateAs<ThresholdedRelu>(d, x, alpha, beta);
        case Affine: return activateAs<Affine>(d, x, alpha, beta);
        case HardSigmoid: return activateAs<HardSigmoid>(d, x, alpha, beta);
        case HardSwish: return activateAs<HardSwish>(d, x, alpha, beta);
        case Sigmoid: return activateAs<Sigmoid>(d, x, alpha, beta);
        case Swish: return activateAs<Swish>(d, x, alpha, beta);
        case Tanh: return activateAs<Tanh>(d, x, alpha, beta);
        case ScaledTanh: return activateAs<ScaledTanh>(d, x, alpha, beta);
        case Elu: return activateAs<Elu>(d, x, alpha, beta);
        case Softsign: return activateAs<Softsign>(d, x, alpha, beta);
        case Softplus: return activateAs<Softplus>(d, x, alpha, beta);
        case Gelu: return activateAs<Gelu>(d, x, alpha, beta);
        case GeluTanh: return activateAs<GeluTanh>(d, x, alpha, beta);
    }
    return x;
}

/// Any activation, with the cheapest ones inline. For a tile of many registers it is faster to store the tile, and
/// then to call kernels::activate on its rows.
template <class D>
HWY_INLINE hn::Vec<D> activate(D d, const engine::Activation& activation, hn::Vec<D> x) {
    using enum engine::Activation::Kind;
    if (activation.kind == Identity) return x;
    if (activation.kind == Relu) return atLeast(x, hn::Zero(d));
    if (activation.kind == Clip) return clamp(d, x, activation.alpha, activation.beta);
    return activateByCall(d, activation, x);
}

}  // namespace math
}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
