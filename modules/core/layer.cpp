#include "core/layer.hpp"

#include "core/axes.hpp"
#include "core/memory.hpp"

namespace gyre::engine {

Tensor DynamicArgs::allocate(DataType type, const Shape& shape) const {
    checkMemory(TensorSpec(type, shape).byteSize(), in.settings().memoryLimit);
    return TensorStorage::uninitialized(type, shape);
}

Layer::~Layer() = default;

std::vector<Tensor> Layer::forwardDynamic(const DynamicArgs& /*args*/) {
    failUnsupported("the layer says that its size depends on data, but has no forwardDynamic");
}

BackendChoice Layer::initCUDA(Device& /*device*/, const Inputs& /*in*/, const Outputs& /*out*/) {
    return {.declinedBecause = "the operator has no CUDA node"};
}

AxisMap Layer::describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const { return {}; }

std::optional<Recurrence> Layer::recurrence() const { return std::nullopt; }

void LayerWithoutForward::forward(const ForwardArgs& /*args*/) {
    failUnsupported("the layer asked for outputs that it can't compute");
}

}  // namespace gyre::engine
