#pragma once

#include "core/device.hpp"
#include "cuda4dnn/runtime/blas.hpp"
#include "cuda4dnn/runtime/dnn.hpp"
#include "cuda4dnn/runtime/handles.hpp"

#include <optional>

namespace gyre::cuda4dnn {

class CudaDevice;

/// A stream, with the handles of the libraries that work on it.
class CudaQueue final : public engine::Queue {
public:
    explicit CudaQueue(CudaDevice& device);
    ~CudaQueue() override;

    void copy(void* target, const void* source, size_t bytes, Direction direction) override;
    Replay capture(engine::FunctionRef<void()> enqueue) override;
    void synchronize() override;
    void follow(void* stream) override;
    void lead(void* stream) override;

    CudaDevice& device() const { return device_; }
    cudaStream_t stream() const { return stream_.get(); }
    /// Each is made on first use. The queue's GPU must be the current one.
    Blas& blas();
    Dnn& dnn();

private:
    void order(cudaStream_t earlier, cudaStream_t later);

    CudaDevice& device_;
    Stream stream_;
    Event event_;
    std::optional<Blas> blas_;
    std::optional<Dnn> dnn_;
};

}  // namespace gyre::cuda4dnn
