#pragma once

// bfloat16 and the other narrow types (core/narrow_types.hpp) exist only in the file: the graph has the wider types
// that hold them. So a model that uses them computes in float32, and rounds where it casts, quantises, takes an input
// or gives a result.

#include "core/narrow_types.hpp"
#include "importer/translate/expansion.hpp"

namespace gyre::engine {

/// Follows which values the file types as narrow or as float64, while the nodes are imported in order.
class DeclaredTypes {
public:
    explicit DeclaredTypes(const ImportContext& context) : context_(context) {}

    /// `number` is ONNX's number for the type, or 0 if that is unknown.
    void declare(ValueId value, int64_t number);
    /// Declares the outputs of a node as it is in the file, unless they are declared already.
    void follow(const Node& node);

    /// Null for any other type.
    const NarrowType* narrowType(ValueId value) const { return findNarrowType(numberOf(value)); }
    bool isFloat64(ValueId value) const { return numberOf(value) == static_cast<int64_t>(DataType::Float64); }

    /// If a standard node needs other nodes for a narrow type, adds them to `graph` and returns true. Otherwise it may
    /// change the node's attributes to name the wider types.
    bool translate(Node& node, Graph& graph) const;

    /// Rounds the narrow inputs and outputs of the main graph, which callers see as the wider types.
    void roundPorts(Graph& graph) const;

private:
    int64_t numberOf(ValueId value) const {
        return value >= 0 && static_cast<size_t>(value) < numbers_.size() ? numbers_[value] : 0;
    }
    int64_t outputNumber(const Node& node) const;

    const ImportContext& context_;
    std::vector<uint8_t> numbers_;
};

}  // namespace gyre::engine
