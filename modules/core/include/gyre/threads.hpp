#pragma once

namespace gyre {

/// The most threads that one run may use, and so the largest argument of setNumThreads.
inline constexpr int kMaxThreads = 256;

}  // namespace gyre
