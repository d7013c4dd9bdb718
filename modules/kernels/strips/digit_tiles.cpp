// Register tiles over strips of integers, for rows that have been cut into digits.

#include "kernels/simd_targets.hpp"
#include "kernels/strips/digits.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/strips/digit_tiles.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/strips/integers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

/// The registers that hold sums. The others hold weights, digits, masks and products on their way.
constexpr int kSumRegisters = kHas32Registers ? 24 : 8;
/// A tile's rows are planes of digits.
constexpr int kMostPlanes = std::clamp(kSumRegisters / kStripVectors, 1, 6);
constexpr int stripsBeside(int planes) { return std::clamp(kSumRegisters / kStripVectors / planes, 1, 4); }

/// A tile's weights over this depth stay in the first cache while many rows pass. It is whole spans.
constexpr int64_t kDepthAtOnce = 512;

/// How many bytes ahead a lone tile fetches each strip's weights and scales. Measured on Zen 5, from every level of
/// memory.
constexpr int64_t kWeightsAhead = 1024;
constexpr int64_t kScalesAhead = 512;

HWY_INLINE void fetch(const void* base, int64_t offset) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + static_cast<uintptr_t>(offset)));
}

/// Digits of 8 bits. A word of weights is one part of four bytes, or two of four half bytes.
template <DotPath kPath>
struct ByteDigits {
    using Quads = Dot<kPath>;
    static constexpr int kPerWord = 4;
    static constexpr int32_t kWeightShift = Quads::kInputShift;

    template <int kBits>
    static HWY_INLINE auto weights(IntegerVector words, int part) {
        return Quads::inputs(kBits == 8 ? words : fieldsOf(words, 4 * part, 0x0F0F0F0F));
    }
    static HWY_INLINE auto digits(const std::byte* word) { return Quads::weights(broadcastQuad(word)); }
    static HWY_INLINE IntegerVector add(IntegerVector sums, typename Quads::Inputs some, typename Quads::Weights own) {
        return Quads::add(sums, some, own);
    }
};

/// Digits of 16 bits. Each four weights are two parts: the even ones and the odd ones.
struct WordDigits {
    [[maybe_unused]] static constexpr int kPerWord = 2;
    [[maybe_unused]] static constexpr int32_t kWeightShift = 0;

    template <int kBits>
    static HWY_INLINE IntegerVector weights(IntegerVector words, int part) {
#if GYRE_DOT_X86
        // Shifted within its 16 bits, the highest field needs no mask.
        const hn::Repartition<uint16_t, Integers> halves;
        if (part + 1 == 16 / kBits)
            return hn::BitCast(Integers(), hn::ShiftRight<16 - kBits>(hn::BitCast(halves, words)));
#endif
        return fieldsOf(words, part % 2 * 8 + part / 2 * 4, kBits == 8 ? 0x00FF00FF : 0x000F000F);
    }
    static HWY_INLINE IntegerVector digits(const std::byte* word) { return broadcastQuad(word); }
    static HWY_INLINE IntegerVector add(IntegerVector sums, IntegerVector some, IntegerVector own) {
        return addWordProducts(sums, some, own);
    }
};

struct DigitTile {
    const Strips& weights;
    const Digits& digits;
    /// `stripCount` strips, `spacing` apart. A tile that has room for more repeats the last, and drops those sums.
    int64_t firstStrip = 0;
    int64_t stripCount = 0;
    int64_t spacing = 0;
    /// Whole steps of kDepthStep, from the beginning of a span.
    IndexRange depth{};
    int64_t firstPlane = 0;
    /// For each plane, the sums of the first strip, which the tile adds to.
    std::array<float*, kMostPlanes> sums{};
    /// The bytes to fetch meanwhile, counted from the beginning of each strip, and how far each word of depth moves on.
    /// It is a hint, so they need not exist.
    int64_t upcoming = 0;
    int64_t upcomingStep = 0;
};

template <class Form, int kBits, int kPlanes>
class TileProduct {
public:
    static void run(DigitTile& tile) { TileProduct(tile).addSpans(); }

private:
    static constexpr int kStrips = stripsBeside(kPlanes);
    static constexpr int kVectors = kStrips * kStripVectors;
    static constexpr int kDepthPerWord = 32 / kBits;
    static constexpr int kParts = kDepthPerWord / Form::kPerWord;

