// A tile of sums in registers, and its way to memory. Include it after <hwy/foreach_target.h>.

#if defined(GYRE_KERNELS_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_TILE_INL
#undef GYRE_KERNELS_TILE_INL
#else
#define GYRE_KERNELS_TILE_INL
#endif

#include "kernels/epilogue.hpp"
#include "kernels/math-inl.hpp"

#include <hwy/highway.h>

#ifndef GYRE_UNROLLED
/// Before a loop over registers: an array of vectors stays out of memory only if every index is a constant.
#define GYRE_UNROLLED _Pragma("GCC unroll 64")
#endif

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

/// Stores the first `count` lanes, or all if there are fewer.
HWY_INLINE void storeUpTo(Vector value, float* target, int64_t count) {
    const Floats d;
    if (HWY_LIKELY(count >= kLanes)) {
        hn::StoreU(value, d, target);
    } else if constexpr (HWY_TARGET == HWY_AVX2) {
        hn::BlendedStore(value, hn::FirstN(d, static_cast<size_t>(count)), d, target);
    } else {
        storeFirst(value, d, target, static_cast<size_t>(count));
    }
}

template <int kRows, int kVectors>
struct Tile {
    HWY_INLINE void clear() {
        GYRE_UNROLLED for (auto& row : sums) { GYRE_UNROLLED for (Vector& sum : row) sum = hn::Zero(Floats()); }
    }

    HWY_INLINE void load(Rows source) {
        GYRE_UNROLLED for (auto& row : sums) {
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) row[v] = hn::LoadU(Floats(), source.data + v * kLanes);
            source.data += source.stride;
        }
    }

    /// Adds to the first `rows` rows.
    HWY_INLINE void add(Rows source, int64_t rows = kRows) {
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            if (row == rows) break;
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                sums[row][v] = hn::Add(sums[row][v], hn::LoadU(Floats(), source.data + v * kLanes));
            }
            source.data += source.stride;
        }
    }

    /// `bias` may be null.
    HWY_INLINE void scaleAndShift(const float* scale, const float* bias) {
        const Floats d;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
            const Vector factor = hn::LoadU(d, scale + v * kLanes);
            const Vector shift = bias ? hn::LoadU(d, bias + v * kLanes) : hn::Zero(d);
            GYRE_UNROLLED for (auto& row : sums) row[v] = hn::MulAdd(row[v], factor, shift);
        }
    }

    /// One of SplitEpilogue::quick's activations.
    HWY_INLINE void activate(const engine::Activation& activation) {
        using enum engine::Activation::Kind;
        if (activation.kind == Identity) return;
        if (activation.kind == Relu) return activateAs<Relu>(0, 0);
        if (activation.kind == Clip) return activateAs<Clip>(activation.alpha, activation.beta);
        activateAs<HardSwish>(0, 0);
    }

    template <engine::Activation::Kind kind>
    HWY_INLINE void activateAs(float alpha, float beta) {
        GYRE_UNROLLED for (auto& row : sums) {
            GYRE_UNROLLED for (Vector& sum : row) sum = math::activateAs<kind>(Floats(), sum, alpha, beta);
        }
    }

    /// `columns` reaches into the last vector, or beyond it.
    HWY_INLINE void store(Result target, int64_t columns, int64_t rows = kRows) const {
        if (columns >= kVectors * kLanes) return storeRows(target, kLanes, rows);
        storeRows(target, std::min(kLanes - 1, columns - (kVectors - 1) * kLanes), rows);
    }

    HWY_INLINE void storeRows(Result target, int64_t lastLanes, int64_t rows) const {
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            if (row == rows) break;
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                storeUpTo(sums[row][v], target.data + v * kLanes, v + 1 < kVectors ? kLanes : lastLanes);
            }
            target.data += target.stride;
        }
    }

    Vector sums[kRows][kVectors];
};

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
