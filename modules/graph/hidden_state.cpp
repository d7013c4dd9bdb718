#include "graph/hidden_state.hpp"

#include <algorithm>

namespace gyre::engine {

std::optional<Recurrence> recurrenceOf(const Node& node) { return node.prototype->instantiate()->recurrence(); }

const std::string& uniqueName(const Model& model, const Node& node) {
    const auto output = std::ranges::find_if(node.outputs, [](ValueId value) { return value != kNoValue; });
    return output == node.outputs.end() ? node.name : model.values[*output].name;
}

bool couldBeState(const Model& model, const Node& node, const TensorSpec& spec) {
    const Recurrence recurrence = recurrenceOf(node).value_or(Recurrence());
    if (recurrence.stateShape && spec.rank() != recurrence.stateShape->size()) return false;
    const ValueId weights = node.input(recurrence.typeInput);
    if (weights == kNoValue) return true;
    if (const WeightPtr& constant = model.values[weights].constant) return spec.type == constant->type();
    const auto port = std::ranges::find(model.graph.inputs, weights, &Port::value);
    const bool isDeclared = port != model.graph.inputs.end() && port->type != DataType::Undefined;
    return isDeclared ? spec.type == port->type : contains(kFloats, spec.type);
}

ValueId& slotAt(std::vector<ValueId>& values, size_t index) {
    values.resize(std::max(values.size(), index + 1), kNoValue);
    return values[index];
}

void exposeState(Model& model, std::span<const size_t> positions, bool resumes) {
    for (const size_t position : positions) {
        Node& node = model.graph.nodes[position];
        const Recurrence recurrence = recurrenceOf(node).value_or(Recurrence());
        for (const Recurrence::State& state : recurrence.states) {
            const std::string name = fmt::format("{} of {}", state.name, node.name);
            ValueId& last = slotAt(node.outputs, state.finalOutput);
            if (last == kNoValue) last = model.addValue("final " + name);
            model.graph.outputs.push_back({last});
            if (!resumes) continue;

            // The layer checks the sizes. The port's shape only says which axis holds the samples.
            const ValueId initial = slotAt(node.inputs, state.initialInput) = model.addValue("carried " + name);
            model.graph.inputs.push_back({.value = initial, .shape = recurrence.stateShape});
        }
        prepareLayer(node);
    }
}

}  // namespace gyre::engine
