#pragma once

// The internal Attention operator, as the code that edits graphs needs it. layers/attention/attention_form.hpp says
// what its inputs and attributes mean.

#include "graph/graph.hpp"

namespace gyre::engine {

struct AttentionNode {
    enum Input : size_t { Q, K, V, Mask, PastKey, PastValue, Lengths, Filled, FirstOperand };
    enum Output : size_t { Y, PresentKey, PresentValue, Scores };

    /// Whether the node is the internal operator, or ONNX's without the output that the internal one lacks.
    static bool matches(const Node& node) {
        return node.is("Attention", kInternalDomain) || (node.is("Attention") && node.outputs.size() <= Scores);
    }

    /// Makes a node that matches the internal operator, with a place for each input before the operands. Call
    /// prepareLayer afterwards.
    static void makeInternal(Node& node, const Registry& registry) {
        node.op = registry.find(kInternalDomain, "Attention", kNewestOpset);
        node.inputs.resize(std::max<size_t>(node.inputs.size(), FirstOperand), kNoValue);
    }
};

}  // namespace gyre::engine
