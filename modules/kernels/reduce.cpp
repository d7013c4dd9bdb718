#include "kernels/reduce.hpp"

#include "core/memory.hpp"
#include "core/types.hpp"
#include "kernels/broadcast.hpp"

#include <cmath>
#include <cstring>
#include <limits>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::TensorSpec;
using Finish = ReduceRule::Finish;

/// A chunk of floats stays in L2 while its columns are walked, yet has enough rows to shrink the next pass to little.
constexpr int64_t kChunkElements = 16384;
constexpr int64_t kFewestChunkRows = 32;
constexpr int64_t kMostChunkRows = 512;
constexpr int64_t kColumnsPerTask = 1024;

constexpr double kVectorNanoseconds = 0.12;
constexpr double kPlainNanoseconds = 1.5;

template <typename T>
T identityOf(Reducer reducer) {
    using Limits = std::numeric_limits<T>;
    switch (reducer) {
        case Reducer::Product: return 1;
        case Reducer::Min: return Limits::has_infinity ? Limits::infinity() : Limits::max();
        case Reducer::Max:
        case Reducer::LogSumExp: return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        default: return 0;
    }
}

/// Integers are added and multiplied unsigned, where they wrap around.
template <typename T>
T accumulate(const ReduceRule& rule, T total, T x) {
    using Ring = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto sum = static_cast<Ring>(total);
    const auto term = static_cast<Ring>(x);
    const bool isNaN = std::isnan(static_cast<double>(x));
    switch (rule.reducer) {
        case Reducer::Sum: return static_cast<T>(sum + term);
        case Reducer::AbsSum: return static_cast<T>(x > 0 ? sum + term : sum - term);
        case Reducer::SquareSum: return static_cast<T>(sum + term * term);
        case Reducer::Product: return static_cast<T>(sum * term);
        case Reducer::Max: return x > total || isNaN ? x : total;
        case Reducer::Min: return x < total || isNaN ? x : total;
        default: break;
    }
    if constexpr (std::is_floating_point_v<T>) {
        if (rule.reducer == Reducer::PowerSum) return total + std::pow(std::abs(x), rule.power);
        if (std::isinf(x) && x == total) return x;
        return std::max(total, x) + std::log1p(std::exp(-std::abs(total - x)));
    }
    return total;
}

template <typename T>
void finishValues(const ReduceRule& rule, T* values, int64_t count, int64_t folded) {
    if (rule.finish == Finish::Mean) {
        for (int64_t k = 0; k < count; ++k) values[k] /= static_cast<T>(folded);
    } else if constexpr (std::is_floating_point_v<T>) {
        if (rule.finish == Finish::Log) {
            for (int64_t k = 0; k < count; ++k) values[k] = std::log(values[k]);
        } else if (rule.power == 2) {
            for (int64_t k = 0; k < count; ++k) values[k] = std::sqrt(values[k]);
        } else {
            for (int64_t k = 0; k < count; ++k) values[k] = static_cast<T>(std::pow(values[k], 1 / rule.power));
        }
    }
}

/// Reads the rows of some slabs as T, converting up to kColumnsPerTask elements at a time.
template <typename T>
class WideningReader {
public:
    WideningReader(const Reduction::Slabs& slabs, const void* source) : slabs_(slabs), source_(source) {}

    /// Rows are numbered through all the slabs, and must be asked for in order.
    const T* row(int64_t index) {
        const int64_t first = index * slabs_.inner;
        if (slabs_.sourceType == kDataTypeOf<T>) return static_cast<const T*>(source_) + first;
        if (first + slabs_.columns > last_) {
            const bool hasGaps = slabs_.columns != slabs_.inner;
            const int64_t left = slabs_.outer * slabs_.size * slabs_.inner - first;
            first_ = first;
            last_ = first + (hasGaps ? slabs_.columns : std::min(left, kColumnsPerTask));
            engine::convertElements(static_cast<const std::byte*>(source_) + first * sizeOf(slabs_.sourceType),
                                    slabs_.sourceType, block_.data(), kDataTypeOf<T>, last_ - first_);
        }
        return block_.data() + (first - first_);
    }

private:
    const Reduction::Slabs& slabs_;
    const void* source_;
    /// The block holds the source's elements [first_, last_).
    int64_t first_ = 0;
    int64_t last_ = 0;
    std::array<T, kColumnsPerTask> block_;
};

