#pragma once

// Arithmetic on sizes and axes. Whatever takes a number from a model is checked.

#include <gyre/shape.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace gyre {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::size_t;
using std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

namespace engine {

constexpr int64_t ceilDiv(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t roundUp(int64_t value, int64_t multiple) { return ceilDiv(value, multiple) * multiple; }

/// An overflow is a Resource fault.
int64_t checkedAdd(int64_t left, int64_t right);
int64_t checkedMultiply(int64_t left, int64_t right);

/// An estimate, such as a number of operations, as an integer that has room for a few more to be added.
int64_t clampedCount(double estimate);

/// shape.total(), refusing a negative size and any shape whose non-zero sizes multiply to more than 2^48.
/// Every tensor's shape has passed this, so products of its sizes, in elements or bytes, can't overflow.
int64_t checkedTotal(const Shape& shape);

/// The product of the sizes of axes [first, last).
int64_t totalOf(const Shape& shape, size_t first, size_t last);

/// `rank` axes of the same size.
Shape filledShape(size_t rank, int64_t size);

/// An axis in [-rank, rank) as a position. `name` is the attribute or input to blame.
size_t resolveAxis(int64_t axis, size_t rank, std::string_view name = "axis");

/// The shape to which both broadcast, by NumPy's rule.
Shape broadcastShapes(const Shape& left, const Shape& right);

}  // namespace engine
}  // namespace gyre
