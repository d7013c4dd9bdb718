#include "graph/rewriter.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {

Node makeNode(const Registry& registry, std::string name, NodeRecipe recipe, std::vector<ValueId> outputs) {
    Node node{.name = std::move(name),
              .op = registry.find(recipe.domain, recipe.type, kNewestOpset),
              .inputs = std::move(recipe.inputs),
              .outputs = std::move(outputs),
              .attributes = std::move(recipe.attributes)};
    if (node.op == nullptr) failUnsupported("it needs the operator {}", recipe.type);
    prepareLayer(node);
    return node;
}

Rewriter::Rewriter(Model& model, const PassContext& context)
    : model_(model), registry_(context.registry), usage_(model.values.size()) {
    // Dead nodes would count as readers.
    removeDeadCode(model);
    noteUsage(model.graph);
}

void Rewriter::forEachNode(FunctionRef<void(Node&)> visit) { visitGraph(model_.graph, visit); }

const Node* Rewriter::producer(ValueId value) const {
    return usage(value).graph == &current_->graph ? usage(value).producer : nullptr;
}

const Node* Rewriter::producer(ValueId value, std::string_view type) const {
    const Node* node = producer(value);
    return node != nullptr && node->is(type) ? node : nullptr;
}

const Weight* Rewriter::constant(ValueId value) const {
    return value == kNoValue ? nullptr : model_.values[value].constant.get();
}

std::optional<std::vector<double>> Rewriter::numbers(ValueId value, TypeSet types) const {
    const Weight* weight = constant(value);
    if (weight == nullptr || !contains(types, weight->type())) return std::nullopt;
    return weight->plain().convertedTo(DataType::Float64).toVector<double>();
}

std::optional<float> Rewriter::scalar(ValueId value, ValueId operand) const {
    const Weight* weight = constant(value);
    if (weight == nullptr || weight->type() != DataType::Float32 || weight->shape().total() != 1 ||
        weight->shape().size() > model_.values[operand].shape.value_or(Shape()).size()) {
        return std::nullopt;
    }
    return *weight->plain().data<float>();
}

ValueId Rewriter::addConstant(const Tensor& tensor) {
    usage_.emplace_back();
    const ValueId added = model_.addValue("folded constant", makeWeight(tensor));
    model_.values[added].type = tensor.type();
    model_.values[added].shape = tensor.shape();
    return added;
}

ValueId Rewriter::addValue(std::string name) {
    if (name.empty()) name = fmt::format("{}#{}", current_->graph.nodes[current_->position].name, model_.values.size());
    usage_.emplace_back();
    return model_.addValue(std::move(name));
}

Node Rewriter::makeNode(NodeRecipe recipe, std::vector<ValueId> outputs) const {
    const std::string& name = current_->graph.nodes[current_->position].name;
    return engine::makeNode(registry_, name, std::move(recipe), std::move(outputs));
}

std::vector<ValueId> Rewriter::insert(NodeRecipe recipe, size_t outputCount) {
    std::vector<ValueId> outputs;
    while (outputs.size() < outputCount) outputs.push_back(addValue());
    insert(makeNode(std::move(recipe), outputs));
    return outputs;
}

void Rewriter::insert(Node node) {
    noteUsage(current_->inserted.emplace_back(current_->position, std::move(node)).second, current_->graph);
}

bool Rewriter::replace(Node& node, NodeRecipe recipe) { return replace(node, std::move(recipe), node.outputs); }

bool Rewriter::replace(Node& node, NodeRecipe recipe, std::vector<ValueId> outputs) {
    try {
        node = engine::makeNode(registry_, node.name, std::move(recipe), std::move(outputs));
    } catch (...) {
        caughtFault();
        return false;
    }
    // A value that the new node reads had a reader in the matched pattern, unless it was inserted for the new node.
    for (const ValueId input : node.inputs) {
        if (input != kNoValue) usage_[input].readers = std::max(usage_[input].readers, 1);
    }
    return true;
}

const Rewriter::Usage& Rewriter::usage(ValueId value) const {
    static constexpr Usage kNothing;
    return value == kNoValue ? kNothing : usage_[value];
}

void Rewriter::noteUsage(const Node& node, const Graph& graph) {
    for (const ValueId input : node.inputs) {
        if (input != kNoValue) ++usage_[input].readers;
    }
    for (const Graph& subgraph : node.subgraphs) noteUsage(subgraph);
    for (const ValueId output : node.outputs) {
        if (output != kNoValue) usage_[output] = {&node, &graph, usage_[output].readers};
    }
}

void Rewriter::noteUsage(const Graph& graph) {
    for (const Node& node : graph.nodes) noteUsage(node, graph);
    for (const Port& output : graph.outputs) ++usage_[output.value].readers;
}

void Rewriter::visitGraph(Graph& graph, FunctionRef<void(Node&)> visit) {
    // The inserted nodes join the graph only afterwards, so that pointers to nodes last throughout its visit.
    Visit state{graph};
    for (; state.position < graph.nodes.size(); ++state.position) {
        Node& node = graph.nodes[state.position];
        for (Graph& subgraph : node.subgraphs) visitGraph(subgraph, visit);
        current_ = &state;
        if (node.op->info.domain.empty()) visit(node);
    }
    current_ = nullptr;
    if (state.inserted.empty() && state.removed.empty()) return;
    std::vector<Node> merged;
    auto next = state.inserted.begin();
    for (size_t position = 0; position < graph.nodes.size(); ++position) {
        for (; next != state.inserted.end() && next->first == position; ++next)
            merged.push_back(std::move(next->second));
        if (!std::ranges::binary_search(state.removed, position)) merged.push_back(std::move(graph.nodes[position]));
    }
    graph.nodes = std::move(merged);
}

bool isAbout(std::optional<float> value, double expected) {
    return value && std::abs(*value - expected) <= 1e-5 * std::abs(expected);
}

}  // namespace gyre::engine
