#include "runtime/program.hpp"

#include <algorithm>
#include <unordered_map>

namespace gyre::engine {
namespace {

class Flattener {
public:
    explicit Flattener(Program& program) : program_(program) {}

    VariableId variable(ValueId value) {
        if (value == kNoValue) return kNoValue;
        const auto [entry, isNew] = numbers_.try_emplace(value, static_cast<VariableId>(program_.variables.size()));
        if (isNew) program_.variables.push_back({.value = &program_.model->values[value]});
        return entry->second;
    }

    /// A read by the next instruction to be added.
    VariableId read(ValueId value) {
        const VariableId id = variable(value);
        if (id == kNoValue) return id;
        ++program_.variables[id].readers;
        program_.variables[id].lastRead = program_.instructions.size();
        return id;
    }

    void addNodes(const Graph& graph) {
        for (const Node& node : graph.nodes) addNode(node);
    }

private:
    void addNode(const Node& node) {
        std::vector<Instruction>& instructions = program_.instructions;
        Instruction instruction{.node = &node};
        for (const ValueId value : node.inputs) instruction.inputs.push_back(read(value));
        for (const ValueId value : node.outputs) instruction.outputs.push_back(variable(value));
        for (const ValueId value : node.captures) {
            if (!program_.model->values[value].constant) instruction.captures.push_back(read(value));
        }
        const size_t position = instructions.size();
        instructions.push_back(std::move(instruction));

        std::vector<size_t> exits = {position};
        for (const Graph& subgraph : node.subgraphs) {
            instructions[position].branches.push_back(instructions.size());
            addNodes(subgraph);
            Instruction end{.outputs = instructions[position].outputs};
            for (const Port& output : subgraph.outputs) end.inputs.push_back(read(output.value));
            exits.push_back(instructions.size());
            instructions.push_back(std::move(end));
        }
        for (const size_t exit : exits) instructions[exit].next = instructions.size();
    }

    Program& program_;
    std::unordered_map<ValueId, VariableId> numbers_;
};

bool isFixed(const Port& port) {
    return port.shape && std::ranges::all_of(*port.shape, [](int64_t size) { return size >= 0; });
}

}  // namespace

Program::Program(std::shared_ptr<const Model> owner, const Graph& source, const Registry& operators,
                 std::span<const ValueId> captures)
    : model(std::move(owner)),
      graph(source),
      registry(operators),
      conversion{.name = "conversion", .op = registry.find(kInternalDomain, "Convert", kNewestOpset)},
      hasFixedShapes(&graph == &model->graph && std::ranges::all_of(graph.inputs, isFixed)) {
    NodeReader reader(conversion.attributes, conversion.opset, {true}, {true});
    conversion.prototype = conversion.op->create(reader);

    Flattener flattener(*this);
    for (const Port& input : graph.inputs) inputs.push_back(flattener.variable(input.value));
    for (const ValueId value : captures) {
        if (!model->values[value].constant) inputs.push_back(flattener.variable(value));
    }
    flattener.addNodes(graph);
    for (const Port& output : graph.outputs) outputs.push_back(flattener.read(output.value));
}

}  // namespace gyre::engine
