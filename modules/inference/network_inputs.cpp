// The methods of Network that set its inputs: by a copy, by a loan of the caller's memory, or on a device.

#include "inference/conform_input.hpp"
#include "inference/device_link.hpp"
#include "inference/network.hpp"
#include "kernels/copy.hpp"

namespace gyre::engine {
namespace {

void checkLoan(const Tensor& tensor, const TensorInfo& input) {
    if (tensor.type() == DataType::Undefined) failInput("the input '{}' was given no tensor", input.name);
    checkInputShape(tensor.type(), tensor.shape(), input);
    if (input.type != DataType::Undefined && input.type != tensor.type()) {
        failInput("the input '{}' is {}, expected {}: a lent input isn't converted, so use setInput", input.name,
                  toString(tensor), toString(input));
    }
    if (reinterpret_cast<uintptr_t>(tensor.data()) % sizeOf(tensor.type()) != 0) {
        failInput("the data of the input '{}' isn't aligned for {}", input.name, tensor.type());
    }
}

bool isFollowedBySlack(const Tensor& tensor) {
    if (TensorStorage::hasSlack(tensor)) return true;
    return !tensor.empty() && canReadSlackAfter(static_cast<const std::byte*>(tensor.data()) + tensor.byteSize());
}

}  // namespace

void Network::setInput(const std::string& name, const Tensor& tensor) {
    setInputFrom(name, [&](const TensorInfo& input, const Converter& converter) {
        return conformInput(tensor, input, converter);
    });
}

void Network::setInputFrom(const std::string& name, FunctionRef<Tensor(const TensorInfo&, const Converter&)> conform) {
    assignInput(name, [&](size_t index, const TensorInfo& input) {
        const Tensor conformed = conform(input, {&inputMemory_, &copyingThreads()});
        // Only a conversion gives a tensor that nobody else can see, and it has made the copy already.
        if (settings_.plan.device == nullptr && TensorStorage::isUnshared(conformed)) {
            return shareInput(index, conformed);
        }
        storeInput(index, conformed);
    });
}

void Network::lendInput(const std::string& name, FunctionRef<Tensor(const TensorInfo&)> tensorFor) {
    assignInput(name, [&](size_t index, const TensorInfo& input) {
        const Tensor tensor = tensorFor(input);
        checkLoan(tensor, input);
        beginLoan(index, tensor, false);
    });
}

Tensor Network::inputBuffer(const std::string& name, FunctionRef<Shape(const TensorInfo&)> shapeFor) {
    Tensor buffer;
    assignInput(name, [&](size_t index, const TensorInfo& input) {
        const DataType type = input.type == DataType::Undefined ? DataType::Float32 : input.type;
        const TensorSpec spec(type, shapeFor(input));
        checkInputShape(type, spec.shape, input);
        const auto loan = loans_.find(index);
        if (loan == loans_.end() || !loan->second.isOwnBuffer || inputTensors_[index].shape() != spec.shape) {
            checkMemory(spec.byteSize(), settings_.plan.memoryLimit);
            Tensor zeros = inputMemory_.take(type, spec.shape);
            std::fill_n(static_cast<std::byte*>(zeros.data()), zeros.byteSize(), std::byte{});
            beginLoan(index, zeros, true);
        }
        buffer = inputTensors_[index];
    });
    return buffer;
}

void Network::setDeviceInput(const std::string& name, const DeviceTensor& tensor) {
    assignInput(name, [&](size_t index, const TensorInfo& input) {
        inputViews_[index] = deviceLink().borrowInput(index, tensor, input);
        inputTensors_[index] = {};
        loans_.erase(index);
    });
}

void Network::forwardWith(std::span<const NamedTensor> inputs, std::span<const std::string> names,
                          std::vector<Tensor>& outputs) {
    const Claim use = claim();
    const auto isGiven = [&](size_t optional) {
        return std::ranges::count(inputs, optionalInputs_[optional].name, &NamedTensor::first) > 0;
    };
    if (!std::ranges::all_of(overridden_, isGiven)) {
        const Lock held = lock();
        overridden_.clear();
        arePlansStale_ = true;
    }
    unsetInputs();
    try {
        for (const NamedTensor& given : inputs) {
            lendInput(given.first, [&](const TensorInfo& input) {
                return conformInput(given.second, input, {&inputMemory_, &copyingThreads()});
            });
        }
        forward(names, outputs);
    } catch (...) {
        unsetInputs();
        throw;
    }
    unsetInputs();
}

void Network::unsetInputs() {
    std::ranges::fill(inputTensors_, Tensor());
    std::ranges::fill(inputViews_, TensorView());
    loans_.clear();
}

void Network::storeInput(size_t index, const Tensor& tensor) {
    const auto loan = loans_.find(index);
    if (loan == loans_.end()) return copyInput(index, tensor, inputTensors_[index]);
    copyInput(index, tensor, loan->second.copy);
    inputTensors_[index] = std::move(loan->second.copy);
    loans_.erase(loan);
}

void Network::shareInput(size_t index, const Tensor& result) {
    inputTensors_[index] = result;
    inputViews_[index] = TensorView(inputTensors_[index]);
    loans_.erase(index);
}

std::map<std::string, Tensor> Network::copyInputs() const {
    std::map<std::string, Tensor> copies;
    for (size_t k = 0; k < inputViews().size(); ++k) {
        const TensorInfo& input = k < inputs_.size() ? inputs_[k] : optionalInputs_[overridden_[k - inputs_.size()]];
        if (inputTensors_[k].type() != DataType::Undefined && inputViews_[k].present()) {
            copies[input.name] = inputTensors_[k].clone();
        } else if (inputViews_[k].device != nullptr) {
            failUnsupported("the input '{}' is on the GPU, where it can't be copied: use forwardOnDevice", input.name);
        }
    }
    return copies;
}

void Network::beginLoan(size_t index, const Tensor& tensor, bool isOwnBuffer) {
    loans_[index].isOwnBuffer = isOwnBuffer;
    inputTensors_[index] = tensor;
    inputViews_[index] = TensorView(tensor);
}

void Network::readLoans() {
    for (auto& [index, loan] : loans_) {
        const Tensor& lent = inputTensors_[index];
        if (settings_.plan.device == nullptr && isFollowedBySlack(lent)) {
            inputViews_[index] = TensorView(lent);
        } else {
            copyInput(index, lent, loan.copy);
        }
    }
}

void Network::copyInput(size_t index, const Tensor& tensor, Tensor& copy) {
    if (settings_.plan.device != nullptr) {
        copy = deviceLink().pinInput(index, tensor.type(), tensor.shape());
    } else {
        inputMemory_.recycle(copy, tensor.type(), tensor.shape());
    }
    kernels::copyBytes(tensor.data(), copy.data(), tensor.byteSize(), copyingThreads());
    inputViews_[index] = TensorView(copy);
}

ThreadPool& Network::copyingThreads() const { return settings_.pool ? *settings_.pool : ThreadPool::serial(); }

}  // namespace gyre::engine