    /// Where the registers allow, the scaled sums wait there for the last span. Otherwise each span adds to memory.
    static constexpr bool kKeepsTotals = 2 * kPlanes * kVectors <= kSumRegisters;

    using Sums = IntegerVector[kPlanes][kVectors];
    using Totals = Vector[kPlanes][kVectors];

    HWY_INLINE explicit TileProduct(DigitTile& tile)
        : tile_(tile),
          stripCount_(tile.stripCount),
          sumSpacing_(tile.spacing * kStripColumns),
          planeBytes_(tile.digits.planeBytes),
          upcoming_(tile.upcoming),
          upcomingStep_(tile.upcomingStep) {
        const Strips& weights = tile.weights;
        GYRE_UNROLLED for (int index = 0; index < kStrips; ++index) {
            const int64_t strip = tile.firstStrip + std::min<int64_t>(index, stripCount_ - 1) * tile.spacing;
            strips_[index] = static_cast<const std::byte*>(weights.data) + strip * weights.stride;
            firstBlocks_[index] = blockOffset(weights, strip, 0);
        }
        const Digits& digits = tile.digits;
        const int64_t skipped = tile.depth.first - digits.depth.first;
        digits_ = digits.plane(tile.firstPlane) + skipped * (4 / Form::kPerWord);
        span_ =
            digits.spansOf(tile.firstPlane) + (skipped >> std::countr_zero(static_cast<uint64_t>(digits.spanDepth)));
    }

    HWY_INLINE float* sumsAt(int plane, int v) const {
        return tile_.sums[plane] + v / kStripVectors * sumSpacing_ + v % kStripVectors * kLanes;
    }

    HWY_INLINE void addSpans() {
        constexpr int64_t kBytesPerDepth = kWordRowBytes / kDepthPerWord;
        const int64_t spanDepth = tile_.digits.spanDepth;
        const int64_t last = tile_.depth.last;
        Totals totals;
        GYRE_UNROLLED for (auto& row : totals) { GYRE_UNROLLED for (Vector& total : row) total = hn::Zero(Floats()); }

        for (int64_t k = tile_.depth.first; k < last; k += spanDepth, ++span_) {
            Sums sums;
            GYRE_UNROLLED for (auto& row : sums) {
                GYRE_UNROLLED for (IntegerVector& sum : row) sum = hn::Zero(Integers());
            }
            const int64_t end = std::min(k + spanDepth, last) * kBytesPerDepth;
            for (int64_t offset = k * kBytesPerDepth; offset < end; offset += kWordRowBytes) addWords(sums, offset);
            addScaled(totals, sums, blockOffset(tile_.weights, 0, k));
        }

        if constexpr (kKeepsTotals) {
            GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                if (v / kStripVectors >= stripCount_) break;
                GYRE_UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
                    float* const target = sumsAt(plane, v);
                    hn::Store(hn::Add(hn::Load(Floats(), target), totals[plane][v]), Floats(), target);
                }
            }
        }
        tile_.upcoming = upcoming_;
    }

    /// One word of each column.
    HWY_INLINE void addWords(Sums& sums, int64_t offset) {
        GYRE_UNROLLED for (const std::byte* strip : strips_) fetch(strip, upcoming_);
        upcoming_ += upcomingStep_;
        GYRE_UNROLLED for (int part = 0; part < kParts; ++part, digits_ += sizeof(uint32_t)) {
            const auto weightsAt = [&](int v) HWY_ATTR {
                const std::byte* words = strips_[v / kStripVectors] + v % kStripVectors * kLanes * sizeof(uint32_t);
                return Form::template weights<kBits>(loadQuads(words + offset), part);
            };
            // The shorter side of the tile stays in registers while the longer one passes.
            if constexpr (kPlanes < kVectors) {
                decltype(Form::digits(digits_)) own[kPlanes];
                GYRE_UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
                    own[plane] = Form::digits(digits_ + plane * planeBytes_);
                }
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                    const auto some = weightsAt(v);
                    GYRE_UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
                        sums[plane][v] = Form::add(sums[plane][v], some, own[plane]);
                    }
                }
            } else {
                decltype(weightsAt(0)) some[kVectors];
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) some[v] = weightsAt(v);
                GYRE_UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
                    const auto own = Form::digits(digits_ + plane * planeBytes_);
                    GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
                        sums[plane][v] = Form::add(sums[plane][v], some[v], own);
                    }
                }
            }
        }
    }

    /// Takes the zero points' share out of a span's sums, and scales them. `block` is the span's offset in a strip's
    /// scales.
    HWY_INLINE void addScaled(Totals& totals, const Sums& sums, int64_t block) const {
        const Floats d;
        const Strips& weights = tile_.weights;
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) {
            if (!kKeepsTotals && v / kStripVectors >= stripCount_) break;
            const int64_t offset = firstBlocks_[v / kStripVectors] + block + v % kStripVectors * kLanes;
            const float* const scales = weights.scales + offset;
            if (v % kStripVectors == 0) fetch(scales, kScalesAhead);
            const Vector scale = hn::LoadU(d, scales);
            Vector zeroPoint = loadZeroPoints(weights, offset);
            if constexpr (Form::kWeightShift != 0) zeroPoint = hn::Sub(zeroPoint, hn::Set(d, Form::kWeightShift));
            GYRE_UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
                const Digits::Span own = *reinterpret_cast<const Digits::Span*>(
                    reinterpret_cast<const std::byte*>(span_) + plane * planeBytes_);
                const Vector sum = hn::NegMulAdd(zeroPoint, hn::Set(d, own.sum), hn::ConvertTo(d, sums[plane][v]));
                const Vector scaled = hn::Mul(sum, scale);
                if constexpr (kKeepsTotals) {
                    totals[plane][v] = hn::MulAdd(scaled, hn::Set(d, own.scale), totals[plane][v]);
                } else {
                    float* const target = sumsAt(plane, v);
                    hn::Store(hn::MulAdd(scaled, hn::Set(d, own.scale), hn::Load(d, target)), d, target);
                }
            }
        }
    }

    DigitTile& tile_;
    int64_t stripCount_;
    int64_t sumSpacing_;
    int64_t planeBytes_;
    int64_t upcoming_;
    int64_t upcomingStep_;
    const std::byte* strips_[kStrips];
    int64_t firstBlocks_[kStrips];
    /// The first plane's next digits, and the span that they belong to.
    const std::byte* digits_;
    const Digits::Span* span_;
};

