// The conversions around a product with strips of integers: rows to digits, and weights to floats.

#include "kernels/strips/digits.hpp"

#include "core/memory.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/strips/digits.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/strips/integers-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

/// The elements of a span, followed by zeros up to a multiple of kDepthStep.
struct SpanElements {
    HWY_INLINE auto inside(int64_t k) const {
        return hn::FirstN(Floats(), static_cast<size_t>(std::max<int64_t>(count - k, 0)));
    }
    HWY_INLINE Vector operator[](int64_t k) const {
        const Vector loaded = hn::LoadU(Floats(), values + k);
        return HWY_LIKELY(k + kLanes <= count) ? loaded : hn::IfThenElseZero(inside(k), loaded);
    }
    HWY_INLINE int64_t padded() const { return engine::roundUp(count, kDepthStep); }

    /// Compared as integers, so that NaN is the largest.
    HWY_INLINE float largestMagnitude() const {
        IntegerVector largest = hn::Zero(Integers());
        for (int64_t k = 0; k < count; k += kLanes)
            largest = hn::Max(largest, hn::BitCast(Integers(), hn::Abs((*this)[k])));
        return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(Integers(), largest)));
    }

    const float* values;
    int64_t count;
};

/// Cuts `integersAt(k)`, which stand for `scale` each, into the digits of one span of a row.
template <typename Digit, typename IntegersAt>
HWY_INLINE void writeSpan(const Digits& digits, int64_t row, int64_t span, int64_t count, float scale,
                          const IntegersAt& integersAt) {
    constexpr int kBits = 8 * sizeof(Digit);
    const hn::Rebind<Digit, Integers> narrow;
    // A lower digit that is negative borrows from the next.
    int32_t borrowed = 0;
    for (int rank = 0; rank < digits.planes; ++rank) {
        const int64_t plane = row * digits.planes + rank;
        Digit* const target = reinterpret_cast<Digit*>(digits.plane(plane)) + span * digits.spanDepth;
        IntegerVector sum = hn::Zero(Integers());
        for (int64_t k = 0; k < count; k += kLanes) {
            const IntegerVector whole = hn::Add(integersAt(k), hn::Set(Integers(), borrowed));
            const IntegerVector digit = hn::ShiftRight<32 - kBits>(hn::ShiftLeftSame(whole, 32 - kBits * (rank + 1)));
            sum = hn::Add(sum, digit);
            hn::StoreU(hn::DemoteTo(narrow, digit), narrow, target + k);
        }
        digits.spansOf(plane)[span] = {scale, static_cast<float>(hn::GetLane(hn::SumOfLanes(Integers(), sum)))};
        if (rank + 1 == digits.planes) break;
        borrowed += 1 << (kBits * (rank + 1) - 1);
        scale *= 1 << kBits;
    }
}

/// Swaps the middle two of each four int16.
HWY_INLINE void pairEvenWords(std::byte* words, int64_t count) {
    for (int64_t k = 0; k < count / 4; ++k) {
        uint64_t four = 0;
        std::memcpy(&four, words + k * sizeof(four), sizeof(four));
        const uint64_t difference = (four ^ four >> 16) & 0xFFFF0000;
        four ^= difference | difference << 16;
        std::memcpy(words + k * sizeof(four), &four, sizeof(four));
    }
}

