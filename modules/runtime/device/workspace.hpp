#pragma once

#include "core/device.hpp"

#include <memory>

namespace gyre::engine {

/// The queue and the memory on a device that schedulers share if they never run at the same time.
class DeviceWorkspace {
public:
    /// Grows to the largest size asked of it, and then loses its contents.
    struct Block {
        std::shared_ptr<void> memory{};
        size_t capacity = 0;
    };

    explicit DeviceWorkspace(Device& device);
    DeviceWorkspace(const DeviceWorkspace&) = delete;
    DeviceWorkspace& operator=(const DeviceWorkspace&) = delete;
    ~DeviceWorkspace();

    Device& device() const { return device_; }
    /// For queueing work, which the next wait() then waits for.
    Queue& queue();
    void wait();
    /// Waits, and ignores any fault of the device. For use before freeing memory, or after a fault.
    void waitQuietly() noexcept;

    void* reserve(Block& block, size_t bytes);
    void* reservePinned(Block& block, size_t bytes);
    void* arena(size_t bytes) { return reserve(arena_, bytes); }
    void* scratch(size_t bytes) { return reserve(scratch_, bytes); }
    char* staging(size_t bytes) { return static_cast<char*>(reservePinned(staging_, bytes)); }
    /// Frees the arena, the scratch memory and the staging memory.
    void release();
    /// The size of the arena and the scratch memory.
    size_t bytes() const { return arena_.capacity + scratch_.capacity; }

    /// A tensor with an address on the device. It may outlive the workspace, and be dropped on any thread. The memory
    /// of a dropped tensor is reused for later ones.
    Tensor createTensor(DataType type, const Shape& shape);
    Tensor download(const Tensor& onDevice);

private:
    struct IdleBlocks;

    void* grow(Block& block, size_t bytes, std::shared_ptr<void> (Device::*allocate)(size_t));

    Device& device_;
    std::unique_ptr<Queue> queue_;
    bool isBusy_ = false;
    Block arena_;
    Block scratch_;
    Block staging_;
    std::shared_ptr<IdleBlocks> idle_;
};

/// Null without a device.
inline std::shared_ptr<DeviceWorkspace> makeWorkspace(Device* device) {
    return device == nullptr ? nullptr : std::make_shared<DeviceWorkspace>(*device);
}

}  // namespace gyre::engine
