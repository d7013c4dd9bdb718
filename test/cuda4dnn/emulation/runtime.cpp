// The calls of the CUDA runtime that cuda4dnn and its tests make. One lock serialises them, and the work that they run.

#include "cuda4dnn/emulation/contexts.hpp"
#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/memory.hpp"
#include "cuda4dnn/emulation/threads.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace gyre::emulation {
namespace {

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Stream {
    /// Runs the work until `count` items have ever been begun.
    void runTo(size_t count);
    size_t queued() const { return begun + pending.size(); }

    /// Null for the default stream, which serves every context.
    const Context* context = nullptr;
    std::deque<Work> pending;
    size_t begun = 0;
    std::unique_ptr<Graph> capture;
    std::thread::id capturer;
    cudaStreamCaptureMode captureMode{};
    bool isCaptureSpoilt = false;
};

/// A place in a stream.
struct Event {
    const Context* context;
    std::shared_ptr<Stream> stream{};
    size_t place = 0;
    /// Counts::kernels as the stream came to it.
    std::shared_ptr<size_t> time{};
};

struct State {
    std::recursive_mutex mutex;
    DeviceMemory memory;
    std::map<const char*, size_t> pinned;
    /// The default stream is under null.
    std::map<cudaStream_t, std::shared_ptr<Stream>> streams{{nullptr, std::make_shared<Stream>()}};
    std::string fault;
    bool isFaultPending = false;
};

/// Never destroyed, since the back end's own static objects free memory at exit.
State& state() {
    static State& instance = *new State;
    return instance;
}

using Lock = std::lock_guard<std::recursive_mutex>;

thread_local cudaError_t lastError = cudaSuccess;

cudaError_t failed(cudaError_t error) { return lastError = error; }

const cudaDeviceProp& currentProperties() { return machine().devices.at(static_cast<size_t>(useContext().device)); }

void Stream::runTo(size_t count) {
    if (begun >= count) return;
    const DeviceMemory::Open open(state().memory);
    while (begun < count) {
        const Work work = std::move(pending.front());
        pending.pop_front();
        ++begun;
        work();
    }
}

std::shared_ptr<Stream> streamOf(cudaStream_t handle) {
    const bool isDefault = handle == cudaStreamLegacy || handle == cudaStreamPerThread;
    const auto found = state().streams.find(isDefault ? nullptr : handle);
    return found != state().streams.end() ? found->second : nullptr;
}

cudaError_t takeFault() {
    return std::exchange(state().isFaultPending, false) ? failed(cudaErrorLaunchFailure) : cudaSuccess;
}

/// For a call that a capture's mode may forbid, and that then spoils the capture.
bool disturbsCapture() {
    useContext();
    bool disturbs = false;
    for (const auto& [handle, stream] : state().streams) {
        if (stream->capture == nullptr || stream->captureMode == cudaStreamCaptureModeRelaxed) continue;
        if (stream->captureMode == cudaStreamCaptureModeThreadLocal && stream->capturer != std::this_thread::get_id()) {
            continue;
        }
        disturbs = stream->isCaptureSpoilt = true;
    }
    return disturbs;
}

/// For a call that waits for a whole context. It spoils the captures there, whatever their thread and mode.
bool disturbsAnyCapture() {
    const Context& context = useContext();
    bool disturbs = false;
    for (const auto& [handle, stream] : state().streams) {
        if (stream->capture != nullptr && stream->context == &context) disturbs = stream->isCaptureSpoilt = true;
    }
    return disturbs;
}

bool belongsTo(const Stream& stream, const Context& context) {
    return stream.context == nullptr || stream.context == &context;
}

void runAllStreams() {
    for (const auto& [handle, stream] : state().streams) stream->runTo(stream->queued());
}

bool isPinned(const void* address, size_t bytes) {
    const char* first = static_cast<const char*>(address);
    auto found = state().pinned.upper_bound(first);
    return found != state().pinned.begin() && (--found, first + bytes <= found->first + found->second);
}

bool isRightSide(const void* address, size_t bytes, cudaMemcpyKind kind, bool shouldBeOnDevice) {
    const bool isOnDevice = state().memory.contains(address);
    return (kind == cudaMemcpyDefault || isOnDevice == shouldBeOnDevice) &&
           (!isOnDevice || isDeviceMemory(address, bytes));
}

bool isCluster(const cudaLaunchAttribute& attribute) { return attribute.id == cudaLaunchAttributeClusterDimension; }

constexpr unsigned kLargestCluster = 8;

template <typename T, typename Handle>
T& objectOf(Handle handle) {
    return *reinterpret_cast<T*>(handle);
}

}  // namespace

