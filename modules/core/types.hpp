#pragma once

// Sets of element types, and the way from a DataType to code for its C++ type.

#include <gyre/data_type.hpp>

#include "core/fail.hpp"
#include "core/float16.hpp"
#include "core/sizes.hpp"

#include <string>

namespace gyre::engine {

/// One bit for each DataType.
using TypeSet = uint32_t;

template <typename... Types>
constexpr TypeSet typeSet(Types... types) {
    return ((TypeSet{1} << static_cast<int>(types)) | ...);
}
constexpr bool contains(TypeSet set, DataType type) { return (set & typeSet(type)) != 0; }

inline constexpr TypeSet kFloats = typeSet(DataType::Float16, DataType::Float32, DataType::Float64);
inline constexpr TypeSet kSigned = typeSet(DataType::Int8, DataType::Int16, DataType::Int32, DataType::Int64);
inline constexpr TypeSet kUnsigned = typeSet(DataType::UInt8, DataType::UInt16, DataType::UInt32, DataType::UInt64);
inline constexpr TypeSet kIntegers = kSigned | kUnsigned;
inline constexpr TypeSet kIndices = typeSet(DataType::Int32, DataType::Int64);
inline constexpr TypeSet kNumbers = kFloats | kIntegers;
inline constexpr TypeSet kBool = typeSet(DataType::Bool);
inline constexpr TypeSet kAllTypes = kNumbers | kBool;

/// As in "float32, float64".
std::string typeNames(TypeSet set);

/// The type that ONNX numbers so. One that gyre lacks (string, bfloat16 ...) is refused by name.
DataType dataTypeFromOnnx(int64_t number);

/// Converts by the rules of ONNX's Cast. A float outside an integer type's range saturates, and NaN gives 0.
void convertElements(const void* source, DataType sourceType, void* target, DataType targetType, int64_t count);

/// Calls `visit(T{})` with the one of the listed C++ types that `type` names.
template <typename T, typename... Others, typename Visitor>
decltype(auto) visitType(DataType type, Visitor&& visit) {
    if (type == kDataTypeOf<T>) return visit(T{});
    if constexpr (sizeof...(Others) > 0) {
        return visitType<Others...>(type, visit);
    } else {
        failUnsupported("the type {} is not supported here", type);
    }
}

template <typename Visitor>
decltype(auto) visitFloat(DataType type, Visitor&& visit) {
    return visitType<float, double>(type, visit);
}

template <typename Visitor>
decltype(auto) visitInteger(DataType type, Visitor&& visit) {
    return visitType<int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t, uint16_t, uint8_t>(type, visit);
}

/// Every number but float16, which layers see widened.
template <typename Visitor>
decltype(auto) visitNumber(DataType type, Visitor&& visit) {
    return contains(kFloats, type) ? visitFloat(type, visit) : visitInteger(type, visit);
}

}  // namespace gyre::engine
