// The statistics of a group take one pass over memory. Each chunk that fits the cache gives its mean and then its
// squared deviations from that mean, so a large mean costs no precision, and the chunks are added up in float64.

#include "kernels/channel_norms.hpp"

#include "kernels/activation.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/channel_norms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

#ifndef GYRE_KERNELS_CHANNEL_NORMS_ONCE
#define GYRE_KERNELS_CHANNEL_NORMS_ONCE
namespace gyre::kernels {
namespace {

/// The elements of a chunk that is measured, or rescaled and activated, while it stays in L1.
constexpr int64_t kChunk = 4096;
/// The most columns of a channels-last map that are measured together.
constexpr int64_t kSpan = 256;

/// The sum of some elements, and the sum of their squares.
struct Moments {
    void add(const Moments& other) {
        sum += other.sum;
        squares += other.squares;
    }
    /// Adds `count` elements, given the sums of their deviations from `pivot` and of the squares of those.
    void addAround(double pivot, double count, double deviations, double squaredDeviations) {
        sum += count * pivot + deviations;
        squares += squaredDeviations + pivot * (2 * deviations + count * pivot);
    }

    double sum = 0;
    double squares = 0;
};

/// y = (x - mean) * factor + bias, for one channel or, as arrays, for each column.
template <typename T>
struct Rescaling {
    T mean;
    T factor;
    T bias;
};

}  // namespace
}  // namespace gyre::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::all;
using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

/// Calls `visit(at, band, count)` for each vector of columns in each band of `count` rows.
template <typename Visit>
HWY_INLINE void forEachTile(const float* x, int64_t rows, int64_t stride, int64_t columns, const Visit& visit) {
    constexpr int64_t kRowsTogether = 8;
    for (int64_t top = 0; top < rows; top += kRowsTogether) {
        const int64_t count = std::min(kRowsTogether, rows - top);
        lanes::forEach(0, columns, [&](auto at) HWY_ATTR { visit(at, x + top * stride, count); });
    }
}

/// x / base ^ exponent. Square roots are quicker than a logarithm and an exponential, and serve the usual exponents.
HWY_INLINE Floats divideByPower(Floats x, Floats base, float exponent) {
    if (exponent == 0.5F) return hn::Div(x, hn::Sqrt(base));
    if (exponent == 0.75F) {
        const Floats root = hn::Sqrt(base);
        return hn::Div(x, hn::Mul(root, hn::Sqrt(root)));
    }
    return hn::Mul(x, math::exp(kTag, hn::Mul(math::log(kTag, base), all(-exponent))));
}

}  // namespace

Moments measureRun(const float* x, int64_t size) {
    Moments moments;
    for (; size > 0; size -= kChunk, x += kChunk) {
        const int64_t count = std::min(kChunk, size);
        const float mean = lanes::sum(count, [&](auto at) HWY_ATTR { return at.load(x); }) / static_cast<float>(count);
        const auto deviation = [&](auto at) HWY_ATTR { return at.padded(hn::Sub(at.load(x), all(mean)), 0); };
        Floats deviations = all(0);
        const float squares = lanes::sum(count, [&](auto at) HWY_ATTR {
            const Floats value = deviation(at);
            deviations = hn::Add(deviations, value);
            return hn::Mul(value, value);
        });
        moments.addAround(mean, static_cast<double>(count), lanes::sumOf(deviations), squares);
    }
    return moments;
}

