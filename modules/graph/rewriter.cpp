#include "graph/rewriter.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

bool isAnyOf(const Node& node, std::initializer_list<std::string_view> types) {
    return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

}  // namespace

Rewriter::Rewriter(Model& model, const PassContext& context)
    : model_(model), registry_(context.registry), facts_(model.values.size()) {
    // Dead nodes would count as readers.
    removeDeadCode(model, context);
    for (size_t value = 0; value < facts_.size(); ++value) {
        if (const WeightPtr& weight = model.values[value].constant) facts_[value].leastRank = weight->shape().size();
    }
    for (const Port& input : model.graph.inputs) facts_[input.value].leastRank = input.shape ? input.shape->size() : 0;
    survey(model.graph);
}

void Rewriter::forEachNode(FunctionRef<void(Node&)> visit) { visitGraph(model_.graph, visit); }

const Node* Rewriter::producer(ValueId value) const {
    return facts(value).graph == current_ ? facts(value).producer : nullptr;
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
        weight->shape().size() > facts(operand).leastRank) {
        return std::nullopt;
    }
    return *weight->plain().data<float>();
}

ValueId Rewriter::addConstant(const Tensor& tensor) {
    facts_.push_back({.leastRank = tensor.shape().size()});
    return model_.addValue("folded constant", makeWeight(tensor));
}

bool Rewriter::replace(Node& node, std::string_view domain, std::string_view type, std::vector<ValueId> inputs,
                       Attributes attributes) {
    Node replacement{.name = node.name,
                     .op = registry_.find(domain, type, kNewestOpset),
                     .inputs = std::move(inputs),
                     .outputs = node.outputs,
                     .attributes = std::move(attributes)};
    if (replacement.op == nullptr) return false;
    try {
        prepareLayer(replacement);
    } catch (...) {
        caughtFault();
        return false;
    }
    node = std::move(replacement);
    return true;
}

const Rewriter::Facts& Rewriter::facts(ValueId value) const {
    static constexpr Facts kNothing;
    return value == kNoValue ? kNothing : facts_[value];
}

void Rewriter::survey(const Graph& graph) {
    for (const Node& node : graph.nodes) {
        for (const ValueId input : node.inputs) {
            if (input != kNoValue) ++facts_[input].readers;
        }
        for (const Graph& subgraph : node.subgraphs) survey(subgraph);
        if (node.outputs.size() == 1) facts_[node.outputs[0]] = {&node, &graph, 0, leastRankOf(node)};
    }
    for (const Port& output : graph.outputs) ++facts_[output.value].readers;
}

/// Only as far as it takes to tell that the operands of exporters' constants of shape [1] aren't scalars.
size_t Rewriter::leastRankOf(const Node& node) const {
    const size_t first = facts(node.input(0)).leastRank;
    const size_t second = facts(node.input(1)).leastRank;
    if (isAnyOf(node, {"Add", "Sub", "Mul", "Div", "Pow"})) return std::max(first, second);
    if (isAnyOf(node, {"Conv", "ConvTranspose"})) return std::max<size_t>(3, second);
    if (isAnyOf(node, {"Gemm", "Flatten"})) return 2;
    if (node.is("MatMul")) return std::max(first, second) >= 2 ? 1 : 0;
    if (node.is("Concat")) return std::max<size_t>(1, first);
    const bool keepsRank = isAnyOf(node, {"BatchNormalization", "Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish",
                                          "Tanh", "Erf", "Sqrt", "Identity", "Transpose"});
    return keepsRank ? first : 0;
}

void Rewriter::visitGraph(Graph& graph, FunctionRef<void(Node&)> visit) {
    for (Node& node : graph.nodes) {
        for (Graph& subgraph : node.subgraphs) visitGraph(subgraph, visit);
        current_ = &graph;
        if (node.op->info.domain.empty() && node.outputs.size() == 1) visit(node);
    }
}

bool isAbout(std::optional<float> value, double expected) {
    return value && std::abs(*value - expected) <= 1e-5 * std::abs(expected);
}

}  // namespace gyre::engine
