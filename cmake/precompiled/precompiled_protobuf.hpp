#include "precompiled_standard.hpp"

#ifndef __clang_analyzer__
#include <gyre_onnx.pb.h>
#endif
