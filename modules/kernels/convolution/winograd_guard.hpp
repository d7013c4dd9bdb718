#pragma once

// Winograd's transforms mix all 36 pixels of a tile, and they cancel out of the outputs only to rounding. So a NaN, an
// infinity or an outlier would reach outputs whose windows don't hold it, and a window of zeros wouldn't give zero.
// This file tells which tiles and weights must be convolved directly, and does that.

#include "kernels/convolution/convolution.hpp"
#include "kernels/convolution/winograd_transforms.hpp"

namespace gyre::kernels::winograd {

/// Whether the rounding error of each of the tile's outputs stays small beside the values in the output's own window.
/// `energy` is what transformInput found, added up over all the channels.
bool isEven(const InputTile& tile, const TileEnergy& energy, int64_t channels);

/// Whether all the weights are small multiples of 1/16, as in a box, Sobel or binomial filter. On masks and whole
/// numbers, direct sums of such weights are exact, and users compare them exactly. Trained weights fail at once.
bool hasExactWeights(const Panels& weights);

/// Convolves single tiles as matrix products.
class DirectTiles {
public:
    explicit DirectTiles(const ConvolutionShape& shape);

    /// A multiple of 16.
    int64_t scratchFloats() const { return patchFloats_ + kOutputs * kOutputs * sumStride_; }

    /// Computes the filters of `panels`. `result` and `epilogue` start at the tile's first output and at filter 0.
    void run(const InputTile& tile, const Panels& weights, IndexRange panels, Result result, const Epilogue& epilogue,
             float* scratch) const;

private:
    int64_t channels_;
    /// As in OutputTile.
    int64_t rowPixels_;
    int64_t columnPixels_;
    int64_t patchFloats_;
    int64_t sumStride_;
    /// Where each row of the weights finds its input, in a dense copy of the tile.
    std::vector<int64_t> depthOffsets_;
};

}  // namespace gyre::kernels::winograd
