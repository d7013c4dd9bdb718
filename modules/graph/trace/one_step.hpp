#pragma once

// The proof for a model that was exported for a single step. Time then has size 1, like the batch and perhaps other
// axes, and a Reshape doesn't say which of them is which. So this follows every axis that could be time, and a node
// that reaches along any of them is an obstacle.

#include "graph/shape_walk.hpp"

namespace gyre::engine {

/// Bit k stands for axis k.
using AxisMask = uint32_t;

/// The axes of size 1.
AxisMask unitAxes(const Shape& shape);

struct OneStepTrace {
    /// The first, as in "ReduceMean 'mean' mixes values across time", or "".
    std::string obstacle{};
    /// Whether one of the axes becomes the axis of steps of a recurrent node.
    bool reachesSteps = false;
    /// By ValueId: the axes that may be time.
    std::vector<AxisMask> masks{};
};

/// The node, if any, that shortens a longer axis into the one step of a recurrent node in a way that chunks would show.
const Node* findShorteningNode(const ModelFacts& facts, const NodeFacts& recurrent);

/// `inputs` has the axes to follow in each input of the main graph. The steps of the `carried` nodes are time too.
OneStepTrace traceOneStep(const Model& model, const ModelFacts& facts, std::span<const AxisMask> inputs,
                          std::span<const Node* const> carried);

}  // namespace gyre::engine
