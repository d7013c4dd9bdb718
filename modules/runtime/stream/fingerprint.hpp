#pragma once

#include "graph/graph.hpp"

namespace gyre::engine {

/// Identifies what a model computes: its operators, attributes, weights and wiring, and the names that a saved state
/// uses. Other names, declared shapes, the order of nodes and dead code don't count. Saved states hold it, so it must
/// never change for a given file.
uint64_t fingerprintOf(const Model& model);

}  // namespace gyre::engine
