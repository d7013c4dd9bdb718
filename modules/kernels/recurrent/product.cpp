#include "kernels/recurrent/product.hpp"

#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/recurrent/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::recurrent::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The registers that hold sums; the rest hold one side of the product.
constexpr int kAccumulators = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;

/// A tile's weights over this depth, and those being fetched for the next, fit in any level 2 cache.
constexpr int64_t kDepthAtOnce = 512;

template <typename T>
using Tag = hn::CappedTag<T, kBlockUnits>;

template <typename T>
constexpr int kVectorsPerStrip = static_cast<int>(kBlockUnits / hn::MaxLanes(Tag<T>()));

/// The largest tiles. float64 has only narrow ones, to save compiling the others.
template <typename T>
constexpr int kMaxRows = std::clamp(kAccumulators / kVectorsPerStrip<T>, 1, std::is_same_v<T, float> ? 8 : 4);

template <typename T>
constexpr int kMaxStrips = std::is_same_v<T, float> ? 4 : 1;

template <typename T>
constexpr int stripsBeside(int rows) {
    return std::clamp(kAccumulators / kVectorsPerStrip<T> / rows, 1, kMaxStrips<T>);
}

/// The height of tiles where the rows need several: it loads the fewest vectors for each multiplication.
template <typename T>
constexpr int kBestRows = std::min(6, kMaxRows<T>);

template <typename Stored>
struct Tile {
    /// The first strip, at depth.first.
    const Stored* weights;
    int64_t stride;
    int64_t column;
    Range depth;
    /// The sums already hold the earlier part of the depth.
    bool resumes;
    /// A strip that a later tile will need.
    const Stored* upcoming;
};

template <class D, typename Stored>
HWY_INLINE hn::Vec<D> loadWeights(D d, const Stored* weights) {
    if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
        return hn::PromoteTo(d, hn::Load(hn::Rebind<Stored, D>(), weights));
    } else {
        return hn::Load(d, weights);
    }
}

#define GYRE_UNROLLED _Pragma("GCC unroll 16")

template <typename T, typename Stored, int kRows, int kStrips>
void multiplyTile(const ProductRow<T>* rows, const Tile<Stored>& tile) {
    const Tag<T> d;
    using V = hn::Vec<Tag<T>>;
    constexpr int kLanes = kBlockUnits / kVectorsPerStrip<T>;
    constexpr int kVectors = kStrips * kVectorsPerStrip<T>;
    const int64_t column = tile.column;
    const int64_t stride = tile.stride;

    V sums[kRows][kVectors];
    const T* inputs[kRows];
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        inputs[row] = rows[row].input;
        const T* start = tile.resumes ? rows[row].sums : rows[row].start;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[row][v] = start != nullptr ? hn::Load(d, start + column + v * kLanes) : hn::Zero(d);
        }
    }

    const Stored* weights = tile.weights;
    const Stored* upcoming = tile.upcoming;
    for (int64_t k = tile.depth.first, last = tile.depth.last; k < last; ++k) {
        const auto at = [&](int v) { return weights + v * kLanes / kBlockUnits * stride + v * kLanes % kBlockUnits; };
        if constexpr (kRows > 2) __builtin_prefetch(upcoming, 0, 2);
        // The shorter side of the tile stays in registers while the longer one passes.
        if constexpr (kRows < kVectors) {
            V factors[kRows];
            GYRE_UNROLLED for (int row = 0; row < kRows; ++row) factors[row] = hn::Set(d, inputs[row][k]);
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                const V weight = loadWeights(d, at(v));
                GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
                    sums[row][v] = hn::MulAdd(factors[row], weight, sums[row][v]);
                }
            }
        } else {
            V loaded[kVectors];
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) loaded[v] = loadWeights(d, at(v));
            GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
                const V factor = hn::Set(d, inputs[row][k]);
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                    sums[row][v] = hn::MulAdd(factor, loaded[v], sums[row][v]);
                }
            }
        }
        weights += kBlockUnits;
        upcoming += kBlockUnits;
    }

    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        T* target = rows[row].sums + column;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) hn::Store(sums[row][v], d, target + v * kLanes);
    }
}

