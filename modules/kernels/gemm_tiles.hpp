#pragma once

// The innermost loops of every float32 product and convolution.

#include "kernels/epilogue.hpp"

namespace gyre::kernels {

/// No target's panels are wider.
inline constexpr int64_t kWidestPanel = 64;

/// result = finish(start + A @ B), where A's element (row, k) is a[rowOffsets[row] + depthOffsets[k]].
struct PanelProduct {
    const float* a = nullptr;
    const int64_t* rowOffsets = nullptr;
    int64_t rows = 0;
    const int64_t* depthOffsets = nullptr;
    int64_t depth = 0;
    Rows b{};
    /// At most panelVectors() vectors.
    int64_t columns = 0;
    Rows start{};
    Result result{};

    /// `bias` counts only with `scale`: alone it belongs in `start`.
    const float* scale = nullptr;
    const float* bias = nullptr;
    Rows residual{};
    /// One of SplitEpilogue::quick's.
    engine::Activation activation{};

    /// Memory to bring into the cache meanwhile, a little at each step. It is only a hint, so it need not exist.
    const void* upcoming = nullptr;
    int64_t upcomingBytes = 0;
};

void multiplyPanel(const PanelProduct& product);

/// A core reads memory half as fast again in this many streams as in one. Measured on Zen 3.
inline constexpr int kStreams = 4;

/// One row times kStreams packed panels [depth, width] at once. Panel s gives the `width` sums from sums + s *
/// kWidestPanel, which is aligned. `width` is one to four vectors.
void multiplyStreams(const float* row, int64_t depth, const float* const* panels, int64_t width, float* sums);

/// How many vectors wide the panels should be, for a matrix that is `vectors` wide.
int64_t panelVectors(int64_t vectors);

/// sums[k * sumStride] = the dot product of `shared` and the `depth` floats at others + offsets[k], for k below
/// `count`.
void dotProducts(const float* shared, const float* others, const int64_t* offsets, int64_t count, int64_t depth,
                 float* sums, int64_t sumStride);

}  // namespace gyre::kernels
