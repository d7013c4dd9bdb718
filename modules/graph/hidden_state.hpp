#pragma once

// The state that recurrent nodes keep to themselves, and how a model is made to expose it.

#include "core/axes.hpp"
#include "graph/graph.hpp"

#include <span>

namespace gyre::engine {

/// Empty unless the node hands a state from step to step.
std::optional<Recurrence> recurrenceOf(const Node& node);

/// A name that no other node of the model has: that of its first output.
const std::string& uniqueName(const Model& model, const Node& node);

/// Whether a tensor could be a state of the node, as far as the model says without any frames.
bool couldBeState(const Model& model, const Node& node, const TensorSpec& spec);

/// The entry of a node's inputs or outputs at an index, after filling the list up to there with kNoValue.
ValueId& slotAt(std::vector<ValueId>& values, size_t index);

/// Gives the model an output for each final state of these nodes of its main graph, in order. With `resumes` it gets
/// an input for each too, in place of the node's own initial state.
void exposeState(Model& model, std::span<const size_t> positions, bool resumes);

}  // namespace gyre::engine
