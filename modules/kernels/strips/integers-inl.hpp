// Reads strips of integers, a vector of columns at a time. Include it after <hwy/foreach_target.h>.

#if defined(GYRE_KERNELS_STRIPS_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_STRIPS_INTEGERS_INL
#undef GYRE_KERNELS_STRIPS_INTEGERS_INL
#else
#define GYRE_KERNELS_STRIPS_INTEGERS_INL
#endif

#include "kernels/integer/dot-inl.hpp"
#include "kernels/strips/strips.hpp"

#include <bit>

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

inline constexpr int kStripVectors = kStripColumns / kLanes;
/// One word of each column.
inline constexpr int64_t kWordRowBytes = kStripColumns * sizeof(uint32_t);

/// The words, shifted down and masked.
HWY_INLINE IntegerVector fieldsOf(IntegerVector words, int shift, uint32_t mask) {
    const auto shifted = shift == 0 ? words : hn::ShiftRightSame(words, shift);
    return hn::And(shifted, hn::Set(Integers(), static_cast<int32_t>(mask)));
}

/// Where a strip's scales and zero points for depth k begin.
HWY_INLINE int64_t blockOffset(const Strips& weights, int64_t strip, int64_t k) {
    const int64_t block = k >> std::countr_zero(static_cast<uint64_t>(weights.blockDepth));
    return (strip * weights.blocks + block) * kStripColumns;
}

HWY_INLINE Vector loadZeroPoints(const Strips& weights, int64_t offset) {
    if (weights.wholeZeroPoints != nullptr) {
        const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Integers>(), weights.wholeZeroPoints + offset);
        return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), bytes));
    }
    if (weights.realZeroPoints != nullptr) return hn::LoadU(Floats(), weights.realZeroPoints + offset);
    return hn::Set(Floats(), weights.zeroPoint);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
