#include "kernels/recurrent/packing.hpp"

#include "core/float16.hpp"
#include "core/memory.hpp"

#include <algorithm>

namespace gyre::kernels::recurrent {
namespace {

/// An odd number of rows keeps the strips of a tile out of each other's cache sets.
int64_t stripStride(const GateLayout& layout) { return (layout.depth | 1) * kBlockUnits; }

int64_t earlyGates(const GateLayout& layout) { return layout.gates - (layout.lastGateIsLate ? 1 : 0); }

int64_t stripOffset(const GateLayout& layout, int64_t direction, int64_t block, int64_t gate) {
    const int64_t blocks = blocksOf(layout.units);
    const int64_t early = earlyGates(layout);
    const int64_t strip = gate < early ? block * early + gate : blocks * early + block;
    return (direction * blocks * layout.gates + strip) * stripStride(layout);
}

/// Calls visit(offset in the packed form, offset in the tensor, units) for each row of each strip.
template <typename Visit>
void forEachStripRow(const GateLayout& layout, const Visit& visit) {
    for (int64_t direction = 0; direction < layout.directions; ++direction) {
        for (int64_t unit = 0; unit < layout.units; unit += kBlockUnits) {
            const int64_t units = std::min(kBlockUnits, layout.units - unit);
            for (int64_t gate = 0; gate < layout.gates; ++gate) {
                const int64_t strip = stripOffset(layout, direction, unit / kBlockUnits, gate);
                const int64_t plain = layout.offset(direction, gate, unit);
                for (int64_t k = 0; k < layout.depth; ++k) {
                    visit(strip + k * kBlockUnits, plain + k * layout.depthStride, units);
                }
            }
        }
    }
}

template <typename T, typename Stored>
void pack(const GateLayout& layout, const void* source, void* target) {
    forEachStripRow(layout, [&](int64_t packed, int64_t plain, int64_t units) {
        const T* from = static_cast<const T*>(source) + plain;
        Stored* to = static_cast<Stored*>(target) + packed;
        for (int64_t unit = 0; unit < units; ++unit) to[unit] = Stored(from[unit * layout.unitStride]);
        std::fill(to + units, to + kBlockUnits, Stored());
    });
}

template <typename T>
void unpack(const GateLayout& layout, const void* source, void* target) {
    forEachStripRow(layout, [&](int64_t packed, int64_t plain, int64_t units) {
        const T* from = static_cast<const T*>(source) + packed;
        T* to = static_cast<T*>(target) + plain;
        for (int64_t unit = 0; unit < units; ++unit) to[unit * layout.unitStride] = from[unit];
    });
}

}  // namespace

size_t packedBytes(const GateLayout& layout, DataType stored) {
    const int64_t strips = layout.directions * layout.gates * blocksOf(layout.units);
    const int64_t bytes = engine::checkedMultiply(strips, stripStride(layout) * static_cast<int64_t>(sizeOf(stored)));
    return static_cast<size_t>(engine::roundUp(bytes, engine::kAlignment));
}

PackedGates packGates(const GateLayout& layout, const void* source, DataType stored, void* target) {
    switch (stored) {
        case DataType::Float16: pack<float, engine::Float16>(layout, source, target); break;
        case DataType::Float64: pack<double, double>(layout, source, target); break;
        default: pack<float, float>(layout, source, target);
    }
    const auto stripsOf = [&](int64_t direction, int64_t firstGate, int64_t gates) {
        const auto offset = static_cast<size_t>(stripOffset(layout, direction, 0, firstGate)) * sizeOf(stored);
        return Strips{static_cast<const char*>(target) + offset, gates, stripStride(layout),
                      stored == DataType::Float16};
    };
    PackedGates packed;
    for (int64_t direction = 0; direction < layout.directions; ++direction) {
        packed.early[direction] = stripsOf(direction, 0, earlyGates(layout));
        if (layout.lastGateIsLate) packed.late[direction] = stripsOf(direction, earlyGates(layout), 1);
    }
    return packed;
}

void unpackGates(const GateLayout& layout, const void* packed, DataType stored, void* target) {
    (stored == DataType::Float64 ? unpack<double> : unpack<float>)(layout, packed, target);
}

}  // namespace gyre::kernels::recurrent
