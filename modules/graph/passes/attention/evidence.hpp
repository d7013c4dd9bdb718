#pragma once

// What the attention pass knows about values. Exporters compute every shape at run time, so few sizes are certain
// before planning. The fused layer therefore takes whatever the nodes that it replaces would take, and the sizes of one
// trial walk serve only to tell what a Reshape or an Expand is for.

#include "graph/rewriter.hpp"

namespace gyre::engine {

class Evidence {
public:
    /// Make it before `graph` changes anything.
    Evidence(const Rewriter& graph, const NodeEvaluator& evaluate);

    /// Null where the walk didn't get this far, or got there only with sizes of 1, which show nothing.
    const Shape* trialShape(ValueId value) const;
    /// The elements that the walk found for a small tensor of int64, or none.
    std::vector<int64_t> trialIntegers(ValueId value) const;
    /// Undefined where it is unknown.
    DataType type(ValueId value) const;
    /// Whether a floating-point value is float32 or float16.
    bool isSinglePrecision(ValueId value) const;
    /// A lower bound, which is the rank wherever the walk or the nearest nodes show it.
    size_t leastRank(ValueId value) const;
    /// How many inputs and graph outputs read the elements, and not just the shape.
    int32_t readerCount(ValueId value) const;

    /// The element of a constant that has just one.
    std::optional<double> number(ValueId value) const;
    /// The value behind any nodes that change nothing, such as a Cast to the same type.
    ValueId source(ValueId value) const;
    const Node* producer(ValueId value, std::string_view type) const { return graph_.producer(source(value), type); }
    /// A list that a node takes as a constant input or, in older opsets, as an attribute. Empty if it is neither.
    std::vector<int64_t> integers(const Node& node, size_t input, std::string_view attribute) const;

private:
    void survey(const Graph& graph);

    const Rewriter& graph_;
    std::vector<ValueFacts> trial_;
    bool showsSizes_ = true;
    bool mayHaveFloat64_ = false;
    std::vector<int32_t> elementReaders_;
};

/// The type that a Cast gives.
DataType targetOf(const Node& cast);

}  // namespace gyre::engine
