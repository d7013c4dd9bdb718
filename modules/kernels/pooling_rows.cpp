#include "kernels/pooling_rows.hpp"

#include "kernels/simd_targets.hpp"
#include "kernels/window_spans.hpp"

#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using Bytes = hn::CappedTag<uint8_t, kMostPooledLanes>;

/// The source rows of a line that has been reduced already.
constexpr std::array<int64_t, 1> kOneRow{0};

/// A running maximum or sum of vectors.
template <class D, bool kIsMax>
struct Reduction {
    using T = hn::TFromD<D>;
    using Limits = std::numeric_limits<T>;
    static constexpr bool kWatchesNaN = kIsMax && Limits::has_quiet_NaN;
    static constexpr T kIdentity = !kIsMax                ? 0
                                   : Limits::has_infinity ? static_cast<T>(-Limits::infinity())
                                                          : Limits::min();

    HWY_INLINE void start() {
        value = hn::Set(D(), kIdentity);
        squares = hn::Set(D(), 1);
    }

    HWY_INLINE void add(hn::Vec<D> next) {
        if constexpr (kWatchesNaN) squares = hn::MulAdd(next, next, squares);
        value = kIsMax ? hn::Max(next, value) : hn::Add(value, next);
    }

    HWY_INLINE hn::Vec<D> result() const {
        if constexpr (kWatchesNaN) return hn::IfThenElse(hn::IsNaN(squares), squares, value);
        return value;
    }

    hn::Vec<D> value;
    /// A sum of squares is NaN only if a term is, which takes one instruction to find where a test would take two.
    hn::Vec<D> squares;
};

template <class D, bool kIsMax>
class VectorPool {
public:
    using T = hn::TFromD<D>;

