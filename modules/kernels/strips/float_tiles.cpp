// Register tiles over strips of floats. Narrow ones are widened as they are loaded.

#include "kernels/simd_targets.hpp"
#include "kernels/strips/digits.hpp"
#include "kernels/strips/strips.hpp"

#include <algorithm>
#include <array>
#include <type_traits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/strips/float_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

/// The registers that hold sums; the rest hold one side of the product.
constexpr int kAccumulators = kHas32Registers ? 24 : 12;

/// A tile's weights over this depth, and those being fetched for the next, fit in any level 2 cache.
constexpr int64_t kDepthAtOnce = 512;

template <typename T>
using Tag = hn::CappedTag<T, kStripColumns>;

template <typename T>
constexpr int kVectorsPerStrip = static_cast<int>(kStripColumns / hn::MaxLanes(Tag<T>()));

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

/// Weights that a later tile will need: one line is fetched at each k, `step` bytes after the last.
struct Upcoming {
    const void* first = nullptr;
    int64_t step = 0;
};

template <typename Stored>
struct StripTile {
    /// The first strip, at depth.first.
    const Stored* weights;
    int64_t stride;
    int64_t column;
    IndexRange depth;
    /// The sums already hold the earlier part of the depth.
    bool resumes;
    Upcoming upcoming;
};

template <class D, typename Stored>
HWY_INLINE hn::Vec<D> loadWeights(D d, const Stored* weights) {
    if constexpr (std::is_same_v<Stored, hwy::float16_t>) {
        return hn::PromoteTo(d, hn::Load(hn::Rebind<Stored, D>(), weights));
    } else {
        return hn::Load(d, weights);
    }
}

template <typename T, typename Stored, int kRows, int kStrips>
void multiplyTile(const ProductRow<T>* rows, const StripTile<Stored>& tile) {
    const Tag<T> d;
    using V = hn::Vec<Tag<T>>;
    constexpr int kWidth = kStripColumns / kVectorsPerStrip<T>;
    constexpr int kVectors = kStrips * kVectorsPerStrip<T>;
    const int64_t column = tile.column;
    const int64_t stride = tile.stride;

    V sums[kRows][kVectors];
    const T* inputs[kRows];
    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        inputs[row] = rows[row].input;
        const T* start = tile.resumes ? rows[row].sums : rows[row].start;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
            sums[row][v] = start != nullptr ? hn::Load(d, start + column + v * kWidth) : hn::Zero(d);
        }
    }

    // With nothing to fetch it asks again and again for a line that it has, which unlike a branch costs next to
    // nothing.
    const auto* upcoming = static_cast<const char*>(tile.upcoming.first != nullptr ? tile.upcoming.first : rows);
    const int64_t upcomingStep = tile.upcoming.step;
    const Stored* weights = tile.weights;
    const int64_t last = tile.depth.last;
#pragma GCC unroll 2
    for (int64_t k = tile.depth.first; k < last; ++k) {
        const auto at = [&](int v) {
            return weights + v * kWidth / kStripColumns * stride + v * kWidth % kStripColumns;
        };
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
        weights += kStripColumns;
        upcoming += upcomingStep;
    }

    GYRE_UNROLLED for (int row = 0; row < kRows; ++row) {
        T* target = rows[row].sums + column;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) hn::Store(sums[row][v], d, target + v * kWidth);
    }
}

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

/// Cuts a product into tiles.
template <typename T, typename Stored>
class Tiling {
public:
    explicit Tiling(const StripProduct<T>& product)
        : product_(product), strips_(product.strips), stride_(product.weights.stride / int64_t{sizeof(Stored)}) {}

    HWY_INLINE void run() const {
        const auto rows = static_cast<int>(product_.rows.size());
        if (rows > kMaxRows<T>) return runManyRows(rows);
        const int64_t width = kWidths[rows - 1];
        for (int64_t done = 0; done < strips_.size(); done += width) {
            const IndexRange own = stripsAfter(done, width);
            kernelFor(rows, own)(product_.rows.data(), tileOf(own, product_.depth));
        }
    }

private:
    static constexpr auto kKernels =
        listTiles<T, Stored>(std::make_integer_sequence<int, kMaxRows<T> * kMaxStrips<T>>());
    static constexpr auto kWidths = listWidths<T>(std::make_integer_sequence<int, kMaxRows<T>>());

