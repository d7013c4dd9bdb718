#include "core/narrow_types.hpp"

#include "core/memory.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

using Kind = NarrowType::Kind;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

constexpr NarrowType kNarrowTypes[] = {
    {kBFloat16Number, "bfloat16", Kind::Ieee, 16, 0x1.FEp127, 7, 127},
    {17, "float8e4m3fn", Kind::NanOnly, 8, 448, 3, 7},
    {18, "float8e4m3fnuz", Kind::NanForMinusZero, 8, 240, 3, 8},
    {19, "float8e5m2", Kind::Ieee, 8, 57344, 2, 15},
    {20, "float8e5m2fnuz", Kind::NanForMinusZero, 8, 57344, 2, 16},
    {21, "uint4", Kind::Unsigned, 4, 15},
    {22, "int4", Kind::Signed, 4, 7},
    {23, "float4e2m1", Kind::Finite, 4, 6, 1, 1},
    {24, "float8e8m0", Kind::PowerOfTwo, 8, 0x1p127, 0, 127},
    {25, "uint2", Kind::Unsigned, 2, 3},
    {26, "int2", Kind::Signed, 2, 1},
};

double decode(const NarrowType& type, int code) {
    const int signBit = 1 << (type.bits - 1);
    if (type.kind == Kind::Unsigned) return code;
    if (type.kind == Kind::Signed) return (code ^ signBit) - signBit;
    if (type.kind == Kind::PowerOfTwo) return code == 2 * signBit - 1 ? kNan : std::ldexp(1, code - type.exponentBias);
    if (type.kind == Kind::NanForMinusZero && code == signBit) return kNan;

    const int one = 1 << type.mantissaBits;
    const int exponent = code % signBit / one;
    const int mantissa = code % one;
    double magnitude =
        std::ldexp(exponent == 0 ? mantissa : one + mantissa, std::max(exponent, 1) - type.exponentBias) / one;
    if (magnitude > type.largest) magnitude = type.kind == Kind::Ieee && mantissa == 0 ? kInfinity : kNan;
    return code >= signBit ? -magnitude : magnitude;
}

template <typename T>
void decodeAll(const NarrowType& type, const uint8_t* codes, Tensor& result) {
    std::array<T, 256> values{};
    for (int code = 0; code < 1 << type.bits; ++code) values[code] = static_cast<T>(decode(type, code));
    T* target = result.data<T>();
    for (int64_t k = 0, total = result.total(); k < total; ++k) target[k] = values[codeAt(codes, type.bits, k)];
}

double roundToPowerOfTwo(const NarrowType& type, double value, NarrowRounding rounding) {
    using Direction = NarrowRounding::Direction;
    const double smallest = std::ldexp(1, -type.exponentBias);
    if (value < smallest || value > type.largest) {
        return rounding.saturates ? std::clamp(value, smallest, type.largest) : kNan;
    }
    const double below = std::ldexp(1, std::ilogb(value));
    const bool goesUp = rounding.direction == Direction::Up
                            ? value > below
                            : rounding.direction == Direction::Nearest && value >= 1.5 * below;
    return goesUp ? 2 * below : below;
}

}  // namespace

const NarrowType* findNarrowType(int64_t number) {
    const NarrowType* found = std::ranges::find(kNarrowTypes, number, &NarrowType::number);
    return found != std::end(kNarrowTypes) ? found : nullptr;
}

Tensor widen(const NarrowType& type, const Tensor& codes, const Shape& shape) {
    Tensor result = TensorStorage::uninitialized(type.heldAs(), shape);
    if (type.number == kBFloat16Number) {
        std::transform(codes.data<uint16_t>(), codes.data<uint16_t>() + codes.total(), result.data<float>(),
                       [](uint32_t code) { return std::bit_cast<float>(code << 16); });
    } else if (type.kind == Kind::Signed) {
        decodeAll<int8_t>(type, codes.data<uint8_t>(), result);
    } else if (type.kind == Kind::Unsigned) {
        decodeAll<uint8_t>(type, codes.data<uint8_t>(), result);
    } else {
        decodeAll<float>(type, codes.data<uint8_t>(), result);
    }
    return result;
}

double roundTo(const NarrowType& type, double value, NarrowRounding rounding) {
    if (type.isInteger()) {
        const int codes = 1 << type.bits;
        return std::isfinite(value) ? decode(type, static_cast<int>(std::fmod(std::round(value), codes)) & (codes - 1))
                                    : 0;
    }
    if (std::isnan(value)) return type.kind == Kind::Finite ? 0 : kNan;
    if (type.kind == Kind::PowerOfTwo) return roundToPowerOfTwo(type, std::abs(value), rounding);

    double magnitude = std::abs(value);
    if (magnitude != 0 && magnitude != kInfinity) {
        const double spacing =
            std::ldexp(1, std::max(std::ilogb(magnitude), 1 - type.exponentBias) - type.mantissaBits);
        magnitude = std::nearbyint(magnitude / spacing) * spacing;
    }
    if (magnitude > type.largest) {
        const bool saturates = type.kind == Kind::Finite || (rounding.saturates && type.number != kBFloat16Number);
        magnitude = saturates ? type.largest : type.kind == Kind::Ieee ? kInfinity : kNan;
    }
    return magnitude == 0 && type.kind == Kind::NanForMinusZero ? 0 : std::copysign(magnitude, value);
}

}  // namespace gyre::engine
