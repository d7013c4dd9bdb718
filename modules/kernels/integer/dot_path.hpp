#pragma once

// The ways to multiply four unsigned bytes by four signed ones and add the products to an int32. All are exact.

#include <cstdint>
#include <string_view>

namespace gyre::kernels {

/// Slowest first.
enum class DotPath : uint8_t {
    /// Widens both sides before multiplying. Every processor has it.
    Wide,
    /// x86's pmaddubsw, which adds neighbouring products in 16 bits. It is exact only for narrow weights: those where
    /// bytes 0 and 1, and bytes 2 and 3, of each four sum to at most 128 in magnitude. Weights of 7 bits always do.
    Pairs,
    /// One instruction: AVX-512 VNNI, AVX-VNNI or Arm's sdot.
    Fused,
};

/// The fastest exact path of this processor and of the SIMD target in use.
DotPath chooseDotPath(bool weightsAreNarrow);

/// For tests and benchmarks: from now on the process takes no path faster than this. Packed weights stay valid.
void limitDotPath(DotPath fastest);

std::string_view nameOf(DotPath path);

}  // namespace gyre::kernels
