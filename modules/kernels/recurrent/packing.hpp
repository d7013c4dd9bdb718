#pragma once

// The one form in which the recurrent engine holds weights, biases and gate sums, on every instruction set.
//
// Units come in blocks of kBlockUnits. A strip (kernels/strips/strips.hpp) is one gate of one block. Strips follow each
// other as [block][gate], and a row of sums is [block][gate][kBlockUnits]. So any run of blocks has its weights, and
// all that its cells need, side by side, and a tile may be any number of strips.

#include <gyre/data_type.hpp>

#include "kernels/strips/packing.hpp"

#include <array>

namespace gyre::kernels::recurrent {

inline constexpr int64_t kBlockUnits = kStripColumns;

constexpr int64_t blocksOf(int64_t units) { return engine::ceilDiv(units, kBlockUnits); }

/// Where a convention keeps each element [direction, gate, unit, k] of a weight, in a dense tensor. A bias or a vector
/// of peepholes has a depth of 1.
struct GateLayout {
    int64_t offset(int64_t direction, int64_t gate, int64_t unit, int64_t k = 0) const {
        return first + direction * directionStride + order[gate] * gateStride + unit * unitStride + k * depthStride;
    }
    int64_t total() const { return directions * gates * units * depth; }
    int64_t strips() const { return directions * gates * blocksOf(units); }

    int64_t directions = 1;
    int64_t gates = 1;
    int64_t units = 0;
    int64_t depth = 1;

    int64_t first = 0;
    int64_t directionStride = 0;
    int64_t gateStride = 0;
    int64_t unitStride = 1;
    int64_t depthStride = 0;
    /// The convention's position of each gate, in the engine's order (see cells.hpp).
    std::array<int8_t, 4> order{0, 1, 2, 3};
    /// The last gate multiplies another vector than the rest, later in the step, so it is packed apart.
    bool lastGateIsLate = false;
};

/// Some gates of one direction, packed.
struct GateStrips : Strips {
    int64_t gates = 0;
};

/// A packed weight, by direction.
struct PackedGates {
    std::array<GateStrips, 2> early{};
    std::array<GateStrips, 2> late{};
};

size_t packedBytes(const GateLayout& layout, Storage storage);

/// Fills packedBytes() at `target`, which is aligned. The source is float64 for Storage::Float64, and otherwise
/// float32.
PackedGates packGates(const GateLayout& layout, const void* source, Storage storage, void* target);

/// The inverse, for float32 and float64.
void unpackGates(const GateLayout& layout, const void* packed, Storage storage, void* target);

/// A weight that a model holds in 8 bits, packed. It owns nothing.
class ByteGates {
public:
    /// Scales or zero points: [directions], or [directions, gates * units] in the convention's order of gates.
    struct Parameter {
        const void* data;
        bool isPerColumn;
    };

    /// Fills packedBytes(layout, Storage::UInt8) at `target`, from int8 or uint8.
    ByteGates(const GateLayout& layout, const void* source, DataType type, void* target);

    void unpack(void* target) const;

    /// The weight with its float32 scales and with zero points of its own type. They go to scalingFloats() at `target`.
    PackedGates scaled(const Parameter& scales, const Parameter& zeroPoints, float* target) const;
    static int64_t scalingFloats(const GateLayout& layout);

private:
    GateLayout layout_;
    DataType type_;
    const std::byte* strips_;
    /// The strips hold each integer less the lowest.
    int32_t lowest_ = 0;
    bool isSmall_ = false;
};

}  // namespace gyre::kernels::recurrent