/// By the number of planes, less 1.
using TileFunctions = std::array<void (*)(DigitTile&), kMostPlanes>;

template <class Form, int kBits>
constexpr TileFunctions kTiles = []<int... kIndices>(std::integer_sequence<int, kIndices...>) {
    return TileFunctions{&TileProduct<Form, kBits, kIndices + 1>::run...};
}
(std::make_integer_sequence<int, kMostPlanes>());

template <int kBits>
const TileFunctions& tilesFor([[maybe_unused]] DotPath path) {
#if GYRE_DOT_FUSED
    if (path == DotPath::Fused) return kTiles<ByteDigits<DotPath::Fused>, kBits>;
#endif
#if GYRE_DOT_X86
    return path == DotPath::Pairs ? kTiles<ByteDigits<DotPath::Pairs>, kBits> : kTiles<WordDigits, kBits>;
#else
    return kTiles<ByteDigits<DotPath::Wide>, kBits>;
#endif
}

/// Sets the sums to their start, and to what a row's offset gives.
void startSums(const StripProduct<float>& product, const Digits& digits, int64_t firstRow) {
    const Floats d;
    const IndexRange strips = product.strips;
    for (const ProductRow<float>& row : product.rows) {
        const float offset = digits.factsOf(firstRow++).offset;
        const bool hasOffset = offset != 0 && digits.spans > 0;
        for (int64_t column = strips.first * kStripColumns; column < strips.last * kStripColumns; column += kLanes) {
            Vector sum = row.start != nullptr ? hn::Load(d, row.start + column) : hn::Zero(d);
            if (hasOffset) sum = hn::MulAdd(hn::Set(d, offset), hn::LoadU(d, product.weights.columnSums + column), sum);
            hn::Store(sum, d, row.sums + column);
        }
    }
}

