#pragma once

#include <cuda_runtime_api.h>

namespace gyre::cuda4dnn {

/// Loads an empty kernel for the current GPU. All kernels are compiled for the same architectures, so the result tells
/// whether they can run there, without the driver having to compile their PTX.
cudaError_t loadProbeKernel();

}  // namespace gyre::cuda4dnn
