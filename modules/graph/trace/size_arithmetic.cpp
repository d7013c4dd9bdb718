// Exporters compute the shapes for Reshape, Expand and their kin from the shapes of tensors. This keeps each such
// number as a function of the length. One that has no such form is unknown, which is an obstacle only where a node uses
// it.

#include "graph/trace/traced_node.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace gyre::engine {
namespace {

void setSizes(AxisFacts& facts, std::vector<Size> sizes) {
    if (!std::ranges::all_of(sizes, &Size::isConstant)) facts.sizes = std::move(sizes);
}

void measure(TracedNode& node, const Measuring& measuring) {
    const AxisFacts& input = node.in(0);
    const Shape& shape = node.shape(0);
    std::vector<Size> sizes(shape.begin(), shape.end());
    if (input.isAlong()) {
        sizes[input.axis] = input.length * input.outer;
        if (input.hasKeys()) sizes[input.keyAxis] = input.length;
    }
    if (measuring.isProduct)
        return setSizes(node.out(0), {std::reduce(sizes.begin(), sizes.end(), Size(1), std::multiplies())});
    const auto first = sizes.begin() + static_cast<ptrdiff_t>(measuring.firstAxis);
    setSizes(node.out(0), {first, first + node.outputFacts(0).spec.total()});
}

/// Runs the node on the indices of its elements in a table, to see where each one goes.
void move(TracedNode& node, const NodeEvaluator& evaluate) {
    std::vector<Size> table;
    std::vector<WeightPtr> inputs(node.inputCount());
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (!node.has(k)) continue;
        inputs[k] = node.known(k);
        if (!node.axes.moves(k)) continue;
        std::vector<int64_t> indices;
        for (Size& size : node.takeSizes(k)) {
            indices.push_back(std::ssize(table));
            table.push_back(std::move(size));
        }
        inputs[k] = makeWeight(Tensor(node.shape(k), indices));
    }
    const std::vector<Tensor> results = evaluate(node.node, inputs);
    auto result = results.begin();
    for (size_t k = 0; k < node.node.outputs.size(); ++k) {
        if (!node.gives(k)) continue;
        std::vector<Size> sizes;
        for (const int64_t index : (result++)->toVector<int64_t>()) sizes.push_back(table[index]);
        setSizes(node.out(k), std::move(sizes));
    }
}

/// Exporters write "no limit" as the largest int32 or int64.
bool isUnlimited(const Size& size) { return size.isConstant() && size.at(0) >= std::numeric_limits<int32_t>::max(); }

Size divide(const TracedNode& node, const Size& left, const Size& right) {
    if (!right.isConstant() || !left.isKnown()) return Size::unknown();
    const Size quotient = left.dividedBy(right.at(0));
    // Integers are rounded towards zero, and real numbers not at all.
    const bool roundsDown =
        !contains(kFloats, node.outputFacts(0).spec.type) && left.staysAtLeast(0, node.options.probe);
    return roundsDown || quotient * right == left ? quotient : Size::unknown();
}

/// `atProbe` is what the walk computed.
Size combine(const TracedNode& node, const Size& left, const Size& right, int64_t atProbe) {
    const int64_t from = node.shortestLength;
    switch (node.axes.arithmetic) {
        case Arithmetic::Add: return left + right;
        case Arithmetic::Subtract: return left - right;
        case Arithmetic::Multiply: return left * right;
        case Arithmetic::Divide: return divide(node, left, right);
        case Arithmetic::Modulo:
            return right.isConstant() ? left - left.dividedBy(right.at(0)) * right : Size::unknown();
        case Arithmetic::Min:
            return isUnlimited(left) ? right : isUnlimited(right) ? left : Size::min(left, right, from);
        case Arithmetic::Max: return left + right - Size::min(left, right, from);
        default: break;
    }
    // A comparison is a constant where the two sides keep their order at every length.
    const Size gap = left - right;
    const bool isSettled = gap.isConstant() || gap.staysAtLeast(1, from) || (gap * -1).staysAtLeast(1, from);
    return isSettled ? Size(atProbe) : Size::unknown();
}

std::vector<Size> computePairs(TracedNode& node) {
    const std::vector<Size> left = node.takeSizes(0);
    const std::vector<Size> right = node.takeSizes(1);
    const auto atProbe = node.outputFacts(0).known->plain().convertedTo(DataType::Int64).toVector<int64_t>();
    std::vector<Size> sizes(atProbe.size(), Size::unknown());
    for (const size_t count : {left.size(), right.size()}) {
        if (count != 1 && count != sizes.size()) return sizes;
    }
    for (size_t k = 0; k < sizes.size(); ++k) {
        const Size& a = left[k % left.size()];
        const Size& b = right[k % right.size()];
        const bool isInteger = !contains(kFloats, node.outputFacts(0).spec.type);
        sizes[k] = isInteger && a.isConstant() && b.isConstant() ? atProbe[k] : combine(node, a, b, atProbe[k]);
    }
    return sizes;
}

std::vector<Size> compute(TracedNode& node) {
    const TensorSpec& output = node.outputFacts(0).spec;
    std::vector<Size> unknown(static_cast<size_t>(output.total()), Size::unknown());
    const Arithmetic arithmetic = node.axes.arithmetic;
    if (arithmetic == Arithmetic::None) return unknown;
    if (arithmetic >= Arithmetic::Add && arithmetic <= Arithmetic::Compare) return computePairs(node);

    std::vector<Size> sizes = node.takeSizes(0);
    if (arithmetic == Arithmetic::Product) {
        return output.total() == 1 ? std::vector{std::reduce(sizes.begin(), sizes.end(), Size(1), std::multiplies())}
                                   : unknown;
    }
    constexpr TypeSet kWideEnough = kIndices | typeSet(DataType::Float32, DataType::Float64);
    for (Size& size : sizes) {
        const bool isNegated = arithmetic == Arithmetic::Negate ||
                               (arithmetic == Arithmetic::Magnitude && !size.staysAtLeast(0, node.shortestLength));
        if (isNegated) size = arithmetic == Arithmetic::Negate || size.isConstant() ? size * -1 : Size::unknown();
    }
    return contains(kWideEnough, output.type) ? sizes : unknown;
}

}  // namespace

bool followSizeArithmetic(TracedNode& node, const NodeEvaluator& evaluate) {
    if (const auto* measuring = node.axes.as<Measuring>()) {
        measure(node, *measuring);
        return true;
    }
    bool areMoved = node.axes.windows.empty();
    bool areOperands = node.node.outputs.size() == 1 && node.axes.kind.index() == 0;
    bool hasSizes = false;
    for (size_t k = 0; k < node.inputCount(); ++k) {
        if (!node.has(k) || !node.axes.reads(k)) continue;
        if (node.in(k).dependence != Dependence::None) return false;
        if (!node.dependsOnLength(k)) continue;
        hasSizes = true;
        areMoved = areMoved && node.axes.moves(k);
        areOperands = areOperands && k < node.axes.inputs.size() && k != node.axes.sizes.input;
    }
    if (!hasSizes || !node.gives(0) || !node.outputFacts(0).known || !(areMoved || areOperands)) return false;
    areMoved ? move(node, evaluate) : setSizes(node.out(0), compute(node));
    return true;
}

}  // namespace gyre::engine