template <typename Digit>
void writeRow(const Digits& digits, int64_t row, const float* input, const ByteRange* range) {
    // Keeps the scale and its inverse among the normal numbers.
    constexpr float kLeastMagnitude = 1e-30F;
    const auto limit = static_cast<float>(127 << (digits.bits - 8));
    Digits::RowFacts facts{0, true};

    // With a range, a digit is DynamicQuantizeLinear's uint8 less 128.
    const float step = range != nullptr ? (range->highest - range->lowest) / 255 : 0;
    const float zeroPoint = step > 0 ? std::nearbyint(std::min(-range->lowest / step, 255.0F)) : 128;
    facts.offset = (128 - zeroPoint) * step;

    for (int64_t span = 0; span < digits.spans; ++span) {
        const int64_t first = digits.depth.first + span * digits.spanDepth;
        const SpanElements elements{input + first, std::min(digits.spanDepth, digits.depth.last - first)};
        const float largest = std::max(elements.largestMagnitude(), kLeastMagnitude);
        const bool isFinite = std::isfinite(largest);
        facts.isFinite = facts.isFinite && isFinite;
        if (!isFinite || (range != nullptr && step == 0)) {
            writeSpan<Digit>(digits, row, span, elements.padded(), 0,
                             [](int64_t) HWY_ATTR { return hn::Zero(Integers()); });
        } else if (range != nullptr) {
            writeSpan<Digit>(digits, row, span, elements.padded(), step, [&](int64_t k) HWY_ATTR {
                const Vector steps = hn::Round(hn::Div(elements[k], hn::Set(Floats(), step)));
                const Vector digit =
                    math::clamp(Floats(), hn::Add(steps, hn::Set(Floats(), zeroPoint - 128)), -128, 127);
                return hn::ConvertTo(Integers(), hn::IfThenElseZero(elements.inside(k), digit));
            });
        } else {
            const Vector inverse = hn::Set(Floats(), limit / largest);
            writeSpan<Digit>(digits, row, span, elements.padded(), largest / limit,
                             [&](int64_t k) HWY_ATTR { return hn::NearestInt(hn::Mul(elements[k], inverse)); });
        }
    }
    for (int64_t rank = 0; sizeof(Digit) == 2 && rank < digits.planes; ++rank) {
        pairEvenWords(digits.plane(row * digits.planes + rank), engine::roundUp(digits.depth.size(), kDepthStep));
    }
    digits.factsOf(row) = facts;
}

template <Storage kStorage>
HWY_INLINE void widenColumns(const Strips& weights, int64_t strip, int64_t column, IndexRange depth, Result target) {
    constexpr int kBits = bitsOf(kStorage);
    constexpr int kPerWord = 32 / kBits;
    const std::byte* words = static_cast<const std::byte*>(weights.data) + strip * weights.stride +
                             stripBytesBefore(kStorage, depth.first) + column * sizeof(uint32_t);
    for (int64_t k = depth.first; k < depth.last; k += kDepthStep) {
        const int64_t block = blockOffset(weights, strip, k) + column;
        const Vector scale = hn::LoadU(Floats(), weights.scales + block);
        const Vector zeroPoint = loadZeroPoints(weights, block);
        for (int word = 0; word < kDepthStep / kPerWord; ++word, words += kWordRowBytes) {
            const IntegerVector packed = loadQuads(words);
            GYRE_UNROLLED for (int place = 0; place < kPerWord; ++place, target.data += target.stride) {
                const IntegerVector integers = fieldsOf(packed, place % 4 * 8 + place / 4 * 4, (1 << kBits) - 1);
                const Vector steps = hn::Sub(hn::ConvertTo(Floats(), integers), zeroPoint);
                hn::StoreU(hn::Mul(steps, scale), Floats(), target.data);
            }
        }
    }
}

}  // namespace

bool multipliesWordsBest(DotPath path) { return GYRE_DOT_X86 && path == DotPath::Wide; }

void writeRowOfDigits(const Digits& digits, int64_t row, const float* input, const ByteRange* range) {
    if constexpr (GYRE_DOT_X86) {
        if (digits.areWords) return writeRow<int16_t>(digits, row, input, range);
    }
    writeRow<int8_t>(digits, row, input, range);
}

void widenRange(ByteRange& range, const float* values, int64_t count) {
    const SpanElements elements{values, count};
    Vector lowest = hn::Set(Floats(), range.lowest);
    Vector highest = hn::Set(Floats(), range.highest);
    for (int64_t k = 0; k < count; k += kLanes) {
        const Vector finite = hn::IfThenElseZero(hn::IsFinite(elements[k]), elements[k]);
        lowest = hn::Min(lowest, finite);
        highest = hn::Max(highest, finite);
    }
    range = {hn::GetLane(hn::MinOfLanes(Floats(), lowest)), hn::GetLane(hn::MaxOfLanes(Floats(), highest))};
}

