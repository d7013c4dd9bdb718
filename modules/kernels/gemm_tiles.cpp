#include "kernels/gemm_tiles.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

/// NEON multiplies a vector by any one lane of another, so one load of A serves four steps of the depth.
constexpr bool kMultipliesByLane = HWY_ARCH_ARM_A64;

/// The tallest tile of each width in vectors. Sums, a row of B and one element of A fill the 32 or 16 vector registers,
/// and a pointer for each row must fit the general ones.
/// Multiplication by lane needs a register for each row of A instead.
constexpr std::array<int, 4> kTallest = kMultipliesByLane ? std::array{8, 8, 6, 5}
                                        : kHas32Registers ? std::array{8, 8, 8, 6}
                                        : kLanes > 1      ? std::array{8, 6, 4, 0}
                                                          : std::array{2, 2, 2, 0};
constexpr uintptr_t kCacheLine = 64;

/// The cache lines that a tile of this width may prefetch at each step. Narrow ones have no issue slots to spare.
constexpr int fetchesFor(int64_t vectors) { return kHas32Registers ? (vectors >= 3 ? 2 : 0) : (vectors >= 2 ? 1 : 0); }

/// Where the next tile begins.
struct Progress {
    int64_t row;
    uintptr_t upcoming;
    uintptr_t upcomingStep;
    /// Where kMultipliesByLane: the same for every tile.
    int64_t stepsInFours = 0;
};

#if HWY_ARCH_ARM_A64
/// How many of the first steps come in fours whose elements of A lie side by side.
int64_t stepsInFours(const PanelProduct& product) {
    int64_t k = 0;
    for (const int64_t* at = product.depthOffsets; k + 4 <= product.depth; k += 4, at += 4) {
        if (at[1] != *at + 1 || at[2] != *at + 2 || at[3] != *at + 3) break;
    }
    return k;
}

template <int kLane, int kRows, int kVectors>
HWY_INLINE void addByLane(float32x4_t (&sums)[kRows][kVectors], const float32x4_t (&elements)[kRows], const float* b) {
    GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const float32x4_t weights = vld1q_f32(b + v * kLanes);
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            sums[row][v] = vfmaq_laneq_f32(sums[row][v], weights, elements[row], kLane);
        }
    }
}

template <int kRows, int kVectors>
HWY_INLINE void accumulate(Tile<kRows, kVectors>& tile, const PanelProduct& product, Progress& progress) {
    const float* rows[kRows];
    float32x4_t sums[kRows][kVectors];
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        rows[row] = product.a + product.rowOffsets[progress.row + row];
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) sums[row][v] = tile.sums[row][v].raw;
    }
    const float* b = product.b.data;
    const int64_t stride = product.b.stride;
    const int64_t* offset = product.depthOffsets;
    const uintptr_t upcomingStep = std::min(kCacheLine, 4 * fetchesFor(kVectors) * progress.upcomingStep);
    float32x4_t elements[kRows];
    for (const int64_t* end = offset + progress.stepsInFours; offset != end; offset += 4, b += 4 * stride) {
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) elements[row] = vld1q_f32(rows[row] + *offset);
        addByLane<0>(sums, elements, b);
        addByLane<1>(sums, elements, b + stride);
        addByLane<2>(sums, elements, b + 2 * stride);
        addByLane<3>(sums, elements, b + 3 * stride);
        __builtin_prefetch(reinterpret_cast<const void*>(progress.upcoming), 0, 2);
        progress.upcoming += upcomingStep;
    }
    for (const int64_t* end = product.depthOffsets + product.depth; offset != end; ++offset, b += stride) {
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) elements[row] = vld1q_dup_f32(rows[row] + *offset);
        addByLane<0>(sums, elements, b);
    }
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) tile.sums[row][v] = Vector(sums[row][v]);
    }
}
#else
template <int kRows, int kVectors>
HWY_INLINE void accumulate(Tile<kRows, kVectors>& tile, const PanelProduct& product, Progress& progress) {
    const Floats d;
    const float* rows[kRows];
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        rows[row] = product.a + product.rowOffsets[progress.row + row];
    }
    const float* b = product.b.data;
    const int64_t* offset = product.depthOffsets;
    const int64_t* const end = offset + product.depth;
    constexpr int kFetches = fetchesFor(kVectors);
    uintptr_t upcoming = progress.upcoming;
    do {
        Vector weights[kVectors];
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(d, b + v * kLanes);
        GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
            const Vector element = hn::Set(d, rows[row][*offset]);
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                tile.sums[row][v] = hn::MulAdd(element, weights[v], tile.sums[row][v]);
            }
        }
        GYRE_UNROLLED for (int fetch = 0; fetch < kFetches; ++fetch) {
            __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);
            upcoming += progress.upcomingStep;
        }
        b += product.b.stride;
    } while (++offset != end);
    progress.upcoming = upcoming;
}
#endif

