#include "cuda4dnn/gpus.hpp"

#include "cuda4dnn/runtime/cuda_device.hpp"
#include "support/catch.hpp"

#include <cuda_runtime_api.h>

#include <numeric>

namespace gyre::test {

std::vector<int> gpusToTest() {
    int count = 0;
    if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
        skip(std::string("no GPU: ") + cudaGetErrorString(error));
        return {};
    }
    std::vector<int> numbers(static_cast<size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

size_t replaysOn(int gpu) { return static_cast<cuda4dnn::CudaDevice&>(engine::openCudaDevice(gpu)).replays(); }

}  // namespace gyre::test
