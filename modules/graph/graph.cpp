#include "graph/graph.hpp"

#include <unordered_set>

namespace gyre::engine {
namespace {

/// Drops skipped positions from the end, and says which of the others are filled.
std::vector<bool> trimAndMark(std::vector<ValueId>& values) {
    while (!values.empty() && values.back() == kNoValue) values.pop_back();
    std::vector<bool> present;
    present.reserve(values.size());
    for (const ValueId value : values) present.push_back(value != kNoValue);
    return present;
}

}  // namespace

ValueId Model::addValue(std::string name, WeightPtr constant) {
    values.push_back({std::move(name), std::move(constant)});
    return static_cast<ValueId>(values.size() - 1);
}

void prepareLayer(Node& node) {
    std::vector<bool> inputs = trimAndMark(node.inputs);
    std::vector<bool> outputs = trimAndMark(node.outputs);
    Signature(node.op->info.inputs).check(inputs, "input");
    Signature(node.op->info.outputs).check(outputs, "output");
    NodeReader reader(node.attributes, node.opset, std::move(inputs), std::move(outputs));
    node.prototype = node.op->create(reader);
    reader.requireAllRead();
}

void findCaptures(Node& node) {
    node.captures.clear();
    std::unordered_set<ValueId> seen = {kNoValue};
    const auto read = [&](ValueId value) {
        if (seen.insert(value).second) node.captures.push_back(value);
    };
    for (const Graph& graph : node.subgraphs) {
        for (const Port& input : graph.inputs) seen.insert(input.value);
        for (const Node& inner : graph.nodes) {
            for (const ValueId value : inner.inputs) read(value);
            for (const ValueId value : inner.captures) read(value);
            seen.insert(inner.outputs.begin(), inner.outputs.end());
        }
        for (const Port& output : graph.outputs) read(output.value);
    }
}

std::string describe(const Node& node) { return fmt::format("{} '{}'", node.op->info.name, node.name); }

}  // namespace gyre::engine
