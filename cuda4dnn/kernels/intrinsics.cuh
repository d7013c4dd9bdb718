#pragma once

// What kernels need that only nvcc can spell. The tests' emulation has its own of each.

#ifdef __CUDACC__

namespace gyre::cuda4dnn {

/// The shared memory that the launch asked for, aligned to 16 bytes.
template <typename T>
__device__ __forceinline__ T* dynamicShared() {
    extern __shared__ float4 launchedWith[];
    return reinterpret_cast<T*>(launchedWith);
}

/// Marks a loop that waits for another block's write. That is safe only in a cooperative launch.
__device__ __forceinline__ void yieldWhileSpinning() {}

// Clusters exist from sm_90 on. Code for earlier GPUs is never launched in one.
#if __CUDA_ARCH__ >= 900

/// The same place in the shared memory of another block of the cluster, which must have begun and not yet ended.
template <typename T>
__device__ __forceinline__ T* inBlockOfCluster(T* shared, unsigned rank) {
    return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
}

/// The halves of a barrier for all the cluster's threads. Writes made before arriving are seen after waiting.
__device__ __forceinline__ void arriveInCluster() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
__device__ __forceinline__ void waitInCluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

#else

template <typename T>
__device__ __forceinline__ T* inBlockOfCluster(T* shared, unsigned /*rank*/) {
    return shared;
}
__device__ __forceinline__ void arriveInCluster() { __trap(); }
__device__ __forceinline__ void waitInCluster() { __trap(); }

#endif

}  // namespace gyre::cuda4dnn

#endif
