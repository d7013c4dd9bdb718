#include "kernels/blend.hpp"

#include "kernels/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/blend.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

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

/// The vector of outputs from x on, in each row. `pick` gives one tap's pixels.
template <int64_t TapCount, typename Pick>
HWY_INLINE void filterVector(Rows source, const PlaneFilter& filter, int64_t x, Result target, int64_t rows,
                             const Pick& pick) {
    const Floats d;
    const int64_t taps = TapCount != 0 ? TapCount : filter.taps;
    source.data += filter.firsts[x];
    for (int64_t row = 0; row < rows; ++row) {
        const float* const pixels = source.from(row, 0).data;
        Vector sum = pick(pixels);
        if (filter.weights) {
            sum = hn::Mul(sum, hn::LoadU(d, filter.weights + x));
            for (int64_t tap = 1; tap < taps; ++tap) {
                sum = hn::MulAdd(pick(pixels + tap), hn::LoadU(d, filter.weights + tap * filter.outputs + x), sum);
            }
        }
        storeUpTo(sum, target.from(row, x).data, filter.outputs - x);
    }
}

/// Unless the row shrinks greatly or runs backwards, a vector of outputs finds each tap in a few vectors of pixels.
template <int64_t TapCount>
void filterPlanesAny(Rows source, const PlaneFilter filter, Result target, int64_t rows) {
    constexpr int32_t kFurthestPlace = 8 * kLanes;
    const Floats d;
    const hn::RebindToSigned<Floats> integers;
    for (int64_t x = 0; x < filter.outputs; x += kLanes) {
        const auto places = hn::Sub(hn::LoadU(integers, filter.firsts + x), hn::Set(integers, filter.firsts[x]));
        const auto order = hn::IndicesFromVec(d, hn::And(places, hn::Set(integers, kLanes - 1)));
        const auto lookUp = [&](const float* pixels)
                                HWY_ATTR { return hn::TableLookupLanes(hn::LoadU(d, pixels), order); };
        const int32_t last = filter.firsts[x + kLanes - 1] - filter.firsts[x];
        const auto isOutside = hn::Or(hn::Lt(places, hn::Zero(integers)), hn::Gt(places, hn::Set(integers, last)));
        if (last >= kFurthestPlace || !hn::AllFalse(integers, isOutside)) {
            filterVector<TapCount>(source, filter, x, target, rows,
                                   [&](const float* pixels) HWY_ATTR { return hn::GatherIndex(d, pixels, places); });
        } else if (last < kLanes) {
            filterVector<TapCount>(source, filter, x, target, rows, lookUp);
        } else {
            filterVector<TapCount>(source, filter, x, target, rows, [&](const float* pixels) HWY_ATTR {
                Vector picked = lookUp(pixels);
                for (int32_t first = kLanes; first <= last; first += kLanes) {
                    const auto isEarlier = hn::RebindMask(d, hn::Lt(places, hn::Set(integers, first)));
                    picked = hn::IfThenElse(isEarlier, picked, lookUp(pixels + first));
                }
                return picked;
            });
        }
    }
}

void filterPlanes(Rows source, const PlaneFilter& filter, Result target, int64_t rows) {
    (filter.taps == 2 ? filterPlanesAny<2> : filterPlanesAny<0>)(source, filter, target, rows);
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
HWY_EXPORT(filterPlanes);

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

void filterRows(Rows source, const PlaneFilter& filter, Result target, int64_t rows) {
    HWY_DYNAMIC_DISPATCH(filterPlanes)(source, filter, target, rows);
}

}  // namespace gyre::kernels
#endif
