#pragma once

// How the planar method cuts a convolution into blocks, and lays out a block's copy of the input.

#include "kernels/convolution/convolution.hpp"

#include <array>

namespace gyre::kernels {

/// How one axis lies in the planes. Position q stands for the `period` outputs from q * period on. Each of the `slots`
/// holds every `stride`-th input.
struct PlanarAxis {
    /// A tap adds to one phase of a position, and reads a slot that many places further on.
    struct Tap {
        int64_t phase;
        int64_t slot;
        int64_t shift;
    };

    PlanarAxis() = default;
    PlanarAxis(const WindowAxis& axis, int64_t inputStep, bool isTransposed);

    Tap tap(int64_t index) const;
    /// The input that a slot holds at that position.
    int64_t inputAt(int64_t slot, int64_t position) const {
        return origin + slot * window.dilation % stride + position * stride;
    }

    /// The places of a slot, counted from the first of these positions, that hold inputs and not padding.
    IndexRange inside(int64_t slot, IndexRange some) const;

    int64_t extent() const { return block + halo; }
    int64_t blocks() const { return engine::ceilDiv(positions, block); }
    /// Makes the blocks about equal, and no longer than `longest`.
    void limitBlock(double longest);

    WindowAxis window{};
    int64_t inputStride = 0;
    bool transposed = false;
    int64_t period = 1;
    int64_t stride = 1;
    int64_t slots = 1;
    int64_t origin = 0;
    /// The places that a block's taps read beyond its own positions.
    int64_t halo = 0;
    int64_t positions = 1;
    int64_t block = 1;
};

/// The sizes of a block, which are all that the model of cost needs.
struct PlanarBlocks {
    /// The filters of one run along the pixels.
    static constexpr int64_t kRunFilters = 8;
    /// Small images are taken several groups at a time, until their planes have this size.
    static constexpr int64_t kSmallestFloats = 4 * 1024;
    /// From so many on, the channels of a channels-last input are transposed in vectors. Whole cache lines are
    /// quickest.
    static constexpr int64_t kFewestTransposedChannels = 4;
    static constexpr int64_t kChannelsPerCacheLine = 16;

    explicit PlanarBlocks(const ConvolutionShape& shape);

    /// Of one channel's planes.
    double channelFloats() const;

    /// Planes, rows and columns.
    std::array<PlanarAxis, 3> axes{};
    int64_t groups = 1;
    /// Whether the input's own planes serve.
    bool readsInPlace = false;
};

}  // namespace gyre::kernels
