#pragma once

// What the integer convolution and the integer matrix product share.

#include "kernels/integer/epilogue.hpp"
#include "layers/common/absorbed_epilogue.hpp"
#include "layers/quantized/operands.hpp"

#include <optional>

namespace gyre::engine {

/// Where an operator has the inputs of a product. Without a scale for B the result is int32, and without one for Y it
/// is float32. An A that arrives as float32 is quantised on each call.
struct ProductInputs {
    /// Forgets the positions past the node's last input, where those of absorbed layers will lie.
    ProductInputs givenBy(const NodeReader& node) const;

    DataType resultType(const Inputs& in) const;
    bool isDynamic(const Inputs& in) const { return in[a.values].type == DataType::Float32; }

    Operand a;
    Operand b;
    Operand y{};
    /// int32, added to the sums.
    size_t bias = kNoInput;
    /// float32, added to float32 results.
    size_t realBias = kNoInput;
};

inline constexpr ProductInputs kIntegerInputs{{0, kNoInput, 2}, {1, kNoInput, 3}};
/// The QOperator form. The pass `qdq` makes operators that also take a real bias, and may leave out Y's scale.
inline constexpr ProductInputs kLinearInputs{operandAt(0), operandAt(3), {kNoInput, 6, 7}, 8, 9};
inline constexpr std::string_view kQuantizedProductSignature =
    "X X_scale X_zero_point W W_scale W_zero_point Y_scale? Y_zero_point? B? real_B?";

/// The epilogue of an integer product: its own requantisation, and the followers that it absorbs.
class ProductEpilogue {
public:
    explicit ProductEpilogue(const ProductInputs& at);

    /// For MemoryShapes::inPlaceInputs: a residual, wherever it will lie, may become the output.
    static uint32_t inPlaceInputs(const Inputs& in) { return ~uint32_t{0} << in.size(); }

    /// For Layer::absorb. The epilogue's columns are that axis of `out`; without one there is a single column.
    bool absorb(const Inputs& in, const TensorSpec& out, std::optional<size_t> columnAxis, const Follower& follower);

    /// Writes the factors that take sums to results, from B's scales `first`, `first + step` and so on.
    void writeScales(const Inputs& in, float aScale, int64_t first, int64_t step, std::span<float> scales) const;

    /// For the rows of `out` from `row` on. The caller sets the bias.
    kernels::IntegerEpilogue bind(const Inputs& in, const TensorView& out, std::span<const float> scales,
                                  int64_t row = 0) const;

private:
    /// A function of bytes. One that only limits them costs nothing, as part of the rounding before it.
    struct Lookup {
        void append(const kernels::ByteTable& next, DataType type);
        /// Null if the rounding can do it all.
        const kernels::ByteTable* bind(kernels::ByteRounding& rounding) const;

        std::optional<kernels::ByteTable> table;
        std::optional<std::pair<int32_t, int32_t>> limits;
    };

    ProductInputs at_;
    AbsorbedEpilogue real_;
    std::optional<Quantization> quantization_;
    Lookup early_;
    std::optional<size_t> residualInput_;
    kernels::IntegerEpilogue::Residual residual_;
    Lookup late_;
};

}  // namespace gyre::engine
