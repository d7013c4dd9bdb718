#include "kernels/integer/dot_path.hpp"

#include "kernels/simd_targets.hpp"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/dot_path.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/integer/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

/// Whether the processor has the instruction that Dot<DotPath::Fused> uses on this target.
bool detectFusedDot() {
#if GYRE_DOT_X86 && GYRE_DOT_FUSED
    constexpr bool kIsAvx512 = HWY_TARGET == HWY_AVX3;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    if (__get_cpuid_count(7, kIsAvx512 ? 0 : 1, &eax, &ebx, &ecx, &edx) == 0) return false;
    return (kIsAvx512 ? ecx >> 11 & 1 : eax >> 4 & 1) != 0;
#elif GYRE_DOT_FUSED && defined(__linux__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif GYRE_DOT_FUSED && defined(__ARM_FEATURE_DOTPROD)
    return true;
#else
    return false;
#endif
}

DotPath fastestDotPath(DotPath limit, bool weightsAreNarrow) {
    static const bool hasFused = detectFusedDot();
    if (hasFused && limit == DotPath::Fused) return DotPath::Fused;
    return GYRE_DOT_X86 && weightsAreNarrow && limit != DotPath::Wide ? DotPath::Pairs : DotPath::Wide;
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

std::atomic<DotPath> dotLimit = DotPath::Fused;

}  // namespace

HWY_EXPORT(fastestDotPath);

DotPath chooseDotPath(bool weightsAreNarrow) {
    return HWY_DYNAMIC_DISPATCH(fastestDotPath)(dotLimit.load(std::memory_order_relaxed), weightsAreNarrow);
}

void limitDotPath(DotPath fastest) { dotLimit = fastest; }

std::string_view nameOf(DotPath path) {
    return path == DotPath::Fused ? "fused" : path == DotPath::Pairs ? "pairs" : "wide";
}

}  // namespace gyre::kernels
#endif
