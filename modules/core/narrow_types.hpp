#pragma once

// The element types of ONNX that gyre holds in a wider DataType, which represents each of their values exactly:
// bfloat16 and the 8- and 4-bit floats as float32, and the 4- and 2-bit integers as int8 or uint8.

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <string_view>

namespace gyre::engine {

struct NarrowType {
    /// How the bits are read. The kinds of float differ in the codes that they give to infinity and NaN.
    enum class Kind {
        Signed,
        Unsigned,
        Ieee,
        NanOnly,          ///< the largest code of either sign is NaN
        NanForMinusZero,  ///< the code of -0 is NaN
        Finite,
        PowerOfTwo,  ///< an exponent alone, whose largest code is NaN
    };

    DataType heldAs() const {
        return kind == Kind::Signed ? DataType::Int8 : kind == Kind::Unsigned ? DataType::UInt8 : DataType::Float32;
    }
    bool isInteger() const { return heldAs() != DataType::Float32; }

    /// ONNX's number for the type.
    int64_t number;
    std::string_view name;
    Kind kind;
    int bits;
    /// The largest finite value.
    double largest;
    int mantissaBits = 0;
    int exponentBias = 0;
};

inline constexpr int64_t kBFloat16Number = 16;

/// Null for any other type.
const NarrowType* findNarrowType(int64_t number);

/// The code of element `index`, where elements of fewer than 8 bits fill each byte from its low end.
inline int codeAt(const uint8_t* packed, int bits, int64_t index) {
    return packed[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

/// The elements of that shape, from their codes as ONNX stores them.
Tensor widen(const NarrowType& type, const Tensor& codes, const Shape& shape);

/// How a Cast treats the values that a float of 8 bits or fewer doesn't have.
struct NarrowRounding {
    /// Applies to powers of two only. Other floats round to the nearest value, ties to even.
    enum class Direction { Up, Down, Nearest };

    /// A value past the range becomes the largest one, and not infinity or NaN.
    bool saturates = true;
    Direction direction = Direction::Up;
};

/// The value of the type that a Cast gives. An integer type keeps the low bits of the nearest integer.
double roundTo(const NarrowType& type, double value, NarrowRounding rounding);

}  // namespace gyre::engine
