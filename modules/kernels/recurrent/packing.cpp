#include "kernels/recurrent/packing.hpp"

#include "core/memory.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::kernels::recurrent {
namespace {

int64_t earlyGates(const GateLayout& layout) { return layout.gates - (layout.lastGateIsLate ? 1 : 0); }

int64_t stripIndex(const GateLayout& layout, int64_t direction, int64_t block, int64_t gate) {
    const int64_t blocks = blocksOf(layout.units);
    const int64_t early = earlyGates(layout);
    return direction * blocks * layout.gates + (gate < early ? block * early + gate : blocks * early + block);
}

/// Calls visit(index of the strip, direction, gate, first unit) for each strip.
template <typename Visit>
void forEachStrip(const GateLayout& layout, const Visit& visit) {
    for (int64_t direction = 0; direction < layout.directions; ++direction) {
        for (int64_t unit = 0; unit < layout.units; unit += kBlockUnits) {
            for (int64_t gate = 0; gate < layout.gates; ++gate) {
                visit(stripIndex(layout, direction, unit / kBlockUnits, gate), direction, gate, unit);
            }
        }
    }
}

/// Calls visit(index of the strip, its elements in `plain` as a matrix) for each strip.
template <typename T, typename Visit>
void forEachMatrix(const GateLayout& layout, const void* plain, const Visit& visit) {
    forEachStrip(layout, [&](int64_t strip, int64_t direction, int64_t gate, int64_t unit) {
        visit(strip, Matrix<T>{static_cast<const T*>(plain) + layout.offset(direction, gate, unit), layout.depth,
                               std::min(kBlockUnits, layout.units - unit), layout.depthStride, layout.unitStride});
    });
}

/// Strips of integers are followed by four bytes for each column: its scale, or the sum of its bytes.
int64_t bytesOfStrips(const GateLayout& layout, Storage storage) {
    return engine::roundUp(engine::checkedMultiply(layout.strips(), stripStride(storage, layout.depth)),
                           engine::kAlignment);
}

PackedGates splitByDirection(const GateLayout& layout, const Strips& all) {
    PackedGates packed;
    const int64_t early = earlyGates(layout);
    for (int64_t direction = 0; direction < layout.directions; ++direction) {
        packed.early[direction] = {all.from(stripIndex(layout, direction, 0, 0)), early};
        if (layout.lastGateIsLate) packed.late[direction] = {all.from(stripIndex(layout, direction, 0, early)), 1};
    }
    return packed;
}

template <typename T>
void unpackFloats(const GateLayout& layout, const void* packed, int64_t stride, void* target) {
    forEachMatrix<T>(layout, target, [&](int64_t strip, const Matrix<T>& matrix) {
        unpackStrip(static_cast<const std::byte*>(packed) + strip * stride, matrix, const_cast<T*>(matrix.data));
    });
}

int32_t integerAt(const void* bytes, DataType type, int64_t index) {
    return type == DataType::Int8 ? static_cast<const int8_t*>(bytes)[index]
                                  : static_cast<const uint8_t*>(bytes)[index];
}

}  // namespace

size_t packedBytes(const GateLayout& layout, Storage storage) {
    const int64_t scales = isInteger(storage) ? layout.strips() * kBlockUnits : 0;
    return static_cast<size_t>(bytesOfStrips(layout, storage)) + static_cast<size_t>(scales) * sizeof(float);
}

PackedGates packGates(const GateLayout& layout, const void* source, Storage storage, void* target) {
    auto* const strips = static_cast<std::byte*>(target);
    auto* const scales = reinterpret_cast<float*>(strips + bytesOfStrips(layout, storage));
    const int64_t stride = stripStride(storage, layout.depth);
    if (storage == Storage::Float64) {
        forEachMatrix<double>(layout, source, [&](int64_t strip, const Matrix<double>& matrix) {
            packStrip(matrix, strips + strip * stride);
        });
    } else {
        forEachMatrix<float>(layout, source, [&](int64_t strip, const Matrix<float>& matrix) {
            packStrip(matrix, storage, strips + strip * stride,
                      isInteger(storage) ? scales + strip * kBlockUnits : nullptr);
        });
    }
    return splitByDirection(layout, describeStrips(storage, layout.depth, target, scales));
}

