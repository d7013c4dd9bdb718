#include "kernels/convolution/depthwise_tiles.hpp"

#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/depthwise_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using Source = DepthwiseWindows::Source;
using Segment = DepthwiseWindows::Segment;

/// The sums of a sliding tile, up to seven weights and a pixel fill the registers.
constexpr int kLongTile = kHas32Registers ? 14 : kLanes > 1 ? 8 : 2;
constexpr int kMiddleTile = kHas32Registers ? 10 : kLongTile;
constexpr int kShortTile = kLongTile / 2;
constexpr int kPlainTile = kLanes > 1 ? 8 : 2;

/// A tile of outputs: `count` of a segment's, from its output `first` on, in one row.
struct Place {
    const DepthwiseBlock& block;
    const DepthwiseWindows& windows;
    std::span<const Source> sources;
    const Segment& segment;
    int64_t row;
    int64_t first;
    int64_t count;
};

/// Each tap loads its own pixels. A short tile repeats its last output.
template <int kTile>
class PlainWindows {
public:
    static constexpr int kOutputs = kTile;

    explicit PlainWindows(const Place& place) : place_(place) {
        GYRE_UNROLLED for (int k = 0; k < kTile; ++k) {
            offsets_[k] = std::min<int64_t>(k, place.count - 1) * place.windows.advance * place.block.pixelStride;
        }
    }

    HWY_INLINE void accumulate(Tile<kTile, 1>& tile, const float* input, const float* weights) const {
        const Floats d;
        const DepthwiseWindows& windows = place_.windows;
        const Segment& segment = place_.segment;
        if (segment.taps == 0) return;
        const int64_t start = (segment.start + place_.first * windows.advance) * place_.block.pixelStride;
        const int64_t pixelStep = windows.dilation * place_.block.pixelStride;
        for (const Source& source : place_.sources) {
            const float* pixel = input + (source.offset + start);
            const float* tap = weights + (source.firstTap + segment.firstTap) * kLanes;
            for (int64_t left = segment.taps; left > 0; --left, pixel += pixelStep, tap += windows.tapStep * kLanes) {
                const Vector weight = hn::LoadU(d, tap);
                GYRE_UNROLLED for (int k = 0; k < kTile; ++k) {
                    tile.sums[k][0] = hn::MulAdd(hn::LoadU(d, pixel + offsets_[k]), weight, tile.sums[k][0]);
                }
            }
        }
    }

private:
    const Place& place_;
    int64_t offsets_[kTile];
};

/// The kernel's rows are taken a few taps at a time. Those weights stay in registers, and each pixel is loaded once.
template <int kTile, int kStride>
class SlidingWindows {
public:
    static constexpr int kOutputs = kTile;

    explicit SlidingWindows(const Place& place)
        : place_(place),
          start_(place.segment.start + place.first * place.windows.advance),
          inside_{place.segment.firstInside - place.first * kStride,
                  std::min(place.segment.lastInside - place.first * kStride,
                           (place.count - 1) * kStride + place.segment.taps)},
          taps_{std::max<int64_t>(inside_.first - (place.count - 1) * kStride, 0),
                std::min(inside_.last, place.segment.taps)} {}

    HWY_INLINE void accumulate(Tile<kTile, 1>& tile, const float* input, const float* weights) const {
        int64_t tap = taps_.first;
        if constexpr (kStride == 1) {
            for (; tap + 7 <= taps_.last; tap += 7) addTaps<7>(tile, input, weights, tap);
        }
        for (; tap + 5 <= taps_.last; tap += 5) addTaps<5>(tile, input, weights, tap);
        if (tap + 3 <= taps_.last) {
            addTaps<3>(tile, input, weights, tap);
            tap += 3;
        }
        for (; tap < taps_.last; ++tap) addTaps<1>(tile, input, weights, tap);
    }

private:
    template <int kTaps>
    HWY_INLINE void addTaps(Tile<kTile, 1>& tile, const float* input, const float* weights, int64_t firstTap) const {
        constexpr int64_t kReach = (kTile - 1) * kStride + kTaps;
        static_assert(kReach < 32);
        const Floats d;
        const DepthwiseWindows& windows = place_.windows;
        const int64_t first = std::clamp<int64_t>(inside_.first - firstTap, 0, kReach);
        const int64_t last = std::clamp(inside_.last - firstTap, first, kReach);
        const uint32_t isInside = (uint32_t{1} << last) - (uint32_t{1} << first);
        const int64_t pixelStep = windows.dilation * place_.block.pixelStride;
        const int64_t start = start_ * place_.block.pixelStride + (firstTap + first) * pixelStep;
        const int64_t tapStride = windows.tapStep * kLanes;
        weights += place_.segment.firstTap * kLanes + firstTap * tapStride;
        for (const Source& source : place_.sources) {
            Vector factors[kTaps];
            GYRE_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
                factors[tap] = hn::LoadU(d, weights + source.firstTap * kLanes + tap * tapStride);
            }
            const float* pixel = input + (source.offset + start);
            GYRE_UNROLLED for (int position = 0; position < kReach; ++position) {
                if (HWY_UNLIKELY((isInside >> position & 1) == 0)) continue;
                const Vector value = hn::LoadU(d, pixel);
                pixel += pixelStep;
                GYRE_UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
                    const int output = (position - tap) / kStride;
                    if (position < tap || (position - tap) % kStride != 0 || output >= kTile) continue;
                    tile.sums[output][0] = hn::MulAdd(value, factors[tap], tile.sums[output][0]);
                }
            }
        }
    }

    const Place& place_;
    int64_t start_;
    /// The pixels that exist, in dilations from the tile's first, and the taps that read any of them.
    IndexRange inside_;
    IndexRange taps_;
};

