#include "cuda4dnn/kernels/probe.hpp"

namespace gyre::cuda4dnn {
namespace {

__global__ void probe() {}

}  // namespace

cudaError_t loadProbeKernel() {
    cudaFuncAttributes attributes{};
    return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(probe));
}

}  // namespace gyre::cuda4dnn
