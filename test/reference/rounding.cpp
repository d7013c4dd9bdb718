#include "reference/rounding.hpp"

#include "reference/arithmetic.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::reference {

int bitsAt(const Tensor& packed, int bits, std::int64_t row, std::int64_t index) {
    const std::uint8_t* const bytes = packed.data<std::uint8_t>() + row * (packed.total() / packed.shape()[0]);
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

Tensor roundedToBytes(const Tensor& weights, std::int64_t axis) {
    const Tensor largest =
        foldAxes(mapEach(weights, [](double weight) { return std::abs(weight); }), {axis}, largestOf);
    const auto round = [](double weight, double most) { return std::nearbyint(weight * (127 / most)) * most / 127; };
    return combineEach(weights, largest, round).convertedTo(DataType::Float32);
}

Tensor roundedByRange(const Tensor& values, const Tensor& ranged) {
    float lowest = 0;
    float highest = 0;
    for (const float value : ranged.toVector<float>()) {
        lowest = std::min(lowest, value);
        highest = std::max(highest, value);
    }
    // In float32, as the operator is defined, since that decides which way a value near a tie goes.
    const float step = lowest == highest ? 1 : (highest - lowest) / 255;
    const float zeroPoint = std::nearbyint(-lowest / step);
    const auto round = [&](double value) {
        const float byte = std::clamp(std::nearbyint(static_cast<float>(value) / step) + zeroPoint, 0.0F, 255.0F);
        return static_cast<double>(byte - zeroPoint) * step;
    };
    return mapEach(values, round).convertedTo(DataType::Float32);
}

}  // namespace gyre::reference
