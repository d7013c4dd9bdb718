#pragma once

// The messages that need no context: a graph's ports, and a node's attributes. Faults don't name them.

#include "graph/graph.hpp"
#include "importer/tensor_reader.hpp"

namespace gyre::engine {

/// Fills in the port's type, shape and axis names, as far as they are declared.
void readPortType(const proto::TypeProto& type, Port& port);

/// The type of the tensors in an optional, a sequence or an optional sequence. Any other type is returned as it is.
const proto::TypeProto& elementTypeOf(const proto::TypeProto& type);

/// The declared type, or that of the field that is filled, since the oldest files declare none.
proto::AttributeProto::AttributeType typeOf(const proto::AttributeProto& attribute);

/// Any attribute but a graph. A type becomes the string "sequence" or "tensor".
AttributeValue readAttribute(const proto::AttributeProto& attribute, TensorReader& tensors);

/// The value of a Constant node, given its one attribute.
Tensor readConstant(std::string_view name, const AttributeValue& value);

}  // namespace gyre::engine
