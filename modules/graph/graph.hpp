#pragma once

#include "core/registry.hpp"
#include "core/weight.hpp"

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace gyre::engine {

inline constexpr size_t kMaxNodes = 1'000'000;
inline constexpr size_t kMaxSubgraphDepth = 32;

/// A position in Model::values. A model and all its subgraphs share one numbering, and each value has one source: a
/// constant, a graph's input or a node's output.
using ValueId = int32_t;
/// A skipped input or output.
inline constexpr ValueId kNoValue = -1;

struct Value {
    std::string name;
    WeightPtr constant{};
    /// These two hold for every run, and are set by annotate. The type is Undefined where it is unknown, the shape is
    /// absent where the rank is, and an unknown size is -1.
    DataType type = DataType::Undefined;
    std::optional<Shape> shape{};
};

/// A graph's input or output, with as much as the model declares about it.
struct Port {
    ValueId value = kNoValue;
    DataType type = DataType::Undefined;
    /// Absent where even the rank is free. A free size is -1.
    std::optional<Shape> shape{};
    /// One for each axis of `shape`: the name of a free size, or "".
    std::vector<std::string> axisNames{};
};

struct Node;

struct Graph {
    /// Without those that are constants.
    std::vector<Port> inputs;
    /// An output may be any value in scope, and may be listed twice.
    std::vector<Port> outputs;
    /// Each comes after the sources of its inputs and captures.
    std::vector<Node> nodes;
};

struct Node {
    /// Never empty: a node without a name takes that of its first output.
    std::string name;
    const Operator* op = nullptr;
    int opset = kNewestOpset;
    /// prepareLayer drops any kNoValue from the end of each.
    std::vector<ValueId> inputs{};
    std::vector<ValueId> outputs{};
    Attributes attributes{};
    /// In the order of SubgraphRef::index.
    std::vector<Graph> subgraphs{};
    /// The constants and the values of enclosing graphs that the subgraphs read, each once. See findCaptures.
    std::vector<ValueId> captures{};
    /// See prepareLayer.
    PrototypePtr prototype{};

    bool is(std::string_view type, std::string_view domain = {}) const {
        return op->info.name == type && op->info.domain == domain;
    }
    ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
};

struct Model {
    ValueId addValue(std::string name, WeightPtr constant = nullptr);

    std::vector<Value> values;
    Graph graph;
};

/// Checks the node against its operator's signature and builds its layer from the attributes, refusing unknown ones.
/// Call it again after changing a node. Its faults don't name the node: see describe.
void prepareLayer(Node& node);

/// Sets `captures` from the subgraphs, whose own nodes' captures must be set already.
void findCaptures(Node& node);

/// As in "GRU 'encoder/gru_1'".
std::string describe(const Node& node);

}  // namespace gyre::engine
