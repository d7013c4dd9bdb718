#include "layers/common/window.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// No tensor is longer, and sums of a few such numbers can't overflow.
constexpr int64_t kLargestExtent = int64_t{1} << 48;

std::vector<int64_t> readList(NodeReader& node, std::string_view name, int64_t lowest) {
    std::vector<int64_t> values = node.ints(name);
    for (const int64_t value : values) {
        if (value < lowest) failModel("{} holds {}, expected at least {}", name, value, lowest);
        if (value > kLargestExtent) failModel("{} holds {}, expected at most 2^48", name, value);
    }
    return values;
}

void expectLength(const std::vector<int64_t>& values, std::string_view name, size_t perAxis, size_t axes) {
    if (values.empty() || values.size() == perAxis * axes) return;
    failInput("{} has {} values, expected {} for an input with {} spatial axes", name, values.size(), perAxis * axes,
              axes);
}

int64_t valueOr(const std::vector<int64_t>& values, size_t index, int64_t fallback) {
    return values.empty() ? fallback : values[index];
}

/// The length that `count` points cover when they are `step` apart.
int64_t extentOf(int64_t count, int64_t step, std::string_view what) {
    if (count - 1 > kLargestExtent / step) {
        failInput("{} of {} positions {} apart is too large, expected at most 2^48 in all", what, count, step);
    }
    return (count - 1) * step + 1;
}

/// Everything but the output sizes and automatic padding.
Window statedWindow(const WindowAttributes& attributes, const Shape& input, const Shape& kernel) {
    const size_t axes = input.size();
    expectLength(attributes.kernelShape, "kernel_shape", 1, axes);
    expectLength(attributes.strides, "strides", 1, axes);
    expectLength(attributes.dilations, "dilations", 1, axes);
    expectLength(attributes.pads, "pads", 2, axes);
    if (kernel.size() != axes) failInput("the kernel is {}, expected {} spatial axes", kernel, axes);
    if (!attributes.kernelShape.empty() && Shape(attributes.kernelShape) != kernel) {
        failInput("kernel_shape is {}, but the weights' kernel is {}", Shape(attributes.kernelShape), kernel);
    }
    Window window(axes);
    for (size_t index = 0; index < axes; ++index) {
        if (kernel[index] < 1) failInput("the kernel is {}, expected sizes of at least 1", kernel);
        window[index] = {.input = input[index],
                         .kernel = kernel[index],
                         .stride = valueOr(attributes.strides, index, 1),
                         .dilation = valueOr(attributes.dilations, index, 1),
                         .padBefore = valueOr(attributes.pads, index, 0),
                         .padAfter = valueOr(attributes.pads, axes + index, 0)};
        extentOf(kernel[index], window[index].dilation, "a kernel");
    }
    return window;
}

void sharePadding(WindowAxis& axis, int64_t total, bool oddOneLast) {
    const int64_t smallerHalf = total / 2;
    axis.padBefore = oddOneLast ? smallerHalf : total - smallerHalf;
    axis.padAfter = total - axis.padBefore;
}

bool isSame(AutoPad autoPad) { return autoPad == AutoPad::SameUpper || autoPad == AutoPad::SameLower; }

/// With `mayOverhang`, the first window may reach past the padded input by less than a stride.
Window slidingWindow(const WindowAttributes& attributes, const Shape& input, const Shape& kernel, bool mayOverhang) {
    Window window = statedWindow(attributes, input, kernel);
    for (size_t index = 0; index < window.size(); ++index) {
        WindowAxis& axis = window[index];
        if (isSame(attributes.autoPad)) {
            axis.output = ceilDiv(axis.input, axis.stride);
            const int64_t total = (axis.output - 1) * axis.stride + axis.span() - axis.input;
            sharePadding(axis, std::max<int64_t>(total, 0), attributes.autoPad == AutoPad::SameUpper);
            continue;
        }
        const int64_t padded = axis.input + axis.padBefore + axis.padAfter;
        const int64_t room = padded - axis.span() + (attributes.ceilMode ? axis.stride - 1 : 0);
        const bool overhangs = mayOverhang && axis.input > 0 && axis.span() - padded < axis.stride;
        if (room < 0 && !overhangs) {
            failInput("the kernel spans {} on spatial axis {}, but the input has only {} there, padding included",
                      axis.span(), index, padded);
        }
        axis.output = std::max<int64_t>(room, 0) / axis.stride + 1;
        if (attributes.ceilMode && axis.start(axis.output - 1) >= axis.input) --axis.output;
    }
    return window;
}

