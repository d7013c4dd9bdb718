#include "cuda4dnn/nodes/nodes.hpp"

namespace gyre::cuda4dnn {

engine::BackendChoice nodeOfWork(CudaDevice& /*device*/, const std::any& /*work*/, const engine::Inputs& /*in*/,
                                 const engine::Outputs& /*out*/) {
    return {.declinedBecause = "the operator has no CUDA node"};
}

}  // namespace gyre::cuda4dnn
