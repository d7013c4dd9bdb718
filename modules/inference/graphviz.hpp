#pragma once

#include <gyre/descriptions.hpp>

#include "graph/graph.hpp"

#include <span>
#include <string>

namespace gyre::engine {

/// The model in the DOT language: a box for each node, an edge for each tensor, and a cluster for each subgraph. A node
/// that has the name of one of `steps` also shows how that step ran. Names are only ever the text of labels.
std::string toGraphviz(const Model& model, std::span<const LayerProfile> steps);

}  // namespace gyre::engine
