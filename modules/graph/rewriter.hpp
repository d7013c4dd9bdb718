#pragma once

#include "graph/passes.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// What a pass needs to match a pattern backwards from its last node, and to put one node in that node's place.
class Rewriter {
public:
    Rewriter(Model& model, const PassContext& context);

    /// Visits the nodes of the default domain in order, those of subgraphs included.
    void forEachNode(FunctionRef<void(Node&)> visit);

    /// The node that computes the value as its only output, if it is in the graph being visited. Else null.
    const Node* producer(ValueId value) const;
    /// The same, if it is that operator.
    const Node* producer(ValueId value, std::string_view type) const;
    bool hasOneReader(ValueId value) const { return facts(value).readers == 1; }

    /// Null unless the value is a constant.
    const Weight* constant(ValueId value) const;
    /// The elements of a constant of one of these types.
    std::optional<std::vector<double>> numbers(ValueId value, TypeSet types) const;
    /// A float32 constant of one element, which can't raise the rank of `operand` by broadcasting.
    std::optional<float> scalar(ValueId value, ValueId operand) const;
    ValueId addConstant(const Tensor& tensor);

    /// Gives the node another operator, of the newest opset. It stays as it was if that is missing or refuses.
    bool replace(Node& node, std::string_view domain, std::string_view type, std::vector<ValueId> inputs,
                 Attributes attributes);

private:
    struct Facts {
        const Node* producer = nullptr;
        const Graph* graph = nullptr;
        int32_t readers = 0;
        size_t leastRank = 0;
    };

    const Facts& facts(ValueId value) const;
    void survey(const Graph& graph);
    size_t leastRankOf(const Node& node) const;
    void visitGraph(Graph& graph, FunctionRef<void(Node&)> visit);

    Model& model_;
    const Registry& registry_;
    std::vector<Facts> facts_;
    const Graph* current_ = nullptr;
};

/// Whether a constant is `expected` as far as exporters print it.
bool isAbout(std::optional<float> value, double expected);

}  // namespace gyre::engine
