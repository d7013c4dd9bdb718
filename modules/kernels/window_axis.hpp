#pragma once

#include <algorithm>
#include <cstdint>

namespace gyre::kernels {

/// The indices [first, last).
struct IndexRange {
    int64_t size() const { return last - first; }
    /// One of `count` consecutive parts whose sizes differ by 1 at most.
    IndexRange part(int64_t index, int64_t count) const {
        if (count == 1) return *this;
        const int64_t least = size() / count;
        const int64_t larger = size() % count;
        return {first + index * least + std::min(index, larger),
                first + (index + 1) * least + std::min(index + 1, larger)};
    }

    int64_t first = 0;
    int64_t last = 0;
};

/// One spatial axis of a sliding window: tap t of output o reads input start(o) + t * dilation, or padding.
struct WindowAxis {
    /// The distance from the first tap to the last, both included.
    int64_t span() const { return (kernel - 1) * dilation + 1; }
    int64_t start(int64_t outputIndex) const { return outputIndex * stride - padBefore; }

    /// The taps of that output that fall inside the input. It may be empty, but is never reversed.
    IndexRange tapsInside(int64_t outputIndex) const {
        const auto tapsBefore = [&](int64_t position) {
            const int64_t distance = std::max<int64_t>(position - start(outputIndex), 0);
            return std::min(kernel, dilation == 1 ? distance : (distance + dilation - 1) / dilation);
        };
        return {tapsBefore(0), tapsBefore(input)};
    }

    /// The outputs for which that tap falls on one of these inputs. It may be empty, but is never reversed.
    IndexRange outputsReading(int64_t tap, IndexRange inputs) const {
        const auto outputsBefore = [&](int64_t position) {
            const int64_t distance = std::max<int64_t>(position + padBefore - tap * dilation, 0);
            return std::min(output, stride == 1 ? distance : (distance + stride - 1) / stride);
        };
        return {outputsBefore(inputs.first), outputsBefore(inputs.last)};
    }

    bool isIdentity() const { return kernel == 1 && stride == 1 && padBefore == 0 && input == output; }
    bool readsPadding() const { return padBefore > 0 || reach({0, output}).last > input; }

    /// The positions, padding included, from the first that these outputs read to the last.
    IndexRange reach(IndexRange outputs) const { return {start(outputs.first), start(outputs.last - 1) + span()}; }

    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padBefore = 0;
    /// As the model states it or auto_pad implies. With ceil_mode the last window may reach beyond it.
    int64_t padAfter = 0;
};

}  // namespace gyre::kernels