/// There are at most kColumnsPerTask columns. Several slabs have no gaps between their rows.
template <typename T>
void reduceWide(const ReduceRule& rule, const Reduction::Slabs& slabs, const void* source, void* target) {
    WideningReader<T> reader(slabs, source);
    std::array<T, kColumnsPerTask> block;
    const int64_t slabsAtOnce = kColumnsPerTask / slabs.columns;
    for (int64_t first = 0; first < slabs.outer; first += slabsAtOnce) {
        const int64_t last = std::min(slabs.outer, first + slabsAtOnce);
        const int64_t count = (last - first) * slabs.columns;
        std::fill_n(block.begin(), count, identityOf<T>(rule.reducer));
        for (int64_t slab = first; slab < last; ++slab) {
            T* const totals = block.data() + (slab - first) * slabs.columns;
            for (int64_t row = slab * slabs.size; row < (slab + 1) * slabs.size; ++row) {
                const T* const x = reader.row(row);
                for (int64_t k = 0; k < slabs.columns; ++k) totals[k] = accumulate(rule, totals[k], x[k]);
            }
        }
        if (slabs.finishedTerms != 0) finishValues(rule, block.data(), count, slabs.finishedTerms);
        engine::convertElements(block.data(), kDataTypeOf<T>,
                                static_cast<std::byte*>(target) + first * slabs.inner * sizeOf(slabs.targetType),
                                slabs.targetType, count);
    }
}

DataType workingType(DataType type, const ReduceRule& rule) {
    if (type == DataType::Float32 && rule.reducer != Reducer::PowerSum) return type;
    const bool needsFractions =
        rule.finish > Finish::Mean || rule.reducer == Reducer::PowerSum || rule.reducer == Reducer::LogSumExp;
    if (needsFractions || engine::contains(engine::kFloats, type)) return DataType::Float64;
    return type == DataType::UInt64 ? type : DataType::Int64;
}

size_t alignedBytes(int64_t count, DataType type) {
    return engine::roundUp(count * static_cast<int64_t>(sizeOf(type)), engine::kAlignment);
}

}  // namespace

AxisSet axisRange(size_t first, size_t last) {
    AxisSet axes;
    for (size_t axis = first; axis < last; ++axis) axes.set(axis);
    return axes;
}

AxisSplit AxisSplit::around(const TensorSpec& compact, size_t axis) {
    const int64_t size = compact.shape[axis];
    if (compact.total() == 0) return {0, size, 1};
    const int64_t inner = size == 1 ? 1 : compact.strides[axis];
    return {compact.total() / (size * inner), size, inner};
}

TensorSpec reducedSpec(const TensorSpec& compact, AxisSet axes, bool keepAxes) {
    TensorSpec kept(compact.type, {}, {});
    for (size_t axis = 0; axis < compact.rank(); ++axis) {
        if (axes[axis] && !keepAxes) continue;
        kept.shape.push_back(axes[axis] ? 1 : compact.shape[axis]);
        kept.strides.push_back(compact.strides[axis]);
    }
    kept.strides = kept.compactStrides();
    return kept;
}

Reduction::Reduction(const TensorSpec& compact, AxisSet axes, const ReduceRule& rule)
    : rule_(rule), type_(compact.type), wide_(workingType(type_, rule)), inputTotal_(compact.total()) {
    for (size_t axis = 0; axis < compact.rank(); ++axis) outputTotal_ *= axes[axis] ? 1 : compact.shape[axis];
    if (inputTotal_ == 0) return;
    switch (wide_) {
        case DataType::Float32: kernel_ = floatReductionKernel(); break;
        case DataType::Float64: kernel_ = reduceWide<double>; break;
        case DataType::Int64: kernel_ = reduceWide<int64_t>; break;
        default: kernel_ = reduceWide<uint64_t>; break;
    }
    planPasses(compact, axes);
    // Each pass gives less than the one before.
    for (size_t k = 0; k < partialBytes_.size() && k + 1 < passes_.size(); ++k) {
        partialBytes_[k] = alignedBytes(passes_[k].lines() * passes_[k].chunks, wide_);
    }
}

