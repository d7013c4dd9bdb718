#include "kernels/convolution/depthwise_line.hpp"

#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/depthwise_line.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTile = DepthwiseLine::kTile;
using Sums = Tile<kTile, 1>;

/// One tile of outputs, for one vector of channels.
struct Place {
    /// The position that the first output's first tap reads.
    int64_t start;
    int64_t count;
    int64_t channel;
    const float* weights;
    int64_t weightStride;
};

/// For any window: each tap loads its own inputs.
struct AnyWindow {
    HWY_INLINE void operator()(Sums& tile, const DepthwiseLine& line, const Place& place) const {
        const Floats d;
        for (const DepthwiseLine::Source& source : line.sources) {
            for (int64_t tap = 0; tap < line.axis.kernel; ++tap) {
                const Vector weight =
                    hn::LoadU(d, place.weights + (source.firstTap + tap * line.tapStep) * place.weightStride);
                int64_t position = place.start + tap * line.axis.dilation;
                GYRE_UNROLLED for (auto& sum : tile.sums) {
                    if (static_cast<uint64_t>(position) < static_cast<uint64_t>(line.axis.input)) {
                        const float* const pixel = source.pixels + position * line.pixelStride;
                        sum[0] = hn::MulAdd(hn::LoadU(d, pixel + place.channel), weight, sum[0]);
                    }
                    position += line.axis.stride;
                }
            }
        }
    }
};

/// For a window without gaps: each input is loaded once, for all the outputs that read it.
template <int kKernel, int kStride, bool kAtEdge>
struct FixedWindow {
    static constexpr int kReach = (kTile - 1) * kStride + kKernel;

    HWY_INLINE void operator()(Sums& tile, const DepthwiseLine& line, const Place& place) const {
        const Floats d;
        const int64_t pixelStride = line.pixelStride;
        const int64_t tapStride = line.tapStep * place.weightStride;
        for (const DepthwiseLine::Source& source : line.sources) {
            Vector weights[kKernel];
            const float* const firstWeight = place.weights + source.firstTap * place.weightStride;
            GYRE_UNROLLED for (int tap = 0; tap < kKernel; ++tap) weights[tap] =
                hn::LoadU(d, firstWeight + tap * tapStride);
            const float* pixel = source.pixels + firstInside * pixelStride + place.channel;
            GYRE_UNROLLED for (int position = 0; position < kReach; ++position) {
                if (kAtEdge && (inside >> position & 1) == 0) continue;
                const Vector value = hn::LoadU(d, pixel);
                pixel += pixelStride;
                GYRE_UNROLLED for (int tap = 0; tap < kKernel; ++tap) {
                    const int output = (position - tap) / kStride;
                    if (position < tap || (position - tap) % kStride != 0 || output >= kTile) continue;
                    tile.sums[output][0] = hn::MulAdd(value, weights[tap], tile.sums[output][0]);
                }
            }
        }
    }

    int64_t firstInside;
    /// A bit for each position of the tile's reach.
    uint32_t inside;
};

template <bool kMayBePartial, typename Window>
HWY_INLINE void convolveChannels(const DepthwiseLine& line, int64_t output, const Window& window) {
    const Panels& weights = line.weights;
    const Epilogue& epilogue = line.epilogue;
    const int64_t count = kMayBePartial ? std::min<int64_t>(kTile, line.outputs.last - output) : kTile;
    Place place{.start = line.axis.start(output), .count = count, .channel = 0, .weights = nullptr, .weightStride = 0};
    for (int64_t panel = 0; place.channel < weights.columns; ++panel) {
        place.weights = weights.panel(panel);
        place.weightStride = weights.rowStrideOf(panel);
        const int64_t end = place.channel + weights.columnsOf(panel);
        for (; place.channel < end; place.channel += kLanes, place.weights += kLanes) {
            const int64_t channel = place.channel;
            Sums tile;
            epilogue.bias && !epilogue.scale ? tile.load({epilogue.bias + channel, 0}) : tile.clear();
            window(tile, line, place);
            if (epilogue.scale)
                tile.scaleAndShift(epilogue.scale + channel, epilogue.bias ? epilogue.bias + channel : nullptr);
            if (epilogue.residual.data) tile.add(epilogue.residual.from(output, channel), count);
            tile.activate(epilogue.activation);
            tile.store(line.result.from(output, channel), end - channel, count);
        }
    }
}

void convolveAnyWindow(const DepthwiseLine& line) {
    for (int64_t output = line.outputs.first; output < line.outputs.last; output += kTile) {
        convolveChannels<true>(line, output, AnyWindow());
    }
}

template <int kKernel, int kStride>
void convolveFixedWindow(const DepthwiseLine& line) {
    constexpr int64_t kReach = FixedWindow<kKernel, kStride, false>::kReach;
    for (int64_t output = line.outputs.first; output < line.outputs.last; output += kTile) {
        const int64_t start = line.axis.start(output);
        if (start >= 0 && start + kReach <= line.axis.input && output + kTile <= line.outputs.last) {
            convolveChannels<false>(line, output, FixedWindow<kKernel, kStride, false>{start, 0});
            continue;
        }
        const int64_t first = std::clamp<int64_t>(-start, 0, kReach);
        const int64_t last = std::clamp(line.axis.input - start, first, kReach);
        const uint32_t inside = (uint32_t{1} << last) - (uint32_t{1} << first);
        convolveChannels<true>(line, output, FixedWindow<kKernel, kStride, true>{inside ? start + first : 0, inside});
    }
}

}  // namespace

void convolveLineTiles(const DepthwiseLine& line) {
    if constexpr (kLanes > 1) {
        const auto is = [&](int kernel, int stride) {
            return line.axis.kernel == kernel && line.axis.stride == stride && line.axis.dilation == 1;
        };
        if (is(3, 1)) return convolveFixedWindow<3, 1>(line);
        if (is(3, 2)) return convolveFixedWindow<3, 2>(line);
        if (is(5, 1)) return convolveFixedWindow<5, 1>(line);
        if (is(5, 2)) return convolveFixedWindow<5, 2>(line);
        if (is(7, 1)) return convolveFixedWindow<7, 1>(line);
    }
    convolveAnyWindow(line);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolveLineTiles);

void convolveLine(const DepthwiseLine& line) { HWY_DYNAMIC_DISPATCH(convolveLineTiles)(line); }

}  // namespace gyre::kernels
#endif
