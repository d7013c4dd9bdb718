#include "layers/convolution/conv_attributes.hpp"

namespace gyre::engine {
namespace {

/// Axis k of the result is axis order[k] of a tensor of rank 4.
TensorSpec permuted(const TensorSpec& spec, const std::array<size_t, 4>& order) {
    TensorSpec result = spec;
    for (size_t axis = 0; axis < order.size(); ++axis) {
        result.shape[axis] = spec.shape[order[axis]];
        result.strides[axis] = spec.strides[order[axis]];
    }
    return result;
}

}  // namespace

ConvAttributes::ConvAttributes(NodeReader& node, ConvOperator which)
    : op(which), window(node, {.outputSizes = which == ConvOperator::ConvTranspose}), group(node.integer("group", 1)) {
    if (group < 1) failModel("group is {}, expected at least 1", group);
    if (op != ConvOperator::Conv2D) return;
    dataFormat = node.choice<DataFormat>("data_format", {"NCHW", "NHWC"});
    weightOrder = node.choice<WeightOrder>("weight_format", {"OIHW", "HWIO", "OHWI"});
}

TensorSpec ConvAttributes::asChannelsFirst(const TensorSpec& image) const {
    return dataFormat == DataFormat::NCHW ? image : permuted(image, {0, 3, 1, 2});
}

TensorSpec ConvAttributes::inDataFormat(const TensorSpec& channelsFirst) const {
    return dataFormat == DataFormat::NCHW ? channelsFirst : permuted(channelsFirst, {0, 2, 3, 1});
}

TensorSpec ConvAttributes::asOnnxWeights(const TensorSpec& weights) const {
    if (weightOrder == WeightOrder::OIHW) return weights;
    return weightOrder == WeightOrder::HWIO ? permuted(weights, {3, 2, 0, 1}) : permuted(weights, {0, 3, 1, 2});
}

kernels::ConvolutionShape ConvAttributes::describe(const TensorSpec& x, const TensorSpec& w) const {
    if (op == ConvOperator::Conv2D && x.rank() != 4) failInput("X is {}, expected rank 4", x.shape);
    if (x.rank() < 3) failInput("X is {}, expected [batch, channels, spatial...] of rank 3 or more", x.shape);
    if (w.rank() != x.rank()) failInput("W is {}, expected rank {} like X, which is {}", w.shape, x.rank(), x.shape);
    const TensorSpec image = asChannelsFirst(x);
    const Shape weights = asOnnxWeights(w).shape;
    const bool transposed = op == ConvOperator::ConvTranspose;

    const int64_t channels = image.shape[1];
    if (channels % group != 0)
        failInput("X is {}, whose {} channels are no multiple of group {}", x.shape, channels, group);
    const int64_t expected = transposed ? weights[0] : checkedMultiply(weights[1], group);
    if (channels != expected) {
        failInput("X is {} with {} channels, expected {} channels for W {} and group {}", x.shape, channels, expected,
                  w.shape, group);
    }
    const int64_t filters = transposed ? checkedMultiply(weights[1], group) : weights[0];
    if (filters % group != 0)
        failInput("W is {}, whose {} output channels are no multiple of group {}", w.shape, filters, group);

    const Shape sizes = spatialSizes(image.shape);
    const Shape kernel = spatialSizes(weights);
    return {.batch = image.shape[0],
            .channels = channels,
            .filters = filters,
            .groups = group,
            .axes = transposed ? window.transposedOver(sizes, kernel) : window.over(sizes, kernel),
            .batchStride = image.strides[0],
            .channelStride = image.strides[1],
            .axisStrides = {image.strides.begin() + 2, image.strides.end()},
            .transposed = transposed,
            .tapsInnermost = weightOrder == WeightOrder::OIHW};
}

AxisMap ConvAttributes::describeAxes(const TensorSpec& x, const TensorSpec& w) const {
    const bool transposed = op == ConvOperator::ConvTranspose;
    const Window slides = describe(x, w).axes;
    AxisMap axes = transposed ? window.describeTransposedAxes(slides) : window.describeAxes(slides);
    constexpr size_t kChannelAxisByOrder[] = {1, 2, 3};
    sumOverChannels(axes, 1, transposed ? 0 : kChannelAxisByOrder[static_cast<size_t>(weightOrder)]);
    if (dataFormat == DataFormat::NCHW) return axes;
    for (Labels* labels : {axes.inputs.data(), axes.outputs.data()}) {
        std::rotate(labels->begin() + 1, labels->begin() + 2, labels->end());
    }
    for (SlidingWindow& slide : axes.windows) --slide.axis;
    return axes;
}

void ConvAttributes::expectOnePerFilter(const Inputs& in, size_t index, int64_t filters) const {
    if (!in.has(index)) return;
    if (op != ConvOperator::Conv2D) return in.expect(index, {filters}, "[output channels]");
    if (in[index].rank() > 2 || in[index].total() != filters) {
        failInput("{} is {}, expected {} values in at most 2 axes", in.name(index), in[index].shape, filters);
    }
}

MatrixLayout ConvAttributes::weightLayout(const kernels::ConvolutionShape& shape,
                                          kernels::ConvolutionMethod method) const {
    const bool isDepthwise = method == kernels::ConvolutionMethod::Depthwise;
    const int64_t count = isDepthwise ? 1 : shape.groups;
    const int64_t columns = shape.filters / count;
    const int64_t depth = shape.depth();
    if (method == kernels::ConvolutionMethod::Planar) {
        // A matrix of one column is packed without gaps.
        if (weightOrder == WeightOrder::HWIO) return {depth, shape.filters, 1, 1, shape.filters, 1};
        return {depth * shape.filters, 1, 1, 1};
    }
    const bool isNarrow = isDepthwise || method == kernels::ConvolutionMethod::LeanWinograd;
    if (op == ConvOperator::ConvTranspose && !isDepthwise) {
        const int64_t taps = shape.taps();
        return {shape.groupChannels(), columns * taps, columns, taps, count, depth * columns, taps, 1};
    }
    if (weightOrder == WeightOrder::HWIO) return {depth, shape.filters, columns, 1, count, columns, 1, 0, isNarrow};
    return {depth, 1, columns, depth, count, depth * columns, 1, 0, isNarrow};
}

}  // namespace gyre::engine
