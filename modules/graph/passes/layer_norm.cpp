// Before opset 17, exporters spell LayerNormalization as
//     d = x - mean(x)        y = d / sqrt(mean(d^2) + epsilon)
// in seven nodes, which this makes one. The scale and shift that follow stay as they are, since they may broadcast x to
// something larger.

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

bool isSquareOf(const Rewriter& graph, ValueId value, ValueId base) {
    const Node* node = graph.producer(value);
    if (node == nullptr || node->input(0) != base) return false;
    return (node->is("Mul") && node->input(1) == base) ||
           (node->is("Pow") && graph.scalar(node->input(1), base) == 2.F);
}

void recognize(Rewriter& graph, Node& quotient) {
    if (!quotient.is("Div")) return;
    const ValueId deviation = quotient.input(0);
    const Node* difference = graph.producer(deviation, "Sub");
    const Node* root = graph.producer(quotient.input(1), "Sqrt");
    const Node* sum = root != nullptr ? graph.producer(root->input(0), "Add") : nullptr;
    if (difference == nullptr || sum == nullptr) return;

    const ValueId x = difference->input(0);
    const Node* mean = graph.producer(difference->input(1));
    const Node* variance = graph.producer(sum->input(0));
    const auto epsilon = graph.scalar(sum->input(1), x);
    const int64_t axes = averagedAxes(graph, mean);
    if (!epsilon || axes == 0 || mean->input(0) != x || averagedAxes(graph, variance) != axes ||
        !isSquareOf(graph, variance->input(0), deviation)) {
        return;
    }
    graph.replace(quotient, {"LayerNormalization",
                             {x, graph.addConstant(Tensor({}, std::vector{1.F}))},
                             {{"axis", -axes}, {"epsilon", *epsilon}}});
}

}  // namespace

void recognizeLayerNorm(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) { recognize(graph, node); });
}

}  // namespace gyre::engine
