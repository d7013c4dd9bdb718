#pragma once

// For the sources that call cuDNN.

#include "cuda4dnn/runtime/handles.hpp"
#include "cuda4dnn/runtime/libraries.hpp"

#include <cudnn.h>

#include <memory>
#include <string_view>

namespace gyre::cuda4dnn {

/// Anything but success is a Resource fault.
void check(cudnnStatus_t status, std::string_view doing);

/// A launch that cuDNN gave up on may have left an error with the runtime, which would be blamed on the next one.
inline bool succeeded(cudnnStatus_t status) {
    if (status != CUDNN_STATUS_SUCCESS) cudaGetLastError();
    return status == CUDNN_STATUS_SUCCESS;
}

/// A descriptor.
template <typename T>
std::shared_ptr<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
    T* object = nullptr;
    check(make(&object), "starting");
    return own(object, destroy, nullptr);
}

}  // namespace gyre::cuda4dnn
