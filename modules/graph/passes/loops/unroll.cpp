// A Loop over the layers of a network has one recurrent node for all of them. Once it is unrolled each layer has its
// own node, whose state a stream can carry, and its own weights, which are then constants.

#include "graph/hidden_state.hpp"
#include "graph/passes/loops/loops.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr int64_t kMostLayers = 32;
/// Bounds what nested Loops can grow to.
constexpr size_t kMostValuesAfterwards = 100'000;

size_t countValues(const Graph& graph) {
    size_t count = graph.inputs.size();
    for (const Node& node : graph.nodes) {
        count += node.outputs.size();
        for (const Graph& subgraph : node.subgraphs) count += countValues(subgraph);
    }
    return count;
}

/// A recurrent node of one step is a cell, and the Loop around it runs through time.
bool mayRunThroughSequence(const Node& node, const SymbolicFacts& facts) {
    if (node.is("Loop")) return true;
    const std::optional<Recurrence> recurrence = node.op->info.isRandom ? std::nullopt : recurrenceOf(node);
    if (!recurrence) return false;
    const auto [input, stepAxis] = recurrence->inputs[0];
    const std::vector<Symbol>* sizes = facts.sizes(node.input(input));
    if (sizes == nullptr) return true;
    const int64_t axis = stepAxis < 0 ? stepAxis + std::ssize(*sizes) : stepAxis;
    return axis >= 0 && axis < std::ssize(*sizes) && (*sizes)[axis] != Symbol::constant(1);
}

/// Gives the values that a graph defines new numbers, and all of its nodes and values a suffix to their names.
void renumber(Graph& graph, Rewriter& rewriter, const std::string& suffix, Renaming& renaming) {
    const auto define = [&](ValueId& value) {
        if (value == kNoValue) return;
        const ValueId fresh = rewriter.addValue(rewriter.value(value).name + suffix);
        renaming[std::exchange(value, fresh)] = fresh;
    };
    for (Port& input : graph.inputs) define(input.value);
    for (Node& node : graph.nodes) {
        node.name += suffix;
        std::ranges::for_each(node.outputs, define);
        for (Graph& subgraph : node.subgraphs) renumber(subgraph, rewriter, suffix, renaming);
    }
}

}  // namespace

bool unrollLayers(Rewriter& rewriter, SymbolicFacts& facts, const Node& loop, const Symbol& count) {
    const Graph& body = loop.subgraphs[0];
    if (!count.isConstant() || count.offset < 1 || count.offset > kMostLayers ||
        std::ranges::none_of(body.nodes, [&](const Node& node) { return mayRunThroughSequence(node, facts); }) ||
        rewriter.model().values.size() + countValues(body) * static_cast<size_t>(count.offset) >
            kMostValuesAfterwards) {
        return false;
    }
    const auto shapeOfInput = [&](size_t k) { return filledShape(body.inputs[k].shape.value_or(Shape()).size(), 1); };
    const size_t carriedCount = body.inputs.size() - kFirstCarriedInput;
    const ValueId firstAxis = rewriter.addConstant(Tensor({1}, std::vector<int64_t>{0}));
    const ValueId isTrue = rewriter.addConstant(Tensor(shapeOfInput(1), std::vector{true}));

    std::vector<ValueId> inputs = loop.inputs;
    inputs.resize(body.inputs.size());
    inputs[1] = isTrue;
    std::vector<std::vector<ValueId>> stacks(body.outputs.size() - kFirstCarriedOutput - carriedCount);
    for (int64_t iteration = 0; iteration < count.offset; ++iteration) {
        inputs[0] = rewriter.addConstant(Tensor(shapeOfInput(0), std::vector{iteration}));
        Renaming renaming;
        for (size_t k = 0; k < inputs.size(); ++k) renaming[body.inputs[k].value] = inputs[k];
        Graph copy{{}, body.outputs, body.nodes};
        renumber(copy, rewriter, fmt::format("[{}]", iteration), renaming);
        renameReads(copy, renaming);
        for (Node& node : copy.nodes) rewriter.insert(std::move(node));

        // Without an input cond the body's condition ends nothing, and is only handed on.
        if (loop.input(1) == kNoValue) inputs[1] = copy.outputs[0].value;
        auto output = copy.outputs.begin() + kFirstCarriedOutput;
        for (size_t k = 0; k < carriedCount; ++k) inputs[kFirstCarriedInput + k] = (output++)->value;
        for (std::vector<ValueId>& stack : stacks)
            stack.push_back(rewriter.insert({"Unsqueeze", {(output++)->value, firstAxis}})[0]);
    }
    for (size_t k = 0; k < loop.outputs.size(); ++k) {
        if (loop.outputs[k] == kNoValue) continue;
        rewriter.define(loop.outputs[k], k < carriedCount
                                             ? NodeRecipe{"Identity", {inputs[kFirstCarriedInput + k]}}
                                             : NodeRecipe{"Concat", stacks[k - carriedCount], {{"axis", int64_t{0}}}});
    }
    return true;
}

}  // namespace gyre::engine