void Reduction::planPasses(const TensorSpec& compact, AxisSet axes) {
    const Shape order = axesInMemoryOrder(compact);
    int64_t outer = inputTotal_;
    int64_t inner = 1;
    int64_t size = 1;
    for (size_t place = 0; place < order.size(); ++place) {
        outer /= compact.shape[order[place]];
        (axes[order[place]] ? size : inner) *= compact.shape[order[place]];
        if (place + 1 < order.size() && axes[order[place + 1]]) continue;
        const int64_t rows = std::clamp(kChunkElements / inner, kFewestChunkRows, kMostChunkRows);
        for (const int64_t longest = inner == 1 ? kChunkElements : rows; size > 1; size = passes_.back().chunks) {
            const int64_t chunkSize = ceilDiv(size, ceilDiv(size, longest));
            passes_.push_back({{outer, size, inner}, chunkSize, ceilDiv(size, chunkSize)});
        }
    }
    // With nothing to fold, each element is still a term: its absolute value, say.
    if (passes_.empty()) passes_.push_back({{1, 1, inputTotal_}, 1, 1});
}

void Reduction::run(const void* input, void* output, void* scratch, engine::ThreadPool& pool) const {
    if (inputTotal_ == 0) return fillWithIdentity(output);
    ReduceRule rule = rule_;
    for (size_t k = 0; k < passes_.size(); ++k) {
        void* const result =
            k + 1 == passes_.size() ? output : static_cast<std::byte*>(scratch) + k % 2 * partialBytes_[0];
        runPass(k, rule, input, result, pool);
        input = result;
        using enum Reducer;
        if (rule.reducer == AbsSum || rule.reducer == SquareSum || rule.reducer == PowerSum) rule.reducer = Sum;
    }
    if (wide_ == DataType::Float32 && rule_.finish != Finish::None) {
        finishValues(rule_, static_cast<float*>(output), outputTotal_, inputTotal_ / outputTotal_);
    }
}

void Reduction::runPass(size_t index, const ReduceRule& rule, const void* source, void* target,
                        engine::ThreadPool& pool) const {
    const Pass& pass = passes_[index];
    const bool isLast = index + 1 == passes_.size();
    const auto reduce = [&](Slabs slabs, int64_t from, int64_t to) {
        slabs.sourceType = index == 0 ? type_ : wide_;
        slabs.targetType = isLast ? type_ : wide_;
        if (isLast && rule.finish != Finish::None) slabs.finishedTerms = inputTotal_ / outputTotal_;
        kernel_(rule, slabs, static_cast<const std::byte*>(source) + from * sizeOf(slabs.sourceType),
                static_cast<std::byte*>(target) + to * sizeOf(slabs.targetType));
    };
    const int64_t spans = ceilDiv(pass.inner, kColumnsPerTask);
    const double cost = static_cast<double>(pass.chunkSize * std::min(pass.inner, kColumnsPerTask)) *
                        (wide_ == DataType::Float32 ? kVectorNanoseconds : kPlainNanoseconds);
    pool.parallelFor(pass.outer * pass.chunks * spans, cost, [&](int64_t first, int64_t last, int) {
        if (pass.chunks * spans == 1) {
            return reduce({last - first, pass.size, pass.inner, pass.inner}, first * pass.size * pass.inner,
                          first * pass.inner);
        }
        for (int64_t task = first; task < last; ++task) {
            const int64_t chunk = task / spans;
            const int64_t column = task % spans * kColumnsPerTask;
            const int64_t row = chunk % pass.chunks * pass.chunkSize;
            reduce({1, std::min(pass.chunkSize, pass.size - row), pass.inner,
                    std::min(kColumnsPerTask, pass.inner - column)},
                   (chunk / pass.chunks * pass.size + row) * pass.inner + column, chunk * pass.inner + column);
        }
    });
}

void Reduction::fillWithIdentity(void* output) const {
    auto value = identityOf<double>(rule_.reducer);
    if (rule_.finish != Finish::None) finishValues(rule_, &value, 1, 0);
    if (type_ == DataType::Bool) value = value > 0 ? 1 : 0;
    const size_t bytes = sizeOf(type_);
    uint64_t element = 0;
    engine::convertElements(&value, DataType::Float64, &element, type_, 1);
    for (int64_t k = 0; k < outputTotal_; ++k)
        std::memcpy(static_cast<std::byte*>(output) + k * bytes, &element, bytes);
}

}  // namespace gyre::kernels