#undef GYRE_UNROLLED

/// Indexed by (rows - 1) * kMaxStrips + strips - 1.
template <typename T, typename Stored, int... shapes>
constexpr auto listTiles(std::integer_sequence<int, shapes...>) {
    constexpr int kWidest = kMaxStrips<T>;
    return std::array{&multiplyTile<T, Stored, shapes / kWidest + 1,
                                    std::min(shapes % kWidest + 1, stripsBeside<T>(shapes / kWidest + 1))>...};
}

template <typename T, int... rows>
constexpr auto listWidths(std::integer_sequence<int, rows...>) {
    return std::array{stripsBeside<T>(rows + 1)...};
}

template <typename T, typename Stored>
void multiplyStored(const Product<T>& product) {
    static constexpr auto kTiles = listTiles<T, Stored>(std::make_integer_sequence<int, kMaxRows<T> * kMaxStrips<T>>());
    static constexpr auto kWidths = listWidths<T>(std::make_integer_sequence<int, kMaxRows<T>>());

    // The rows are shared evenly: the first `tallTiles` tiles have one more than the others.
    const auto rows = static_cast<int>(product.rows.size());
    const int rowTiles = rows <= kMaxRows<T> ? 1 : (rows + kBestRows<T> - 1) / kBestRows<T>;
    const int height = rowTiles == 1 ? rows : (rows + rowTiles - 1) / rowTiles;
    const int tallTiles = rows - (height - 1) * rowTiles;
    const int64_t width = kWidths[height - 1];

    const int64_t stride = product.weights.stride;
    const Range strips{product.blocks.first * product.weights.gates, product.blocks.last * product.weights.gates};
    const auto weightsAt = [&](int64_t strip, int64_t k) {
        return static_cast<const Stored*>(product.weights.data) + strip * stride + k * kBlockUnits;
    };
    const auto stripsAfter = [&](int64_t done) {
        const int64_t count = std::min(width, strips.size() - done);
        const int64_t first = product.backwards ? strips.last - done - count : strips.first + done;
        return Range{first, first + count};
    };

    for (int64_t done = 0; done < strips.size(); done += width) {
        const Range own = stripsAfter(done);
        int64_t k = product.depth.first;
        do {
            const int64_t end = rowTiles == 1 ? product.depth.last : std::min(k + kDepthAtOnce, product.depth.last);
            Tile<Stored> tile{weightsAt(own.first, k),  stride, own.first * kBlockUnits, {k, end},
                              k != product.depth.first, nullptr};
            // Each tile of rows fetches one of the strips that come next, so that memory works while they multiply.
            const bool isLastPart = end == product.depth.last;
            const Range next = isLastPart ? stripsAfter(done + width) : own;
            const ProductRow<T>* tileRows = product.rows.data();
            for (int index = 0; index < rowTiles; ++index) {
                const int count = index < tallTiles ? height : height - 1;
                tile.upcoming = rowTiles > 1 && index < next.size()
                                    ? weightsAt(next.first + index, isLastPart ? product.depth.first : end)
                                    : tile.weights;
                kTiles[(count - 1) * kMaxStrips<T> + own.size() - 1](tileRows, tile);
                tileRows += count;
            }
            k = end;
        } while (k < product.depth.last);
    }
}

}  // namespace

void multiplyFloats(const Product<float>& product) {
    product.weights.isHalf ? multiplyStored<float, hwy::float16_t>(product) : multiplyStored<float, float>(product);
}

void multiplyDoubles(const Product<double>& product) { multiplyStored<double, double>(product); }

}  // namespace gyre::kernels::recurrent::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels::recurrent {

HWY_EXPORT(multiplyFloats);
HWY_EXPORT(multiplyDoubles);

void multiply(const Product<float>& product) { HWY_DYNAMIC_DISPATCH(multiplyFloats)(product); }
void multiply(const Product<double>& product) { HWY_DYNAMIC_DISPATCH(multiplyDoubles)(product); }

}  // namespace gyre::kernels::recurrent
#endif