    static constexpr int64_t kRowBytes = kStripColumns * sizeof(Stored);

    static auto kernelFor(int rows, IndexRange strips) {
        return kKernels[(rows - 1) * kMaxStrips<T> + strips.size() - 1];
    }

    /// The weights of a tile stay in the cache while all the rows pass. Each tile of rows also fetches a share of the
    /// weights that come next, so that memory works while they multiply.
    HWY_NOINLINE void runManyRows(int rows) const {
        // The rows are shared evenly: the first `tallTiles` tiles have one more than the others.
        const int rowTiles = (rows + kBestRows<T> - 1) / kBestRows<T>;
        const int height = (rows + rowTiles - 1) / rowTiles;
        const int tallTiles = rows - (height - 1) * rowTiles;
        const int64_t width = kWidths[height - 1];
        const IndexRange depth = product_.depth;
        const int64_t spreadShare = width * stride_ / rowTiles;
        const int64_t spreadStep = engine::ceilDiv(width * kRowBytes, rowTiles);

        for (int64_t done = 0; done < strips_.size(); done += width) {
            const IndexRange own = stripsAfter(done, width);
            IndexRange part{depth.first, depth.first};
            do {
                part = {part.last, std::min(part.last + kDepthAtOnce, depth.last)};
                const bool isLastPart = part.last == depth.last;
                const IndexRange next = isLastPart ? stripsAfter(done + width, width) : own;
                const Stored* nextWeights =
                    next.size() > 0 ? weightsAt(next.first, isLastPart ? depth.first : part.last) : nullptr;
                // Whole strips are contiguous, so the fetching can be spread over every tile, which hides it best.
                const bool spreads =
                    rowTiles > width && next.size() == width && (part.size() | 1) * kStripColumns == stride_;
                const int64_t fetchers = spreads ? rowTiles : next.size();
                const int64_t share = spreads ? spreadShare : stride_;
                const int64_t step = spreads ? spreadStep : kRowBytes;

                StripTile<Stored> tile = tileOf(own, part);
                const ProductRow<T>* tileRows = product_.rows.data();
                for (int index = 0; index < rowTiles; ++index) {
                    const int count = index < tallTiles ? height : height - 1;
                    tile.upcoming = index < fetchers ? Upcoming{nextWeights + index * share, step} : Upcoming{};
                    kernelFor(count, own)(tileRows, tile);
                    tileRows += count;
                }
            } while (part.last < depth.last);
        }
    }

    IndexRange stripsAfter(int64_t done, int64_t width) const {
        const int64_t count = std::min(width, strips_.size() - done);
        const int64_t first = product_.backwards ? strips_.last - done - count : strips_.first + done;
        return {first, first + count};
    }

    const Stored* weightsAt(int64_t strip, int64_t k) const {
        return static_cast<const Stored*>(product_.weights.data) + strip * stride_ + k * kStripColumns;
    }

    StripTile<Stored> tileOf(IndexRange strips, IndexRange depth) const {
        return {weightsAt(strips.first, depth.first), stride_, strips.first * kStripColumns, depth,
                depth.first != product_.depth.first,  {}};
    }

    const StripProduct<T>& product_;
    IndexRange strips_;
    /// In elements.
    int64_t stride_;
};

}  // namespace

void multiplyFloats(const StripProduct<float>& product) {
    product.weights.storage == Storage::Float16 ? Tiling<float, hwy::float16_t>(product).run()
                                                : Tiling<float, float>(product).run();
}

void multiplyDoubles(const StripProduct<double>& product) { Tiling<double, double>(product).run(); }

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(multiplyFloats);
HWY_EXPORT(multiplyDoubles);

void multiply(const StripProduct<float>& product) {
    isInteger(product.weights.storage) ? multiplyByDigits(product) : HWY_DYNAMIC_DISPATCH(multiplyFloats)(product);
}

void multiply(const StripProduct<double>& product) { HWY_DYNAMIC_DISPATCH(multiplyDoubles)(product); }

}  // namespace gyre::kernels
#endif