/// Spells out the padding of every axis, with these amounts for one of them.
NodeEdit withPadding(const Window& window, size_t index, int64_t before, int64_t after) {
    std::vector<int64_t> pads(2 * window.size());
    for (size_t k = 0; k < window.size(); ++k) {
        pads[k] = k == index ? before : window[k].padBefore;
        pads[window.size() + k] = std::max<int64_t>(k == index ? after : window[k].padAfter, 0);
    }
    return {{{"auto_pad", std::string("NOTSET")}, {"pads", std::move(pads)}}};
}

/// The labels of an operator with this window, where an axis that the window leaves alone passes through.
AxisMap labelsOf(const Window& window) {
    Labels labels = countedLabels(2 + window.size());
    for (size_t k = 0; k < window.size(); ++k) {
        if (!window[k].isIdentity()) labels[2 + k] = kMixed;
    }
    return {.inputs = {labels}, .outputs = {labels}};
}

}  // namespace

void sumOverChannels(AxisMap& axes, size_t weightInput, size_t weightAxis) {
    const auto channels = static_cast<int64_t>(axes.inputs[0].size());
    axes.inputs[0][1] = channels;
    axes.inputs.resize(weightInput + 1);
    axes.inputs[weightInput] = filledShape(weightAxis + 1, kMixed);
    axes.inputs[weightInput][weightAxis] = channels;
}

Shape windowOutputShape(int64_t batch, int64_t channels, const Window& window) {
    Shape shape{batch, channels};
    for (const WindowAxis& axis : window) shape.push_back(axis.output);
    return shape;
}

Shape spatialSizes(const Shape& shape) { return {shape.begin() + std::min<size_t>(2, shape.size()), shape.end()}; }

