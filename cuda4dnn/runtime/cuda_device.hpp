#pragma once

#include "cuda4dnn/runtime/queue.hpp"

#include <atomic>
#include <mutex>

namespace gyre::cuda4dnn {

class CudaDevice final : public engine::Device {
public:
    /// Use openCudaDevice, which makes one for each GPU.
    explicit CudaDevice(int number);

    std::string name() const override;
    std::shared_ptr<void> allocate(size_t bytes) override;
    std::shared_ptr<void> allocatePinned(size_t bytes) override;
    std::shared_ptr<void> upload(const void* source, size_t bytes) override;
    bool canReach(const void* address) const override;
    std::unique_ptr<engine::Queue> createQueue() override;
    engine::BackendChoice makeNode(const std::any& work, const engine::Inputs& in, const engine::Outputs& out) override;

    int number() const { return number_; }
    const cudaDeviceProp& properties() const { return properties_; }
    Context context() const { return context_.get(); }

    /// The graphs launched so far. A failed capture changes no result, so only this tells tests that one succeeded.
    size_t replays() const { return replays_; }
    void countReplay() { ++replays_; }

    /// Lends a queue on which a node that is being made can try its kernels, to one thread at a time.
    void withTrialQueue(engine::FunctionRef<void(CudaQueue&)> trial);

private:
    int number_;
    cudaDeviceProp properties_;
    PrimaryContext context_;
    std::atomic<size_t> replays_ = 0;
    Stream uploads_;
    std::mutex trialMutex_;
    std::unique_ptr<CudaQueue> trialQueue_;
};

/// A node of a CudaDevice. Its GPU is the current one while it is made, and in enqueue.
class CudaNode : public engine::BackendNode {
public:
    void forward(const engine::NodeArgs& args) final {
        auto& queue = static_cast<CudaQueue&>(args.queue);
        const CurrentGpu gpu(queue.device().context());
        enqueue(args, queue);
    }

private:
    virtual void enqueue(const engine::NodeArgs& args, CudaQueue& queue) = 0;
};

}  // namespace gyre::cuda4dnn
