#pragma once

#include "reference/positions.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {

/// A small sliding window with explicit padding, and an image that it fits.
struct RandomWindow {
    explicit RandomWindow(int64_t axes, bool roundsUp = false) : pads(2 * axes) {
        for (int64_t axis = 0; axis < axes; ++axis) {
            kernel.push_back(randomInt(1, 3));
            strides.push_back(randomInt(1, 3));
            dilations.push_back(randomChoice({1, 1, 2}));
            pads[axis] = randomInt(0, kernel[axis] - 1);
            pads[axes + axis] = randomInt(0, kernel[axis] - 1);
            const int64_t span = (kernel[axis] - 1) * dilations[axis] + 1;
            image.push_back(span + randomInt(0, axis + 1 == axes ? 18 / axes : 2));
            const int64_t room = image[axis] + pads[axis] + pads[axes + axis] - span;
            int64_t count = (room + (roundsUp ? strides[axis] - 1 : 0)) / strides[axis] + 1;
            if ((count - 1) * strides[axis] >= image[axis] + pads[axis] && roundsUp) --count;
            output.push_back(count);
        }
    }

    /// All but kernel_shape.
    Attributes attributes() const { return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}}; }

    /// [batch, channels, sizes...]
    static Shape shapeOf(int64_t batch, int64_t channels, Ints sizes) {
        sizes.insert(sizes.begin(), {batch, channels});
        return sizes;
    }

    /// The position that a tap of the output at [n, c, spatial...] reads.
    reference::Position sourceOf(reference::Position at, const reference::Position& tap) const {
        for (size_t k = 0; k < kernel.size(); ++k) at[k + 2] = at[k + 2] * strides[k] + tap[k] * dilations[k] - pads[k];
        return at;
    }

    Ints image, output, kernel, strides, dilations, pads;
};

}  // namespace gyre::test