/// The moments of each of up to kSpan columns.
void measureColumns(const float* x, int64_t rows, int64_t stride, int64_t columns, Moments* moments) {
    constexpr int64_t kChunkRows = 64;
    for (int64_t k = 0; k < columns; ++k) moments[k] = {};
    for (int64_t first = 0; first < rows; first += kChunkRows) {
        const int64_t chunkRows = std::min(kChunkRows, rows - first);
        const float* const chunk = x + first * stride;
        HWY_ALIGN float means[kSpan];
        HWY_ALIGN float deviations[kSpan];
        HWY_ALIGN float squares[kSpan];
        for (int64_t k = 0; k < columns; k += kCount) {
            for (float* sums : {means, deviations, squares}) hn::Store(all(0), kTag, sums + k);
        }
        const Floats share = all(1 / static_cast<float>(chunkRows));
        forEachTile(chunk, chunkRows, stride, columns, [&](auto at, const float* band, int64_t count) HWY_ATTR {
            Floats sum = at.load(band);
            for (int64_t row = 1; row < count; ++row) sum = hn::Add(sum, at.load(band + row * stride));
            hn::Store(hn::MulAdd(sum, share, hn::Load(kTag, means + at.offset)), kTag, means + at.offset);
        });
        forEachTile(chunk, chunkRows, stride, columns, [&](auto at, const float* band, int64_t count) HWY_ATTR {
            const Floats mean = hn::Load(kTag, means + at.offset);
            Floats sum = all(0);
            Floats squared = all(0);
            for (int64_t row = 0; row < count; ++row) {
                const Floats deviation = hn::Sub(at.load(band + row * stride), mean);
                sum = hn::Add(sum, deviation);
                squared = hn::MulAdd(deviation, deviation, squared);
            }
            hn::Store(hn::Add(sum, hn::Load(kTag, deviations + at.offset)), kTag, deviations + at.offset);
            hn::Store(hn::Add(squared, hn::Load(kTag, squares + at.offset)), kTag, squares + at.offset);
        });
        for (int64_t k = 0; k < columns; ++k) {
            moments[k].addAround(means[k], static_cast<double>(chunkRows), deviations[k], squares[k]);
        }
    }
}

void rescaleRun(const float* x, float* y, int64_t count, Rescaling<float> by) {
    const Floats mean = all(by.mean), factor = all(by.factor), bias = all(by.bias);
    lanes::forEach(0, count,
                   [&](auto at) HWY_ATTR { at.store(hn::MulAdd(hn::Sub(at.load(x), mean), factor, bias), y); });
}

void rescaleRows(const float* x, float* y, int64_t rows, int64_t columns, Rescaling<float*> by) {
    for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
        lanes::forEach(0, columns, [&](auto at) HWY_ATTR {
            at.store(hn::MulAdd(hn::Sub(at.load(x), at.load(by.mean)), at.load(by.factor), at.load(by.bias)), y);
        });
    }
}

/// Normalises `columns` neighbouring lines of one slab.
void respondInColumns(const LocalResponse& form, const float* x, float* y, int64_t columns) {
    const int64_t size = form.split.size, stride = form.split.inner;
    const Floats weight = all(static_cast<float>(form.weight)), bias = all(static_cast<float>(form.bias));
    const auto exponent = static_cast<float>(form.exponent);
    for (int64_t row = 0; row < size; ++row) {
        const int64_t first = std::max<int64_t>(row - form.before, 0), last = std::min(row + form.after, size - 1);
        lanes::forEach(0, columns, [&](auto at) HWY_ATTR {
            Floats sum = all(0);
            for (int64_t other = first; other <= last; ++other) {
                const Floats value = at.load(x + other * stride);
                sum = hn::MulAdd(value, value, sum);
            }
            at.store(divideByPower(at.load(x + row * stride), hn::MulAdd(sum, weight, bias), exponent),
                     y + row * stride);
        });
    }
}

