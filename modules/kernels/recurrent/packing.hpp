#pragma once

// The one form in which the recurrent engine holds weights, biases and gate sums, on every instruction set.
//
// Units come in blocks of kBlockUnits. A strip is one gate of one block, for every k of the product's depth:
// [depth][kBlockUnits]. Strips follow each other as [block][gate], and a row of sums is [block][gate][kBlockUnits]. So
// any run of blocks has its weights, and all that its cells need, side by side, and a tile may be any number of strips.

#include <gyre/data_type.hpp>

#include "core/sizes.hpp"

#include <array>

namespace gyre::kernels::recurrent {

/// A cache line of floats.
inline constexpr int64_t kBlockUnits = 16;

constexpr int64_t blocksOf(int64_t units) { return engine::ceilDiv(units, kBlockUnits); }

/// Where a convention keeps each element [direction, gate, unit, k] of a weight, in a dense tensor. A bias or a vector
/// of peepholes has a depth of 1.
struct GateLayout {
    int64_t offset(int64_t direction, int64_t gate, int64_t unit, int64_t k = 0) const {
        return first + direction * directionStride + order[gate] * gateStride + unit * unitStride + k * depthStride;
    }
    int64_t total() const { return directions * gates * units * depth; }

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
struct Strips {
    /// Null for an absent weight.
    const void* data = nullptr;
    int64_t gates = 0;
    /// In elements, from one strip to the next.
    int64_t stride = 0;
    bool isHalf = false;
};

/// A packed weight, by direction.
struct PackedGates {
    std::array<Strips, 2> early{};
    std::array<Strips, 2> late{};
};

/// `stored` is float32, float64, or float16 for a float32 weight.
size_t packedBytes(const GateLayout& layout, DataType stored);

/// Fills packedBytes() at `target`, which is aligned.
PackedGates packGates(const GateLayout& layout, const void* source, DataType stored, void* target);

/// The inverse, for float32 and float64.
void unpackGates(const GateLayout& layout, const void* packed, DataType stored, void* target);

}  // namespace gyre::kernels::recurrent
