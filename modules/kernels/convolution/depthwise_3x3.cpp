#include "kernels/convolution/depthwise_3x3.hpp"

#include "kernels/simd_targets.hpp"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/depthwise_3x3.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using Kind = engine::Activation::Kind;

/// One vector of channels on its way along the rows. `kKind` is Clip or HardSwish.
template <Kind kKind>
struct Slider {
    /// Three vertical neighbours.
    struct Column {
        Vector values[3];
    };

    /// Lines kFirst to kLast of the three are inside the input.
    template <int kFirst, int kLast>
    HWY_INLINE Column load(const float* const (&lines)[3], int64_t offset) const {
        Column column;
        GYRE_UNROLLED for (int y = kFirst; y <= kLast; ++y) column.values[y] = hn::LoadU(Floats(), lines[y] + offset);
        return column;
    }

    template <int kFirst, int kLast>
    HWY_INLINE Vector add(Vector sum, const Column& column, int x) const {
        GYRE_UNROLLED for (int y = kFirst; y <= kLast; ++y) sum = hn::MulAdd(column.values[y], weights[3 * y + x], sum);
        return sum;
    }

    HWY_INLINE void emit(Vector sum) {
        const Floats d;
        sum = math::activateAs<kKind>(d, sum, low, high);
        if constexpr (HWY_TARGET == HWY_AVX3) {
            hn::BlendedStore(sum, hn::FirstN(d, static_cast<size_t>(lanes)), d, target);
        } else {
            storeUpTo(sum, target, lanes);
        }
        target += channels;
    }

    template <int kStride, int kFirst, int kLast>
    HWY_INLINE void slide(const DepthwiseBand& band, const float* const* sources, int64_t channel) {
        const float* const lines[3] = {sources[0], sources[1], sources[2]};
        const int64_t step = band.pixelStride;
        int64_t offset = channel - step;
        const auto next = [&]() HWY_ATTR { return load<kFirst, kLast>(lines, offset += step); };
        const auto plus = [&](Vector sum, const Column& column, int x)
                              HWY_ATTR { return add<kFirst, kLast>(sum, column, x); };

        // `begun` has an output's first tap, and `almost` its first two.
        Vector begun = band.axis.padBefore == 0 ? plus(bias, next(), 0) : bias;
        const bool endsInPadding = band.axis.reach({0, band.axis.output}).last > band.axis.input;
        int64_t left = band.axis.output - (endsInPadding ? 1 : 0);
        if constexpr (kStride == 1) {
            Column column = next();
            Vector almost = plus(begun, column, 1);
            begun = plus(bias, column, 0);
            _Pragma("GCC unroll 2") for (; left > 0; --left) {
                column = next();
                emit(plus(almost, column, 2));
                almost = plus(begun, column, 1);
                begun = plus(bias, column, 0);
            }
            if (endsInPadding) emit(almost);
        } else {
            for (; left > 0; --left) {
                const Vector almost = plus(begun, next(), 1);
                const Column column = next();
                emit(plus(almost, column, 2));
                begun = plus(bias, column, 0);
            }
            if (endsInPadding) emit(plus(begun, next(), 1));
        }
    }

    Vector weights[9];
    Vector bias;
    float low;
    float high;
    int64_t lanes;
    int64_t channels;
    float* target;
};

template <int kStride, Kind kKind>
HWY_NOINLINE void convolveVector(const DepthwiseBand& band, Rows weights, int64_t channel, float low, float high) {
    const Floats d;
    const Epilogue& epilogue = band.epilogue;
    Slider<kKind> slider;
    GYRE_UNROLLED for (int tap = 0; tap < 9; ++tap) slider.weights[tap] =
        hn::LoadU(d, weights.data + tap * weights.stride);
    if (epilogue.scale) {
        const Vector scale = hn::LoadU(d, epilogue.scale + channel);
        GYRE_UNROLLED for (int tap = 0; tap < 9; ++tap) slider.weights[tap] = hn::Mul(slider.weights[tap], scale);
    }
    slider.bias = epilogue.bias ? hn::LoadU(d, epilogue.bias + channel) : hn::Zero(d);
    slider.low = low;
    slider.high = high;
    slider.channels = band.weights.columns;
    slider.lanes = std::min(kLanes, slider.channels - channel);
    slider.target = band.result + channel;
    for (int64_t row = 0; row < band.rows; ++row) {
        const float* const* const lines = band.lines + row * band.lineStep;
        if (lines[0] == nullptr) {
            slider.template slide<kStride, 1, 2>(band, lines, channel);
        } else if (lines[2] == nullptr) {
            slider.template slide<kStride, 0, 1>(band, lines, channel);
        } else {
            slider.template slide<kStride, 0, 2>(band, lines, channel);
        }
    }
}

}  // namespace

void convolveBandVectors(const DepthwiseBand& band) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const engine::Activation& activation = band.epilogue.activation;
    const float low = activation.kind == Kind::Clip ? activation.alpha : activation.kind == Kind::Relu ? 0 : -kInfinity;
    const float high = activation.kind == Kind::Clip ? activation.beta : kInfinity;
    const auto convolve =
        activation.kind == Kind::HardSwish
            ? (band.axis.stride == 1 ? convolveVector<1, Kind::HardSwish> : convolveVector<2, Kind::HardSwish>)
            : (band.axis.stride == 1 ? convolveVector<1, Kind::Clip> : convolveVector<2, Kind::Clip>);
    const Panels& weights = band.weights;
    for (int64_t panel = 0, first = 0; first < weights.columns; ++panel, first += weights.width) {
        for (int64_t own = 0; own < weights.columnsOf(panel); own += kLanes) {
            convolve(band, {weights.panel(panel) + own, weights.rowStrideOf(panel)}, first + own, low, high);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolveBandVectors);

void convolveBand(const DepthwiseBand& band) { HWY_DYNAMIC_DISPATCH(convolveBandVectors)(band); }

}  // namespace gyre::kernels
#endif