template <typename Windows>
HWY_NOINLINE void convolveTile(const Place& place) {
    const DepthwiseBlock& block = place.block;
    const Epilogue& epilogue = block.epilogue;
    const Windows windows(place);
    const int64_t step = place.windows.outputStep;
    const int64_t column = place.segment.output + place.first * step;
    float* const result = block.result.from(column, place.row * block.resultRowStride).data;
    for (int64_t channel = 0; channel < block.channels; channel += kLanes) {
        Tile<Windows::kOutputs, 1> tile;
        epilogue.bias && !epilogue.scale ? tile.load({epilogue.bias + channel, 0}) : tile.clear();
        windows.accumulate(tile, block.input + channel, block.weights + channel * block.taps);
        if (epilogue.scale) {
            tile.scaleAndShift(epilogue.scale + channel, epilogue.bias ? epilogue.bias + channel : nullptr);
        }
        if (epilogue.residual.data) {
            const Rows residual = epilogue.residual.from(column, place.row * block.residualRowStride + channel);
            tile.add({residual.data, residual.stride * step}, place.count);
        }
        tile.activate(epilogue.activation);
        tile.store({result + channel, block.result.stride * step}, block.channels - channel, place.count);
    }
}

/// A short tile waits for its own sums, so the last two tiles of a segment share what is left.
template <int kStride>
void slideOver(Place& place) {
    for (int64_t left = place.segment.count; left > 0; left -= place.count, place.first += place.count) {
        const int64_t wanted = left > kLongTile && left < 2 * kLongTile ? (left + 1) / 2 : left;
        if (wanted > kMiddleTile) {
            place.count = std::min<int64_t>(left, kLongTile);
            convolveTile<SlidingWindows<kLongTile, kStride>>(place);
        } else if (wanted > kShortTile) {
            place.count = std::min<int64_t>(left, kMiddleTile);
            convolveTile<SlidingWindows<kMiddleTile, kStride>>(place);
        } else {
            place.count = std::min<int64_t>(left, kShortTile);
            convolveTile<SlidingWindows<kShortTile, kStride>>(place);
        }
    }
}

void stepOver(Place& place) {
    for (int64_t left = place.segment.count; left > 0; left -= kPlainTile, place.first += kPlainTile) {
        place.count = std::min<int64_t>(left, kPlainTile);
        left > kPlainTile / 2 ? convolveTile<PlainWindows<kPlainTile>>(place)
                              : convolveTile<PlainWindows<kPlainTile / 2>>(place);
    }
}

}  // namespace

void convolveSegments(const DepthwiseBlock& block, const DepthwiseWindows& windows) {
    const auto convolve = !windows.slides                       ? stepOver
                          : windows.advance == windows.dilation ? slideOver<1>
                                                                : slideOver<2>;
    for (int64_t row = 0; row < block.rows; ++row) {
        const std::span sources(windows.sources + windows.sourceStarts[row],
                                windows.sources + windows.sourceStarts[row + 1]);
        for (const Segment& segment : windows.segments) {
            Place place{block, windows, sources, segment, row, 0, 0};
            convolve(place);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolveSegments);

void convolveBlock(const DepthwiseBlock& block, const DepthwiseWindows& windows) {
    HWY_DYNAMIC_DISPATCH(convolveSegments)(block, windows);
}

}  // namespace gyre::kernels
#endif