template <int kRows, int kVectors>
void multiplyTiles(const PanelProduct& product, Progress& progress, int64_t tiles) {
    for (; tiles > 0; --tiles, progress.row += kRows) {
        Tile<kRows, kVectors> tile;
        product.start.data ? tile.load(product.start.from(progress.row, 0)) : tile.clear();
        if (HWY_LIKELY(product.depth > 0)) accumulate(tile, product, progress);
        if (product.scale) tile.scaleAndShift(product.scale, product.bias);
        if (product.residual.data) tile.add(product.residual.from(progress.row, 0));
        tile.activate(product.activation);
        tile.store(product.result.from(progress.row, 0), product.columns);
    }
}

using TileLoop = void (*)(const PanelProduct&, Progress&, int64_t);

template <int kVectors, int... kIndices>
constexpr std::array<TileLoop, 9> loopsByRows(std::integer_sequence<int, kIndices...>) {
    return {nullptr, &multiplyTiles<kIndices + 1, kVectors>...};
}

template <int... kIndices>
constexpr auto loopsByVectors(std::integer_sequence<int, kIndices...>) {
    return std::array{loopsByRows<kIndices + 1>(std::make_integer_sequence<int, kTallest[kIndices]>())...};
}

constexpr auto kLoops = loopsByVectors(std::make_integer_sequence<int, 4>());

template <int kVectors>
void streamTile(const float* row, int64_t depth, const float* const* panels, float* sums) {
    const Floats d;
    Tile<kStreams, kVectors> tile;
    tile.clear();
    for (int64_t k = 0; k < depth; ++k) {
        const Vector element = hn::Set(d, row[k]);
        GYRE_UNROLLED for (int stream = 0; stream < kStreams; ++stream) {
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                const Vector weights = hn::LoadU(d, panels[stream] + (k * kVectors + v) * kLanes);
                tile.sums[stream][v] = hn::MulAdd(element, weights, tile.sums[stream][v]);
            }
        }
    }
    tile.store({sums, kWidestPanel}, kVectors * kLanes);
}

template <int kCount>
HWY_INLINE void dotTile(const float* shared, const float* others, const int64_t* offsets, int64_t depth, float* sums,
                        int64_t sumStride) {
    const Floats d;
    Tile<kCount, 1> tile;
    tile.clear();
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
        const Vector common = hn::LoadU(d, shared + k);
        GYRE_UNROLLED for (int row = 0; row < kCount; ++row) {
            tile.sums[row][0] = hn::MulAdd(hn::LoadU(d, others + offsets[row] + k), common, tile.sums[row][0]);
        }
    }
    if (k < depth) {
        const auto inside = hn::FirstN(d, static_cast<size_t>(depth - k));
        const Vector common = hn::IfThenElseZero(inside, hn::LoadU(d, shared + k));
        GYRE_UNROLLED for (int row = 0; row < kCount; ++row) {
            const Vector other = hn::IfThenElseZero(inside, hn::LoadU(d, others + offsets[row] + k));
            tile.sums[row][0] = hn::MulAdd(other, common, tile.sums[row][0]);
        }
    }
    GYRE_UNROLLED for (int row = 0; row < kCount; ++row) {
        sums[row * sumStride] = hn::GetLane(hn::SumOfLanes(d, tile.sums[row][0]));
    }
}

}  // namespace

