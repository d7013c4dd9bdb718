#pragma once

#include <gyre/descriptions.hpp>
#include <gyre/device_tensor.hpp>

#include "runtime/device/exchange.hpp"
#include "runtime/device/workspace.hpp"

#include <memory>
#include <vector>

namespace gyre::engine {

/// A Network's memory on a device, and the inputs and results that pass to and from the device.
class DeviceLink {
public:
    explicit DeviceLink(Device& device) : workspace_(makeWorkspace(&device)) {}
    DeviceLink(const DeviceLink&) = delete;
    DeviceLink& operator=(const DeviceLink&) = delete;
    ~DeviceLink() { workspace_->waitQuietly(); }

    const std::shared_ptr<DeviceWorkspace>& workspace() const { return workspace_; }

    /// Room for an input in pinned memory, which saves each run a copy.
    Tensor pinInput(size_t index, DataType type, const Shape& shape);
    /// Checks the caller's tensor, and holds on to it.
    TensorView borrowInput(size_t index, const DeviceTensor& tensor, const TensorInfo& port);

    /// For a run that leaves this many results on the device: all or none.
    DeviceExchange& beginRun(std::span<const TensorView> inputs, size_t deviceResults, void* stream);
    std::vector<DeviceTensor> takeResults();

private:
    struct Input {
        DeviceWorkspace::Block pinned{};
        std::shared_ptr<void> owner{};
    };

    Input& inputAt(size_t index);

    std::shared_ptr<DeviceWorkspace> workspace_;
    std::vector<Input> inputs_;
    DeviceExchange exchange_;
};

}  // namespace gyre::engine