/// Normalises elements [first, last) of lines that lie end to end, so that short lines fill the vectors too. Each lane
/// leaves out the neighbours that belong to another line. The whole of each window must lie within the tensor.
void respondInRows(const LocalResponse& form, const float* x, float* y, int64_t first, int64_t last) {
    const hn::RebindToSigned<hn::ScalableTag<float>> integers;
    const auto every = [&](int64_t value) HWY_ATTR { return hn::Set(integers, static_cast<int32_t>(value)); };
    const int64_t size = form.split.size, before = form.before, after = form.after;
    const Floats weight = all(static_cast<float>(form.weight)), bias = all(static_cast<float>(form.bias));
    const auto exponent = static_cast<float>(form.exponent);
    HWY_ALIGN int32_t starts[kCount];
    for (int64_t lane = 0; lane < kCount; ++lane) starts[lane] = static_cast<int32_t>((first + lane) % size);
    auto positions = hn::Load(integers, starts);
    const auto advance = every(kCount % size - size);
    lanes::forEach(first, last, [&](auto at) HWY_ATTR {
        const Floats own = at.load(x);
        Floats sum = hn::Mul(own, own);
        const auto addNeighbours = [&](int64_t shift, auto isInLine) HWY_ATTR {
            const Floats value = hn::IfThenElseZero(hn::RebindMask(kTag, isInLine), at.load(x + shift));
            sum = hn::MulAdd(value, value, sum);
        };
        for (int64_t k = 1; k <= before; ++k) addNeighbours(-k, hn::Gt(positions, every(k - 1)));
        for (int64_t k = 1; k <= after; ++k) addNeighbours(k, hn::Lt(positions, every(size - k)));
        at.store(divideByPower(own, hn::MulAdd(sum, weight, bias), exponent), y);
        positions = hn::Add(positions, advance);
        positions = hn::Add(positions, hn::IfThenElseZero(hn::Lt(positions, every(0)), every(size)));
    });
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::ThreadPool;

HWY_EXPORT(measureRun);
HWY_EXPORT(measureColumns);
HWY_EXPORT(rescaleRun);
HWY_EXPORT(rescaleRows);
HWY_EXPORT(respondInColumns);
HWY_EXPORT(respondInRows);

/// Threads share the statistics of a group in parts of about this many elements.
constexpr int64_t kPart = 8 * kChunk;
constexpr int64_t kWidestVector = 16;

// Rough costs for each element, to decide whether threads pay.
constexpr double kPassNanoseconds = 0.1;
constexpr double kResponseNanoseconds = 0.6;
constexpr double kPlainResponseNanoseconds = 30;

struct GroupTensors {
    const float* x;
    const float* scale;
    const float* bias;
    float* y;
};

class GroupStatistics {
public:
    GroupStatistics(const GroupNormalization& form, const Moments& moments) : form_(form) {
        const double share = static_cast<double>(form.groups) / static_cast<double>(form.channels * form.pixels);
        const double mean = moments.sum * share;
        // In this order std::max keeps a NaN.
        const double variance = std::max(moments.squares * share - mean * mean, 0.0);
        mean_ = static_cast<float>(mean);
        inverseSpread_ = 1 / std::sqrt(static_cast<float>(variance) + form.epsilon);
    }

    Rescaling<float> rescaling(const GroupTensors& tensors, int64_t group, int64_t channel) const {
        const int64_t index = form_.hasGroupParameters ? group : channel;
        return {mean_, inverseSpread_ * tensors.scale[index], tensors.bias[index]};
    }

private:
    const GroupNormalization& form_;
    float mean_;
    float inverseSpread_;
};

/// In a dense tensor each group of each sample is one run.
class DenseGroups {
public:
    explicit DenseGroups(const GroupNormalization& form)
        : form_(form),
          members_(form.channels / form.groups),
          runs_(form.batch * form.groups),
          size_(members_ * form.pixels),
          parts_(ceilDiv(size_, kPart)) {}

    size_t scratchBytes() const { return parts_ == 1 ? 0 : runs_ * parts_ * sizeof(Moments); }

    void run(const GroupTensors& tensors, void* scratch, ThreadPool& pool) const {
        const auto measure = [&](int64_t run, int64_t part) {
            return HWY_DYNAMIC_DISPATCH(measureRun)(tensors.x + run * size_ + part * kPart,
                                                    std::min(kPart, size_ - part * kPart));
        };
        // A thread that has a whole run to itself finds it in its cache again.
        if (parts_ == 1 || runs_ % pool.threads() == 0 || runs_ >= int64_t{4} * pool.threads()) {
            return pool.parallelFor(runs_, 2 * kPassNanoseconds * size_, [&](int64_t first, int64_t last, int) {
                for (int64_t run = first; run < last; ++run) {
                    Moments moments;
                    for (int64_t part = 0; part < parts_; ++part) moments.add(measure(run, part));
                    rescale(tensors, run, 0, size_, moments);
                }
            });
        }
        auto* const measured = static_cast<Moments*>(scratch);
        pool.run(runs_ * parts_, [&](int64_t task, int) { measured[task] = measure(task / parts_, task % parts_); });
        for (Moments* total = measured; total != measured + runs_ * parts_; total += parts_) {
            for (int64_t part = 1; part < parts_; ++part) total->add(total[part]);
        }
        pool.run(runs_ * parts_, [&](int64_t task, int) {
            const int64_t run = task / parts_, first = task % parts_ * kPart;
            rescale(tensors, run, first, std::min(first + kPart, size_), measured[run * parts_]);
        });
    }

private:
    /// Writes elements [first, last) of a run.
    void rescale(const GroupTensors& tensors, int64_t run, int64_t first, int64_t last, const Moments& moments) const {
        const GroupStatistics statistics(form_, moments);
        const int64_t group = run % form_.groups;
        const float* const x = tensors.x + run * size_;
        float* const y = tensors.y + run * size_;
        for (int64_t member = first == 0 ? 0 : first / form_.pixels; first < last; ++member) {
            const Rescaling<float> by = statistics.rescaling(tensors, group, group * members_ + member);
            for (const int64_t end = std::min(last, (member + 1) * form_.pixels); first < end;) {
                const int64_t count = std::min(kChunk, end - first);
                HWY_DYNAMIC_DISPATCH(rescaleRun)(x + first, y + first, count, by);
                activate(form_.activation, y + first, y + first, count);
                first += count;
            }
        }
    }

    const GroupNormalization& form_;
    int64_t members_;
    int64_t runs_;
    int64_t size_;
    int64_t parts_;
};

/// A channels-last sample is a matrix, whose rows hold as many pixels as it takes to fill whole vectors. Each column
/// is measured alone, and the groups are formed afterwards.
class InterleavedGroups {
public:
    explicit InterleavedGroups(const GroupNormalization& form)
        : form_(form), rows_(form.pixels), columns_(form.channels) {
        for (;
             columns_ < kSpan / 2 && (columns_ % kWidestVector != 0 || columns_ < 4 * kWidestVector) && rows_ % 2 == 0;
             rows_ /= 2) {
            columns_ *= 2;
        }
        partRows_ = std::max(kPart / columns_, kPart / kSpan);
        parts_ = ceilDiv(rows_, partRows_);
        paddedColumns_ = engine::roundUp(columns_, kWidestVector);
    }

    size_t scratchBytes() const { return tableBytes() + form_.batch * parts_ * columns_ * sizeof(Moments); }

    void run(const GroupTensors& tensors, void* scratch, ThreadPool& pool) const {
        auto* const measured = reinterpret_cast<Moments*>(static_cast<std::byte*>(scratch) + tableBytes());
        const int64_t spans = ceilDiv(columns_, kSpan);
        const double cost = kPassNanoseconds * std::min(rows_, partRows_) * std::min(columns_, kSpan);
        pool.parallelFor(form_.batch * parts_ * spans, cost, [&](int64_t first, int64_t last, int) {
            for (int64_t task = first; task < last; ++task) {
                const int64_t part = task / spans, column = task % spans * kSpan, row = part % parts_ * partRows_;
                HWY_DYNAMIC_DISPATCH(measureColumns)
                (tensors.x + (part / parts_ * rows_ + row) * columns_ + column, std::min(partRows_, rows_ - row),
                 columns_, std::min(kSpan, columns_ - column), measured + part * columns_ + column);
            }
        });
        for (int64_t sample = 0; sample < form_.batch; ++sample) {
            fillTable(tensors, measured + sample * parts_ * columns_, tableOf(scratch, sample));
        }
        const int64_t chunkRows = std::max<int64_t>(kChunk / columns_, 1);
        pool.parallelFor(form_.batch * rows_, kPassNanoseconds * columns_, [&](int64_t row, int64_t last, int) {
            while (row < last) {
                const int64_t count = std::min({chunkRows, last - row, rows_ - row % rows_});
                float* const y = tensors.y + row * columns_;
                HWY_DYNAMIC_DISPATCH(rescaleRows)
                (tensors.x + row * columns_, y, count, columns_, tableOf(scratch, row / rows_));
                activate(form_.activation, y, y, count * columns_);
                row += count;
            }
        });
    }

private:
    size_t tableBytes() const { return form_.batch * 3 * paddedColumns_ * sizeof(float); }

    Rescaling<float*> tableOf(void* scratch, int64_t sample) const {
        float* const table = static_cast<float*>(scratch) + sample * 3 * paddedColumns_;
        return {table, table + paddedColumns_, table + 2 * paddedColumns_};
    }

    void fillTable(const GroupTensors& tensors, Moments* measured, const Rescaling<float*>& table) const {
        const int64_t channels = form_.channels, members = channels / form_.groups;
        for (int64_t start = channels; start < parts_ * columns_; start += channels) {
            for (int64_t channel = 0; channel < channels; ++channel) measured[channel].add(measured[start + channel]);
        }
        for (int64_t group = 0, first = 0; group < form_.groups; ++group, first += members) {
            for (int64_t member = 1; member < members; ++member) measured[first].add(measured[first + member]);
            const GroupStatistics statistics(form_, measured[first]);
            for (int64_t channel = first; channel < first + members; ++channel) {
                const Rescaling<float> by = statistics.rescaling(tensors, group, channel);
                for (int64_t column = channel; column < columns_; column += channels) {
                    table.mean[column] = by.mean;
                    table.factor[column] = by.factor;
                    table.bias[column] = by.bias;
                }
            }
        }
    }

    const GroupNormalization& form_;
    int64_t rows_;
    int64_t columns_;
    int64_t partRows_;
    int64_t parts_;
    int64_t paddedColumns_;
};

/// Elements [first, last) of the tensor, one at a time.
template <typename T>
void respondPlainly(const LocalResponse& form, const T* x, T* y, int64_t first, int64_t last) {
    const int64_t size = form.split.size, inner = form.split.inner;
    for (int64_t index = first; index < last; ++index) {
        const int64_t position = index / inner % size;
        double sum = 0;
        for (int64_t shift = -std::min(form.before, position); shift <= std::min(form.after, size - 1 - position);
             ++shift) {
            const double value = x[index + shift * inner];
            sum += value * value;
        }
        y[index] = static_cast<T>(x[index] / std::pow(form.bias + form.weight * sum, form.exponent));
    }
}

}  // namespace

