#include "kernels/convolution/depthwise_tiles.hpp"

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
        target += targetStride;
    }

    template <int kStride, int kFirst, int kLast>
    HWY_INLINE void slide(const WindowAxis& axis, const float* input, const int64_t* offsets, int64_t step) {
        const float* const lines[3] = {input + offsets[kFirst], input + offsets[1], input + offsets[kLast]};
        int64_t offset = -step;
        const auto next = [&]() HWY_ATTR { return load<kFirst, kLast>(lines, offset += step); };
        const auto plus = [&](Vector sum, const Column& column, int x)
                              HWY_ATTR { return add<kFirst, kLast>(sum, column, x); };

        // `begun` has an output's first tap, and `almost` its first two.
        Vector begun = axis.padBefore == 0 ? plus(bias, next(), 0) : bias;
        const bool endsInPadding = axis.reach({0, axis.output}).last > axis.input;
        int64_t left = axis.output - (endsInPadding ? 1 : 0);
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
    int64_t targetStride;
    float* target;
};

template <int kStride, Kind kKind>
HWY_NOINLINE void convolveVector(const DepthwiseBlock& block, const Depthwise3x3& windows, int64_t channel, float low,
                                 float high) {
    const Floats d;
    const Epilogue& epilogue = block.epilogue;
    Slider<kKind> slider;
    GYRE_UNROLLED for (int tap = 0; tap < 9; ++tap) {
        slider.weights[tap] = hn::LoadU(d, block.weights + channel * 9 + tap * kLanes);
    }
    if (epilogue.scale) {
        const Vector scale = hn::LoadU(d, epilogue.scale + channel);
        GYRE_UNROLLED for (int tap = 0; tap < 9; ++tap) slider.weights[tap] = hn::Mul(slider.weights[tap], scale);
    }
    slider.bias = epilogue.bias ? hn::LoadU(d, epilogue.bias + channel) : hn::Zero(d);
    slider.low = low;
    slider.high = high;
    slider.targetStride = block.result.stride;
    slider.lanes = std::min(kLanes, block.channels - channel);
    const float* const input = block.input + channel;
    for (int64_t row = 0; row < block.rows; ++row) {
        const int64_t* const lines = windows.lines + row * windows.lineStep;
        slider.target = block.result.data + row * block.resultRowStride + channel;
        if (lines[0] == Depthwise3x3::kPadding) {
            slider.template slide<kStride, 1, 2>(windows.columns, input, lines, block.pixelStride);
        } else if (lines[2] == Depthwise3x3::kPadding) {
            slider.template slide<kStride, 0, 1>(windows.columns, input, lines, block.pixelStride);
        } else {
            slider.template slide<kStride, 0, 2>(windows.columns, input, lines, block.pixelStride);
        }
    }
}

}  // namespace

void convolve3x3(const DepthwiseBlock& block, const Depthwise3x3& windows) {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const engine::Activation& activation = block.epilogue.activation;
    const float low = activation.kind == Kind::Clip ? activation.alpha : activation.kind == Kind::Relu ? 0 : -kInfinity;
    const float high = activation.kind == Kind::Clip ? activation.beta : kInfinity;
    const bool isStrided = windows.columns.stride == 2;
    const auto convolve = activation.kind == Kind::HardSwish
                              ? (isStrided ? convolveVector<2, Kind::HardSwish> : convolveVector<1, Kind::HardSwish>)
                              : (isStrided ? convolveVector<2, Kind::Clip> : convolveVector<1, Kind::Clip>);
    for (int64_t channel = 0; channel < block.channels; channel += kLanes) convolve(block, windows, channel, low, high);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolve3x3);

void convolveBlock(const DepthwiseBlock& block, const Depthwise3x3& windows) {
    HWY_DYNAMIC_DISPATCH(convolve3x3)(block, windows);
}

}  // namespace gyre::kernels
#endif
