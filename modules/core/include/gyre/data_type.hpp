#pragma once

#include <gyre/export.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

namespace gyre {

/// The type of a tensor's elements, numbered as in ONNX. A Bool is one byte, 0 or 1.
enum class DataType : std::uint8_t {
    Undefined = 0,
    Float32 = 1,
    UInt8 = 2,
    Int8 = 3,
    UInt16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Float16 = 10,
    Float64 = 11,
    UInt32 = 12,
    UInt64 = 13,
};

/// The DataType of a C++ type.
template <typename T>
inline constexpr DataType kDataTypeOf = DataType::Undefined;
// clang-format off
template <> inline constexpr DataType kDataTypeOf<float> = DataType::Float32;
template <> inline constexpr DataType kDataTypeOf<double> = DataType::Float64;
template <> inline constexpr DataType kDataTypeOf<bool> = DataType::Bool;
template <> inline constexpr DataType kDataTypeOf<std::int8_t> = DataType::Int8;
template <> inline constexpr DataType kDataTypeOf<std::int16_t> = DataType::Int16;
template <> inline constexpr DataType kDataTypeOf<std::int32_t> = DataType::Int32;
template <> inline constexpr DataType kDataTypeOf<std::int64_t> = DataType::Int64;
template <> inline constexpr DataType kDataTypeOf<std::uint8_t> = DataType::UInt8;
template <> inline constexpr DataType kDataTypeOf<std::uint16_t> = DataType::UInt16;
template <> inline constexpr DataType kDataTypeOf<std::uint32_t> = DataType::UInt32;
template <> inline constexpr DataType kDataTypeOf<std::uint64_t> = DataType::UInt64;
// clang-format on

/// The bytes in one element.
constexpr std::size_t sizeOf(DataType type) {
    switch (type) {
        case DataType::Bool:
        case DataType::Int8:
        case DataType::UInt8: return 1;
        case DataType::Float16:
        case DataType::Int16:
        case DataType::UInt16: return 2;
        case DataType::Float32:
        case DataType::Int32:
        case DataType::UInt32: return 4;
        case DataType::Float64:
        case DataType::Int64:
        case DataType::UInt64: return 8;
        default: return 0;
    }
}

/// NumPy's name for the type, as in "float32".
GYRE_API std::string toString(DataType type);

}  // namespace gyre