void widenIntegers(const Strips& weights, IndexRange strips, IndexRange depth, Result target) {
    for (int64_t strip = strips.first; strip < strips.last; ++strip) {
        for (int64_t column = 0; column < kStripColumns; column += kLanes) {
            const Result own = target.from(0, (strip - strips.first) * kStripColumns + column);
            weights.storage == Storage::UInt4 ? widenColumns<Storage::UInt4>(weights, strip, column, depth, own)
                                              : widenColumns<Storage::UInt8>(weights, strip, column, depth, own);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

/// With bytes for digits, a span of this depth has sums that float32 holds exactly: 512 * 255 * 128 < 2^24.
constexpr int64_t kLongestSpan = 512;
/// With whole words for digits, the longest whose sums fit int32.
constexpr int64_t kLongestSpanOfWords = 256;

/// An odd number of cache lines keeps the planes of a tile out of each other's cache sets.
int64_t planeBytesFor(int64_t digitBytes, int64_t spans) {
    constexpr auto kLine = static_cast<int64_t>(engine::kAlignment);
    const int64_t bytes = digitBytes + spans * int64_t{sizeof(Digits::Span)} + int64_t{sizeof(Digits::RowFacts)};
    return (engine::ceilDiv(bytes, kLine) | 1) * kLine;
}

}  // namespace

HWY_EXPORT(multipliesWordsBest);
HWY_EXPORT(writeRowOfDigits);
HWY_EXPORT(widenRange);
HWY_EXPORT(widenIntegers);

Digits::Digits(const Strips& weights, int precision, IndexRange elements)
    : depth(elements),
      bits(precision),
      // The weights are the dot product's unsigned side here. Pairs of them times any digit fit 16 bits up to 128.
      path(chooseDotPath(weights.isSmall || weights.storage == Storage::UInt4)),
      areWords(HWY_DYNAMIC_DISPATCH(multipliesWordsBest)(path)),
      planes(areWords ? (bits + 8) / 16 : bits / 8),
      spanDepth(std::min(weights.blockDepth, areWords && bits > 8 ? kLongestSpanOfWords : kLongestSpan)),
      spans((depth.size() + spanDepth - 1) >> std::countr_zero(static_cast<uint64_t>(spanDepth))),
      spansOffset(engine::roundUp(depth.size(), kDepthStep) * (areWords ? 2 : 1)),
      planeBytes(planeBytesFor(spansOffset, spans)) {}

int64_t Digits::mostRowBytes(int64_t depth) {
    const int64_t spans = engine::ceilDiv(depth, kDepthStep);
    return std::max(3 * planeBytesFor(spans * kDepthStep, spans), 2 * planeBytesFor(2 * spans * kDepthStep, spans));
}

double Digits::cost() const {
    // Four weights take 1, 3 or 4 instructions, and twice as many where neither bytes nor words can be multiplied.
    const double perQuad = path == DotPath::Fused ? 1 : path == DotPath::Pairs ? 3 : areWords ? 4 : 8;
    constexpr double kPerSpan = 4;
    return static_cast<double>(planes) * (perQuad / 4 + kPerSpan / static_cast<double>(spanDepth));
}

void ByteRange::include(const float* values, int64_t count) { HWY_DYNAMIC_DISPATCH(widenRange)(*this, values, count); }

void writeDigits(const Digits& digits, int64_t row, const float* input, const ByteRange* range) {
    HWY_DYNAMIC_DISPATCH(writeRowOfDigits)(digits, row, input, range);
}

void widenStrips(const Strips& weights, IndexRange strips, IndexRange depth, Result target) {
    HWY_DYNAMIC_DISPATCH(widenIntegers)(weights, strips, depth, target);
}

void multiplyByDigits(const StripProduct<float>& product) {
    constexpr int64_t kStackBytes = 96 << 10;
    // Leaves room for several rows.
    constexpr int64_t kDepthAtOnce = 4096;
    alignas(engine::kAlignment) std::array<std::byte, kStackBytes> memory;
    const int64_t rows = std::ssize(product.rows);
    if (rows == 0) return;

    StripProduct<float> part = product;
    part.depth.last = part.depth.first;
    do {
        part.depth = {part.depth.last, std::min(part.depth.last + kDepthAtOnce, product.depth.last)};
        Digits digits(product.weights, product.rows[0].range != nullptr ? 8 : kUnrangedBits, part.depth);
        digits.memory = memory.data();
        const bool allFit = rows * digits.rowBytes() <= kStackBytes;
        const int64_t groups = allFit ? 1 : engine::ceilDiv(rows, kStackBytes / digits.rowBytes());
        for (int64_t group = 0; group < groups; ++group) {
            const IndexRange own = IndexRange{0, rows}.part(group, groups);
            part.rows = product.rows.subspan(static_cast<size_t>(own.first), static_cast<size_t>(own.size()));
            for (int64_t row = 0; row < own.size(); ++row) {
                writeDigits(digits, row, part.rows[row].input, part.rows[row].range);
            }
            multiplyDigits(part, digits, {.resumes = part.depth.first != product.depth.first});
        }
    } while (part.depth.last < product.depth.last);
}

}  // namespace gyre::kernels
#endif
