#include "cuda4dnn/runtime/handles.hpp"

#include "core/capture_gate.hpp"
#include "core/fail.hpp"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

namespace gyre::cuda4dnn {
namespace {

std::atomic<bool> isExiting = false;

/// Leaves an object to the system, but within reach, so that leak checkers don't report it.
void abandon(const void* handle) {
    static auto& mutex = *new std::mutex;
    static auto& handles = *new std::vector<const void*>;
    const std::scoped_lock lock(mutex);
    handles.push_back(handle);
}

}  // namespace

void check(cudaError_t status, std::string_view doing) {
    if (status == cudaSuccess) return;
    // Otherwise the program's own next check would find it.
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) engine::failResource("the GPU had too little memory while {}", doing);
    engine::failResource("the GPU failed while {}: {}", doing, cudaGetErrorString(status));
}

void watchForExit() {
    // A handler can't be removed, so a server that makes Nets without end must stop adding them.
    constexpr size_t kMostHandlers = 1024;
    static std::atomic<size_t> handlers = 0;
    if (handlers++ < kMostHandlers) std::atexit([] { isExiting = true; });
}

void release(Context context, const void* handle, engine::FunctionRef<bool()> destroy) noexcept {
    try {
        if (isExiting) {
            abandon(handle);
        } else if (context == nullptr) {
            destroy();
        } else {
            const CurrentGpu gpu(context);
            engine::betweenCaptures([&] {
                if (!destroy()) cudaGetLastError();
            });
        }
    } catch (...) {
        // A GPU that has failed says so again when it is next used.
    }
}

Stream createStream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return own(stream, cudaStreamDestroy);
}

Event createEvent(unsigned flags) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    return own(event, cudaEventDestroy);
}

}  // namespace gyre::cuda4dnn