void unpackGates(const GateLayout& layout, const void* packed, Storage storage, void* target) {
    (storage == Storage::Float64 ? unpackFloats<double>
                                 : unpackFloats<float>)(layout, packed, stripStride(storage, layout.depth), target);
}

ByteGates::ByteGates(const GateLayout& layout, const void* source, DataType type, void* target)
    : layout_(layout), type_(type), strips_(static_cast<const std::byte*>(target)) {
    const auto findRange = [&](const auto* values) {
        auto least = values[0], most = values[0];
        for (int64_t index = 0; index < layout.total(); ++index) {
            least = std::min(least, values[index]);
            most = std::max(most, values[index]);
        }
        lowest_ = least;
        isSmall_ = most - least <= 128;
    };
    type == DataType::Int8 ? findRange(static_cast<const int8_t*>(source))
                           : findRange(static_cast<const uint8_t*>(source));

    const int64_t stride = stripStride(Storage::UInt8, layout.depth);
    auto* const sums =
        reinterpret_cast<float*>(static_cast<std::byte*>(target) + bytesOfStrips(layout, Storage::UInt8));
    forEachMatrix<uint8_t>(layout, source, [&](int64_t strip, const Matrix<uint8_t>& matrix) {
        auto* const bytes = static_cast<uint8_t*>(target) + strip * stride;
        packStrip(matrix, static_cast<uint8_t>(-lowest_), bytes);
        // The bytes that fill the strip up are zeros.
        std::array<int64_t, kBlockUnits> totals{};
        for (int64_t word = 0; word < stride / 4; ++word) {
            totals[word % kBlockUnits] += std::accumulate(bytes + 4 * word, bytes + 4 * word + 4, 0);
        }
        std::ranges::copy(totals, sums + strip * kBlockUnits);
    });
}

void ByteGates::unpack(void* target) const {
    const int64_t stride = stripStride(Storage::UInt8, layout_.depth);
    forEachMatrix<uint8_t>(layout_, target, [&](int64_t strip, const Matrix<uint8_t>& matrix) {
        unpackStrip(strips_ + strip * stride, static_cast<uint8_t>(-lowest_), matrix,
                    const_cast<uint8_t*>(matrix.data));
    });
}

int64_t ByteGates::scalingFloats(const GateLayout& layout) { return 3 * layout.strips() * kBlockUnits; }

PackedGates ByteGates::scaled(const Parameter& scales, const Parameter& zeroPoints, float* target) const {
    const int64_t columns = layout_.strips() * kBlockUnits;
    const auto* const sums = reinterpret_cast<const float*>(strips_ + bytesOfStrips(layout_, Storage::UInt8));
    float* const ownScales = target;
    float* const ownZeroPoints = target + columns;
    float* const realSums = target + 2 * columns;
    std::fill_n(target, scalingFloats(layout_), 0.0F);
    forEachStrip(layout_, [&](int64_t strip, int64_t direction, int64_t gate, int64_t firstUnit) {
        for (int64_t unit = firstUnit; unit < std::min(firstUnit + kBlockUnits, layout_.units); ++unit) {
            const int64_t given = (direction * layout_.gates + layout_.order[gate]) * layout_.units + unit;
            const int64_t column = strip * kBlockUnits + unit - firstUnit;
            const int32_t zeroPoint =
                integerAt(zeroPoints.data, type_, zeroPoints.isPerColumn ? given : direction) - lowest_;
            ownScales[column] = static_cast<const float*>(scales.data)[scales.isPerColumn ? given : direction];
            ownZeroPoints[column] = static_cast<float>(zeroPoint);
            realSums[column] = (sums[column] - static_cast<float>(zeroPoint * layout_.depth)) * ownScales[column];
        }
    });
    return splitByDirection(layout_, {.data = strips_,
                                      .stride = stripStride(Storage::UInt8, layout_.depth),
                                      .storage = Storage::UInt8,
                                      .scales = ownScales,
                                      .realZeroPoints = ownZeroPoints,
                                      .isSmall = isSmall_,
                                      .columnSums = realSums});
}

}  // namespace gyre::kernels::recurrent