size_t GroupNormalization::scratchBytes() const {
    return channelsLast ? InterleavedGroups(*this).scratchBytes() : DenseGroups(*this).scratchBytes();
}

void normalizeGroups(const GroupNormalization& form, const float* x, const float* scale, const float* bias, float* y,
                     void* scratch, ThreadPool& pool) {
    const GroupTensors tensors{x, scale, bias, y};
    form.channelsLast ? InterleavedGroups(form).run(tensors, scratch, pool)
                      : DenseGroups(form).run(tensors, scratch, pool);
}

void normalizeLocally(const LocalResponse& form, const float* x, float* y, ThreadPool& pool) {
    const int64_t size = form.split.size, inner = form.split.inner;
    if (inner == 1 && size <= INT32_MAX) {
        const int64_t total = form.split.outer * size;
        const int64_t start = std::min(form.before, total), end = std::max(total - form.after, start);
        respondPlainly(form, x, y, 0, start);
        respondPlainly(form, x, y, end, total);
        return pool.parallelFor(end - start, kResponseNanoseconds, [&](int64_t first, int64_t last, int) {
            HWY_DYNAMIC_DISPATCH(respondInRows)(form, x, y, start + first, start + last);
        });
    }
    // The rows of a window stay in L1 until the next windows have used them.
    constexpr int64_t kMostColumns = 512;
    const int64_t wanted =
        std::max(ceilDiv(inner, kMostColumns), ceilDiv(pool.threads(), std::max<int64_t>(form.split.outer, 1)));
    const int64_t width = engine::roundUp(ceilDiv(inner, wanted), kWidestVector), spans = ceilDiv(inner, width);
    pool.parallelFor(
        form.split.outer * spans, kResponseNanoseconds * size * width, [&](int64_t first, int64_t last, int) {
            for (int64_t task = first; task < last; ++task) {
                const int64_t column = task % spans * width, start = task / spans * size * inner + column;
                HWY_DYNAMIC_DISPATCH(respondInColumns)(form, x + start, y + start, std::min(width, inner - column));
            }
        });
}

void normalizeLocally(const LocalResponse& form, const double* x, double* y, ThreadPool& pool) {
    pool.parallelFor(form.split.lines() * form.split.size, kPlainResponseNanoseconds,
                     [&](int64_t first, int64_t last, int) { respondPlainly(form, x, y, first, last); });
}

}  // namespace gyre::kernels
#endif
