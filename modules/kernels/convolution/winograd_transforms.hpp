#pragma once

// Winograd's F(4x4, 3x3) turns a 3x3 convolution of a 6x6 tile into 36 products of single numbers, one at each
// "point". Vectors run across the channels or the filters.

#include "kernels/epilogue.hpp"
#include "kernels/window_axis.hpp"

#include <array>

namespace gyre::kernels::winograd {

inline constexpr int kOutputs = 4;
inline constexpr int kInputs = 6;
inline constexpr int kPoints = kInputs * kInputs;

struct InputTile {
    /// In row-major order. Padding points to zeros.
    std::array<const float*, kPoints> pixels;
    /// Of the tile's outputs that lie inside the image.
    int rows = kOutputs;
    int columns = kOutputs;
};

/// Sums of squares over channels: of the whole tile, and of four pixels of which each window holds at least one.
struct TileEnergy {
    void operator+=(const TileEnergy& other) {
        total += other.total;
        for (size_t k = 0; k < anchors.size(); ++k) anchors[k] += other.anchors[k];
    }

    float total = 0;
    std::array<float, 4> anchors{};
};

/// Point p of the k-th of these channels goes to target[p * pointStride + k], in whole vectors. Returns the energy of
/// those channels.
TileEnergy transformInput(const InputTile& tile, IndexRange channels, float* target, int64_t pointStride);

/// Each pixel's sum of squares.
std::array<float, kPoints> pixelEnergies(const InputTile& tile, int64_t channels);

/// Some channels of a panel of weights that is `width` floats wide. Tap t of channel c is the row at
/// c * channelStride + t * tapStride, and its point p goes to the row at p * pointStride + c * width.
struct WeightBlock {
    const float* data;
    int64_t channels;
    int64_t width;
    int64_t channelStride;
    int64_t tapStride;
};
void transformWeights(const WeightBlock& weights, float* target, int64_t pointStride);

/// The products at all the points for a group of tiles, a chunk of channels and one vector of filters. The weights are
/// transformed in registers as they are used.
struct LeanProduct {
    static constexpr int kTiles = 4;
    /// So many channels' weights stay in the first cache while the six rows of points read them.
    static constexpr int kChannels = 32;
    static constexpr int kInputFloats = kPoints * kTiles * kChannels;

    /// [points, kTiles, kChannels]. The next product's should follow it.
    const float* inputs;
    /// [channels, taps, one vector], for up to kChannels channels.
    const float* weights;
    int64_t channels;
    /// [points, kTiles, one vector], which it adds to.
    float* sums;

    /// As in PanelProduct.
    const void* upcoming;
    int64_t upcomingBytes;
};
void multiply(const LeanProduct& product);

/// The part of a tile that lies inside the output, for some of the filters.
struct OutputTile {
    int64_t rows;
    int64_t columns;
    int64_t filters;
    /// The image's pixels from one row of the tile to the next, and from one column to the next.
    int64_t rowPixels;
    int64_t columnPixels;
    Result result;
    /// A SplitEpilogue's quick part, with an alpha of 1.
    Epilogue epilogue;
};
void transformOutput(const float* sums, int64_t pointStride, const OutputTile& tile);

}  // namespace gyre::kernels::winograd
