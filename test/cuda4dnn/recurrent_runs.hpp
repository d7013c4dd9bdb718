#pragma once

// Recurrent nodes on a GPU, judged by the float64 reference.

#include <gyre/net.hpp>

#include "layers/recurrent/nodes.hpp"

namespace gyre::test {

/// It may leave nothing to the CPU.
Net loadOnGpu(const ModelBuilder& model, int gpu, Target target = DNN_TARGET_CUDA);

/// A node with the same attributes and shapes, but other inputs, lengths and perhaps weights.
RecurrentNode redrawn(RecurrentNode node, bool alsoWeights);

/// The kernel of the recurrent layer in the last forward.
std::string recurrentKernelOf(const Net& net);

struct GpuRun {
    int gpu = 0;
    Target target = DNN_TARGET_CUDA;
    bool weightsAreInputs = false;
    /// Each has other values. The second is captured, and the third replayed.
    int runs = 1;
};

/// Returns the name of the kernel.
std::string checkOnGpu(const RecurrentNode& node, const GpuRun& how);

}  // namespace gyre::test
