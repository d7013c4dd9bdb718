#pragma once

#include "kernels/window_axis.hpp"

namespace gyre::kernels {

/// The first output after `output` whose window has other taps inside the input, or the number of outputs.
inline int64_t endOfSameTaps(const WindowAxis& axis, int64_t output) {
    const IndexRange taps = axis.tapsInside(output);
    const IndexRange inputs{0, axis.input};
    return std::min(taps.first > 0 ? axis.outputsReading(taps.first - 1, inputs).first : axis.output,
                    taps.last > 0 ? axis.outputsReading(taps.last - 1, inputs).last : axis.output);
}

/// The positions from the first that these outputs read to the last, without the padding. It is never reversed.
inline IndexRange reachInside(const WindowAxis& axis, IndexRange outputs) {
    const IndexRange reach = axis.reach(outputs);
    return {std::clamp<int64_t>(reach.first, 0, axis.input), std::clamp<int64_t>(reach.last, 0, axis.input)};
}

/// One of the blocks of `size` that `total` is cut into. The last may be shorter.
inline IndexRange blockOf(int64_t index, int64_t size, int64_t total) {
    return {index * size, std::min(total, (index + 1) * size)};
}

}  // namespace gyre::kernels
