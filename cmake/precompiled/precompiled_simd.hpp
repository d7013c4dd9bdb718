// Highway itself can't be precompiled: a kernel includes it once for each instruction set.

#include "precompiled_standard.hpp"

#if !defined(__clang_analyzer__) && defined(__x86_64__)
#include <immintrin.h>
#endif
