#pragma once

#include "graph/graph.hpp"

#include <memory>
#include <span>
#include <vector>

namespace gyre::engine {

/// A position in Program::variables, or kNoValue.
using VariableId = int32_t;

struct Variable {
    const Value* value = nullptr;
    /// How many inputs, captures and outputs name it, and the last instruction that does.
    int32_t readers = 0;
    size_t lastRead = 0;
};

/// A node, or the end of an inlined subgraph, which has no node and hands its inputs on as its outputs.
struct Instruction {
    const Node* node = nullptr;
    std::vector<VariableId> inputs{};
    std::vector<VariableId> outputs{};
    /// Without the constants, which subgraphs find for themselves.
    std::vector<VariableId> captures{};
    /// Where each of the node's subgraphs begins, should it be inlined.
    std::vector<size_t> branches{};
    size_t next = 0;
};

/// A graph laid out flat for the planner, so that one number says how far a run has come. Immutable.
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
    std::vector<VariableId> inputs;
    std::vector<VariableId> outputs;
    std::vector<Instruction> instructions;
    /// Changes a tensor's layout or type.
    Node conversion;
    /// The caller has no choice of shapes, so shapes that don't fit are the model's fault.
    bool hasFixedShapes = false;
};

}  // namespace gyre::engine
