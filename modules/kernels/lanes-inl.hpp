// Loops over runs of floats, and folds across a vector's lanes, for sources that Highway compiles once for each
// target. Include it after <hwy/foreach_target.h>.

#if defined(GYRE_KERNELS_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_LANES_INL
#undef GYRE_KERNELS_LANES_INL
#else
#define GYRE_KERNELS_LANES_INL
#endif

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE::lanes {

using Floats = hn::Vec<hn::ScalableTag<float>>;

inline constexpr hn::ScalableTag<float> kTag;
inline constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(kTag));

HWY_INLINE Floats all(float value) { return hn::Set(kTag, value); }

/// The place of a whole vector in a run.
struct Whole {
    HWY_INLINE Floats load(const float* run) const { return hn::LoadU(kTag, run + offset); }
    HWY_INLINE void store(Floats values, float* run) const { hn::StoreU(values, kTag, run + offset); }
    HWY_INLINE Floats padded(Floats values, float /*padding*/) const { return values; }

    int64_t offset;
};

/// The place of a run's last, partial vector. The run must be followed by readable slack, whose lanes load as zeros:
/// left as they are they might be subnormal, which is slow.
struct Part {
    HWY_INLINE Floats load(const float* run) const { return padded(hn::LoadU(kTag, run + offset), 0); }
    HWY_INLINE void store(Floats values, float* run) const { storeFirst(values, kTag, run + offset, count); }
    HWY_INLINE Floats padded(Floats values, float padding) const {
        return hn::IfThenElse(hn::FirstN(kTag, count), values, all(padding));
    }

    int64_t offset;
    size_t count;
};

/// Calls `visit` with the Whole or Part of each vector of [first, last).
template <typename Visit>
HWY_INLINE void forEach(int64_t first, int64_t last, const Visit& visit) {
    for (; first + kCount <= last; first += kCount) visit(Whole{first});
    if (first < last) visit(Part{first, static_cast<size_t>(last - first)});
}

/// Rows shorter than this are faster a vector of rows at a time, with each lane gathering from its own.
inline constexpr int64_t kShortestRowAlone = kCount / 2 + 1;

/// Where each lane's row begins.
HWY_INLINE auto rowStarts(int64_t size) {
    const hn::RebindToSigned<hn::ScalableTag<float>> integers;
    return hn::Mul(hn::Iota(integers, 0), hn::Set(integers, static_cast<int32_t>(size)));
}

/// Both keep a NaN of either operand.
HWY_INLINE Floats larger(Floats x, Floats y) { return hn::IfThenElse(hn::Eq(y, y), math::atLeast(x, y), y); }
HWY_INLINE Floats smaller(Floats x, Floats y) { return hn::IfThenElse(hn::Eq(y, y), math::atMost(x, y), y); }

HWY_INLINE float sumOf(Floats values) { return hn::GetLane(hn::SumOfLanes(kTag, values)); }

/// Folds a run into one vector, as `total = merge(total, term(place))`, in four chains so that none waits.
template <typename Term, typename Merge>
HWY_INLINE Floats fold(int64_t count, float identity, const Term& term, const Merge& merge) {
    Floats total = all(identity);
    int64_t done = 0;
    if (count >= 4 * kCount) {
        Floats second = total;
        Floats third = total;
        Floats fourth = total;
        for (; done + 4 * kCount <= count; done += 4 * kCount) {
            total = merge(total, term(Whole{done}));
            second = merge(second, term(Whole{done + kCount}));
            third = merge(third, term(Whole{done + 2 * kCount}));
            fourth = merge(fourth, term(Whole{done + 3 * kCount}));
        }
        total = merge(merge(total, second), merge(third, fourth));
    }
    forEach(done, count, [&](auto at) HWY_ATTR { total = merge(total, at.padded(term(at), identity)); });
    return total;
}

template <typename Term>
HWY_INLINE float sum(int64_t count, const Term& term) {
    return sumOf(fold(count, 0, term, [](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); }));
}

}  // namespace gyre::kernels::HWY_NAMESPACE::lanes
HWY_AFTER_NAMESPACE();

#endif
