#include "cuda4dnn/runtime/queue.hpp"

#include "core/capture_gate.hpp"
#include "cuda4dnn/runtime/cuda_device.hpp"

#include <exception>

namespace gyre::cuda4dnn {

CudaQueue::CudaQueue(CudaDevice& device) : device_(device) {
    const CurrentGpu gpu(device_.context());
    stream_ = createStream();
    event_ = createEvent(cudaEventDisableTiming);
    // The Net exists by now, even if it is a function's static variable.
    watchForExit();
}

CudaQueue::~CudaQueue() {
    // What is still queued may use the libraries' memory.
    release(device_.context(), stream(), [&] { return cudaStreamSynchronize(stream()) == cudaSuccess; });
}

void CudaQueue::copy(void* target, const void* source, size_t bytes, Direction direction) {
    if (bytes == 0) return;
    const CurrentGpu gpu(device_.context());
    const cudaMemcpyKind kind = direction == Direction::ToDevice ? cudaMemcpyHostToDevice
                                : direction == Direction::ToHost ? cudaMemcpyDeviceToHost
                                                                 : cudaMemcpyDeviceToDevice;
    check(cudaMemcpyAsync(target, source, bytes, kind, stream()), "copying");
}

engine::Queue::Replay CudaQueue::capture(engine::FunctionRef<void()> enqueue) {
    const CurrentGpu gpu(device_.context());
    std::exception_ptr failure;
    cudaGraph_t recorded = nullptr;
    cudaError_t status = cudaErrorNotPermitted;
    engine::whileCapturing([&] {
        // The global mode would forbid other threads to allocate. No mode lets them wait for the whole GPU.
        check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "starting to record a graph");
        try {
            enqueue();
        } catch (...) {
            failure = std::current_exception();
        }
        status = cudaStreamEndCapture(stream(), &recorded);
    });
    const auto graph = own(recorded, cudaGraphDestroy);
    // A call that can't be recorded spoils the capture, and may well have thrown for that reason alone.
    if (status == cudaSuccess && failure) std::rethrow_exception(failure);
    cudaGraphExec_t instance = nullptr;
    if (status != cudaSuccess || cudaGraphInstantiate(&instance, graph.get(), 0) != cudaSuccess) {
        cudaGetLastError();
        return {};
    }
    return [this, executable = own(instance, cudaGraphExecDestroy)] {
        const CurrentGpu current(device_.context());
        check(cudaGraphLaunch(executable.get(), stream()), "replaying a graph");
        device_.countReplay();
    };
}

void CudaQueue::synchronize() {
    const CurrentGpu gpu(device_.context());
    check(cudaStreamSynchronize(stream()), "running");
}

void CudaQueue::follow(void* stream) { order(static_cast<cudaStream_t>(stream), stream_.get()); }

void CudaQueue::lead(void* stream) { order(stream_.get(), static_cast<cudaStream_t>(stream)); }

void CudaQueue::order(cudaStream_t earlier, cudaStream_t later) {
    const CurrentGpu gpu(device_.context());
    // A wait is for the event as it was last recorded, so one event serves every call.
    const cudaError_t status = cudaEventRecord(event_.get(), earlier);
    if (status == cudaErrorInvalidResourceHandle) {
        cudaGetLastError();
        engine::failInput("the CUDA stream doesn't belong to the primary context of GPU {}", device_.number());
    }
    check(status, "joining the caller's stream");
    check(cudaStreamWaitEvent(later, event_.get(), 0), "joining the caller's stream");
}

Blas& CudaQueue::blas() {
    if (!blas_) {
        // What cuBLAS's manual recommends: more from Hopper on.
        const size_t bytes = size_t{device_.properties().major >= 9 ? 32U : 4U} << 20;
        blas_.emplace(stream(), device_.allocate(bytes), bytes);
    }
    return *blas_;
}

Dnn& CudaQueue::dnn() {
    if (!dnn_) dnn_.emplace(stream());
    return *dnn_;
}

}  // namespace gyre::cuda4dnn
