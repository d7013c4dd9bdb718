#pragma once

#include "core/inputs.hpp"
#include "graph/graph.hpp"

#include <memory>
#include <span>
#include <vector>

namespace gyre::engine {

/// A position in Program::variables, or kNoValue.
using VariableId = int32_t;

/// What every plan needs to know of a constant, worked out once. The program keeps the memory alive.
struct Constant {
    TensorSpec spec{};
    const Weight* weight = nullptr;
    /// The dense elements of a small constant, such as a bias. Null for a large one, whose dense copy may be freed.
    void* elements = nullptr;
    /// The weight is the float32 form of a float16 constant; see Weight::unrounded.
    bool isUnrounded = false;
};

struct Variable {
    const Value* value = nullptr;
    /// A position in Program::constants, or kNoValue.
    int32_t constant = kNoValue;
    /// How many inputs, captures and graph outputs read the variable, and the position of the last such read.
    int32_t readers = 0;
    size_t lastRead = 0;
};

/// A node, or the end of an inlined subgraph. An end has no node: its inputs are the subgraph's results, and its
/// outputs are those of the node that holds the subgraph.
struct Instruction {
    const Node* node = nullptr;
    std::vector<VariableId> inputs{};
    std::vector<VariableId> outputs{};
    /// The outer values that the node's subgraphs read, except constants.
    std::vector<VariableId> captures{};
    /// The position of the first instruction of each subgraph, for the planner to jump to if it inlines the subgraph.
    std::vector<size_t> branches{};
    /// The position of the instruction that follows, past any subgraphs.
    size_t next = 0;

    // Copied from the node, or worked out once, so that planning needn't read the node. The context has no settings.
    const LayerPrototype* prototype = nullptr;
    std::string_view name{};
    LayerContext context{};
};

/// A graph laid out flat for the planner, so that a position in `instructions` says how far a run has come. Immutable.
struct Program {
    /// The inputs are those of `source`, which is one of the owner's graphs, and then the captures that aren't
    /// constant.
    Program(std::shared_ptr<const Model> owner, const Graph& source, const Registry& operators,
            std::span<const ValueId> captures = {});

    bool readsInput(size_t index) const { return variables[inputs[index]].readers > 0; }

    std::shared_ptr<const Model> model;
    const Graph& graph;
    const Registry& registry;
    std::vector<Variable> variables;
    std::vector<Constant> constants;
    /// Owns each Constant::elements.
    std::vector<Tensor> smallConstants;
    std::vector<VariableId> inputs;
    std::vector<VariableId> outputs;
    std::vector<Instruction> instructions;
    /// Changes a tensor's layout or type.
    Node conversion;
    /// The caller has no choice of shapes, so shapes that don't fit are the model's fault.
    bool hasFixedShapes = false;
};

}  // namespace gyre::engine
