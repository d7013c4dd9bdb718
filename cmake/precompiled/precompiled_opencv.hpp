#include "precompiled_standard.hpp"

#ifndef __clang_analyzer__
#include <opencv2/core.hpp>
#endif
