#pragma once

#include <gyre/net.hpp>

#include "runtime/device/exchange.hpp"
#include "runtime/device/workspace.hpp"

#include <memory>
#include <vector>

namespace gyre {

/// What a Net has while it runs on a device.
class DeviceLink {
public:
    explicit DeviceLink(engine::Device& device) : workspace_(engine::makeWorkspace(&device)) {}
    DeviceLink(const DeviceLink&) = delete;
    DeviceLink& operator=(const DeviceLink&) = delete;
    ~DeviceLink() { workspace_->waitQuietly(); }

    const std::shared_ptr<engine::DeviceWorkspace>& workspace() const { return workspace_; }

    /// Room for an input in pinned memory, which saves each run a copy.
    Tensor pinInput(size_t index, DataType type, const Shape& shape);
    /// Checks the caller's tensor, and holds on to it.
    engine::TensorView borrowInput(size_t index, const DeviceTensor& tensor, const TensorInfo& port);

    /// For a run that leaves this many results on the device: all or none.
    engine::DeviceExchange& beginRun(std::span<const engine::TensorView> inputs, size_t deviceResults, void* stream);
    std::vector<DeviceTensor> takeResults();

private:
    struct Input {
        engine::DeviceWorkspace::Block pinned{};
        std::shared_ptr<void> owner{};
    };

    Input& inputAt(size_t index);

    std::shared_ptr<engine::DeviceWorkspace> workspace_;
    std::vector<Input> inputs_;
    engine::DeviceExchange exchange_;
};

}  // namespace gyre
