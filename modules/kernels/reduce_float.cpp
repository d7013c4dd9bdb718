// Reductions of float32, along rows and down columns.

#include "kernels/reduce.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce_float.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

template <Reducer reducer>
struct Fold {
    static constexpr float kInfinity = std::numeric_limits<float>::infinity();
    static constexpr float kIdentity = reducer == Reducer::Max       ? -kInfinity
                                       : reducer == Reducer::Min     ? kInfinity
                                       : reducer == Reducer::Product ? 1
                                                                     : 0;

    template <typename V>
    static HWY_INLINE V term(V x) {
        if constexpr (reducer == Reducer::AbsSum) return hn::Abs(x);
        if constexpr (reducer == Reducer::SquareSum) return hn::Mul(x, x);
        return x;
    }

    static HWY_INLINE Floats merge(Floats x, Floats y) {
        if constexpr (reducer == Reducer::Max) return lanes::larger(x, y);
        if constexpr (reducer == Reducer::Min) return lanes::smaller(x, y);
        if constexpr (reducer == Reducer::Product) return hn::Mul(x, y);
        return hn::Add(x, y);
    }

    static HWY_INLINE float across(Floats x) {
        if constexpr (kIdentity == 0) return lanes::sumOf(x);
        if constexpr (kIdentity == 1) {
            HWY_ALIGN float factors[kCount];
            hn::Store(x, kTag, factors);
            return std::accumulate(factors, factors + kCount, 1.0F, std::multiplies());
        }
        if (!hn::AllTrue(kTag, hn::Eq(x, x))) return std::numeric_limits<float>::quiet_NaN();
        return hn::GetLane(reducer == Reducer::Max ? hn::MaxOfLanes(kTag, x) : hn::MinOfLanes(kTag, x));
    }
};

template <typename F>
void foldRows(const float* x, int64_t rows, int64_t size, float* totals) {
    int64_t row = 0;
    for (; size < lanes::kShortestRowAlone && row + kCount <= rows; row += kCount) {
        Floats total = lanes::all(F::kIdentity);
        for (int64_t k = 0; k < size; ++k) {
            total = F::merge(total, F::term(hn::GatherIndex(kTag, x + row * size + k, lanes::rowStarts(size))));
        }
        hn::StoreU(total, kTag, totals + row);
    }
    for (; row < rows; ++row) {
        const auto term = [values = x + row * size](auto at) HWY_ATTR { return F::term(at.load(values)); };
        totals[row] = F::across(
            lanes::fold(size, F::kIdentity, term, [](Floats a, Floats b) HWY_ATTR { return F::merge(a, b); }));
    }
}

/// Keeps four chains of additions going: by four vectors of columns, or else by four rows.
template <typename F>
void foldColumns(const float* x, int64_t rows, int64_t stride, int64_t columns, float* totals) {
    const Floats identity = lanes::all(F::kIdentity);
    int64_t first = 0;
    for (; first + 4 * kCount <= columns; first += 4 * kCount) {
        Floats total[4] = {identity, identity, identity, identity};
        for (int64_t row = 0; row < rows; ++row) {
            const float* values = x + row * stride + first;
            for (int k = 0; k < 4; ++k) total[k] = F::merge(total[k], F::term(hn::LoadU(kTag, values + k * kCount)));
        }
        for (int k = 0; k < 4; ++k) hn::StoreU(total[k], kTag, totals + first + k * kCount);
    }
    lanes::forEach(first, columns, [&](auto at) HWY_ATTR {
        Floats total[4] = {identity, identity, identity, identity};
        int64_t row = 0;
        for (; row + 4 <= rows; row += 4) {
            for (int k = 0; k < 4; ++k) total[k] = F::merge(total[k], F::term(at.load(x + (row + k) * stride)));
        }
        for (; row < rows; ++row) total[0] = F::merge(total[0], F::term(at.load(x + row * stride)));
        at.store(F::merge(F::merge(total[0], total[1]), F::merge(total[2], total[3])), totals);
    });
}

template <Reducer reducer>
void foldSlabs(const Reduction::Slabs& slabs, const float* x, float* totals) {
    const int64_t size = slabs.size;
    const int64_t inner = slabs.inner;
    if (inner == 1) return foldRows<Fold<reducer>>(x, slabs.outer, size, totals);
    for (int64_t slab = 0; slab < slabs.outer; ++slab) {
        foldColumns<Fold<reducer>>(x + slab * size * inner, size, inner, slabs.columns, totals + slab * inner);
    }
}

/// The powers are taken relative to the maximum, unless that is infinite and so is the result.
void foldLogSumExp(const Reduction::Slabs& slabs, const float* x, float* totals) {
    const int64_t size = slabs.size;
    const int64_t inner = slabs.inner;
    const auto shiftFor = [](Floats largest) HWY_ATTR { return hn::IfThenElseZero(hn::IsFinite(largest), largest); };
    const auto finish = [](Floats sum, Floats shift) HWY_ATTR { return hn::Add(math::log(kTag, sum), shift); };
    foldSlabs<Reducer::Max>(slabs, x, totals);
    for (int64_t slab = 0; slab < slabs.outer; ++slab, x += size * inner, totals += inner) {
        if (inner == 1) {
            const Floats shift = shiftFor(lanes::all(*totals));
            const float sum =
                lanes::sum(size, [&](auto at) HWY_ATTR { return math::exp(kTag, hn::Sub(at.load(x), shift)); });
            *totals = hn::GetLane(finish(lanes::all(sum), shift));
            continue;
        }
        lanes::forEach(0, slabs.columns, [&](auto at) HWY_ATTR {
            const Floats shift = shiftFor(at.load(totals));
            Floats sum = lanes::all(0);
            for (int64_t row = 0; row < size; ++row)
                sum = hn::Add(sum, math::exp(kTag, hn::Sub(at.load(x + row * inner), shift)));
            at.store(finish(sum, shift), totals);
        });
    }
}

void reduceFloats(const ReduceRule& rule, const Reduction::Slabs& slabs, const void* source, void* target) {
    using enum Reducer;
    static constexpr std::array kFolds = {foldSlabs<Sum>, foldSlabs<AbsSum>,  foldSlabs<SquareSum>, foldSlabs<Max>,
                                          foldSlabs<Min>, foldSlabs<Product>, foldLogSumExp};
    kFolds[static_cast<size_t>(rule.reducer)](slabs, static_cast<const float*>(source), static_cast<float*>(target));
}

}  // namespace

Reduction::Kernel findFloatReductionKernel() { return reduceFloats; }

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(findFloatReductionKernel);

Reduction::Kernel floatReductionKernel() { return HWY_DYNAMIC_DISPATCH(findFloatReductionKernel)(); }

}  // namespace gyre::kernels
#endif
