#include "cuda4dnn/emulation/contexts.hpp"

#include "cuda4dnn/emulation/emulation.hpp"

#include <cuda.h>

#include <array>
#include <map>
#include <mutex>

namespace gyre::emulation {
namespace {

/// Without a destructor, so that it serves at exit too.
struct Stack {
    std::array<Context*, 8> contexts{};
    size_t depth = 0;
};

thread_local Stack stack;

CUresult getErrorString(CUresult /*status*/, const char** text) {
    *text = "it is busy";
    return CUDA_SUCCESS;
}

CUresult getDevice(CUdevice* device, int number) {
    *device = number;
    return static_cast<size_t>(number) < machine().devices.size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult retain(CUcontext* handle, CUdevice device) {
    if (machine().isTaken) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    Context& context = primaryContext(device);
    ++context.retained;
    ++context.uses;
    *handle = reinterpret_cast<CUcontext>(&context);
    return CUDA_SUCCESS;
}

CUresult release(CUdevice device) {
    --primaryContext(device).retained;
    return CUDA_SUCCESS;
}

CUresult getCurrent(CUcontext* handle) {
    *handle = reinterpret_cast<CUcontext>(currentContext());
    return CUDA_SUCCESS;
}

CUresult push(CUcontext handle) {
    if (handle == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    pushContext(*reinterpret_cast<Context*>(handle));
    return CUDA_SUCCESS;
}

CUresult pop(CUcontext* handle) {
    if (stack.depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    getCurrent(handle);
    popContext();
    return CUDA_SUCCESS;
}

}  // namespace

Context& primaryContext(int device) {
    static auto& mutex = *new std::mutex;
    static auto& contexts = *new std::map<int, Context>;
    const std::scoped_lock lock(mutex);
    const auto [entry, isNew] = contexts.try_emplace(device);
    if (isNew) entry->second.device = device;
    return entry->second;
}

Context* currentContext() { return stack.depth == 0 ? nullptr : stack.contexts[stack.depth - 1]; }

void pushContext(Context& context) { stack.contexts.at(stack.depth++) = &context; }

void popContext() { --stack.depth; }

Context& useContext() {
    if (stack.depth == 0) pushContext(primaryContext(0));
    ++currentContext()->uses;
    return *currentContext();
}

void* findDriverStandIn(std::string_view name) {
// The cast checks each against the driver's own declaration.
#define STAND_IN(function, standIn) \
    { #function, reinterpret_cast < void*>(static_cast <decltype(&function)>(&standIn)) }
    const std::pair<std::string_view, void*> functions[] = {
        STAND_IN(cuGetErrorString, getErrorString), STAND_IN(cuDeviceGet, getDevice),
        STAND_IN(cuDevicePrimaryCtxRetain, retain), STAND_IN(cuDevicePrimaryCtxRelease_v2, release),
        STAND_IN(cuCtxGetCurrent, getCurrent),      STAND_IN(cuCtxPushCurrent_v2, push),
        STAND_IN(cuCtxPopCurrent_v2, pop),
    };
#undef STAND_IN
    for (const auto& [known, function] : functions) {
        if (known == name) return function;
    }
    return nullptr;
}

}  // namespace gyre::emulation
