#pragma once

// A model's inputs and outputs, as callers see them.

#include <gyre/descriptions.hpp>

#include "graph/graph.hpp"

#include <span>
#include <string>
#include <vector>

namespace gyre::engine {

std::vector<TensorInfo> describePorts(const Model& model, std::span<const Port> ports);

/// For a message, as in "'x', 'h'". A long list is cut short.
std::string listNames(std::span<const TensorInfo> ports);

/// The position of the input of that name; an empty name means the first. An unknown name is an Input fault, whose
/// message lists `optionalInputs` too.
size_t findInput(const std::string& name, std::span<const TensorInfo> inputs,
                 std::span<const TensorInfo> optionalInputs);

/// Gives a port this shape. An axis keeps its name only while its size is free.
void declareShape(Port& port, const Shape& shape);

/// A copy of `model` in which these constants have become inputs, after the model's own.
Model withConstantsAsInputs(Model model, std::span<const Port> constants);

}  // namespace gyre::engine
