#pragma once

#include "graph/passes.hpp"

#include <list>
#include <optional>
#include <vector>

namespace gyre::engine {

/// An operator of the newest opset with its inputs and attributes, for a pass to put into a graph.
struct NodeRecipe {
    std::string_view type;
    std::vector<ValueId> inputs;
    Attributes attributes{};
    std::string_view domain{};
};

/// A node that is ready to be planned. An operator that is missing, or that refuses the recipe, is a fault.
Node makeNode(const Registry& registry, std::string name, NodeRecipe recipe, std::vector<ValueId> outputs);

/// What a pass needs to match a pattern backwards from its last node, and to put other nodes in that node's place.
class Rewriter {
public:
    Rewriter(Model& model, const PassContext& context);

    /// Visits the nodes of the default domain in order, those of subgraphs before the node that holds them.
    void forEachNode(FunctionRef<void(Node&)> visit);

    /// The node that computes the value, if it is in the graph being visited. Else null.
    const Node* producer(ValueId value) const;
    /// The same, if it is that operator.
    const Node* producer(ValueId value, std::string_view type) const;
    bool hasOneReader(ValueId value) const { return usage(value).readers == 1; }
    bool isRead(ValueId value) const { return usage(value).readers > 0; }
    /// With the type and shape that annotate found.
    const Value& value(ValueId id) const { return model_.values[id]; }
    const Model& model() const { return model_; }

    /// Null unless the value is a constant.
    const Weight* constant(ValueId value) const;
    /// The elements of a constant of one of these types.
    std::optional<std::vector<double>> numbers(ValueId value, TypeSet types) const;
    /// A float32 constant of one element, which can't raise the rank of `operand` by broadcasting.
    std::optional<float> scalar(ValueId value, ValueId operand) const;
    ValueId addConstant(const Tensor& tensor);
    /// A value for a node to come. By default it is named after the node being visited.
    ValueId addValue(std::string name = {});
    /// A node under the name of the one being visited, which is not yet in any graph.
    Node makeNode(NodeRecipe recipe, std::vector<ValueId> outputs) const;

    /// Adds a node before the one being visited, in the same graph and under the same name, and gives its outputs. If
    /// the pass then gives up, the node is dead code.
    std::vector<ValueId> insert(NodeRecipe recipe, size_t outputCount = 1);
    void insert(Node node);
    /// Inserts a node that takes over an output of the one being visited, which must then be removed.
    void define(ValueId output, NodeRecipe recipe) { insert(makeNode(std::move(recipe), {output})); }
    /// Drops the node being visited, once inserted nodes give all of its outputs that are read.
    void remove() { current_->removed.push_back(current_->position); }
    /// Gives the node another operator for the same outputs, or for these: its own in another order, with kNoValue for
    /// those to skip. The node stays as it was if the operator is missing or refuses.
    bool replace(Node& node, NodeRecipe recipe);
    bool replace(Node& node, NodeRecipe recipe, std::vector<ValueId> outputs);

private:
    struct Usage {
        const Node* producer = nullptr;
        const Graph* graph = nullptr;
        int32_t readers = 0;
    };
    /// The graph and the node being visited, and the nodes to put before each position of that graph.
    struct Visit {
        Graph& graph;
        size_t position = 0;
        std::list<std::pair<size_t, Node>> inserted{};
        std::vector<size_t> removed{};
    };

    const Usage& usage(ValueId value) const;
    void noteUsage(const Node& node, const Graph& graph);
    void noteUsage(const Graph& graph);
    void visitGraph(Graph& graph, FunctionRef<void(Node&)> visit);

    Model& model_;
    const Registry& registry_;
    std::vector<Usage> usage_;
    Visit* current_ = nullptr;
};

/// Whether a constant is `expected` as far as exporters print it.
bool isAbout(std::optional<float> value, double expected);

}  // namespace gyre::engine
