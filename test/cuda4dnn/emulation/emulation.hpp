#pragma once

// A GPU emulated on the host, behind the toolkit's own headers, so that cuda4dnn's sources run unchanged in tests.
//
// It is strict where a real GPU may forgive. Work runs only once something waits for it. Device memory begins as NaN,
// and the host faults if it touches it. Threads run one at a time, each as far ahead of the rest as its barriers allow.
// It says nothing of speed, of the compiler for the device, or of memory that is reordered.

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

namespace gyre::emulation {

/// In which the blocks of a grid start, and the threads of a block start and leave each barrier.
enum class Order { Ascending, Descending, Shuffled };

/// A multiprocessor holds one block at a time. Clusters exist from compute capability 9.
cudaDeviceProp propertiesOf(int major, int minor, int multiprocessors);

struct Machine {
    /// By number. The back end reads a GPU's properties once, so tests of other properties use other numbers.
    std::vector<cudaDeviceProp> devices{propertiesOf(9, 0, 16), propertiesOf(7, 5, 6)};
    /// Of all the GPUs together.
    size_t memoryBytes = size_t{1} << 30;
    int driverVersion = CUDART_VERSION;
    Order order = Order::Shuffled;
    /// Another process has the GPUs to itself.
    bool isTaken = false;
    /// What comes of loading a kernel.
    cudaError_t kernelLoading = cudaSuccess;
    /// The version of CUDA that cuDNN was built for.
    size_t dnnCudaVersion = CUDART_VERSION;
    bool dnnPartsMatch = true;
    /// Called by a thread that has just begun a capture.
    std::function<void()> onCapture{};
};

/// Free to change while no work is queued.
Machine& machine();

/// Changes the machine for a scope.
class UseMachine {
public:
    explicit UseMachine(const Machine& other) : previous_(machine()) { machine() = other; }
    UseMachine(const UseMachine&) = delete;
    UseMachine& operator=(const UseMachine&) = delete;
    ~UseMachine() { machine() = previous_; }

private:
    Machine previous_;
};

/// Totals since the program began.
struct Counts {
    /// As they run, so a graph's count at each replay. This is also the clock of events: each takes a millisecond.
    size_t kernels = 0;
    size_t graphLaunches = 0;
    /// As they begin.
    size_t captures = 0;
    size_t allocations = 0;
    /// Those not yet freed.
    size_t deviceBytes = 0;
};

Counts& counts();

// For the stand-ins of libraries.

/// Queues work that may touch device memory, or adds it to the graph that the stream is capturing.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/// Whether all these bytes lie in one allocation of cudaMalloc's.
bool isDeviceMemory(const void* address, size_t bytes);

/// From queued work: the next wait fails with cudaErrorLaunchFailure, and cudaGetErrorString gives this message.
void reportFault(const std::string& message);

}  // namespace gyre::emulation
