#pragma once

// The contracts of a back end other than the CPU.
//
// A plan for a device has the CPU's steps, layouts and views. getMemoryShapes and absorb may suit their answers to
// Settings::device, but the layer must still be able to run on the CPU. Layer::initCUDA is then called in place of
// finalize, which follows only if the step stays on the CPU; flops must work after either.
//
// initCUDA describes the work in a plain struct from core/work/, and passes that to Device::makeNode. So layers see no
// header of a back end, and link without one.

#include "core/function_ref.hpp"
#include "core/layer.hpp"

#include <any>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace gyre::engine {

/// Work that runs in order, and later than the calls that queue it. It serves one thread at a time, though not always
/// the same one.
class Queue {
public:
    enum class Direction { ToDevice, ToHost, WithinDevice };
    /// Queues again what was captured, on the queue that captured it, which must outlive it.
    using Replay = std::function<void()>;

    virtual ~Queue() = default;

    /// The host's side must be pinned.
    virtual void copy(void* target, const void* source, size_t bytes, Direction direction) = 0;
    /// Records what `enqueue` queues, without running it. The result is empty if that couldn't be recorded. The queue
    /// is usable afterwards, even if `enqueue` throws.
    virtual Replay capture(FunctionRef<void()> enqueue) = 0;
    /// Waits for everything queued.
    virtual void synchronize() = 0;

    /// `stream` is the caller's cudaStream_t, where null is the default stream. Neither call blocks.
    /// What is queued here from now on waits for what the stream holds.
    virtual void follow(void* stream) = 0;
    /// What is queued on the stream from now on waits for what this queue holds.
    virtual void lead(void* stream) = 0;
};

/// Where a kernel reports a value that is out of range, such as an index. It stores both fields, and carries on within
/// bounds.
struct DataFault {
    int64_t isRaised;
    int64_t value;
};

struct NodeArgs {
    /// Addresses are the device's. They are aligned only to their element size, and followed by no slack.
    const Inputs& in;
    const Outputs& out;
    /// The device's memory, in the sizes of MemoryShapes::internals.
    std::span<void* const> internals;
    /// workspaceBytes() of it, aligned like an allocation. Neither keeps anything from one call to the next.
    void* workspace;
    /// Null unless canFault(). It is pinned, and kernels write it directly.
    DataFault* fault;
    /// One of the device that made the node.
    Queue& queue;
};

/// A layer's work on a Device, for one set of shapes and strides. It belongs to one plan, and keeps the layer's
/// promises: an output may lie on one of MemoryShapes::inPlaceInputs, and an input at its place among inputOffsets.
class BackendNode {
public:
    virtual ~BackendNode() = default;

    /// For profiles.
    virtual std::string kernelName() const = 0;
    virtual size_t workspaceBytes() const { return 0; }
    /// False for an input that the node has packed or doesn't need, which then isn't brought to the device.
    virtual bool reads(size_t /*input*/) const { return true; }

    /// Queues the work. The first call is never captured. Later ones may be, and are then replayed for as long as no
    /// address changes: so what it queues may depend on addresses, but on no element. It neither waits nor allocates.
    virtual void forward(const NodeArgs& args) = 0;
    /// False has forward called on every run, between the captures of the steps around it.
    virtual bool canBeCaptured() const { return true; }

    virtual bool canFault() const { return false; }
    /// The message for a DataFault's value, in the words of the CPU's InputError.
    virtual std::string describeFault(int64_t /*value*/) const { return {}; }

    /// With float16 weights, a node may round the operands of its products to float16, and keeps float32 sums.
    /// A float32 tensor is also stored as float16 if its writer and all its readers say here that they can take that.
    /// forward then sees it with that type and the same strides. Tensors that share memory have one type.
    virtual bool takesHalf(size_t /*input*/) const { return false; }
    virtual bool givesHalf(size_t /*output*/) const { return false; }
    /// Whether the results can be far larger than the inputs, as squares, quotients and long sums can. Such results,
    /// and all that is computed from them, stay float32 until they reach an input that is rounded in any case.
    virtual bool mayLeaveHalfRange() const { return false; }
    /// Whether the node rounds this input to float16 however it is stored.
    virtual bool roundsToHalf(size_t /*input*/) const { return false; }
};

/// A processor with memory of its own. Thread-safe, and shared by all Nets: it outlives the weights that it has a copy
/// of. A node keeps a weight there through Weight::packed, with a WeightFormat that names the device.
class Device {
public:
    static constexpr size_t kAlignment = 256;

    virtual ~Device() = default;

    /// For profiles, as in "cuda:0".
    virtual std::string name() const = 0;

    /// Too little memory is a Resource fault. A block may be freed only when no queued work uses it.
    virtual std::shared_ptr<void> allocate(size_t bytes) = 0;
    /// Memory of the host that queues can copy and kernels can write.
    virtual std::shared_ptr<void> allocatePinned(size_t bytes) = 0;
    /// A new block with a copy of any memory of the host. It is complete on return, for every queue.
    virtual std::shared_ptr<void> upload(const void* source, size_t bytes) = 0;
    /// Whether kernels may use an address that a caller gave.
    virtual bool canReach(const void* address) const = 0;

    virtual std::unique_ptr<Queue> createQueue() = 0;

    /// The node for `work`, one of the structs in core/work/, or the reason why there is none. The tensors have no
    /// addresses yet.
    virtual BackendChoice makeNode(const std::any& work, const Inputs& in, const Outputs& out) = 0;
    /// What the scheduler calls.
    virtual BackendChoice nodeFor(Layer& layer, const Inputs& in, const Outputs& out) {
        return layer.initCUDA(*this, in, out);
    }
};

/// A weight's elements on a device, as they are.
class UploadedWeight final : public PackedWeight {
public:
    /// Dense, and uploaded once for all plans and clones.
    static std::shared_ptr<const UploadedWeight> of(const Weight& weight, Device& device) {
        return weight.packed<UploadedWeight>({.name = "uploaded", .device = &device}, [&](const Tensor& plain) {
            return std::make_shared<UploadedWeight>(device.upload(plain.data(), plain.byteSize()), plain.byteSize());
        });
    }

    UploadedWeight(std::shared_ptr<void> block, size_t bytes) : block_(std::move(block)), bytes_(bytes) {}
    size_t byteSize() const override { return bytes_; }
    void* data() const { return block_.get(); }

private:
    std::shared_ptr<void> block_;
    size_t bytes_;
};

/// The GPU of that number, which lasts as long as the process. The first call loads the driver, cuBLAS and cuDNN. An
/// Unsupported fault says what is missing: CUDA in this build, a driver, a new enough one, a library or the GPU.
/// Defined in cuda4dnn.
Device& openCudaDevice(int number);

}  // namespace gyre::engine
