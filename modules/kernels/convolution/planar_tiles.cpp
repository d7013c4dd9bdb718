#include "kernels/convolution/planar_tiles.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/planar_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

constexpr int kMostFilters = kHas32Registers ? 8 : 4;

/// The vectors of the widest tile for so many filters. Eight sums keep the multipliers busy.
constexpr int widestFor(int filters) {
    if (kLanes == 1) return 2;
    return filters == 1 ? 8 : filters == 2 || 2 * filters <= kMostFilters ? 4 : 3;
}

/// Computes the outputs from `first` on in tiles of kVectors, and leaves what is too short to narrower ones.
template <int kFilters, int kVectors>
HWY_NOINLINE void convolveTiles(const PlanarRun& run, int64_t filter, int64_t first) {
    const Floats d;
    const float* weights[kFilters];
    GYRE_UNROLLED for (int row = 0; row < kFilters; ++row) {
        weights[row] = run.weights + (filter + row) * run.filterStride;
    }
    for (; first + (kVectors - 1) * kLanes < run.length; first += kVectors * kLanes) {
        Tile<kFilters, kVectors> tile;
        tile.clear();
        const float* const source = run.source + first;
        for (const PlanarRun::Term& term : run.terms) {
            Vector values[kVectors];
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) values[v] =
                hn::LoadU(d, source + term.source + v * kLanes);
            GYRE_UNROLLED for (int row = 0; row < kFilters; ++row) {
                const Vector weight = hn::Set(d, weights[row][term.weight]);
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                    tile.sums[row][v] = hn::MulAdd(weight, values[v], tile.sums[row][v]);
                }
            }
        }
        GYRE_UNROLLED for (int row = 0; row < kFilters; ++row) {
            const Vector factor = hn::Set(d, run.scale ? run.scale[filter + row] : 1);
            const Vector shift = hn::Set(d, run.bias ? run.bias[filter + row] : 0);
            GYRE_UNROLLED for (Vector& sum : tile.sums[row]) sum = hn::MulAdd(sum, factor, shift);
        }
        tile.activate(run.activation);
        tile.store(run.result.from(filter, first), run.length - first);
    }
    if constexpr (kVectors > 1) {
        if (first < run.length) convolveTiles<kFilters, (kVectors + 1) / 2>(run, filter, first);
    }
}

template <int kFilters>
int64_t convolveFilters(const PlanarRun& run, int64_t filter) {
    convolveTiles<kFilters, widestFor(kFilters)>(run, filter, 0);
    return kFilters;
}

/// Calls visit(source, target) for each row.
template <typename Visit>
HWY_INLINE void forEachRow(const PlaneCopy copy, const Visit& visit) {
    for (int64_t plane = 0; plane < copy.planes; ++plane) {
        const float* source = copy.source + plane * copy.sourcePlaneStride;
        float* target = copy.target + plane * copy.targetPlaneStride;
        for (int64_t row = 0; row < copy.rows; ++row, source += copy.sourceRowStride, target += copy.targetRowStride) {
            visit(source, target);
        }
    }
}

#if HWY_TARGET != HWY_SCALAR
template <int kStep, class D>
void gatherVectors(D d, const PlaneCopy& copy) {
    const int64_t last = (copy.width - 1) / kLanes * kLanes;
    const auto inside = hn::FirstN(d, static_cast<size_t>(copy.width - last));
    // The second of the last two vectors is loaded only if it begins inside the row.
    const int64_t lastHalf = 2 * (copy.width - last) > kLanes ? kLanes : 0;
    const auto load = [d](const float* source, [[maybe_unused]] int64_t half) HWY_ATTR {
        if constexpr (kStep == 1) {
            return hn::LoadU(d, source);
        } else {
            return hn::ConcatEven(d, hn::LoadU(d, source + half), hn::LoadU(d, source));
        }
    };
    forEachRow(copy, [&](const float* source, float* target) HWY_ATTR {
        for (int64_t x = 0; x < last; x += kLanes) hn::StoreU(load(source + x * kStep, kLanes), d, target + x);
        hn::StoreU(hn::IfThenElseZero(inside, load(source + last * kStep, lastHalf)), d, target + last);
    });
}

