#pragma once

#include "cuda4dnn/runtime/cuda_device.hpp"

namespace gyre::cuda4dnn {

/// For Device::makeNode.
engine::BackendChoice nodeOfWork(CudaDevice& device, const std::any& work, const engine::Inputs& in,
                                 const engine::Outputs& out);

}  // namespace gyre::cuda4dnn
