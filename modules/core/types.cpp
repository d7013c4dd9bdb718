#include "core/types.hpp"

#include <array>
#include <cmath>
#include <limits>
#include <type_traits>

namespace gyre {
namespace {

constexpr std::array kOnnxTypeNames = {
    "undefined", "float32",    "uint8",      "int8",         "uint16",         "int16",      "int32",
    "int64",     "string",     "bool",       "float16",      "float64",        "uint32",     "uint64",
    "complex64", "complex128", "bfloat16",   "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
    "uint4",     "int4",       "float4e2m1", "float8e8m0",   "uint2",          "int2"};

}  // namespace

std::string toString(DataType type) {
    const auto number = static_cast<size_t>(type);
    return kOnnxTypeNames[number < kOnnxTypeNames.size() ? number : 0];
}

namespace engine {
namespace {

template <typename To, typename From>
To convertElement(From value) {
    if constexpr (std::is_same_v<From, Float16>) {
        return convertElement<To>(static_cast<float>(value));
    } else if constexpr (std::is_same_v<To, Float16>) {
        return Float16(static_cast<double>(value));
    } else if constexpr (std::is_same_v<To, bool>) {
        return value != From{};
    } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
        using Limits = std::numeric_limits<To>;
        if (value >= static_cast<From>(Limits::max())) return Limits::max();
        if (value <= static_cast<From>(Limits::min())) return Limits::min();
        return std::isnan(value) ? To{} : static_cast<To>(value);
    } else {
        return static_cast<To>(value);
    }
}

template <typename Visitor>
void visitAny(DataType type, Visitor&& visit) {
    if (type == DataType::Bool || type == DataType::Float16) return visitType<bool, Float16>(type, visit);
    visitNumber(type, visit);
}

}  // namespace

std::string typeNames(TypeSet set) {
    using enum DataType;
    std::string text;
    for (const DataType type :
         {Float16, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Bool}) {
        if (contains(set, type)) text += (text.empty() ? "" : ", ") + toString(type);
    }
    return text;
}

DataType dataTypeFromOnnx(int64_t number) {
    if (number == 0) failModel("the element type is undefined");
    if (number < 0 || number >= std::ssize(kOnnxTypeNames))
        failUnsupported("element type number {} is unknown", number);
    const auto type = static_cast<DataType>(number);
    if (!contains(kAllTypes, type)) failUnsupported("the element type {} is not supported", type);
    return type;
}

void convertElements(const void* source, DataType sourceType, void* target, DataType targetType, int64_t count) {
    visitAny(sourceType, [&]<typename From>(From) {
        visitAny(targetType, [&]<typename To>(To) {
            const auto* from = static_cast<const From*>(source);
            auto* to = static_cast<To*>(target);
            for (int64_t k = 0; k < count; ++k) to[k] = convertElement<To>(from[k]);
        });
    });
}

}  // namespace engine
}  // namespace gyre
