#include "kernels/convolution/planar_line.hpp"

#include "kernels/simd_targets.hpp"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/planar_line.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

/// The filters in the tallest tile, which is three vectors wide.
constexpr int kMostFilters = kHas32Registers ? 8 : 4;

/// Weight (k, filter) is data[k * depthStride + filter * filterStride].
struct Filters {
    const float* data;
    int64_t depthStride;
    int64_t filterStride;
    Result sums;
};

template <int kFilters, int kVectors>
HWY_NOINLINE void convolveTile(const PlanarLine& line, const Filters& filters, int64_t first) {
    const Floats d;
    Tile<kFilters, kVectors> tile;
    tile.clear();
    const float* weights = filters.data;
    for (int64_t k = 0; k < line.weights.depth; ++k, weights += filters.depthStride) {
        const float* const source = line.source + line.offsets[k] + first;
        Vector values[kVectors];
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) values[v] = hn::LoadU(d, source + v * kLanes);
        GYRE_UNROLLED for (int filter = 0; filter < kFilters; ++filter) {
            const Vector weight = hn::Set(d, weights[filter * filters.filterStride]);
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                tile.sums[filter][v] = hn::MulAdd(weight, values[v], tile.sums[filter][v]);
            }
        }
    }
    tile.store(filters.sums.from(0, first), line.width - first);
}

template <int kFilters>
void convolveFilters(const PlanarLine& line, const Filters& filters) {
    int64_t first = 0;
    for (; first + 2 * kLanes < line.width; first += 3 * kLanes) convolveTile<kFilters, 3>(line, filters, first);
    if (first + kLanes < line.width) return convolveTile<kFilters, 2>(line, filters, first);
    if (first < line.width) convolveTile<kFilters, 1>(line, filters, first);
}

}  // namespace

void convolvePlanarLine(const PlanarLine& line) {
    const Panels& weights = line.weights;
    const bool isNarrow = weights.width == 1;
    for (int64_t panel = 0; panel < (isNarrow ? 1 : weights.count()); ++panel) {
        Filters filters{weights.panel(panel), weights.rowStrideOf(panel), isNarrow ? weights.panelStride : 1,
                        line.sums.from(panel * weights.width, 0)};
        for (int64_t left = isNarrow ? weights.columns : weights.columnsOf(panel); left > 0;) {
            const int64_t count = left >= kMostFilters ? kMostFilters : left >= 4 ? 4 : left >= 2 ? 2 : 1;
            if (count == kMostFilters) {
                convolveFilters<kMostFilters>(line, filters);
            } else {
                (count == 4 ? convolveFilters<4> : count == 2 ? convolveFilters<2> : convolveFilters<1>)(line, filters);
            }
            left -= count;
            filters.data += count * filters.filterStride;
            filters.sums = filters.sums.from(count, 0);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(convolvePlanarLine);

void convolveLine(const PlanarLine& line) { HWY_DYNAMIC_DISPATCH(convolvePlanarLine)(line); }

}  // namespace gyre::kernels
#endif
