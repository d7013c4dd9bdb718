#pragma once

// What nvcc adds to C++. The build includes this ahead of each .cu file that it compiles for the host.

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

#include "cuda4dnn/emulation/threads.hpp"

#include <cstring>
#include <type_traits>

// Blocks take turns at one copy, so a cluster or a cooperative grid must use dynamic shared memory.
#undef __shared__
#define __shared__ static
#define __launch_bounds__(...)
#define cudaLaunchKernelEx ::gyre::emulation::launchKernel

namespace gyre::emulation {

template <typename... Parameters, typename... Arguments>
cudaError_t launchKernel(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
    static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a kernel's arguments are copied as bytes");
    static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments must fit in 4 KB");
    return [&](Parameters... copies) {
        return launchGrid(*config, [=] { kernel(copies...); });
    }(static_cast<Arguments&&>(arguments)...);
}

template <typename To, typename From>
To withSameBits(const From& value) {
    To result{};
    std::memcpy(static_cast<void*>(&result), &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

template <typename T>
T shuffle(unsigned mask, T value, unsigned source) {
    return withSameBits<T>(exchangeInWarp(mask, withSameBits<uint64_t>(value), source));
}

/// Threads switch only at barriers, so any update is atomic.
template <typename T>
T replace(T* address, T value) {
    const T old = *address;
    *address = value;
    return old;
}

}  // namespace gyre::emulation

inline constexpr int warpSize = gyre::emulation::kWarpLanes;

inline void __syncthreads(int line = __builtin_LINE()) { gyre::emulation::syncBlock(line); }
inline void __syncwarp(unsigned mask = ~0u) { gyre::emulation::shuffle(mask, 0, gyre::emulation::ownLane()); }
inline void __threadfence() {}
inline void __threadfence_system() {}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
    return gyre::emulation::shuffle(mask, value, gyre::emulation::ownLane() / width * width + (lane & (width - 1)));
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flipped) {
    return gyre::emulation::shuffle(mask, value, gyre::emulation::ownLane() ^ flipped);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, unsigned width = warpSize) {
    const unsigned lane = gyre::emulation::ownLane();
    return gyre::emulation::shuffle(mask, value, lane % width + distance < width ? lane + distance : lane);
}

template <typename T>
requires std::is_integral_v<T> T min(T left, T right) { return right < left ? right : left; }
template <typename T>
requires std::is_integral_v<T> T max(T left, T right) { return left < right ? right : left; }

template <typename T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
    return gyre::emulation::replace(address, *address + value);
}
template <typename T>
T atomicMax(T* address, std::type_identity_t<T> value) {
    return gyre::emulation::replace(address, max(*address, value));
}
template <typename T>
T atomicMin(T* address, std::type_identity_t<T> value) {
    return gyre::emulation::replace(address, min(*address, value));
}
template <typename T>
T atomicExch(T* address, std::type_identity_t<T> value) {
    return gyre::emulation::replace(address, value);
}
template <typename T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
    return gyre::emulation::replace(address, *address == expected ? value : *address);
}

template <typename T>
T __ldg(const T* address) {
    return *address;
}

// glibc declares __expf for itself.
#define __expf(x) expf(x)
inline float __fdividef(float dividend, float divisor) { return dividend / divisor; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline unsigned __umulhi(unsigned left, unsigned right) { return static_cast<unsigned>(uint64_t{left} * right >> 32); }
inline unsigned __float_as_uint(float x) { return gyre::emulation::withSameBits<unsigned>(x); }
inline float __uint_as_float(unsigned bits) { return gyre::emulation::withSameBits<float>(bits); }
inline float __int_as_float(int bits) { return gyre::emulation::withSameBits<float>(bits); }

// The host's side of cuda4dnn/kernels/intrinsics.cuh.
namespace gyre::cuda4dnn {

template <typename T>
T* dynamicShared() {
    return static_cast<T*>(emulation::dynamicSharedMemory());
}
template <typename T>
T* inBlockOfCluster(T* shared, unsigned rank) {
    return static_cast<T*>(emulation::sharedMemoryOfRank(shared, rank));
}
using emulation::arriveInCluster;
using emulation::waitInCluster;
using emulation::yieldWhileSpinning;

}  // namespace gyre::cuda4dnn