WindowAttributes::WindowAttributes(NodeReader& node, Has has)
    : kernelShape(readList(node, "kernel_shape", 1)),
      strides(readList(node, "strides", 1)),
      pads(readList(node, "pads", 0)) {
    // Some exporters write an empty auto_pad for the default.
    if (!node.text("auto_pad", "").empty()) {
        autoPad = node.choice<AutoPad>("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
    }
    if (has.dilations) dilations = readList(node, "dilations", 1);
    if (has.ceilMode) ceilMode = node.flag("ceil_mode");
    if (has.outputSizes) {
        outputPadding = readList(node, "output_padding", 0);
        outputShape = readList(node, "output_shape", 1);
    }
    if (autoPad != AutoPad::NotSet && std::any_of(pads.begin(), pads.end(), [](int64_t pad) { return pad != 0; })) {
        failModel("both pads and auto_pad are set, expected pads only with auto_pad NOTSET");
    }
}

Window WindowAttributes::over(const Shape& input) const {
    if (kernelShape.empty()) failModel("the attribute kernel_shape is required");
    expectLength(kernelShape, "kernel_shape", 1, input.size());
    return slidingWindow(*this, input, kernelShape, true);
}

Window WindowAttributes::over(const Shape& input, const Shape& kernel) const {
    return slidingWindow(*this, input, kernel, false);
}

Window WindowAttributes::transposedOver(const Shape& input, const Shape& kernel) const {
    Window window = statedWindow(*this, input, kernel);
    const size_t axes = window.size();
    expectLength(outputPadding, "output_padding", 1, axes);
    // Old exporters put the batch and the channels in output_shape too.
    const size_t skipped = outputShape.size() == axes + 2 ? 2 : 0;
    if (skipped == 0) expectLength(outputShape, "output_shape", 1, axes);

    for (size_t index = 0; index < axes; ++index) {
        WindowAxis& axis = window[index];
        if (axis.input < 1) failInput("the input's spatial sizes are {}, expected at least 1", input);
        const int64_t extra = valueOr(outputPadding, index, 0);
        if (extra >= std::max(axis.stride, axis.dilation)) {
            failModel("output_padding holds {}, expected less than the stride {} or the dilation {}", extra,
                      axis.stride, axis.dilation);
        }
        const int64_t whole = extentOf(axis.input, axis.stride, "an output") + axis.span() - 1 + extra;
        if (outputShape.empty() && !isSame(autoPad)) {
            axis.output = whole - axis.padBefore - axis.padAfter;
            if (axis.output < 1) {
                failInput("pads remove {} on spatial axis {}, but the output has only {} there",
                          axis.padBefore + axis.padAfter, index, whole);
            }
            continue;
        }
        axis.output = valueOr(outputShape, skipped + index, axis.input * axis.stride);
        sharePadding(axis, std::max<int64_t>(whole - axis.output, 0), autoPad == AutoPad::SameUpper);
        axis.padAfter = whole - axis.output - axis.padBefore;
    }
    return window;
}

AxisMap WindowAttributes::describeAxes(const Window& window) const {
    AxisMap axes = labelsOf(window);
    for (size_t k = 0; k < window.size(); ++k) {
        const WindowAxis& axis = window[k];
        if (axis.isIdentity()) continue;
        int64_t after = ceilMode ? std::min(axis.padAfter + axis.stride, axis.span()) - 1 : axis.padAfter;
        if (isSame(autoPad)) {
            // The padding depends on the remainder of the length by the stride. Its first part must not.
            WindowAxis least = axis;
            WindowAxis most = axis;
            sharePadding(least, std::max<int64_t>(axis.span() - axis.stride, 0), autoPad == AutoPad::SameUpper);
            sharePadding(most, axis.span() - 1, autoPad == AutoPad::SameUpper);
            if (least.padBefore != most.padBefore) continue;
            after = most.padAfter;
        }
        axes.windows.push_back({.axis = 2 + k,
                                .span = axis.span(),
                                .stride = axis.stride,
                                .padBefore = axis.padBefore,
                                .padAfter = after,
                                .unpadded = withPadding(window, k, 0, 0)});
    }
    return axes;
}

// Before cropping, outputs [i * stride, (i + 1) * stride) take input i and the `overlap` inputs before it.
AxisMap WindowAttributes::describeTransposedAxes(const Window& window) const {
    if (!outputShape.empty()) return {.inputs = {{0, 1}}, .outputs = {{0, 1}}};
    AxisMap axes = labelsOf(window);
    for (size_t k = 0; k < window.size(); ++k) {
        const WindowAxis& axis = window[k];
        if (axis.isIdentity()) continue;
        const int64_t overlap = (axis.span() - 1) / axis.stride;
        const int64_t tail = axis.padBefore + axis.output - axis.input * axis.stride;
        const int64_t after = ceilDiv(std::max<int64_t>(tail, 0), axis.stride);
        NodeEdit edit = withPadding(window, k, overlap * axis.stride, axis.span() - axis.stride);
        std::vector<int64_t> extras(window.size());
        for (size_t other = 0; other < window.size(); ++other) {
            extras[other] = other == k
                                ? std::max<int64_t>(axis.stride - axis.span(), 0)
                                : valueOr(outputPadding, other, 0) - std::min<int64_t>(window[other].padAfter, 0);
        }
        edit.attributes.push_back({"output_padding", std::move(extras)});
        axes.windows.push_back({.axis = 2 + k,
                                .span = overlap + 1,
                                .padBefore = overlap,
                                .padAfter = after,
                                .upsampling = axis.stride,
                                .cropBefore = axis.padBefore,
                                .cropAfter = after * axis.stride - tail,
                                .unpadded = std::move(edit)});
    }
    return axes;
}

}  // namespace gyre::engine
