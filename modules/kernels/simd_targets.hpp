#pragma once

// Comes before any Highway header. Each target multiplies the time to build, so x86 gets AVX-512, AVX2, SSE4 and
// Highway's portable fallback, which has one lane under GCC 12: a kernel must be right for any number of lanes.

// Highway numbers its x86 targets below bit 15, and versions differ in which they have. The kernels keep vectors in
// arrays, which SVE's can't be.
#define HWY_DISABLED_TARGETS \
    ((((1LL << 15) - 1) & ~(HWY_SSE4 | HWY_AVX2 | HWY_AVX3)) | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Every 64-bit Arm processor has NEON. Highway's choice at run time would also ask for AES, which the kernels don't use
// and the Raspberry Pi 4 lacks. The second macro is Highway 1.0's only way to drop the target attribute for AES.
#if defined(__aarch64__)
#define HWY_COMPILE_ONLY_STATIC 1
#define TOOLCHAIN_MISS_SYS_AUXV_H 1
#endif
