#pragma once

// All that a trace knows of operators by name.

#include "graph/trace/site.hpp"

namespace gyre::engine {

/// Passes the axis through a node that has it in an input, or that makes it from a size.
void applyAxisRule(Site& site);

/// If the node gives its input's sizes: fills in the result and returns true.
bool applyMeasureRule(Site& site);

/// If the node is arithmetic on sizes that grow with the axis: sets its outputs' slopes and returns true.
bool applySizeRule(Site& site, const NodeEvaluator& evaluate);

}  // namespace gyre::engine
