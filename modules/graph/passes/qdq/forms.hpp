#pragma once

// What the pass `qdq` reads from QuantizeLinear and DequantizeLinear nodes.

#include "graph/rewriter.hpp"

#include <optional>

namespace gyre::engine {

/// The 8-bit side of a conversion whose scales are positive float32 constants, by tensor or along an axis.
struct ByteForm {
    ValueId bytes = kNoValue;
    DataType type = DataType::Undefined;
    ValueId scale = kNoValue;
    /// A constant. A node without one gets a new one.
    ValueId zeroPoint = kNoValue;
    std::vector<double> scales{};
    int64_t axis = 1;

    bool isPerTensor() const { return scales.size() == 1; }
};

/// For a QuantizeLinear or a DequantizeLinear.
std::optional<ByteForm> formOf(Rewriter& graph, const Node& conversion);
/// The form of the DequantizeLinear that gives `value`, if it has one scale.
std::optional<ByteForm> dequantizedPerTensor(Rewriter& graph, ValueId value);

/// A value as a function of one 8-bit tensor, element by element.
struct ByteFunction {
    ValueId source;
    /// The results, by the bits of the argument.
    Tensor table;
};

/// What `quantizer` would make of `value`, if that is an elementwise function of one dequantised tensor.
std::optional<ByteFunction> tabulate(Rewriter& graph, const NodeEvaluator& evaluate, const Node& quantizer,
                                     ValueId value);
/// What `quantizer` would make of the result of `activation` on numbers that are already in its form.
std::optional<Tensor> tabulateWithin(Rewriter& graph, const NodeEvaluator& evaluate, const Node& quantizer,
                                     const Node& activation);
bool isIdentity(const Tensor& table);

}  // namespace gyre::engine
