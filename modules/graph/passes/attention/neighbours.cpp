#include "graph/passes/attention/neighbours.hpp"

#include <algorithm>
#include <limits>

namespace gyre::engine {
namespace {

bool isLastAxis(const Evidence& evidence, int64_t axis, ValueId value) {
    return axis == -1 ||
           (evidence.type(value) != DataType::Undefined && axis + 1 == static_cast<int64_t>(evidence.leastRank(value)));
}

/// The Slice that gives `half`, if it takes a run along the last axis.
const Node* sliceOfRow(const Evidence& evidence, ValueId half) {
    const Node* slice = evidence.producer(half, "Slice");
    if (slice == nullptr) return nullptr;
    const std::vector<int64_t> axes = evidence.integers(*slice, 3, {});
    const bool isRun = slice->input(4) == kNoValue || evidence.number(slice->input(4)) == 1.0;
    return isRun && axes.size() == 1 && isLastAxis(evidence, axes[0], slice->input(0)) ? slice : nullptr;
}

bool reachesEnd(const Rewriter& graph, const Evidence& evidence, const Node& slice) {
    const std::optional<Shape>& shape = graph.value(slice.input(0)).shape;
    const int64_t size = shape && !shape->empty() ? (*shape)[shape->size() - 1] : -1;
    const auto enough = static_cast<double>(size >= 0 ? size : std::numeric_limits<int32_t>::max());
    return evidence.number(slice.input(2)) >= enough;
}

/// `plain` and `turned` are the two products, and the Concat is input `side` of the latter.
bool rewrite(Rewriter& graph, const Evidence& evidence, Node& sum, const Node& plain, const Node& turned, size_t side) {
    const Node* halves = evidence.producer(turned.input(side), "Concat");
    if (halves == nullptr || halves->inputs.size() != 2) return false;
    const Node* negation = evidence.producer(halves->input(0), "Neg");
    const Node* upper = negation != nullptr ? sliceOfRow(evidence, negation->input(0)) : nullptr;
    const Node* lower = sliceOfRow(evidence, halves->input(1));
    if (upper == nullptr || lower == nullptr) return false;

    const ValueId x = upper->input(0);
    const DataType type = evidence.type(x);
    if (lower->input(0) != x || (plain.input(0) != x && plain.input(1) != x) ||
        (type != DataType::Float32 && type != DataType::Float16) || evidence.number(lower->input(1)) != 0.0 ||
        !reachesEnd(graph, evidence, *upper) ||
        !isLastAxis(evidence, *findAttribute<int64_t>(halves->attributes, "axis"), x)) {
        return false;
    }
    const ValueId cosines = plain.input(plain.input(0) == x ? 1 : 0);
    return graph.replace(
        sum, {"Rotation", {x, cosines, turned.input(1 - side), upper->input(1), lower->input(2)}, {}, kInternalDomain});
}

/// Whether the node is A @ B + C and no more, with a constant B and a vector C.
bool isPlainGemm(const Rewriter& graph, const Node& gemm) {
    const auto isDefault = [](const Attribute& attribute) {
        const auto* factor = std::get_if<float>(&attribute.value);
        return factor != nullptr ? *factor == 1 : std::get<int64_t>(attribute.value) == 0;
    };
    const Weight* bias = graph.constant(gemm.input(2));
    return std::ranges::all_of(gemm.attributes, isDefault) && graph.constant(gemm.input(1)) != nullptr &&
           bias != nullptr && bias->shape().size() == 1;
}

}  // namespace

void unflattenProduct(Rewriter& graph, const Evidence& evidence, Node& reshape) {
    const Node* gemm = reshape.is("Reshape") ? graph.producer(reshape.input(0), "Gemm") : nullptr;
    const Node* flatten = gemm != nullptr ? graph.producer(gemm->input(0), "Reshape") : nullptr;
    if (flatten == nullptr || !graph.hasOneReader(reshape.input(0)) || !isPlainGemm(graph, *gemm)) return;
    const ValueId tokens = flatten->input(0);
    const Shape* before = evidence.trialShape(tokens);
    const Shape* after = evidence.trialShape(reshape.outputs[0]);
    // A product would take transposed tokens a few at a time, and a size of 0 would copy another axis than it did.
    if (before == nullptr || after == nullptr || before->size() != 3 || after->size() != 3 ||
        *before != Shape{(*after)[0], (*after)[1], graph.constant(gemm->input(1))->shape()[0]} ||
        evidence.producer(tokens, "Transpose") != nullptr ||
        std::ranges::count(evidence.trialIntegers(reshape.input(1)), 0) > 0) {
        return;
    }
    const ValueId product = graph.insert({"MatMul", {tokens, gemm->input(1)}})[0];
    reshape.inputs[0] = graph.insert({"Add", {product, gemm->input(2)}})[0];
}

void recognizeRotation(Rewriter& graph, const Evidence& evidence, Node& sum) {
    if (!sum.is("Add")) return;
    const Node* first = graph.producer(sum.input(0), "Mul");
    const Node* second = graph.producer(sum.input(1), "Mul");
    if (first == nullptr || second == nullptr) return;
    for (size_t side = 0; side < 2; ++side) {
        if (rewrite(graph, evidence, sum, *first, *second, side) ||
            rewrite(graph, evidence, sum, *second, *first, side))
            return;
    }
}

}  // namespace gyre::engine