cudaDeviceProp propertiesOf(int major, int minor, int multiprocessors) {
    cudaDeviceProp properties{};
    std::snprintf(properties.name, sizeof(properties.name), "emulated sm_%d%d", major, minor);
    properties.major = major;
    properties.minor = minor;
    properties.multiProcessorCount = multiprocessors;
    properties.totalGlobalMem = size_t{1} << 30;
    properties.l2CacheSize = 4 << 20;
    properties.warpSize = kWarpLanes;
    properties.maxThreadsPerBlock = properties.maxThreadsPerMultiProcessor = 1024;
    properties.regsPerBlock = properties.regsPerMultiprocessor = 65536;
    properties.sharedMemPerBlock = 48 << 10;
    properties.sharedMemPerBlockOptin = properties.sharedMemPerMultiprocessor = 64 << 10;
    properties.maxGridSize[0] = INT32_MAX;
    properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
    properties.unifiedAddressing = properties.canMapHostMemory = properties.cooperativeLaunch = 1;
    properties.clusterLaunch = major >= 9;
    return properties;
}

Machine& machine() {
    static Machine& instance = *new Machine;
    return instance;
}

Counts& counts() {
    static Counts instance;
    return instance;
}

cudaError_t enqueue(cudaStream_t handle, Work work) {
    const Lock lock(state().mutex);
    const auto stream = streamOf(handle);
    if (stream == nullptr) return failed(cudaErrorInvalidResourceHandle);
    if (stream->capture != nullptr) {
        if (stream->isCaptureSpoilt) return failed(cudaErrorStreamCaptureInvalidated);
        stream->capture->push_back(std::move(work));
    } else {
        stream->pending.push_back(std::move(work));
    }
    return cudaSuccess;
}

bool isDeviceMemory(const void* address, size_t bytes) {
    const Lock lock(state().mutex);
    return state().memory.isAllocated(address, bytes);
}

void reportFault(const std::string& message) {
    if (!std::exchange(state().isFaultPending, true)) state().fault = message;
}

cudaError_t launchGrid(const cudaLaunchConfig_t& config, Work thread) {
    const cudaDeviceProp& properties = currentProperties();
    const dim3 blocks = config.gridDim;
    const size_t threads = size_t{config.blockDim.x} * config.blockDim.y * config.blockDim.z;
    if (threads == 0 || threads > 1024 || config.blockDim.z > 64 || blocks.x == 0 || blocks.y == 0 || blocks.z == 0 ||
        blocks.x > INT32_MAX || blocks.y > 65535 || blocks.z > 65535) {
        return failed(cudaErrorInvalidConfiguration);
    }
    if (config.dynamicSmemBytes > properties.sharedMemPerBlock) return failed(cudaErrorInvalidValue);

    Grid grid{blocks, config.blockDim, config.dynamicSmemBytes};
    for (unsigned index = 0; index < config.numAttrs; ++index) {
        const cudaLaunchAttribute& attribute = config.attrs[index];
        if (isCluster(attribute)) {
            const auto [x, y, z] = attribute.val.clusterDim;
            if (!properties.clusterLaunch) return failed(cudaErrorNotSupported);
            if (x == 0 || x > kLargestCluster || y != 1 || z != 1 || blocks.x % x != 0) {
                return failed(cudaErrorInvalidClusterSize);
            }
            grid.residentBlocks = x;
            grid.isClustered = true;
        } else if (attribute.id != cudaLaunchAttributeCooperative) {
            return failed(cudaErrorNotSupported);
        } else if (attribute.val.cooperative) {
            if (!properties.cooperativeLaunch) return failed(cudaErrorNotSupported);
            const size_t all = size_t{blocks.x} * blocks.y * blocks.z;
            if (std::cmp_greater(all, properties.multiProcessorCount))
                return failed(cudaErrorCooperativeLaunchTooLarge);
            grid.residentBlocks = static_cast<unsigned>(all);
        }
    }
    const Lock lock(state().mutex);
    const auto stream = streamOf(config.stream);
    if (stream != nullptr && !belongsTo(*stream, useContext())) return failed(cudaErrorInvalidResourceHandle);
    return enqueue(config.stream, [grid, thread = std::move(thread)] { runGrid(grid, thread); });
}

}  // namespace gyre::emulation

using namespace gyre::emulation;

// Errors and devices

cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return lastError; }

const char* cudaGetErrorName(cudaError_t error) {
    thread_local char name[32];
    std::snprintf(name, sizeof(name), "cudaError %d", error);
    return name;
}

