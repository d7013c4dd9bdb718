#include "layers/gradient/flipped_convolution.hpp"

#include "kernels/copy.hpp"
#include "kernels/gradient/matrices.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using kernels::ConvolutionShape;
using kernels::WindowAxis;
using kernels::gradient::Scratch;

WindowAxis flipped(WindowAxis axis) {
    std::swap(axis.input, axis.output);
    axis.padBefore = axis.span() - 1 - axis.padBefore;
    axis.padAfter = axis.reach({0, axis.output}).last - axis.input;
    return axis;
}

ConvolutionShape flipped(const ConvolutionShape& forward) {
    ConvolutionShape shape{
        .batch = forward.batch, .channels = forward.filters, .filters = forward.channels, .groups = forward.groups};
    Shape sizes{shape.batch, shape.channels};
    for (const WindowAxis& axis : forward.axes) {
        shape.axes.push_back(flipped(axis));
        sizes.push_back(axis.output);
    }
    const Strides strides = channelsLastStrides(sizes);
    shape.batchStride = strides[0];
    shape.axisStrides.assign(strides.begin() + 2, strides.end());
    shape.simplify();
    return shape;
}

}  // namespace

struct FlippedConvolution::Memory {
    Memory(const FlippedConvolution& owner, Scratch& scratch)
        : weights(scratch.take<float>(owner.groups_ * owner.groupShape_.total())),
          packed(scratch.take<float>(static_cast<int64_t>(owner.weightLayout_.packedBytes() / sizeof(float)))),
          prepared(scratch.take<float>(owner.kernel_->preparedFloats())),
          ofKernel(scratch.take<float>(checkedMultiply(owner.kernel_->scratchFloats(), owner.threads_))) {}

    float* weights;
    float* packed;
    float* prepared;
    float* ofKernel;
};

bool FlippedConvolution::suits(const ConvolutionShape& forward) {
    const auto fits = [](const WindowAxis& axis) {
        return axis.stride == 1 && flipped(axis).padBefore >= 0 && flipped(axis).padAfter >= 0;
    };
    return forward.multiplications() > 0 && forward.inputPixels() > 0 && std::ranges::all_of(forward.axes, fits);
}

FlippedConvolution::FlippedConvolution(const ConvolutionShape& forward, ConvAttributes attributes,
                                       const Settings& settings)
    : groupShape_{forward.groupChannels(), forward.groupFilters()},
      groups_(forward.groups),
      threads_(settings.threads) {
    for (const WindowAxis& axis : forward.axes) groupShape_.push_back(axis.kernel);
    const ConvolutionShape shape = flipped(forward);
    const kernels::ConvolutionOptions options{
        .threads = threads_, .allowWinograd = !settings.saveMemory, .allowDenseOutput = false};
    const kernels::ConvolutionMethod method = kernels::methodCosts(shape, options).front().method;
    attributes.weightOrder = WeightOrder::OIHW;
    weightLayout_ = attributes.weightLayout(shape, method);
    kernel_ = kernels::ConvolutionKernel::create(method, shape, options);
}

size_t FlippedConvolution::scratchBytes() const {
    Scratch scratch;
    const Memory measured(*this, scratch);
    return scratch.bytes();
}

void FlippedConvolution::run(const kernels::gradient::ConvolutionGradients& operands, void* buffer,
                             ThreadPool& pool) const {
    Scratch scratch(buffer);
    const Memory memory(*this, scratch);

    Strides strides = operands.weightStrides;
    std::swap(strides[0], strides[1]);
    const auto* lastTaps = static_cast<const float*>(operands.w);
    for (size_t axis = 2; axis < strides.size(); ++axis) {
        lastTaps += (groupShape_[axis] - 1) * strides[axis];
        strides[axis] = -strides[axis];
    }
    const kernels::StridedCopy flip(sizeof(float), groupShape_, strides, denseStrides(groupShape_));
    for (int64_t group = 0; group < groups_; ++group) {
        flip.run(lastTaps + group * groupShape_[1] * strides[1], memory.weights + group * groupShape_.total(), pool);
    }

    const kernels::Panels panels = weightLayout_.pack(memory.weights, memory.packed, pool);
    kernel_->prepare(panels, memory.prepared);
    kernel_->run(static_cast<const float*>(operands.dY), {panels, memory.prepared}, static_cast<float*>(operands.dX),
                 memory.ofKernel, pool);
}

}  // namespace gyre::engine