template <int kPeriod, class D>
void interleaveVectors(D d, const PlaneCopy& copy, int64_t phaseStride) {
    const auto store = [=](const float* source, float* target) HWY_ATTR {
        const auto phase = [&](int64_t index) HWY_ATTR { return hn::LoadU(d, source + index * phaseStride); };
        if constexpr (kPeriod == 2) {
            hn::StoreInterleaved2(phase(0), phase(1), d, target);
        } else {
            hn::StoreInterleaved4(phase(0), phase(1), phase(2), phase(3), d, target);
        }
    };
    const int64_t width = copy.width;
    forEachRow(copy, [&](const float* source, float* target) HWY_ATTR {
        int64_t x = 0;
        for (; x + kPeriod * kLanes <= width; x += kPeriod * kLanes, source += kLanes) store(source, target + x);
        if (x == width) return;
        HWY_ALIGN float rest[kPeriod * kLanes];
        store(source, rest);
        for (int64_t k = 0; x + k < width; k += kLanes) storeUpTo(hn::Load(d, rest + k), target + x + k, width - x - k);
    });
}
#endif

}  // namespace

void convolvePlanarRun(const PlanarRun& run) {
    for (int64_t filter = 0, left = 0; (left = run.filters - filter) > 0;) {
        filter += left >= kMostFilters     ? convolveFilters<kMostFilters>(run, filter)
                  : left == 4 || left == 7 ? convolveFilters<4>(run, filter)
                  : left >= 3              ? convolveFilters<3>(run, filter)
                  : left == 2              ? convolveFilters<2>(run, filter)
                                           : convolveFilters<1>(run, filter);
    }
}

void gatherPlanarRows(const PlaneCopy& copy, int64_t step) {
#if HWY_TARGET != HWY_SCALAR
    if (step == 1) return gatherVectors<1>(Floats(), copy);
    if (step == 2) return gatherVectors<2>(Floats(), copy);
#endif
    forEachRow(copy, [step, width = copy.width](const float* source, float* target) HWY_ATTR {
        _Pragma("GCC unroll 4") for (int64_t x = 0; x < width; ++x) target[x] = source[x * step];
    });
}

void interleavePlanarRows(const PlaneCopy& copy, int64_t period, int64_t phaseStride) {
#if HWY_TARGET != HWY_SCALAR
    if (period == 2) return interleaveVectors<2>(Floats(), copy, phaseStride);
    if (period == 4) return interleaveVectors<4>(Floats(), copy, phaseStride);
#endif
    const int64_t width = copy.width;
    if (period == 1) {
        return forEachRow(copy, [width](const float* source, float* target) HWY_ATTR {
            for (int64_t x = 0; x < width; x += kLanes)
                storeUpTo(hn::LoadU(Floats(), source + x), target + x, width - x);
        });
    }
    forEachRow(copy, [=](const float* source, float* target) HWY_ATTR {
        for (int64_t phase = 0; phase < period; ++phase) {
            const float* own = source + phase * phaseStride;
            for (int64_t x = phase; x < width; x += period) target[x] = *own++;
        }
    });
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolvePlanarRun);
HWY_EXPORT(gatherPlanarRows);
HWY_EXPORT(interleavePlanarRows);

void convolveRun(const PlanarRun& run) { HWY_DYNAMIC_DISPATCH(convolvePlanarRun)(run); }

void gatherRows(const PlaneCopy& copy, int64_t step) { HWY_DYNAMIC_DISPATCH(gatherPlanarRows)(copy, step); }

void interleaveRows(const PlaneCopy& copy, int64_t period, int64_t phaseStride) {
    HWY_DYNAMIC_DISPATCH(interleavePlanarRows)(copy, period, phaseStride);
}

}  // namespace gyre::kernels
#endif
