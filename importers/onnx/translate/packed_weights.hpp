#pragma once

#include "core/narrow_types.hpp"
#include "importer/translate/expansion.hpp"

#include <unordered_map>

namespace gyre::engine {

/// A constant of 4-bit integers. Until settlePackedWeights, its Value holds the file's bytes.
struct PackedConstant {
    const NarrowType* type;
    Shape shape;
};

using PackedConstants = std::unordered_map<ValueId, PackedConstant>;

/// Makes a MatMulNBits or a GatherBlockQuantized of each product with a dequantised 4-bit matrix, and of each lookup in
/// one, so that the weights stay 4-bit. The constants that anything else reads are widened to bytes.
void settlePackedWeights(const ImportContext& context, const PackedConstants& constants);

}  // namespace gyre::engine
