// Each result waits for the one before it, so the speed comes from advancing several lines together.

#include "kernels/cumulative.hpp"

#include "core/types.hpp"

#include <algorithm>
#include <functional>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;

/// Enough to hide the latency of an addition, and few enough for lines that share a cache set.
constexpr int64_t kLinesTogether = 4;
/// From this many neighbouring lines on, a row of their totals is worth vectors.
constexpr int64_t kFewestColumns = 16;
constexpr int64_t kColumnsPerShare = 64;

// Rough costs for each element, to decide whether threads pay.
constexpr double kLineNanoseconds = 0.4;
constexpr double kColumnNanoseconds = 0.15;

template <typename T, typename Combine>
class Walk {
public:
    Walk(const Accumulator& accumulator, const void* x, void* y)
        : split_(accumulator.split),
          step_(accumulator.reverse ? -split_.inner : split_.inner),
          lag_(accumulator.exclusive ? step_ : 0),
          start_(accumulator.reverse ? (split_.size - 1) * split_.inner : 0),
          identity_(accumulator.multiplies ? 1 : 0),
          x_(static_cast<const T*>(x)),
          y_(static_cast<T*>(y)) {}

    void run(engine::ThreadPool& pool) const {
        const auto size = static_cast<double>(split_.size);
        if (split_.inner < kFewestColumns) {
            const double cost = kLineNanoseconds * size * kLinesTogether;
            return pool.parallelFor(ceilDiv(split_.lines(), kLinesTogether), cost,
                                    [&](int64_t first, int64_t last, int) {
                                        for (; first < last; ++first) advanceLines(first * kLinesTogether);
                                    });
        }
        // A slab is cut only as far as the threads need, since long rows are read faster.
        const int64_t spans = std::min(ceilDiv(pool.threads(), split_.outer), ceilDiv(split_.inner, kColumnsPerShare));
        const int64_t width = engine::roundUp(ceilDiv(split_.inner, spans), kFewestColumns);
        const double cost = kColumnNanoseconds * size * static_cast<double>(width);
        pool.parallelFor(split_.outer * spans, cost, [&](int64_t first, int64_t last, int) {
            for (int64_t task = first; task < last; ++task) {
                const int64_t column = task % spans * width;
                if (column >= split_.inner) continue;
                advanceColumns(task / spans * split_.size * split_.inner + column,
                               std::min(width, split_.inner - column));
            }
        });
    }

private:
    /// Where too few lines are left, the last is computed again.
    void advanceLines(int64_t firstLine) const {
        const T* x[kLinesTogether];
        T* y[kLinesTogether];
        T totals[kLinesTogether];
        for (int64_t k = 0; k < kLinesTogether; ++k) {
            const int64_t start = split_.startOf(std::min(firstLine + k, split_.lines() - 1)) + start_;
            x[k] = x_ + start;
            y[k] = y_ + start;
            y[k][0] = totals[k] = lag_ != 0 ? identity_ : x[k][0];
        }
        const int64_t step = step_, lag = lag_, end = split_.size * step;
        for (int64_t at = step; at != end; at += step) {
            for (int64_t k = 0; k < kLinesTogether; ++k) totals[k] = Combine()(totals[k], x[k][at - lag]);
            for (int64_t k = 0; k < kLinesTogether; ++k) y[k][at] = totals[k];
        }
    }

    void advanceColumns(int64_t offset, int64_t columns) const {
        const T* const x = x_ + offset + start_;
        T* const y = y_ + offset + start_;
        for (int64_t k = 0; k < columns; ++k) y[k] = lag_ != 0 ? identity_ : x[k];
        const int64_t step = step_, lag = lag_, end = split_.size * step;
        for (int64_t at = step; at != end; at += step) combineRows(y + at - step, x + at - lag, y + at, columns);
    }

    static void combineRows(const T* __restrict totals, const T* __restrict terms, T* __restrict results,
                            int64_t count) {
        for (int64_t k = 0; k < count; ++k) results[k] = Combine()(totals[k], terms[k]);
    }

    AxisSplit split_;
    /// From one result to the next, and from a result back to its last term.
    int64_t step_;
    int64_t lag_;
    /// From a line's first element to its first result.
    int64_t start_;
    T identity_;
    const T* x_;
    T* y_;
};

}  // namespace

void accumulateLines(const Accumulator& accumulator, DataType type, const void* x, void* y, engine::ThreadPool& pool) {
    if (accumulator.split.lines() * accumulator.split.size == 0) return;
    // Signed integers are computed as unsigned ones, which have the same bits and wrap around.
    if (engine::contains(engine::kSigned, type)) type = type == DataType::Int32 ? DataType::UInt32 : DataType::UInt64;
    engine::visitType<float, double, uint32_t, uint64_t>(type, [&]<typename T>(T) {
        if (accumulator.multiplies) return Walk<T, std::multiplies<T>>(accumulator, x, y).run(pool);
        Walk<T, std::plus<T>>(accumulator, x, y).run(pool);
    });
}

}  // namespace gyre::kernels
