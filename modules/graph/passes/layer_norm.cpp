// Exporters spell RMSNormalization, and before opset 17 LayerNormalization, as
//     y = d / sqrt(mean(d^2) + epsilon)        with d = x, or d = x - mean(x)
// or as a product with the inverse of that root. This makes one node of either. The scale and shift that follow stay as
// they are, since they may broadcast x to something larger.

#include "graph/rewriter.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// How many last axes the node averages, keeping them. It is 0 for any other node.
int64_t averagedAxes(const Rewriter& graph, const Node* mean) {
    if (mean == nullptr || !mean->is("ReduceMean")) return 0;
    const auto* keep = findAttribute<int64_t>(mean->attributes, "keepdims");
    if (keep != nullptr && *keep == 0) return 0;
    std::vector<double> axes = graph.numbers(mean->input(1), kIndices).value_or(std::vector<double>());
    if (const auto* listed = findAttribute<std::vector<int64_t>>(mean->attributes, "axes")) {
        axes.assign(listed->begin(), listed->end());
    }
    std::ranges::sort(axes, std::greater());
    for (size_t k = 0; k < axes.size(); ++k) {
        if (axes[k] != -1.0 - static_cast<double>(k)) return 0;
    }
    return static_cast<int64_t>(axes.size());
}

/// A float32 or float16 constant of one element, which can't raise the rank of `operand` by broadcasting.
std::optional<float> scalar(const Rewriter& graph, ValueId value, ValueId operand) {
    const Weight* weight = graph.constant(value);
    if (weight == nullptr || weight->shape().total() != 1 ||
        !contains(typeSet(DataType::Float16, DataType::Float32), weight->type()) ||
        weight->shape().size() > graph.value(operand).shape.value_or(Shape()).size()) {
        return std::nullopt;
    }
    return *(weight->unrounded() ? weight->unrounded()->plain() : weight->plain())
                .convertedTo(DataType::Float32)
                .data<float>();
}

/// The value before a Cast to float32 that changes no number.
ValueId uncast(const Rewriter& graph, ValueId value) {
    const Node* cast = graph.producer(value, "Cast");
    const DataType from = cast != nullptr ? graph.value(cast->input(0)).type : DataType::Undefined;
    const bool widens =
        graph.value(value).type == DataType::Float32 && (from == DataType::Float32 || from == DataType::Float16);
    return widens ? cast->input(0) : value;
}

bool isSquareOf(const Rewriter& graph, ValueId value, ValueId base) {
    const Node* node = graph.producer(value);
    if (node == nullptr || node->inputs.size() != 2 || uncast(graph, node->input(0)) != uncast(graph, base))
        return false;
    return (node->is("Mul") && node->input(1) == node->input(0)) ||
           (node->is("Pow") && graph.constant(node->input(1)) != nullptr &&
            graph.constant(node->input(1))->shape().size() <= 1 &&
            graph.numbers(node->input(1), kAllTypes) == std::vector{2.0});
}

/// The value by whose square root `last` divides its input `side`, or kNoValue.
ValueId radicand(const Rewriter& graph, const Node& last, size_t side) {
    ValueId root = last.input(1 - side);
    if (last.is("Mul")) {
        const Node* inverse = graph.producer(root);
        if (inverse == nullptr) return kNoValue;
        if (inverse->is("Pow") && scalar(graph, inverse->input(1), last.input(side)) == -0.5F) return inverse->input(0);
        const bool dividesOne = inverse->is("Div") && scalar(graph, inverse->input(0), last.input(side)) == 1.F;
        root = dividesOne || inverse->is("Reciprocal") ? inverse->inputs.back() : kNoValue;
    }
    const Node* node = graph.producer(root, "Sqrt");
    return node != nullptr ? node->input(0) : kNoValue;
}

bool recognize(Rewriter& graph, Node& last, size_t side) {
    const ValueId deviation = last.input(side);
    const Node* sum = graph.producer(radicand(graph, last, side), "Add");
    if (sum == nullptr) return false;
    const size_t constantSide = graph.constant(sum->input(0)) != nullptr ? 0 : 1;
    const Node* variance = graph.producer(sum->input(1 - constantSide));
    const auto epsilon = scalar(graph, sum->input(constantSide), deviation);
    const int64_t axes = averagedAxes(graph, variance);
    if (!epsilon || axes == 0 || !isSquareOf(graph, variance->input(0), deviation)) return false;

    const Node* difference = graph.producer(deviation, "Sub");
    const Node* mean = difference != nullptr ? graph.producer(difference->input(1)) : nullptr;
    const bool isCentered = averagedAxes(graph, mean) == axes && mean->input(0) == difference->input(0);
    const Tensor one = Tensor({}, std::vector{1.F}).convertedTo(graph.constant(sum->input(constantSide))->type());
    return graph.replace(last, {isCentered ? "LayerNormalization" : "RMSNormalization",
                                {isCentered ? difference->input(0) : deviation, graph.addConstant(one)},
                                {{"axis", -axes}, {"epsilon", *epsilon}}});
}

}  // namespace

void recognizeLayerNorm(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) {
        if (node.is("Div")) recognize(graph, node, 0);
        if (node.is("Mul") && !recognize(graph, node, 0)) recognize(graph, node, 1);
    });
}

}  // namespace gyre::engine