const char* cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorMemoryAllocation) return "out of memory";
    return error == cudaErrorLaunchFailure ? state().fault.c_str() : cudaGetErrorName(error);
}

cudaError_t cudaDriverGetVersion(int* version) {
    *version = machine().driverVersion;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
    if (machine().driverVersion / 1000 < CUDART_VERSION / 1000) return failed(cudaErrorInsufficientDriver);
    *count = static_cast<int>(machine().devices.size());
    return *count == 0 ? failed(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    if (static_cast<size_t>(device) >= machine().devices.size()) return failed(cudaErrorInvalidDevice);
    *properties = machine().devices[static_cast<size_t>(device)];
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    const Lock lock(state().mutex);
    if (disturbsAnyCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    runAllStreams();
    return takeFault();
}

// Kernels

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
    if (machine().kernelLoading != cudaSuccess) return failed(machine().kernelLoading);
    *attributes = {};
    attributes->ptxVersion = attributes->binaryVersion = currentProperties().major * 10 + currentProperties().minor;
    attributes->maxThreadsPerBlock = currentProperties().maxThreadsPerBlock;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* /*kernel*/, int /*threads*/,
                                                          size_t sharedBytes) {
    *blocks = sharedBytes <= currentProperties().sharedMemPerBlock;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveClusters(int* clusters, const void* /*kernel*/, const cudaLaunchConfig_t* config) {
    const cudaLaunchAttribute* last = config->attrs + config->numAttrs;
    const auto* cluster = std::find_if<const cudaLaunchAttribute*>(config->attrs, last, isCluster);
    if (!currentProperties().clusterLaunch) return failed(cudaErrorNotSupported);
    if (cluster == last || cluster->val.clusterDim.x > kLargestCluster) return failed(cudaErrorInvalidClusterSize);
    *clusters = currentProperties().multiProcessorCount / static_cast<int>(cluster->val.clusterDim.x);
    return cudaSuccess;
}

// Memory

cudaError_t cudaMalloc(void** address, size_t bytes) {
    const Lock lock(state().mutex);
    if (disturbsCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    *address = bytes == 0 ? nullptr : state().memory.allocate(bytes);
    return bytes != 0 && *address == nullptr ? failed(cudaErrorMemoryAllocation) : cudaSuccess;
}

cudaError_t cudaFree(void* address) {
    const Lock lock(state().mutex);
    if (address == nullptr) return cudaSuccess;
    if (disturbsCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    runAllStreams();
    if (state().memory.release(address)) return cudaSuccess;
    // Destructors ignore an error.
    std::fputs("cudaFree: not an allocation, or written past its end\n", stderr);
    std::abort();
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    const Lock lock(state().mutex);
    *total = machine().memoryBytes;
    *free = *total - std::min(*total, counts().deviceBytes);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
    const Lock lock(state().mutex);
    if (disturbsCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    if (bytes > machine().memoryBytes || posix_memalign(address, 256, bytes) != 0) {
        return failed(cudaErrorMemoryAllocation);
    }
    std::memset(*address, 0xff, bytes);
    state().pinned[static_cast<char*>(*address)] = bytes;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void** address, size_t bytes) { return cudaHostAlloc(address, bytes, 0); }

cudaError_t cudaFreeHost(void* address) {
    const Lock lock(state().mutex);
    if (disturbsCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    if (state().pinned.erase(static_cast<char*>(address)) == 0) return failed(cudaErrorInvalidValue);
    runAllStreams();
    std::free(address);
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
    const Lock lock(state().mutex);
    *attributes = {};
    attributes->device = useContext().device;
    if (isPinned(address, 1)) attributes->type = cudaMemoryTypeHost;
    if (isDeviceMemory(address, 1)) attributes->type = cudaMemoryTypeDevice;
    if (attributes->type != cudaMemoryTypeUnregistered) attributes->devicePointer = const_cast<void*>(address);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    const Lock lock(state().mutex);
    if (bytes == 0) return cudaSuccess;
    if (!isRightSide(target, bytes, kind, kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) ||
        !isRightSide(source, bytes, kind, kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice)) {
        return failed(cudaErrorInvalidValue);
    }
    // Pageable memory is done with on return.
    const auto isPageable = [&](const void* side) { return !state().memory.contains(side) && !isPinned(side, bytes); };
    if (isPageable(source)) {
        std::string staged(static_cast<const char*>(source), bytes);
        return enqueue(stream, [target, staged = std::move(staged)] { staged.copy(static_cast<char*>(target), ~0ul); });
    }
    const cudaError_t error = enqueue(stream, [=] { std::memcpy(target, source, bytes); });
    return error == cudaSuccess && isPageable(target) ? cudaStreamSynchronize(stream) : error;
}

/// As on a GPU, a copy from pageable memory may not have arrived on return.
cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    const Lock lock(state().mutex);
    if (disturbsCapture()) return failed(cudaErrorStreamCaptureUnsupported);
    const cudaError_t error = cudaMemcpyAsync(target, source, bytes, kind, nullptr);
    const bool waits = !state().memory.contains(target) || isPinned(source, bytes);
    return error == cudaSuccess && waits ? cudaStreamSynchronize(nullptr) : error;
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
    if (bytes == 0) return cudaSuccess;
    if (!isDeviceMemory(target, bytes)) return failed(cudaErrorInvalidValue);
    return enqueue(stream, [=] { std::memset(target, value, bytes); });
}

// Streams, none of which waits for the default one, and events

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned /*flags*/) {
    const Lock lock(state().mutex);
    const auto stream = std::make_shared<Stream>();
    stream->context = &useContext();
    *handle = reinterpret_cast<cudaStream_t>(stream.get());
    state().streams[*handle] = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    useContext();
    const Lock lock(state().mutex);
    const auto stream = streamOf(handle);
    if (handle == nullptr || stream == nullptr) return failed(cudaErrorInvalidResourceHandle);
    stream->runTo(stream->queued());
    state().streams.erase(handle);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    useContext();
    const Lock lock(state().mutex);
    const auto stream = streamOf(handle);
    if (stream == nullptr) return failed(cudaErrorInvalidResourceHandle);
    if (stream->capture != nullptr) {
        stream->isCaptureSpoilt = true;
        return failed(cudaErrorStreamCaptureUnsupported);
    }
    stream->runTo(stream->queued());
    return takeFault();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
    *event = reinterpret_cast<cudaEvent_t>(new Event{&useContext()});
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    useContext();
    delete &objectOf<Event>(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    const Lock lock(state().mutex);
    const auto stream = streamOf(handle);
    const Context* const context = objectOf<Event>(event).context;
    if (stream == nullptr || !belongsTo(*stream, *context)) return failed(cudaErrorInvalidResourceHandle);
    if (stream->capture != nullptr) return failed(cudaErrorNotSupported);
    const auto time = std::make_shared<size_t>();
    stream->pending.emplace_back([time] { *time = counts().kernels; });
    objectOf<Event>(event) = {context, stream, stream->queued(), time};
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    const Lock lock(state().mutex);
    const Event& event = objectOf<Event>(handle);
    if (event.stream != nullptr) event.stream->runTo(event.place);
    return takeFault();
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t last) {
    const Lock lock(state().mutex);
    const Event &start = objectOf<Event>(first), &end = objectOf<Event>(last);
    if (start.stream == nullptr || end.stream == nullptr) return failed(cudaErrorInvalidResourceHandle);
    if (start.stream->begun < start.place || end.stream->begun < end.place) return failed(cudaErrorNotReady);
    *milliseconds = static_cast<float>(*end.time - *start.time);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned /*flags*/) {
    const Lock lock(state().mutex);
    return enqueue(stream, [event = objectOf<Event>(handle)] {
        if (event.stream != nullptr) event.stream->runTo(event.place);
    });
}

// Graphs

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    std::unique_lock lock(state().mutex);
    const auto stream = streamOf(handle);
    if (handle == nullptr || stream == nullptr || stream->capture != nullptr) return failed(cudaErrorIllegalState);
    stream->capture = std::make_unique<Graph>();
    stream->capturer = std::this_thread::get_id();
    stream->captureMode = mode;
    stream->isCaptureSpoilt = false;
    ++counts().captures;
    lock.unlock();
    if (machine().onCapture) machine().onCapture();
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
    const Lock lock(state().mutex);
    const auto stream = streamOf(handle);
    if (stream == nullptr || stream->capture == nullptr) return failed(cudaErrorIllegalState);
    if (stream->isCaptureSpoilt) stream->capture.reset();
    *graph = reinterpret_cast<cudaGraph_t>(stream->capture.release());
    return *graph == nullptr ? failed(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    useContext();
    delete &objectOf<Graph>(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
    *executable =
        reinterpret_cast<cudaGraphExec_t>(new std::shared_ptr(std::make_shared<Graph>(objectOf<Graph>(graph))));
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
    useContext();
    delete &objectOf<std::shared_ptr<Graph>>(executable);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return enqueue(stream, [graph = objectOf<std::shared_ptr<Graph>>(executable)] {
        ++counts().graphLaunches;
        for (const Work& work : *graph) work();
    });
}
