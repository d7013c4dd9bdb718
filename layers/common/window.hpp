#pragma once

// The sliding window of convolution and pooling, in any number of spatial axes.

#include "core/attributes.hpp"
#include "core/axes.hpp"
#include "kernels/window_axis.hpp"

#include <vector>

namespace gyre::engine {

using kernels::WindowAxis;

/// One entry for each spatial axis. Every position that a window reaches, padding included, is within ±2^62.
using Window = std::vector<WindowAxis>;

/// [batch, channels, the window's output sizes...]
Shape windowOutputShape(int64_t batch, int64_t channels, const Window& window);

/// The sizes of the axes after the first two.
Shape spatialSizes(const Shape& shape);

/// Changes a description by WindowAttributes to that of a convolution, which sums the channels of input 0 against this
/// axis of its weights.
void sumOverChannels(AxisMap& axes, size_t weightInput, size_t weightAxis);

enum class AutoPad { NotSet, Valid, SameUpper, SameLower };

/// kernel_shape, strides, pads and auto_pad, and the attributes that only some operators have. An empty list stands
/// for its default.
struct WindowAttributes {
    struct Has {
        bool dilations = true;
        bool ceilMode = false;
        /// output_padding and output_shape, of a transposed convolution.
        bool outputSizes = false;
    };

    WindowAttributes() = default;
    WindowAttributes(NodeReader& node, Has has);

    /// The window over an input with these spatial sizes. `kernel` holds the weights' spatial sizes, with which
    /// kernel_shape must agree.
    Window over(const Shape& input, const Shape& kernel) const;
    /// A pooling's window, for which kernel_shape is required. If the kernel is longer than the padded input by less
    /// than a stride, there is one window, cut to the input, as in ONNX Runtime.
    Window over(const Shape& input) const;

    /// For a transposed convolution, in which input i and tap t add to output i * stride + t * dilation - padBefore.
    /// padAfter is negative where the output is longer than the taps reach.
    Window transposedOver(const Shape& input, const Shape& kernel) const;

    /// Describes an operator that slides `window` over input 0, whose axes are [batch, channels, spatial...] like those
    /// of output 0. The channels pass through, and the padding is zeros.
    AxisMap describeAxes(const Window& window) const;
    AxisMap describeTransposedAxes(const Window& window) const;

    std::vector<int64_t> kernelShape;
    std::vector<int64_t> strides;
    std::vector<int64_t> dilations;
    /// All the axes' starts, then all their ends.
    std::vector<int64_t> pads;
    std::vector<int64_t> outputPadding;
    std::vector<int64_t> outputShape;
    AutoPad autoPad = AutoPad::NotSet;
    bool ceilMode = false;
};

}  // namespace gyre::engine
