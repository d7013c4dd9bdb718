#pragma once

#include <functional>

namespace gyre::test {

/// Runs `check` once on each SIMD target that this build and processor share. Load models inside it.
void forEachSimdTarget(const std::function<void()>& check);

}  // namespace gyre::test
