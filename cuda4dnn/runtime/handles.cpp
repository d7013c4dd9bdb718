#include "cuda4dnn/runtime/handles.hpp"

#include "core/fail.hpp"

namespace gyre::cuda4dnn {

void check(cudaError_t status, std::string_view doing) {
    if (status == cudaSuccess) return;
    // Otherwise the program's own next check would find it.
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) engine::failResource("the GPU had too little memory while {}", doing);
    engine::failResource("the GPU failed while {}: {}", doing, cudaGetErrorString(status));
}

Stream createStream() {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
    return Stream(stream);
}

Event createEvent(unsigned flags) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    return Event(event);
}

CurrentGpu::CurrentGpu(int number) : number_(number) {
    check(cudaGetDevice(&previous_), "starting");
    if (previous_ != number_) check(cudaSetDevice(number_), "starting");
}

CurrentGpu::~CurrentGpu() {
    if (previous_ != number_) cudaSetDevice(previous_);
}

}  // namespace gyre::cuda4dnn
