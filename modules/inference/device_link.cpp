#include "inference/device_link.hpp"

#include <gyre/cuda.hpp>

#include "core/capture_gate.hpp"
#include "core/memory.hpp"
#include "inference/conform_input.hpp"

#include <algorithm>

namespace gyre::engine {

DeviceLink::Input& DeviceLink::inputAt(size_t index) {
    inputs_.resize(std::max(inputs_.size(), index + 1));
    exchange_.pinnedInputs.resize(inputs_.size());
    return inputs_[index];
}

Tensor DeviceLink::pinInput(size_t index, DataType type, const Shape& shape) {
    Input& input = inputAt(index);
    void* const data = workspace_->reservePinned(input.pinned, TensorSpec(type, shape).byteSize() + kReadableSlack);
    input.owner = nullptr;
    exchange_.pinnedInputs[index] = true;
    return Tensor::wrap(type, shape, data, input.pinned.memory);
}

TensorView DeviceLink::borrowInput(size_t index, const DeviceTensor& tensor, const TensorInfo& port) {
    Device& device = workspace_->device();
    if (sizeOf(tensor.type) == 0) failInput("the input '{}' was given no tensor", port.name);
    TensorView view(TensorSpec(tensor.type, tensor.shape), tensor.data);
    checkInputShape(tensor.type, tensor.shape, port);
    if (port.type != DataType::Undefined && port.type != tensor.type) {
        failInput("the input '{}' is {}, expected {}: a tensor on the GPU isn't converted", port.name, view,
                  toString(port));
    }
    if (view.total() > 0 && (tensor.data == nullptr || !device.canReach(tensor.data))) {
        failInput("the data of the input '{}' isn't in the memory of {}", port.name, device.name());
    }
    if (reinterpret_cast<uintptr_t>(tensor.data) % sizeOf(tensor.type) != 0) {
        failInput("the data of the input '{}' isn't aligned for {}", port.name, tensor.type);
    }
    inputAt(index).owner = tensor.owner;
    exchange_.pinnedInputs[index] = false;
    view.device = &device;
    return view;
}

DeviceExchange& DeviceLink::beginRun(std::span<const TensorView> inputs, size_t deviceResults, void* stream) {
    exchange_.outputs.assign(deviceResults, {.wanted = Destination::Device});
    const auto isOnDevice = [](const TensorView& input) { return input.device != nullptr; };
    const bool meetsStream = deviceResults > 0 || std::ranges::any_of(inputs, isOnDevice);
    exchange_.stream = meetsStream ? std::optional(stream) : std::nullopt;
    return exchange_;
}

std::vector<DeviceTensor> DeviceLink::takeResults() {
    std::vector<DeviceTensor> results;
    for (DeviceExchange::Output& output : exchange_.outputs) {
        const auto held = std::make_shared<Tensor>(std::exchange(output.onDevice, {}));
        results.push_back({held->type(), held->shape(), held->data(), held});
    }
    return results;
}

}  // namespace gyre::engine

void gyre::enableCudaCapture(bool enabled) { engine::allowCaptures(enabled); }
