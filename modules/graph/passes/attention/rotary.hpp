#pragma once

#include "graph/passes/attention/evidence.hpp"

namespace gyre::engine {

/// If `sum` ends a spelled-out rotary embedding, makes it one node.
void recognizeRotation(Rewriter& graph, const Evidence& evidence, Node& sum);

}  // namespace gyre::engine
