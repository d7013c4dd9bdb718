#pragma once

// Comes before any Highway header. Each target multiplies the time to build, so x86 gets AVX-512, AVX2 and Highway's
// portable fallback, which has one lane under GCC 12: a kernel must be right for any number of lanes.

// Highway numbers its x86 targets below bit 15, and versions differ in which they have.
#define HWY_DISABLED_TARGETS (((1LL << 15) - 1) & ~(HWY_AVX2 | HWY_AVX3))
