#include "kernels/pooling.hpp"

#include "kernels/simd_targets.hpp"

#include <cmath>
#include <limits>
#include <span>

#ifndef GYRE_KERNELS_POOLED_ROW
#define GYRE_KERNELS_POOLED_ROW
namespace gyre::kernels {

/// A run of outputs along the last spatial axis.
struct PooledRow {
    /// What the sum for one of its outputs is divided by.
    double divisor(int64_t x, IndexRange taps) const {
        if (pooling.kind == Pooling::Kind::AverageWithPadding) return paddedRows * paddedTaps(axis, x);
        return static_cast<double>(std::max<int64_t>(std::ssize(sourceRows) * taps.size(), 1));
    }

    /// The taps that fall on the input or its stated padding, which ceil_mode may overshoot.
    static double paddedTaps(WindowAxis along, int64_t output) {
        along.input += along.padBefore + along.padAfter;
        along.padBefore = 0;
        return static_cast<double>(along.tapsInside(output).size());
    }

    const Pooling& pooling;
    const WindowAxis& axis;
    const void* image;
    /// The first pixels of the image's rows that the windows cover.
    std::span<const int64_t> sourceRows;
    double paddedRows;
    void* output;
    int64_t* winners;
};

}  // namespace gyre::kernels
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {

using Floats = hn::CappedTag<float, 16>;
using Bytes = hn::CappedTag<uint8_t, 32>;

/// Reduces the windows of a row, four vectors at a time: of one pixel if it has that many channels, else of four.
template <class D, bool IsMax>
class VectorPool {
public:
    using T = hn::TFromD<D>;

    static void run(const PooledRow& row) {
        const auto lanes = static_cast<int64_t>(hn::Lanes(D()));
        const int64_t channels = row.pooling.channels;
        const int64_t inFours = channels / (4 * lanes) * (4 * lanes);
        const int64_t lastVector = (channels - 1) / lanes * lanes;
        const WindowAxis axis = row.axis;
        for (int64_t x = 0, pixels = 0; x < axis.output; x += pixels) {
            const bool fourFit =
                x + 4 <= axis.output && axis.start(x) >= 0 && axis.start(x + 3) + axis.span() <= axis.input;
            const IndexRange taps = fourFit ? IndexRange{0, axis.kernel} : axis.tapsInside(x);
            const int64_t first = taps.size() == 0 ? 0 : axis.start(x) + taps.first * axis.dilation;
            const Windows windows{row,
                                  static_cast<const T*>(row.image) + first * channels,
                                  taps.size(),
                                  IsMax ? 1 : static_cast<float>(row.divisor(x, taps)),
                                  static_cast<T*>(row.output) + x * channels,
                                  (axis.output - x) * channels};
            // A pixel's last vector may spill into the next pixel, so it is written before that one's first.
            pixels = fourFit && inFours == 0 ? 4 : 1;
            for (int64_t c = lastVector; c >= inFours; c -= lanes) {
                pixels == 4 ? reduce<4>(windows, c, axis.stride * channels, channels) : reduce<1>(windows, c, 0, 0);
            }
            for (int64_t c = 0; c < inFours; c += 4 * lanes) reduce<4>(windows, c, lanes, lanes);
        }
    }

private:
    /// From one pixel on: its first tap, and its outputs with the room that is left in the row.
    struct Windows {
        const PooledRow& row;
        const T* source;
        int64_t taps;
        float divisor;
        T* output;
        int64_t room;
    };

    static HWY_INLINE hn::Vec<D> add(hn::Vec<D> result, hn::Vec<D> value) {
        if constexpr (!IsMax) {
            return hn::Add(result, value);
        } else if constexpr (hwy::IsFloat<T>()) {
            return hn::IfThenElse(hn::IsNaN(value), value, math::atLeast(result, value));
        } else {
            return hn::Max(result, value);
        }
    }

    template <int Vectors>
    static HWY_INLINE void reduce(const Windows& windows, int64_t channel, int64_t sourceStep, int64_t outputStep) {
        using Limits = std::numeric_limits<T>;
        const D d;
        const int64_t channels = windows.row.pooling.channels;
        const int64_t tapStep = windows.taps > 1 ? windows.row.axis.dilation * channels : 0;
        const T lowest = Limits::has_infinity ? static_cast<T>(-Limits::infinity()) : Limits::min();
        hn::Vec<D> results[Vectors];
        for (auto& result : results) result = IsMax ? hn::Set(d, lowest) : hn::Zero(d);
        for (const int64_t pixel : windows.row.sourceRows) {
            const T* tap = windows.source + pixel * channels + channel;
            for (int64_t k = 0; k < windows.taps; ++k, tap += tapStep) {
                for (int v = 0; v < Vectors; ++v) results[v] = add(results[v], hn::LoadU(d, tap + v * sourceStep));
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v, channel += outputStep) {
            if constexpr (!IsMax) results[v] = hn::Div(results[v], hn::Set(d, windows.divisor));
            const auto room = static_cast<size_t>(windows.room - channel);
            if (HWY_LIKELY(room >= hn::Lanes(d))) {
                hn::StoreU(results[v], d, windows.output + channel);
            } else {
                storeFirst(results[v], d, windows.output + channel, room);
            }
        }
    }
};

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

namespace {

using Kind = Pooling::Kind;

template <typename T>
void poolRowByElement(const PooledRow& row) {
    const Pooling& pooling = row.pooling;
    const double lowest =
        std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<double>::infinity();
    for (int64_t x = 0, written = 0; x < row.axis.output; ++x) {
        const IndexRange taps = row.axis.tapsInside(x);
        for (int64_t channel = 0; channel < pooling.channels; ++channel, ++written) {
            double result = pooling.kind == Kind::Max ? lowest : 0;
            int64_t winner = -1;
            for (const int64_t rowStart : row.sourceRows) {
                for (int64_t tap = taps.first; tap < taps.last; ++tap) {
                    const int64_t pixel = rowStart + row.axis.start(x) + tap * row.axis.dilation;
                    const double value = static_cast<const T*>(row.image)[pixel * pooling.channels + channel];
                    if (pooling.kind == Kind::Norm) {
                        result += pooling.power == 2 ? value * value : std::pow(std::abs(value), pooling.power);
                    } else if (pooling.kind != Kind::Max) {
                        result += value;
                    } else if (winner < 0 || value > result || (std::isnan(value) && !std::isnan(result))) {
                        result = value;
                        winner = pixel;
                    }
                }
            }
            if (pooling.kind == Kind::Norm) {
                result = pooling.power == 2 ? std::sqrt(result) : std::pow(result, 1 / pooling.power);
            } else if (pooling.kind != Kind::Max) {
                result /= row.divisor(x, taps);
            }
            static_cast<T*>(row.output)[written] = static_cast<T>(result);
            if (row.winners != nullptr) row.winners[written] = winner;
        }
    }
}

/// The most rows of the image that one window covers, rounded up so that threads share no cache line.
int64_t mostSourceRows(const Pooling& pooling) {
    int64_t rows = 1;
    for (size_t axis = 0; axis + 1 < pooling.window.size(); ++axis) {
        rows *= std::clamp<int64_t>(pooling.window[axis].input, 1, pooling.window[axis].kernel);
    }
    return engine::roundUp(rows, 8);
}

}  // namespace

size_t Pooling::scratchBytes(int threads) const {
    return static_cast<size_t>(mostSourceRows(*this) * threads) * sizeof(int64_t);
}

void pool(const Pooling& pooling, const void* input, void* output, int64_t* winners, void* scratch,
          engine::ThreadPool& threads) {
    const WindowAxis& last = pooling.window.back();
    const std::span outerAxes(pooling.window.data(), pooling.window.size() - 1);
    int64_t rowsPerImage = 1;
    int64_t imageLength = last.input * pooling.channels;
    for (const WindowAxis& axis : outerAxes) {
        rowsPerImage *= axis.output;
        imageLength *= axis.input;
    }
    const int64_t rowLength = last.output * pooling.channels;
    const auto elementSize = static_cast<int64_t>(sizeOf(pooling.type));
    const bool inVectors = winners == nullptr && pooling.kind != Kind::Norm && pooling.type != DataType::Float64;
    const auto poolRow = inVectors ? HWY_DYNAMIC_DISPATCH(poolRowInVectors)
                                   : engine::visitType<float, double, int8_t, uint8_t>(
                                         pooling.type, []<typename T>(T) { return &poolRowByElement<T>; });

    const double nanosecondsEach = (inVectors ? 0.1 : 2) * static_cast<double>(rowLength) *
                                   static_cast<double>(last.kernel) * static_cast<double>(outerAxes.size() + 1);
    threads.parallelFor(pooling.batch * rowsPerImage, nanosecondsEach, [&](int64_t first, int64_t end, int worker) {
        int64_t* const rows = static_cast<int64_t*>(scratch) + worker * mostSourceRows(pooling);
        for (int64_t index = first; index < end; ++index) {
            // Each axis, from the inside out, repeats the list of rows once for each of its taps.
            int64_t count = 1, remaining = index, pixelStride = last.input;
            double paddedRows = 1;
            rows[0] = 0;
            for (auto axis = outerAxes.rbegin(); axis != outerAxes.rend(); ++axis) {
                const int64_t position = remaining % axis->output;
                const IndexRange taps = axis->tapsInside(position);
                for (int64_t tap = taps.size(); tap-- > 0;) {
                    const int64_t shift = (axis->start(position) + (taps.first + tap) * axis->dilation) * pixelStride;
                    for (int64_t k = 0; k < count; ++k) rows[tap * count + k] = rows[k] + shift;
                }
                count *= taps.size();
                paddedRows *= PooledRow::paddedTaps(*axis, position);
                remaining /= axis->output;
                pixelStride *= axis->input;
            }
            poolRow({.pooling = pooling,
                     .axis = last,
                     .image = static_cast<const std::byte*>(input) + remaining * imageLength * elementSize,
                     .sourceRows = {rows, static_cast<size_t>(count)},
                     .paddedRows = paddedRows,
                     .output = static_cast<std::byte*>(output) + index * rowLength * elementSize,
                     .winners = winners != nullptr ? winners + index * rowLength : nullptr});
        }
    });
}

}  // namespace gyre::kernels
#endif
