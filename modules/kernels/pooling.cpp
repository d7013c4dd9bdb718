#include "kernels/pooling.hpp"

#include "kernels/pooling_rows.hpp"
#include "kernels/simd.hpp"
#include "kernels/window_spans.hpp"

#include <cmath>
#include <limits>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::roundUp;
using Kind = Pooling::Kind;

/// The lines of a strip of columns stay in the first cache. Without lines, strips only give the threads enough tasks.
constexpr int64_t kLineElements = 4 * 1024;
constexpr int64_t kStripElements = 32 * 1024;
/// Neighbouring strips both reduce the columns that they share; this keeps those a small part.
constexpr int64_t kColumnsPerSharedColumn = 4;
/// Short lines are pooled for several images at once, but no more than the first cache has ways.
constexpr int64_t kMostImages = 8;
constexpr int64_t kShortLinesElements = 1024;
/// The flat method pools at every column, and keeps only those of the stride.
constexpr int64_t kLongestFlatStride = 8;

template <typename T>
void poolRowByElement(const PooledRow& row) {
    const Pooling& pooling = row.pooling;
    const double lowest =
        std::is_integral_v<T> ? std::numeric_limits<T>::min() : -std::numeric_limits<double>::infinity();
    for (int64_t x = row.outputs.first, written = x * pooling.channels; x < row.outputs.last; ++x) {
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

/// The most rows of the image that one window covers.
int64_t mostSourceRows(const Pooling& pooling) {
    int64_t rows = 1;
    for (size_t axis = 0; axis + 1 < pooling.window.size(); ++axis) {
        rows *= std::clamp<int64_t>(pooling.window[axis].input, 1, pooling.window[axis].kernel);
    }
    return rows;
}

bool hasVectorKernel(const Pooling& pooling) { return pooling.kind != Kind::Norm && pooling.type != DataType::Float64; }

PoolingMethod methodFor(const Pooling& pooling, int64_t channels) {
    if (!hasVectorKernel(pooling)) return PoolingMethod::Direct;
    const WindowAxis& axis = pooling.window.back();
    const bool isMostlyPadding = axis.reach({0, axis.output}).size() > 4 * axis.input + kMostPooledLanes;
    if (pooling.type == DataType::Float32 && !isMostlyPadding) {
        if (channels == 1 && axis.stride <= kLongestFlatStride) return PoolingMethod::Flat;
        if (channels == 1 && axis.dilation == 1) return PoolingMethod::Folded;
        if (axis.stride == 1 && 2 * channels <= vectorLanes()) return PoolingMethod::Flat;
    }
    // Counted in loads for each output. Storing a line and loading it again is worth a few.
    constexpr double kLoadsPerLine = 2;
    const auto rows = static_cast<double>(mostSourceRows(pooling));
    const auto taps = static_cast<double>(std::min(axis.kernel, axis.input));
    const double columns = static_cast<double>(axis.input) / static_cast<double>(std::max<int64_t>(axis.output, 1));
    return rows * columns + taps + kLoadsPerLine < rows * taps ? PoolingMethod::Separable : PoolingMethod::Direct;
}

bool padsLines(PoolingMethod method) { return method == PoolingMethod::Flat || method == PoolingMethod::Folded; }

/// How the rows are cut into strips, and how a thread's scratch memory is divided.
struct RowPlan {
    explicit RowPlan(const Pooling& pooling) : method(methodFor(pooling, pooling.channels)) {
        const WindowAxis& axis = pooling.window.back();
        const int64_t channels = std::max<int64_t>(pooling.channels, 1);
        const int64_t outputs = std::max<int64_t>(axis.output, 1);
        const bool hasLines = method != PoolingMethod::Direct;
        const int64_t widest =
            std::max({(hasLines ? kLineElements : kStripElements) / channels / axis.stride,
                      hasLines ? kColumnsPerSharedColumn * (axis.span() / axis.stride) : 0, int64_t{4}});
        strips = ceilDiv(outputs, widest);
        stripColumns = ceilDiv(outputs, strips);
        strips = ceilDiv(outputs, stripColumns);

        // Each part ends with room for two vectors, and threads share no cache line.
        const auto bytesFor = [](int64_t elements) {
            return roundUp((elements + 2 * kMostPooledLanes) * int64_t{sizeof(float)}, 64);
        };
        const int64_t reach = axis.reach({0, stripColumns}).size();
        threadBytes = countsOffset = linesOffset = roundUp(mostSourceRows(pooling) * int64_t{sizeof(int64_t)}, 64);
        if (padsLines(method)) {
            images = std::clamp<int64_t>(kShortLinesElements / (reach * channels), 1, kMostImages);
            linesOffset += bytesFor(stripColumns * channels);
            threadBytes = linesOffset + 2 * bytesFor((images * reach + kLongestFlatStride * vectorLanes()) * channels);
        } else if (hasLines) {
            threadBytes += bytesFor(std::min(reach, axis.input) * channels);
        }
    }

    PoolingMethod method;
    int64_t strips;
    int64_t stripColumns;
    int64_t images = 1;
    /// The list of source rows comes first.
    int64_t countsOffset;
    int64_t linesOffset;
    int64_t threadBytes;
};

/// For PooledRow::countedTaps.
void countTaps(const Pooling& pooling, IndexRange outputs, float* counts) {
    const WindowAxis& last = pooling.window.back();
    const WindowAxis axis = pooling.kind == Kind::AverageWithPadding ? PooledRow::withPadding(last) : last;
    for (int64_t x = outputs.first, end = 0; x < outputs.last; x = end) {
        end = std::min(outputs.last, endOfSameTaps(axis, x));
        const auto taps = static_cast<float>(std::max<int64_t>(axis.tapsInside(x).size(), 1));
        counts = std::fill_n(counts, (end - x) * pooling.channels, taps);
    }
    std::fill_n(counts, kMostPooledLanes, 1.0f);
}

/// Sets the row's sourceRows, which it lists in `rows`, and its countedRows. `index` is its number in the image.
void findSourceRows(PooledRow& row, int64_t index, int64_t* rows) {
    const std::vector<WindowAxis>& window = row.pooling.window;
    int64_t count = 1;
    int64_t pixelStride = window.back().input;
    double paddedRows = 1;
    rows[0] = 0;
    // Each axis, from the inside out, repeats the list of rows once for each of its taps.
    for (size_t k = window.size() - 1; k-- > 0; pixelStride *= window[k].input) {
        const WindowAxis& axis = window[k];
        const int64_t position = k == 0 ? index : index % axis.output;
        if (k > 0) index /= axis.output;
        const IndexRange taps = axis.tapsInside(position);
        for (int64_t tap = taps.size(); tap-- > 0;) {
            const int64_t shift = (axis.start(position) + (taps.first + tap) * axis.dilation) * pixelStride;
            for (int64_t j = 0; j < count; ++j) rows[tap * count + j] = rows[j] + shift;
        }
        count *= taps.size();
        paddedRows *= static_cast<double>(PooledRow::withPadding(axis).tapsInside(position).size());
    }
    row.sourceRows = {rows, static_cast<size_t>(count)};
    row.countedRows =
        row.pooling.kind == Kind::AverageWithPadding ? paddedRows : static_cast<double>(std::max<int64_t>(count, 1));
}

}  // namespace

size_t Pooling::scratchBytes(int threads) const {
    return static_cast<size_t>(engine::checkedMultiply(RowPlan(*this).threadBytes, threads));
}

bool Pooling::suitsPlanes() const { return padsLines(methodFor(*this, 1)); }

void pool(const Pooling& pooling, const void* input, void* output, int64_t* winners, void* scratch,
          engine::ThreadPool& threads) {
    const WindowAxis& last = pooling.window.back();
    int64_t rowsPerImage = 1;
    int64_t imageLength = last.input * pooling.channels;
    for (const WindowAxis& axis : std::span(pooling.window).first(pooling.window.size() - 1)) {
        rowsPerImage *= axis.output;
        imageLength *= axis.input;
    }
    const int64_t rowLength = last.output * pooling.channels;
    const auto elementSize = static_cast<int64_t>(sizeOf(pooling.type));
    const bool inVectors = winners == nullptr && hasVectorKernel(pooling);
    const auto poolRow = inVectors ? poolInVectors
                                   : engine::visitType<float, double, int8_t, uint8_t>(
                                         pooling.type, []<typename T>(T) { return &poolRowByElement<T>; });
    const RowPlan plan(pooling);
    const int64_t images = inVectors ? plan.images : 1;
    const int64_t groups = ceilDiv(pooling.batch, images);

    const auto loads = static_cast<double>(mostSourceRows(pooling) * std::min(last.stride, last.input) + last.kernel);
    const double nanosecondsEach =
        (inVectors ? 0.05 : 2) * static_cast<double>(images * plan.stripColumns * pooling.channels) * loads;
    threads.parallelFor(
        plan.strips * groups * rowsPerImage, nanosecondsEach, [&](int64_t first, int64_t end, int worker) {
            std::byte* const own = static_cast<std::byte*>(scratch) + worker * plan.threadBytes;
            auto* const counts = reinterpret_cast<float*>(own + plan.countsOffset);
            PooledRow row{.pooling = pooling,
                          .axis = last,
                          .method = plan.method,
                          .scratch = own + plan.linesOffset,
                          .imageLength = imageLength,
                          .outputLength = rowsPerImage * rowLength,
                          .countedTaps = counts};
            for (int64_t part = first / rowsPerImage; part * rowsPerImage < end; ++part) {
                const IndexRange columns = blockOf(part / groups, plan.stripColumns, last.output);
                if (std::exchange(row.outputs, columns).last != columns.last && padsLines(plan.method) &&
                    pooling.kind != Kind::Max) {
                    countTaps(pooling, columns, counts);
                }
                const IndexRange some = blockOf(part % groups, images, pooling.batch);
                row.images = some.size();
                row.image = static_cast<const std::byte*>(input) + some.first * imageLength * elementSize;
                const int64_t lastRow = std::min(end - part * rowsPerImage, rowsPerImage);
                for (int64_t index = std::max<int64_t>(first - part * rowsPerImage, 0); index < lastRow; ++index) {
                    const int64_t offset = (some.first * rowsPerImage + index) * rowLength;
                    row.output = static_cast<std::byte*>(output) + offset * elementSize;
                    row.winners = winners != nullptr ? winners + offset : nullptr;
                    findSourceRows(row, index, reinterpret_cast<int64_t*>(own));
                    poolRow(row);
                }
            }
        });
}

}  // namespace gyre::kernels
