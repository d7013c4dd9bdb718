#pragma once

#include <gyre/data_type.hpp>

#include <cstdint>

namespace gyre {
namespace engine {

/// IEEE half precision, for storage. Arithmetic on it is done in float.
struct Float16 {
    Float16() = default;
    /// Rounds to the nearest, ties to even.
    explicit Float16(double value);
    explicit operator float() const;

    std::uint16_t bits = 0;
};

}  // namespace engine

template <>
inline constexpr DataType kDataTypeOf<engine::Float16> = DataType::Float16;

}  // namespace gyre
