// The emulation must catch the faults that it is there to catch.

#include "cuda4dnn/emulation/emulation.hpp"
#include "support/catch.hpp"

#include <future>
#include <numeric>

namespace gyre::test {
namespace {

using namespace cuda4dnn;
using emulation::Order;

constexpr int kThreads = 64;

enum class Launch { Plain, Cluster, Cooperative };

struct Result {
    std::vector<int> values;
    std::string error;
};

/// Gives the kernel one zero for each thread.
Result runKernel(void (*kernel)(int*), unsigned blocks, Launch launch = Launch::Plain) {
    Result result{std::vector<int>(blocks * kThreads), {}};
    const size_t bytes = result.values.size() * sizeof(int);
    int* values = nullptr;
    REQUIRE(cudaMalloc(&values, bytes) == cudaSuccess);
    cudaMemsetAsync(values, 0, bytes, nullptr);
    cudaLaunchAttribute attribute{};
    attribute.id = launch == Launch::Cluster ? cudaLaunchAttributeClusterDimension : cudaLaunchAttributeCooperative;
    if (launch == Launch::Cluster) attribute.val.clusterDim = {blocks, 1, 1};
    if (launch == Launch::Cooperative) attribute.val.cooperative = 1;
    const cudaLaunchConfig_t config{blocks, kThreads, kThreads * sizeof(int), nullptr, &attribute, 1};
    cudaError_t error = cudaLaunchKernelEx(&config, kernel, values);
    if (error == cudaSuccess) error = cudaMemcpy(result.values.data(), values, bytes, cudaMemcpyDeviceToHost);
    if (error != cudaSuccess) result.error = cudaGetErrorString(error);
    cudaFree(values);
    return result;
}

template <bool kWaits>
__global__ void rotate(int* values) {
    int* shared = dynamicShared<int>();
    shared[(threadIdx.x + 1) % kThreads] = static_cast<int>(threadIdx.x + 1) % kThreads;
    if (kWaits) __syncthreads();
    values[threadIdx.x] = shared[threadIdx.x];
}

__global__ void sumWarps(int* values) {
    auto sum = static_cast<int>(threadIdx.x);
    for (int flipped = 16; flipped > 0; flipped /= 2) sum += __shfl_xor_sync(~0u, sum, flipped);
    values[threadIdx.x] = sum;
}

__global__ void tellNextBlock(int* values) {
    int* shared = dynamicShared<int>();
    arriveInCluster();
    waitInCluster();
    inBlockOfCluster(shared, (blockIdx.x + 1) % gridDim.x)[threadIdx.x] = static_cast<int>(blockIdx.x);
    arriveInCluster();
    waitInCluster();
    values[blockIdx.x * kThreads + threadIdx.x] = shared[threadIdx.x];
}

__global__ void waitForAllBlocks(int* values) {
    atomicAdd(values, 1);
    while (*static_cast<volatile int*>(values) < static_cast<int>(gridDim.x) * kThreads) yieldWhileSpinning();
}

__global__ void leaveEarly(int* /*values*/) {
    if (threadIdx.x != 5) __syncthreads();
}

__global__ void waitApart(int* /*values*/) {
    if (threadIdx.x < 32) __syncthreads();
    if (threadIdx.x >= 32) __syncthreads();
}

__global__ void shuffleAlone(int* values) {
    if (threadIdx.x % 2 == 0) values[threadIdx.x] = __shfl_xor_sync(~0u, 1, 2);
}

bool mentions(const Result& result, const char* phrase) { return result.error.find(phrase) != std::string::npos; }

TEST_CASE("Emulated threads meet at barriers in any order, and a missing barrier shows", "[emulation]") {
    const emulation::UseMachine use({.order = GENERATE(Order::Ascending, Order::Descending, Order::Shuffled)});
    std::vector<int> counting(kThreads);
    std::iota(counting.begin(), counting.end(), 0);
    CHECK(runKernel(rotate<true>, 1).values == counting);
    CHECK(runKernel(rotate<false>, 1).values != counting);

    const std::vector<int> sums = runKernel(sumWarps, 1).values;
    const std::vector<int> senders = runKernel(tellNextBlock, 4, Launch::Cluster).values;
    for (size_t thread = 0; thread < kThreads; ++thread) CHECK(sums[thread] == (thread < 32 ? 496 : 1520));
    for (size_t block = 0; block < 4; ++block) CHECK(senders[block * kThreads + 7] == static_cast<int>(block + 3) % 4);
    CHECK(runKernel(waitForAllBlocks, 3, Launch::Cooperative).values[0] == 3 * kThreads);
}

TEST_CASE("The emulation reports a kernel that would hang", "[emulation]") {
    CHECK(mentions(runKernel(leaveEarly, 2), "for ever at __syncthreads"));
    CHECK(mentions(runKernel(waitApart, 1), "different __syncthreads"));
    CHECK(mentions(runKernel(shuffleAlone, 1), "for ever at a shuffle"));
    CHECK(mentions(runKernel(waitForAllBlocks, 3), "for ever at a spin"));
    CHECK(mentions(runKernel(tellNextBlock, 2), "without clusters"));
    CHECK(runKernel(waitForAllBlocks, 17, Launch::Cooperative).error ==
          cudaGetErrorString(cudaErrorCooperativeLaunchTooLarge));
    CHECK(runKernel(sumWarps, 1).error.empty());
}

TEST_CASE("Emulated work runs only when it is waited for, and a graph runs at each launch", "[emulation]") {
    cudaStream_t stream = nullptr;
    int* pinned = nullptr;
    int* onDevice = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaMallocHost(&pinned, 2 * sizeof(int));
    cudaMalloc(&onDevice, sizeof(int));
    CHECK(cudaMemcpyAsync(onDevice, pinned, 2 * sizeof(int), cudaMemcpyHostToDevice, stream) == cudaErrorInvalidValue);

    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    void* another = nullptr;
    CHECK(cudaMalloc(&another, 1) == cudaErrorStreamCaptureUnsupported);
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);

    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    cudaMemcpyAsync(onDevice, pinned, sizeof(int), cudaMemcpyHostToDevice, stream);
    cudaMemcpyAsync(pinned + 1, onDevice, sizeof(int), cudaMemcpyDeviceToHost, stream);
    REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
    cudaGraphExec_t executable = nullptr;
    cudaGraphInstantiate(&executable, graph, 0);
    for (const int value : {3, 4}) {
        pinned[0] = value;
        cudaGraphLaunch(executable, stream);
        CHECK(pinned[1] != value);
        cudaStreamSynchronize(stream);
        CHECK(pinned[1] == value);
    }
    cudaGraphExecDestroy(executable);
    cudaGraphDestroy(graph);
    cudaFree(onDevice);
    cudaFreeHost(pinned);
    cudaStreamDestroy(stream);
}

TEST_CASE("Another thread may allocate during an emulated capture, but not wait for the whole GPU", "[emulation]") {
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    const auto elsewhere = [](const auto& call) { return std::async(std::launch::async, call).get(); };
    cudaStreamBeginCapture(stream, GENERATE(cudaStreamCaptureModeThreadLocal, cudaStreamCaptureModeRelaxed));
    void* block = nullptr;
    CHECK(elsewhere([&] { return cudaMalloc(&block, 1); }) == cudaSuccess);
    CHECK(cudaMemsetAsync(block, 0, 1, stream) == cudaSuccess);
    CHECK(elsewhere([] { return cudaDeviceSynchronize(); }) == cudaErrorStreamCaptureUnsupported);
    CHECK(cudaMemsetAsync(block, 0, 1, stream) == cudaErrorStreamCaptureInvalidated);
    cudaGraph_t graph = nullptr;
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
    cudaFree(block);
    cudaStreamDestroy(stream);
}

}  // namespace
}  // namespace gyre::test
