// Llama and its kin turn their queries and keys as
//     x * cos + Concat(-x[..., h:], x[..., :h]) * sin
// in seven nodes. The internal Rotation computes just that, so nothing need be known of the tables or of h.

#include "graph/passes/attention/rotary.hpp"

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

}  // namespace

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
