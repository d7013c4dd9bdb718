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

/// The internal operator that the importer puts before the Attention node of a GroupQueryAttention.
struct GroupCacheNode {
    enum Input : size_t { Query, Key, SeqLens, Total, QueryLens, Value, PastKey, PastValue, Bias, Sinks };
    enum Output : size_t { PresentKey, PresentValue, Lengths };

    /// Whether the node only appends to its past and hides no key, as long as no sample has padding.
    static bool onlyAppends(const Node& node) {
        const auto* window = findAttribute<int64_t>(node.attributes, "local_window_size");
        return node.is("GroupCache", kInternalDomain) && (window == nullptr || *window < 0) &&
               node.input(PastKey) != kNoValue && node.input(QueryLens) == kNoValue && node.input(Bias) == kNoValue &&
               node.input(Sinks) == kNoValue;
    }
};

}  // namespace gyre::engine