void multiplyPanelTiles(const PanelProduct& product) {
    const auto width = static_cast<size_t>((product.columns - 1) / kLanes);
    // Tiles of nearly equal height, because a short one is slow. 32-bit division is several times quicker.
    const auto rows = static_cast<uint32_t>(product.rows);
    const auto tallest = static_cast<uint32_t>(kTallest[width]);
    const uint32_t tiles = (rows + tallest - 1) / tallest;
    const uint32_t height = rows / tiles;
    const uint32_t taller = rows - height * tiles;

    Progress progress{0, reinterpret_cast<uintptr_t>(product.b.data), 0};
#if HWY_ARCH_ARM_A64
    progress.stepsInFours = stepsInFours(product);
#endif
    const auto steps = static_cast<uint32_t>(fetchesFor(static_cast<int64_t>(width) + 1) * product.depth) * tiles;
    if (product.upcomingBytes > 0 && steps > 0) {
        progress.upcoming = reinterpret_cast<uintptr_t>(product.upcoming);
        progress.upcomingStep =
            std::min<uintptr_t>(kCacheLine, (static_cast<uint32_t>(product.upcomingBytes) + steps - 1) / steps);
    }
    if (taller > 0) kLoops[width][height + 1](product, progress, taller);
    kLoops[width][height](product, progress, tiles - taller);
}

void multiplyStreamTile(const float* row, int64_t depth, const float* const* panels, int64_t width, float* sums) {
    constexpr std::array kTiles{&streamTile<1>, &streamTile<2>, &streamTile<3>, &streamTile<4>};
    kTiles[static_cast<size_t>(width / kLanes - 1)](row, depth, panels, sums);
}

int64_t choosePanelVectors(int64_t vectors) {
    // Three wide where the usual width would leave a narrow last panel, and three would not.
    constexpr int64_t kUsual = kHas32Registers ? 4 : 2;
    const int64_t leftOver = vectors % kUsual;
    const bool leavesNarrow = vectors > kUsual && leftOver != 0 && leftOver <= kUsual / 2;
    return leavesNarrow && vectors % 3 != 1 ? 3 : kUsual;
}

void dotProductTiles(const float* shared, const float* others, const int64_t* offsets, int64_t count, int64_t depth,
                     float* sums, int64_t sumStride) {
    constexpr int kAtOnce = 6;
    int64_t k = 0;
    for (; k + kAtOnce <= count; k += kAtOnce) {
        dotTile<kAtOnce>(shared, others, offsets + k, depth, sums + k * sumStride, sumStride);
    }
    for (; k < count; ++k) dotTile<1>(shared, others, offsets + k, depth, sums + k * sumStride, sumStride);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(multiplyPanelTiles);
HWY_EXPORT(multiplyStreamTile);
HWY_EXPORT(choosePanelVectors);
HWY_EXPORT(dotProductTiles);

void multiplyPanel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(multiplyPanelTiles)(product); }

void multiplyStreams(const float* row, int64_t depth, const float* const* panels, int64_t width, float* sums) {
    HWY_DYNAMIC_DISPATCH(multiplyStreamTile)(row, depth, panels, width, sums);
}

int64_t panelVectors(int64_t vectors) { return HWY_DYNAMIC_DISPATCH(choosePanelVectors)(vectors); }

void dotProducts(const float* shared, const float* others, const int64_t* offsets, int64_t count, int64_t depth,
                 float* sums, int64_t sumStride) {
    HWY_DYNAMIC_DISPATCH(dotProductTiles)(shared, others, offsets, count, depth, sums, sumStride);
}

}  // namespace gyre::kernels
#endif
