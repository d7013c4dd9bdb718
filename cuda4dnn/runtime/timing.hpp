#pragma once

// For nodes that try several methods while they are made.

#include "cuda4dnn/runtime/queue.hpp"

namespace gyre::cuda4dnn {

/// False with GYRE_CUDA_TUNING=0 in the environment.
bool timesMethods();

/// Times work as a graph, as that is how it will run: otherwise the host's time would decide. The work has run once
/// already. Nothing if `enqueue` returns false, or can't be captured.
std::optional<float> millisecondsInGraph(CudaQueue& queue, engine::FunctionRef<bool()> enqueue);

}  // namespace gyre::cuda4dnn
