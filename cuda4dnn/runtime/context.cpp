#include "cuda4dnn/runtime/context.hpp"

#include "core/fail.hpp"
#include "cuda4dnn/runtime/libraries.hpp"

#include <cuda.h>

namespace gyre::cuda4dnn {
namespace {

struct Functions {
    GYRE_LIBRARY_FUNCTION(Driver, cuGetErrorString);
    GYRE_LIBRARY_FUNCTION(Driver, cuDeviceGet);
    GYRE_LIBRARY_FUNCTION(Driver, cuDevicePrimaryCtxRetain);
    GYRE_LIBRARY_FUNCTION(Driver, cuDevicePrimaryCtxRelease_v2);
    GYRE_LIBRARY_FUNCTION(Driver, cuCtxGetCurrent);
    GYRE_LIBRARY_FUNCTION(Driver, cuCtxPushCurrent_v2);
    GYRE_LIBRARY_FUNCTION(Driver, cuCtxPopCurrent_v2);
};

const Functions& driver() {
    static const Functions functions;
    return functions;
}

const char* reasonFor(CUresult status) {
    const char* reason = nullptr;
    return driver().cuGetErrorString(status, &reason) == CUDA_SUCCESS ? reason : "an unknown error";
}

}  // namespace

Context currentContext() {
    Context context = nullptr;
    return driver().cuCtxGetCurrent(&context) == CUDA_SUCCESS ? context : nullptr;
}

PrimaryContext::PrimaryContext(int number) {
    CUresult status = driver().cuDeviceGet(&device_, number);
    if (status == CUDA_SUCCESS) status = driver().cuDevicePrimaryCtxRetain(&context_, device_);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) engine::failResource("GPU {} has too little memory to start", number);
    if (status != CUDA_SUCCESS) {
        engine::failUnsupported("the CUDA back end can't be used: GPU {} doesn't start: {}", number, reasonFor(status));
    }
}

PrimaryContext::~PrimaryContext() { driver().cuDevicePrimaryCtxRelease_v2(device_); }

CurrentGpu::CurrentGpu(Context context) : isPushed_(currentContext() != context) {
    const CUresult status = isPushed_ ? driver().cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
    if (status != CUDA_SUCCESS) engine::failResource("the GPU failed while starting: {}", reasonFor(status));
}

CurrentGpu::~CurrentGpu() {
    Context popped = nullptr;
    if (isPushed_) driver().cuCtxPopCurrent_v2(&popped);
}

}  // namespace gyre::cuda4dnn
