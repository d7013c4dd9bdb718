#pragma once

// A quantised operand is up to three inputs: its integers, their scale and their zero point.

#include "core/registry.hpp"
#include "kernels/quantized.hpp"

#include <optional>

namespace gyre::engine {

using kernels::Quantization;

inline constexpr TypeSet kBytes = typeSet(DataType::Int8, DataType::UInt8);
inline constexpr TypeSet kFloat32 = typeSet(DataType::Float32);

/// The position of an input that the operator doesn't have, and so is always absent.
inline constexpr size_t kNoInput = ~size_t{0};

constexpr OperatorInfo microsoftOperator(std::string_view name, std::string_view inputs, TypeSet types = kBytes) {
    return {.name = name, .inputs = inputs, .types = types, .domain = kMicrosoftDomain};
}

/// An element of an integer tensor of up to 32 bits, or 0 if it is absent. A single element stands for all.
int32_t integerAt(const TensorView& tensor, int64_t index);
/// Likewise for float32, and 1 if it is absent.
float scaleAt(const TensorView& scales, int64_t index);

/// An operand's positions among the inputs. An output has no `values`.
struct Operand {
    /// Checks the types, for 8-bit values.
    void checkTypes(const Inputs& in) const;
    /// Also checks that one scale and one zero point serve the whole tensor.
    void checkPerTensor(const Inputs& in) const;
    /// Of the element `index` of its parameters. `type` serves where neither values nor a zero point say.
    Quantization form(const Inputs& in, int64_t index = 0, DataType type = DataType::UInt8) const;
    /// While planning: the form of an operand with one scale and one zero point, if both are known.
    std::optional<Quantization> knownForm(const Inputs& in, DataType type) const;

    size_t values = kNoInput;
    size_t scale = kNoInput;
    size_t zeroPoint = kNoInput;
};

/// The operand whose three inputs start there.
constexpr Operand operandAt(size_t values) { return {values, values + 1, values + 2}; }

/// Where the parameter of an item (a row or a column) of one of several matrices lies.
struct ParameterSteps {
    int64_t at(int64_t matrix, int64_t item) const { return matrix * perMatrix + item * perItem; }

    int64_t perMatrix = 0;
    int64_t perItem = 0;
};

}  // namespace gyre::engine
