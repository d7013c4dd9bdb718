#include "kernels/convolution/winograd_guard.hpp"

#include "kernels/convolution/methods.hpp"
#include "kernels/gemm_tiles.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::kernels::winograd {
namespace {

constexpr int kTaps = 3;

/// The most that a tile's energy may exceed a window's. The rounding error grows as the root of this ratio, which is 4
/// in an even tile, so it stays within 8 times the usual error. On photographs, no tile of a trained ResNet-18,
/// ResNet-50 or PP-OCR detector reached 64.
constexpr float kMostEnergyRatio = 256;

}  // namespace

bool isEven(const InputTile& tile, const TileEnergy& energy, int64_t channels) {
    // A finite energy also means that no value is large enough to overflow in the transforms.
    if (!std::isfinite(energy.total)) return false;
    const float least = energy.total / kMostEnergyRatio;
    // In a tile at the image's corner one pixel may lie in all the windows. An outlier there would drown the outputs
    // that give it a small weight, so each window is judged without its largest pixel.
    const bool sharesPixels = tile.rows <= kTaps && tile.columns <= kTaps;
    if (!sharesPixels && std::ranges::min(energy.anchors) >= least) return true;

    const std::array<float, kPoints> pixels = pixelEnergies(tile, channels);
    for (int row = 0; row < tile.rows; ++row) {
        for (int column = 0; column < tile.columns; ++column) {
            float window = 0;
            float largest = 0;
            for (int tap = 0; tap < kTaps * kTaps; ++tap) {
                const float pixel = pixels[(row + tap / kTaps) * kInputs + column + tap % kTaps];
                window += pixel;
                largest = std::max(largest, pixel);
            }
            if (window - (sharesPixels ? largest : 0) < least) return false;
        }
    }
    return true;
}

bool hasExactWeights(const Panels& weights) {
    constexpr float kStepsPerUnit = 16;
    constexpr float kLargest = 64;
    return std::all_of(weights.data, weights.data + weights.size(), [](float weight) {
        const float steps = weight * kStepsPerUnit;
        return std::abs(weight) <= kLargest && steps == static_cast<float>(static_cast<int>(steps));
    });
}

DirectTiles::DirectTiles(const ConvolutionShape& shape)
    : channels_(shape.channels),
      rowPixels_(shape.axes[0].dilation * shape.axes[1].output),
      columnPixels_(shape.axes[1].dilation),
      patchFloats_(withSlack(kPoints * channels_)),
      sumStride_(engine::roundUp(shape.filters, kWidestPanel)),
      depthOffsets_(static_cast<size_t>(shape.depth())) {
    const int64_t channelStep = shape.channelStep();
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        int64_t* const offsets = depthOffsets_.data() + tap * shape.tapStep();
        const int64_t pixel = (tap / kTaps * kInputs + tap % kTaps) * channels_;
        for (int64_t channel = 0; channel < channels_; ++channel) offsets[channel * channelStep] = pixel + channel;
    }
}

void DirectTiles::run(const InputTile& tile, const Panels& weights, IndexRange panels, Result result,
                      const Epilogue& epilogue, float* scratch) const {
    for (int pixel = 0; pixel < kPoints; ++pixel)
        std::copy_n(tile.pixels[pixel], channels_, scratch + pixel * channels_);
    std::array<int64_t, kOutputs * kOutputs> windows;
    for (int k = 0; k < tile.rows * tile.columns; ++k) {
        windows[k] = (k / tile.columns * kInputs + k % tile.columns) * channels_;
    }
    const Result sums{scratch + patchFloats_, sumStride_};
    multiplyRows({scratch, windows.data(), int64_t{tile.rows} * tile.columns, depthOffsets_.data()}, weights, panels,
                 sums, {});

    const int64_t first = panels.first * weights.width;
    const int64_t filters = std::min(panels.last * weights.width, weights.columns) - first;
    for (int64_t row = 0; row < tile.rows; ++row) {
        Epilogue own = epilogue.from(row * rowPixels_, first);
        own.residual.stride *= columnPixels_;
        applyEpilogue(own, {sums.from(row * tile.columns, first).data, sums.stride},
                      {result.from(row * rowPixels_, first).data, result.stride * columnPixels_}, tile.columns,
                      filters);
    }
}

}  // namespace gyre::kernels::winograd
