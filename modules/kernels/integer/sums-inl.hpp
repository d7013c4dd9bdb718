// What the tiles of products and of depthwise convolutions share. Include it after <hwy/foreach_target.h>.

#if defined(GYRE_KERNELS_INTEGER_SUMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GYRE_KERNELS_INTEGER_SUMS_INL
#undef GYRE_KERNELS_INTEGER_SUMS_INL
#else
#define GYRE_KERNELS_INTEGER_SUMS_INL
#endif

#include "kernels/integer/dot-inl.hpp"
#include "kernels/integer/panels.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// The sum of (a - za) * (b - zb) is that of a * b, less za * the sum of (b - zb), less zb * the sum of a. So a panel's
/// sums start from the second term and the bias, which may be null. `start` is aligned, and filled to whole vectors.
HWY_INLINE void writeStartingSums(const BytePanels& b, int64_t panel, int32_t zeroPoint, const int32_t* bias,
                                  int32_t* start) {
    const Integers d;
    const int32_t* columnSums = b.columnSums() + panel * BytePanels::kWidth;
    for (int64_t k = 0, columns = b.columnsOf(panel); k < columns; k += kLanes) {
        const IntegerVector shift = hn::Mul(hn::Set(d, zeroPoint), hn::LoadU(d, columnSums + k));
        hn::Store(hn::Sub(bias != nullptr ? hn::LoadU(d, bias + k) : hn::Zero(d), shift), d, start + k);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
