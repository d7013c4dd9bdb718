#pragma once

// Weights and inputs in few bits, one element at a time.

#include <gyre/tensor.hpp>

#include <cstdint>

namespace gyre::reference {

/// Integer `index` of one row of a uint8 tensor, whose rows lie along its first axis and are packed from the low bits
/// up.
int bitsAt(const Tensor& packed, int bits, std::int64_t row, std::int64_t index);

/// float32 weights after each line along `axis` has been rounded to 127 steps either side of 0.
Tensor roundedToBytes(const Tensor& weights, std::int64_t axis);

/// float32 values after DynamicQuantizeLinear has rounded them by the range of `ranged`.
Tensor roundedByRange(const Tensor& values, const Tensor& ranged);

}  // namespace gyre::reference
