#pragma once

// Ownership of what CUDA and its libraries hand out, and the runtime's errors as faults.

#include "core/function_ref.hpp"
#include "cuda4dnn/runtime/context.hpp"

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

namespace gyre::cuda4dnn {

/// Anything but success is a Resource fault. `doing` is like "copying".
void check(cudaError_t status, std::string_view doing);

/// NVIDIA's libraries shut down in exit handlers, which may run before the destructor of a Net in static storage. This
/// adds a handler that runs before all the destructors and handlers so far, and from which on nothing is destroyed.
void watchForExit();

/// Calls `destroy`, which returns whether it succeeded, unless the process is exiting. With a context, that is current
/// meanwhile and no thread is capturing, since such calls may wait for the whole GPU.
void release(Context context, const void* handle, engine::FunctionRef<bool()> destroy) noexcept;

/// Owns an object of `context`, which is null for one that lies wholly on the host.
template <typename T, typename Status>
std::shared_ptr<T> own(T* handle, Status (*destroy)(T*), Context context = currentContext()) {
    if (handle == nullptr) return nullptr;
    return {handle, [=](T* owned) { release(context, owned, [&] { return destroy(owned) == Status{}; }); }};
}

using Stream = std::shared_ptr<CUstream_st>;
using Event = std::shared_ptr<CUevent_st>;

/// On the current GPU. It doesn't wait for the default stream, nor that for it.
Stream createStream();
Event createEvent(unsigned flags);

}  // namespace gyre::cuda4dnn
