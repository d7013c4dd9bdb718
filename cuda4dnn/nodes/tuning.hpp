#pragma once

#include "cuda4dnn/nodes/convolver.hpp"

namespace gyre::cuda4dnn {

/// Tries the methods on scratch tensors, since only a call tells whether cuDNN takes it, and returns the quickest. The
/// winner is remembered for images of about that size. Without tuning, or while captures are forbidden, nothing is
/// timed and the first that works is taken, which plans sooner and rounds alike in every process.
Convolver chooseConvolver(CudaDevice& device, const Convolver::Problem& problem, const Epilogue& epilogue);

}  // namespace gyre::cuda4dnn