    static void run(const PooledRow& row) {
        const auto* const image = static_cast<const T*>(row.image);
        if (row.method == PoolingMethod::Direct) return poolPixels(row, image, 0, row.sourceRows);
        if constexpr (hwy::IsFloat<T>()) {
            if (row.method != PoolingMethod::Separable) return poolLines(row);
        }
        const int64_t channels = row.pooling.channels;
        const IndexRange inside = reachInside(row.axis, row.outputs);
        auto* const line = static_cast<T*>(row.scratch);
        reduceRun({image + inside.first * channels, row.sourceRows, channels, 1, 0}, inside.size() * channels, line);
        poolPixels(row, line, inside.first, kOneRow);
    }

private:
    using Reduced = Reduction<D, kIsMax>;
    static constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(D()));

    /// A window's elements are source[row * channels + tap * tapStep].
    struct Windows {
        const T* source;
        std::span<const int64_t> rows;
        int64_t channels;
        int64_t taps;
        int64_t tapStep;
    };

    /// Calls take(k, vector) for the windows that begin at first + k * step.
    template <int kVectors, typename Take>
    static HWY_INLINE void reduce(const Windows& windows, int64_t first, int64_t step, const Take& take) {
        Reduced results[kVectors];
        GYRE_UNROLLED for (Reduced& result : results) result.start();
        for (const int64_t pixel : windows.rows) {
            const T* tap = windows.source + pixel * windows.channels + first;
            for (int64_t k = 0; k < windows.taps; ++k, tap += windows.tapStep) {
                GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) results[v].add(hn::LoadU(D(), tap + v * step));
            }
        }
        GYRE_UNROLLED for (int v = 0; v < kVectors; ++v) take(v, results[v].result());
    }

    /// A window for each of `length` neighbouring elements. Whole vectors are written.
    static HWY_INLINE void reduceRun(const Windows& windows, int64_t length, T* target) {
        int64_t k = 0;
        const auto store = [&](int v, hn::Vec<D> result) HWY_ATTR { hn::StoreU(result, D(), target + k + v * kCount); };
        for (; k + 3 * kCount < length; k += 4 * kCount) reduce<4>(windows, k, kCount, store);
        for (; k + kCount < length; k += 2 * kCount) reduce<2>(windows, k, kCount, store);
        if (k < length) reduce<1>(windows, k, 0, store);
    }

    /// `image` begins at the column `origin`.
    static void poolPixels(const PooledRow& row, const T* image, int64_t origin, std::span<const int64_t> rows) {
        const int64_t channels = row.pooling.channels;
        const WindowAxis& axis = row.axis;
        for (int64_t x = row.outputs.first, end = 0; x < row.outputs.last; x = end) {
            end = std::min(row.outputs.last, endOfSameTaps(axis, x));
            const IndexRange taps = axis.tapsInside(x);
            const int64_t first = taps.size() == 0 ? 0 : axis.start(x) + taps.first * axis.dilation - origin;
            poolSpan(
                {image + first * channels, rows, channels, taps.size(), taps.size() > 1 ? axis.dilation * channels : 0},
                end - x, end - x > 1 && taps.size() > 0 ? axis.stride * channels : 0,
                kIsMax ? 1 : static_cast<float>(row.divisor(x, taps)), static_cast<T*>(row.output) + x * channels,
                (row.outputs.last - x) * channels);
        }
    }

    /// Pixels whose windows have the same taps, and lie `step` apart. Four vectors are reduced at a time: of one pixel
    /// as far as it has that many, else of four. `room` is what is left of the strip's outputs.
    static HWY_NOINLINE void poolSpan(const Windows windows, int64_t pixels, int64_t step, float divisor, T* output,
                                      int64_t room) {
        const D d;
        const int64_t channels = windows.channels;
        const int64_t inFours = channels / (4 * kCount) * (4 * kCount);
        const int64_t lastVector = (channels - 1) / kCount * kCount;
        const auto storeFrom = [=](int64_t first, int64_t distance) HWY_ATTR {
            return [=](int v, hn::Vec<D> result) HWY_ATTR {
                if constexpr (!kIsMax) result = hn::Div(result, hn::Set(d, divisor));
                const int64_t place = first + v * distance;
                if (HWY_LIKELY(place + kCount <= room)) return hn::StoreU(result, d, output + place);
                storeFirst(result, d, output + place, static_cast<size_t>(room - place));
            };
        };
        // A pixel's last vector may spill into the next pixel, so it is written before that one's first.
        const int64_t atOnce = pixels >= 4 && inFours < channels ? 4 : 1;
        for (int64_t next = 0; next < pixels; next += atOnce) {
            const int64_t x = std::min(next, pixels - atOnce);
            for (int64_t c = lastVector; c >= inFours; c -= kCount) {
                atOnce == 4 ? reduce<4>(windows, x * step + c, step, storeFrom(x * channels + c, channels))
                            : reduce<1>(windows, x * step + c, 0, storeFrom(x * channels + c, 0));
            }
            for (int64_t pixel = x; inFours > 0 && pixel < x + atOnce; ++pixel) {
                for (int64_t c = 0; c < inFours; c += 4 * kCount) {
                    reduce<4>(windows, pixel * step + c, kCount, storeFrom(pixel * channels + c, kCount));
                }
            }
        }
    }

    /// The images' padded lines lie end to end, so that one loop pools them all, and so that no vector is loaded just
    /// after the stores that it straddles.
    static void poolLines(const PooledRow& row) {
        const D d;
        const WindowAxis& axis = row.axis;
        const int64_t channels = row.pooling.channels;
        const IndexRange reach = axis.reach(row.outputs);
        const IndexRange inside = reachInside(axis, row.outputs);
        const int64_t pitch = reach.size() * channels;
        const int64_t length = inside.size() * channels;
        const int64_t before = length > 0 ? (inside.first - reach.first) * channels : 0;
        auto* const lines = static_cast<T*>(row.scratch);
        const auto pad = [&](int64_t first, int64_t last) HWY_ATTR {
            for (; first < last; first += kCount) hn::StoreU(hn::Set(d, Reduced::kIdentity), d, lines + first);
        };
        pad(0, before);
        for (int64_t image = 0; image < row.images; ++image) {
            const T* const source =
                static_cast<const T*>(row.image) + image * row.imageLength + inside.first * channels;
            reduceRun({source, row.sourceRows, channels, 1, 0}, length, lines + image * pitch + before);
            pad(image * pitch + before + length, (image + 1) * pitch + (image + 1 < row.images ? before : 0));
        }

        T* const pooled = lines + row.images * pitch + 2 * kMostPooledLanes;
        if (row.method == PoolingMethod::Folded) {
            for (int64_t image = 0; image < row.images; ++image)
                fold(row, lines + image * pitch, pooled + image * pitch);
        } else {
            reduceRun({lines, kOneRow, 0, axis.kernel, axis.dilation * channels},
                      row.images * pitch - (axis.span() - 1) * channels, pooled);
        }
        if (row.method == PoolingMethod::Folded || axis.stride == 1) {
            return emit(row, pooled, pitch, [d](const T* line, int64_t k) HWY_ATTR { return hn::LoadU(d, line + k); });
        }
        // A vector of outputs takes some lanes from each of `stride` vectors.
        const hn::RebindToSigned<D> integers;
        const auto stride = static_cast<int32_t>(axis.stride);
        const auto places = hn::Mul(hn::Iota(integers, 0), hn::Set(integers, stride));
        const auto order = hn::IndicesFromVec(d, hn::And(places, hn::Set(integers, kCount - 1)));
        emit(row, pooled, pitch, [&](const T* line, int64_t k) HWY_ATTR {
            line += k * stride;
            auto result = hn::TableLookupLanes(hn::LoadU(d, line), order);
            for (int32_t first = kCount; first < stride * kCount; first += kCount) {
                const auto isEarlier = hn::RebindMask(d, hn::Lt(places, hn::Set(integers, first)));
                result = hn::IfThenElse(isEarlier, result, hn::TableLookupLanes(hn::LoadU(d, line + first), order));
            }
            return result;
        });
    }

    static void fold(const PooledRow& row, const T* line, T* pooled) {
        const D d;
        const int64_t last = (row.axis.kernel - 1) / kCount * kCount;
        const auto isTap = hn::FirstN(d, static_cast<size_t>(row.axis.kernel - last));
        for (int64_t x = 0; x < row.outputs.size(); ++x, line += row.axis.stride) {
            Reduced window;
            window.start();
            for (int64_t k = 0; k < last; k += kCount) window.add(hn::LoadU(d, line + k));
            window.add(hn::IfThenElse(isTap, hn::LoadU(d, line + last), hn::Set(d, Reduced::kIdentity)));
            pooled[x] = hn::GetLane(kIsMax ? hn::MaxOfLanes(d, window.value) : hn::SumOfLanes(d, window.value));
            if (kIsMax && !hn::AllFalse(d, hn::IsNaN(window.squares))) pooled[x] = Reduced::Limits::quiet_NaN();
        }
    }

    template <typename Load>
    static HWY_INLINE void emit(const PooledRow& row, const T* pooled, int64_t pitch, const Load& load) {
        const D d;
        const int64_t length = row.outputs.size() * row.pooling.channels;
        const auto rows = hn::Set(d, static_cast<float>(row.countedRows));
        T* output = static_cast<T*>(row.output) + row.outputs.first * row.pooling.channels;
        for (int64_t image = 0; image < row.images; ++image, pooled += pitch, output += row.outputLength) {
            for (int64_t k = 0; k < length; k += kCount) {
                auto result = load(pooled, k);
                if constexpr (!kIsMax) result = hn::Div(result, hn::Mul(rows, hn::LoadU(d, row.countedTaps + k)));
                storeUpTo(result, output + k, length - k);
            }
        }
    }
};

}  // namespace

void poolRowInVectors(const PooledRow& row) {
    if (row.pooling.kind != Pooling::Kind::Max) return VectorPool<Floats, false>::run(row);
    if (row.pooling.type == DataType::Float32) return VectorPool<Floats, true>::run(row);
    if (row.pooling.type == DataType::UInt8) return VectorPool<Bytes, true>::run(row);
    VectorPool<hn::RebindToSigned<Bytes>, true>::run(row);
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(poolRowInVectors);

void poolInVectors(const PooledRow& row) { HWY_DYNAMIC_DISPATCH(poolRowInVectors)(row); }

}  // namespace gyre::kernels
#endif