/// Adds the products of the elements that have no digits. They leave no sum finite, so the rest of their spans doesn't
/// matter.
void addNonFinite(const StripProduct<float>& product, const ProductRow<float>& row) {
    std::array<float, kDepthStep * kStripColumns> weights;
    for (int64_t k = product.depth.first; k < product.depth.last; ++k) {
        const float element = row.input[k];
        if (std::isfinite(element)) continue;
        if (std::isnan(element)) {
            std::fill_n(row.sums + product.strips.first * kStripColumns, product.strips.size() * kStripColumns,
                        element);
            return;
        }
        const int64_t within = k % kDepthStep;
        for (int64_t strip = product.strips.first; strip < product.strips.last; ++strip) {
            widenStrips(product.weights, {strip, strip + 1}, {k - within, k - within + kDepthStep},
                        {weights.data(), kStripColumns});
            for (int64_t column = 0; column < kStripColumns; ++column) {
                row.sums[strip * kStripColumns + column] += element * weights[within * kStripColumns + column];
            }
        }
    }
}

}  // namespace

void multiplyDigitTiles(const StripProduct<float>& product, const Digits& digits, const ProductPart& part) {
    const Strips& weights = product.weights;
    const TileFunctions& tiles =
        weights.storage == Storage::UInt4 ? tilesFor<4>(digits.path) : tilesFor<8>(digits.path);
    const IndexRange depth{digits.depth.first, digits.depth.first + engine::roundUp(digits.depth.size(), kDepthStep)};

    // The planes are shared evenly: the first `tallTiles` tiles have one more than the others.
    const auto planes = static_cast<int>(std::ssize(product.rows) * digits.planes);
    const int tileCount = (planes + kMostPlanes - 1) / kMostPlanes;
    const int height = (planes + tileCount - 1) / tileCount;
    const int tallTiles = planes - (height - 1) * tileCount;
    const int64_t width = stripsBeside(height);
    const int64_t depthAtOnce = tileCount == 1 ? depth.size() : kDepthAtOnce;

    // The strips are cut into `width` runs, and a tile takes one strip of each. So memory is read in a few long
    // streams, which is up to half as quick again as starting new ones for each tile.
    DigitTile tile{.weights = weights, .digits = digits, .spacing = engine::ceilDiv(product.strips.size(), width)};
    const bool takesWholeStrips = stripBytesBefore(weights.storage, depth.size()) + kWordRowBytes == weights.stride;
    // Otherwise the tiles share out the fetching of the next strips.
    const bool isOneStream = tileCount == 1 && takesWholeStrips && !product.backwards;
    const int64_t ahead = isOneStream ? kWeightsAhead : product.backwards ? -weights.stride : weights.stride;
    tile.upcomingStep = engine::ceilDiv(kWordRowBytes, tileCount);

    if (!part.resumes) startSums(product, digits, part.firstRow);
    for (int64_t done = 0; done < tile.spacing; ++done) {
        tile.firstStrip = product.strips.first + (product.backwards ? tile.spacing - 1 - done : done);
        tile.stripCount = width;
        while (tile.firstStrip + (tile.stripCount - 1) * tile.spacing >= product.strips.last) --tile.stripCount;
        const bool isLast = done + 1 == tile.spacing;
        tile.upcoming = stripBytesBefore(weights.storage, depth.first) + (isLast && !isOneStream ? 0 : ahead);

        for (int64_t k = depth.first; k < depth.last; k += depthAtOnce) {
            tile.depth = {k, std::min(k + depthAtOnce, depth.last)};
            tile.firstPlane = part.firstRow * digits.planes;
            const ProductRow<float>* row = product.rows.data();
            for (int index = 0, rank = 0; index < tileCount; ++index) {
                const int own = index < tallTiles ? height : height - 1;
                for (int plane = 0; plane < own; ++plane) {
                    tile.sums[plane] = row->sums + tile.firstStrip * kStripColumns;
                    if (++rank == digits.planes) ++row, rank = 0;
                }
                tiles[own - 1](tile);
                tile.firstPlane += own;
            }
        }
    }
    for (int64_t row = 0; row < std::ssize(product.rows); ++row) {
        if (!digits.factsOf(part.firstRow + row).isFinite) addNonFinite(product, product.rows[row]);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(multiplyDigitTiles);

void multiplyDigits(const StripProduct<float>& product, const Digits& digits, const ProductPart& part) {
    HWY_DYNAMIC_DISPATCH(multiplyDigitTiles)(product, digits, part);
}

}  // namespace gyre::kernels
#endif
