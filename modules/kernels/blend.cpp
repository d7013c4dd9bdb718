#include "kernels/blend.hpp"

#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// target[k] = the sum over `count` taps of weightOf(t) * runOf(t)[k]. Up to `spare` more targets may be overwritten.
template <typename T, typename RunOf, typename WeightOf>
HWY_INLINE void sumRuns(int64_t count, RunOf runOf, WeightOf weightOf, T* target, int64_t length, int64_t spare) {
    const hn::CappedTag<T, 64 / sizeof(T)> d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    int64_t k = 0;
    for (; k + 2 * lanes <= length; k += 2 * lanes) {
        auto first = hn::Zero(d), second = hn::Zero(d);
        for (int64_t tap = 0; tap < count; ++tap) {
            const auto weight = hn::Set(d, weightOf(tap));
            first = hn::MulAdd(weight, hn::LoadU(d, runOf(tap) + k), first);
            second = hn::MulAdd(weight, hn::LoadU(d, runOf(tap) + k + lanes), second);
        }
        hn::StoreU(first, d, target + k);
        hn::StoreU(second, d, target + k + lanes);
    }
    for (; k < length; k += lanes) {
        auto sum = hn::Zero(d);
        for (int64_t tap = 0; tap < count; ++tap) {
            sum = hn::MulAdd(hn::Set(d, weightOf(tap)), hn::LoadU(d, runOf(tap) + k), sum);
        }
        if (k + lanes <= length + spare) {
            hn::StoreU(sum, d, target + k);
        } else {
            storeFirst(sum, d, target + k, static_cast<size_t>(length - k));
        }
    }
}

template <typename T>
void blendAny(const T* source, Taps<T> taps, T* target, int64_t length) {
    sumRuns(
        taps.count, [=](int64_t tap) { return source + taps.offsets[tap]; },
        [=](int64_t tap) { return taps.weights[tap]; }, target, length, 0);
}

/// TapCount is the filter's, or 0 for any.
template <int64_t TapCount, typename T>
void filterAny(const T* source, RowFilter<T> filter, T* target, int64_t channels) {
    const int64_t taps = TapCount != 0 ? TapCount : filter.taps;
    for (int64_t x = 0; x < filter.outputs; ++x, target += channels) {
        const T* first = source + filter.firsts[x] * channels;
        const auto weightOf = [=](int64_t tap) { return filter.weights[tap * filter.outputs + x]; };
        if (channels == 1) {
            T sum = 0;
            for (int64_t tap = 0; tap < taps; ++tap) sum += weightOf(tap) * first[tap];
            *target = sum;
        } else {
            sumRuns(
                taps, [=](int64_t tap) { return first + tap * channels; }, weightOf, target, channels,
                (filter.outputs - 1 - x) * channels);
        }
    }
}

void blendFloats(const float* source, const Taps<float>& taps, float* target, int64_t length) {
    blendAny(source, taps, target, length);
}

void filterFloats(const float* source, const RowFilter<float>& filter, float* target, int64_t channels) {
    if (filter.taps == 2) return filterAny<2>(source, filter, target, channels);
    filterAny<0>(source, filter, target, channels);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(blendFloats);
HWY_EXPORT(filterFloats);

void blend(const float* source, const Taps<float>& taps, float* target, int64_t length) {
    HWY_DYNAMIC_DISPATCH(blendFloats)(source, taps, target, length);
}

void blend(const double* source, const Taps<double>& taps, double* target, int64_t length) {
    HWY_STATIC_DISPATCH(blendAny)(source, taps, target, length);
}

void filterRow(const float* source, const RowFilter<float>& filter, float* target, int64_t channels) {
    HWY_DYNAMIC_DISPATCH(filterFloats)(source, filter, target, channels);
}

void filterRow(const double* source, const RowFilter<double>& filter, double* target, int64_t channels) {
    HWY_STATIC_DISPATCH(filterAny)<0>(source, filter, target, channels);
}

}  // namespace gyre::kernels
#endif
