#pragma once

// Runs the threads of a kernel as fibers.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

inline uint3 threadIdx;
inline uint3 blockIdx;
inline dim3 blockDim;
inline dim3 gridDim;

namespace gyre::emulation {

inline constexpr unsigned kWarpLanes = 32;

struct Grid {
    dim3 blocks;
    dim3 threads;
    size_t sharedBytes = 0;
    /// Consecutive blocks that run at once: one, a cluster, or all those of a cooperative launch.
    unsigned residentBlocks = 1;
    bool isClustered = false;
};

/// Calls `thread` once for each thread. A barrier that can't be passed ends the grid, through reportFault.
void runGrid(const Grid& grid, const std::function<void()>& thread);

/// Checks the configuration as the runtime would, and queues the grid.
cudaError_t launchGrid(const cudaLaunchConfig_t& config, std::function<void()> thread);

// For the running thread.

unsigned ownLane();
/// Every thread of the block must come to the same line.
void syncBlock(int line);
/// Waits for the lanes in `mask`, and returns the value that lane `source` brought.
uint64_t exchangeInWarp(unsigned mask, uint64_t value, unsigned source);
void* dynamicSharedMemory();
void* sharedMemoryOfRank(void* own, unsigned rank);
void arriveInCluster();
void waitInCluster();
/// Lets all other threads run. A grid that does nothing else for long is reported as deadlocked.
void yieldWhileSpinning();

}  // namespace gyre::emulation
