#include "runtime/program.hpp"

#include <algorithm>
#include <unordered_map>

namespace gyre::engine {
namespace {

/// A Weight of this size keeps its dense elements in any case.
constexpr size_t kSmallConstantBytes = 4096;

LayerContext contextOf(const Instruction& instruction, std::span<const Variable> variables) {
    LayerContext context{.info = &instruction.node->op->info, .outputCount = instruction.outputs.size()};
    for (size_t k = 0; k < std::min<size_t>(context.outputCount, 64); ++k) {
        const VariableId output = instruction.outputs[k];
        if (output == kNoValue || variables[output].readers == 0) context.unwantedOutputs |= uint64_t{1} << k;
    }
    return context;
}

class Flattener {
public:
    explicit Flattener(Program& program) : program_(program) {}

    VariableId variable(ValueId value) {
        if (value == kNoValue) return kNoValue;
        const auto [entry, isNew] = numbers_.try_emplace(value, static_cast<VariableId>(program_.variables.size()));
        if (isNew) addVariable(program_.model->values[value]);
        return entry->second;
    }

    /// Counts a read of `value` by the instruction that is added next.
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
    void addVariable(const Value& value) {
        Variable& variable = program_.variables.emplace_back(Variable{.value = &value});
        if (!value.constant) return;
        const bool isUnrounded = value.constant->unrounded() != nullptr;
        const Weight& weight = isUnrounded ? *value.constant->unrounded() : *value.constant;
        Constant constant{.spec = {weight.type(), weight.shape()}, .weight = &weight, .isUnrounded = isUnrounded};
        if (constant.spec.byteSize() <= kSmallConstantBytes) {
            constant.elements = program_.smallConstants.emplace_back(weight.plain()).data();
        }
        variable.constant = static_cast<int32_t>(program_.constants.size());
        program_.constants.push_back(constant);
    }

    void addNode(const Node& node) {
        std::vector<Instruction>& instructions = program_.instructions;
        Instruction instruction{.node = &node, .prototype = node.prototype.get(), .name = node.name};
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
    for (Instruction& instruction : instructions) {
        if (instruction.node != nullptr) instruction.context = contextOf(instruction, variables);
    }
}

}  // namespace gyre::engine
