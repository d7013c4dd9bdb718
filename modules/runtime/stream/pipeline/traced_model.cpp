#include "runtime/stream/pipeline/traced_model.hpp"

#include <numeric>

namespace gyre::engine {

TracedModel::TracedModel(const Model& source, const TimeProof& timeProof, const Compiler& owner)
    : model(source),
      proof(timeProof),
      compiler(owner),
      aliases_(source.values.size()),
      producers_(source.values.size(), kNoPosition) {
    std::iota(aliases_.begin(), aliases_.end(), 0);
    std::vector<ValueId> inputs;
    const auto addInputs = [&](const Graph& graph) {
        for (const Port& port : graph.inputs) inputs.push_back(port.value);
    };
    addInputs(model.graph);
    for (size_t index = 0; index < proof.facts.nodes.size(); ++index) {
        const Node& node = *entry(index).node;
        for (const Graph& body : node.subgraphs) addInputs(body);
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            if (node.outputs[k] == kNoValue) continue;
            producers_[node.outputs[k]] = index;
            if (const Graph* branch = entry(index).branch)
                aliases_[node.outputs[k]] = resolve(branch->outputs[k].value);
        }
    }
    // What a branch gives depends on the inputs that chose it.
    for (size_t value = 0; value < aliases_.size(); ++value) {
        if (aliases_[value] != static_cast<ValueId>(value)) inputs.push_back(static_cast<ValueId>(value));
    }
    followsInputs_ = findDependents(proof.facts, inputs, true);
}

std::optional<int64_t> TracedModel::perTick(const Size& length, const Size& ticks) const {
    const std::optional<int64_t> rate = length.rateOver(ticks);
    return rate > 0 && length.at(proof.probe) == *rate * ticks.at(proof.probe) ? rate : std::nullopt;
}

}  // namespace gyre::engine
