#include "core/float16.hpp"

#include <bit>
#include <cmath>

namespace gyre::engine {
namespace {

constexpr std::uint16_t kSign = 0x8000;
constexpr std::uint16_t kInfinity = 0x7C00;
constexpr std::uint16_t kQuietNaN = 0x7E00;
constexpr std::uint16_t kSmallestNormal = 0x0400;

std::uint16_t magnitudeBits(double magnitude) {
    if (std::isnan(magnitude)) return kQuietNaN;
    if (magnitude >= 65520) return kInfinity;  // halfway from the largest half to 2^16
    if (magnitude < 0x1p-14) return static_cast<std::uint16_t>(std::nearbyint(magnitude * 0x1p24));
    constexpr int kDropped = 52 - 10;
    const std::uint64_t bits = std::bit_cast<std::uint64_t>(magnitude) - (std::uint64_t{1023 - 15} << 52);
    const std::uint64_t justUnderHalf = (std::uint64_t{1} << (kDropped - 1)) - 1;
    return static_cast<std::uint16_t>((bits + justUnderHalf + ((bits >> kDropped) & 1)) >> kDropped);
}

}  // namespace

Float16::Float16(double value)
    : bits(static_cast<std::uint16_t>(magnitudeBits(std::fabs(value)) | (std::signbit(value) ? kSign : 0))) {}

Float16::operator float() const {
    const std::uint32_t magnitude = bits & (kSign - 1U);
    const std::uint32_t exponentShift = magnitude >= kInfinity ? 255 - 31 : 127 - 15;
    const float value = magnitude < kSmallestNormal ? static_cast<float>(magnitude) * 0x1p-24F
                                                    : std::bit_cast<float>((magnitude << 13) + (exponentShift << 23));
    return (bits & kSign) != 0 ? -value : value;
}

}  // namespace gyre::engine
