#pragma once

// Ownership of what the CUDA runtime hands out, and its errors as faults.

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace gyre::cuda4dnn {

/// Anything but success is a Resource fault. `doing` is like "copying".
void check(cudaError_t status, std::string_view doing);

template <auto destroy>
struct Destroyer {
    template <typename T>
    void operator()(T* handle) const {
        destroy(handle);
    }
};

template <typename Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

/// On the current GPU. It doesn't wait for the default stream, nor that for it.
Stream createStream();
Event createEvent(unsigned flags);

/// Makes a GPU the thread's current one, and gives the caller's back at the end.
class CurrentGpu {
public:
    explicit CurrentGpu(int number);
    ~CurrentGpu();
    CurrentGpu(const CurrentGpu&) = delete;
    CurrentGpu& operator=(const CurrentGpu&) = delete;

private:
    int number_;
    int previous_ = 0;
};

}  // namespace gyre::cuda4dnn
