#pragma once

// The one way in which kernels are launched.

#include "cuda4dnn/runtime/handles.hpp"

#include <cuda_runtime.h>

namespace gyre::cuda4dnn {

struct Launch {
    cudaStream_t stream = nullptr;
    dim3 grid{};
    dim3 block{};
    /// Dynamic shared memory. Beyond 48 KiB the kernel must have been allowed it, through cudaFuncSetAttribute.
    size_t sharedBytes = 0;
    /// Blocks along x that form a cluster, from compute capability 9.0 on.
    unsigned clusterBlocks = 1;
    /// All blocks are resident at once, or the launch fails.
    bool cooperative = false;
};

template <typename... Parameters, typename... Arguments>
void launch(void (*kernel)(Parameters...), const Launch& shape, const Arguments&... arguments) {
    cudaLaunchAttribute attributes[2]{};
    cudaLaunchConfig_t config{};
    config.gridDim = shape.grid;
    config.blockDim = shape.block;
    config.dynamicSmemBytes = shape.sharedBytes;
    config.stream = shape.stream;
    config.attrs = attributes;
    if (shape.clusterBlocks > 1) {
        cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {shape.clusterBlocks, 1, 1};
    }
    if (shape.cooperative) {
        cudaLaunchAttribute& cooperative = attributes[config.numAttrs++];
        cooperative.id = cudaLaunchAttributeCooperative;
        cooperative.val.cooperative = 1;
    }
    check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Enough to hide latency, and small enough to spread a small tensor over many multiprocessors.
inline constexpr unsigned kBlockThreads = 128;

/// A thread for each of `count` items, from 1 to 2^31 - 1, and some idle ones. itemOfThread() numbers them.
inline Launch threadForEach(int count, cudaStream_t stream) {
    return {.stream = stream,
            .grid = dim3((static_cast<unsigned>(count) + kBlockThreads - 1) / kBlockThreads),
            .block = dim3(kBlockThreads)};
}

__device__ inline int itemOfThread() { return static_cast<int>(blockIdx.x * kBlockThreads + threadIdx.x); }

}  // namespace gyre::cuda4dnn
