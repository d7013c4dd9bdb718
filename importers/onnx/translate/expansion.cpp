#include "importer/translate/expansion.hpp"

#include "graph/passes/loops/loops.hpp"

#include <algorithm>

namespace gyre::engine {

WeightPtr ImportContext::fixedConstant(ValueId value) const {
    if (value == kNoValue) return nullptr;
    settable.erase(value);
    return model.values[value].constant;
}

std::vector<ValueId> Expansion::newValues(std::string_view type, size_t count) {
    std::vector<ValueId> values(count);
    for (ValueId& value : values) {
        value = context_.model.addValue(fmt::format("{}/{}_{}", name_, type, context_.model.values.size()));
    }
    return values;
}

std::vector<ValueId> Expansion::add(NodeRecipe recipe, size_t outputCount) {
    std::vector<ValueId> outputs = newValues(recipe.type, outputCount);
    std::string name = fmt::format("{}/{}", name_, recipe.type);
    graph_.nodes.push_back(makeNode(context_.registry, std::move(name), std::move(recipe), outputs));
    return outputs;
}

std::vector<ValueId> Expansion::addInternal(NodeRecipe recipe, size_t outputCount) {
    recipe.domain = kInternalDomain;
    return add(std::move(recipe), outputCount);
}

std::vector<ValueId> Expansion::addIf(ValueId condition, Branch whenTrue, Branch whenFalse) {
    std::vector<Graph> branches;
    for (const Branch& branch : {whenTrue, whenFalse}) {
        Graph outer = std::exchange(graph_, {});
        for (const ValueId value : branch()) graph_.outputs.push_back({value});
        branches.push_back(std::exchange(graph_, std::move(outer)));
    }
    const size_t count = branches[0].outputs.size();
    std::vector<ValueId> outputs =
        add({"If", {condition}, {{"then_branch", SubgraphRef{0, 0, count}}, {"else_branch", SubgraphRef{1, 0, count}}}},
            count);
    graph_.nodes.back().subgraphs = std::move(branches);
    return outputs;
}

ValueId Expansion::constant(const Tensor& tensor) {
    const ValueId value = newValues("Constant", 1)[0];
    context_.model.values[value].constant = makeWeight(tensor);
    return value;
}

ValueId Expansion::moveAxis(ValueId value, int64_t source, int64_t target) {
    return source == target ? value : addInternal({"MoveAxis", {value}, {{"source", source}, {"target", target}}});
}

void Expansion::bind(ValueId result, ValueId value) {
    if (result != kNoValue) results_.emplace_back(result, value);
}

void Expansion::appendTo(Graph& graph) {
    Renaming renaming;
    for (const auto& entry : results_) {
        const ValueId value = entry.second;
        auto producer = std::ranges::find_if(
            graph_.nodes, [&](const Node& node) { return std::ranges::count(node.outputs, value) > 0; });
        if (producer == graph_.nodes.end()) {
            add({"Identity", {value}});
            producer = graph_.nodes.end() - 1;
            producer->outputs[0] = entry.first;
        } else {
            std::ranges::replace(producer->outputs, value, entry.first);
            renaming[value] = entry.first;
        }
        if (&entry == &results_.front()) producer->name = name_;
    }
    renameReads(graph_, renaming);
    refreshCaptures(graph_);
    std::ranges::move(graph_.nodes, std::back_inserter(graph.nodes));
    graph_.nodes.clear();
    results_.clear();
}

}  // namespace gyre::engine
