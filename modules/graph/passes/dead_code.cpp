// Walking backwards from the outputs, a node stays if something that stays reads one of its outputs.

#include "graph/passes.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

void sweep(Graph& graph, std::vector<bool>& isRead) {
    for (const Port& output : graph.outputs) isRead[output.value] = true;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        if (std::ranges::none_of(node->outputs, [&](ValueId value) { return value != kNoValue && isRead[value]; })) {
            node->op = nullptr;
            continue;
        }
        for (Graph& subgraph : node->subgraphs) sweep(subgraph, isRead);
        for (const ValueId input : node->inputs) {
            if (input != kNoValue) isRead[input] = true;
        }
    }
    std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
}

}  // namespace

void removeDeadCode(Model& model) {
    std::vector<bool> isRead(model.values.size());
    sweep(model.graph, isRead);
    for (size_t value = 0; value < isRead.size(); ++value) {
        if (!isRead[value]) model.values[value].constant = nullptr;
    }
}

}  // namespace gyre::engine
