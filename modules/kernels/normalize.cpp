#include "kernels/normalize.hpp"

#include "core/subnormals.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/normalize.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using lanes::all;
using lanes::Floats;
using lanes::kCount;
using lanes::kTag;

constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// A float32 sum is started afresh after this many terms, which bounds its rounding error.
constexpr int64_t kTermsPerSum = 512 * lanes::kCount;

/// A power too small for a normal float32 is 0.
HWY_INLINE Floats expOfNonPositive(Floats x) {
    const Floats limit = all(-87);
    return hn::IfThenZeroElse(hn::Lt(x, limit), math::detail::expInRange(kTag, math::atLeast(x, limit)));
}

/// The sum of `term(values)` over the vectors of a row.
template <typename Term>
HWY_INLINE float sumRow(const float* x, int64_t size, const Term& term) {
    float total = 0;
    for (int64_t first = 0; first < size; first += kTermsPerSum) {
        total += lanes::sum(std::min(kTermsPerSum, size - first),
                            [&](auto at) HWY_ATTR { return term(at.load(x + first)); });
    }
    return total;
}

/// A few rows go through each phase together, so that the processor overlaps their waits for sums and stores.
constexpr int64_t kRowsTogether = 8;
constexpr int64_t kElementsTogether = 4096;

int64_t rowsTogether(int64_t size) { return std::clamp<int64_t>(kElementsTogether / size, 1, kRowsTogether); }

/// Writes x - largest or its power, and returns the sum of the powers.
HWY_INLINE float shiftRow(const float* x, float* y, int64_t size, Floats largest, bool keepsPowers) {
    float sum = 0;
    for (int64_t first = 0; first < size; first += kTermsPerSum) {
        Floats sums = all(0);
        lanes::forEach(first, std::min(size, first + kTermsPerSum), [&](auto at) HWY_ATTR {
            const Floats shifted = at.padded(hn::Sub(at.load(x), largest), kLowest);
            const Floats power = expOfNonPositive(shifted);
            sums = hn::Add(sums, power);
            at.store(keepsPowers ? power : shifted, y);
        });
        sum += lanes::sumOf(sums);
    }
    return sum;
}

// The maximum may miss a NaN, which still reaches every result through the sum.
void softmaxOfFewRows(const float* x, float* y, int64_t rows, int64_t size, bool keepsPowers) {
    float largest[kRowsTogether];
    float sums[kRowsTogether];
    for (int64_t row = 0; row < rows; ++row) {
        const auto value = [&](auto at) HWY_ATTR { return at.load(x + row * size); };
        const auto larger = [](Floats a, Floats b) HWY_ATTR { return hn::Max(a, b); };
        largest[row] = hn::GetLane(hn::MaxOfLanes(kTag, lanes::fold(size, kLowest, value, larger)));
    }
    for (int64_t row = 0; row < rows; ++row)
        sums[row] = shiftRow(x + row * size, y + row * size, size, all(largest[row]), keepsPowers);
    for (int64_t row = 0; row < rows; ++row, y += size) {
        const Floats factor = all(keepsPowers ? 1 / sums[row] : 1);
        const Floats offset = all(keepsPowers ? 0 : -std::log(sums[row]));
        lanes::forEach(0, size, [&](auto at) HWY_ATTR { at.store(hn::MulAdd(at.load(y), factor, offset), y); });
    }
}

}  // namespace

void softmaxDownColumns(const float* x, float* y, int64_t size, int64_t stride, int64_t columns, SoftmaxForm form) {
    const bool keepsPowers = form == SoftmaxForm::Probability;
    lanes::forEach(0, columns, [&](auto at) HWY_ATTR {
        Floats largest = all(kLowest);
        for (int64_t row = 0; row < size; ++row) largest = hn::Max(largest, at.load(x + row * stride));
        Floats sum = all(0);
        for (int64_t row = 0; row < size; ++row) {
            const Floats shifted = hn::Sub(at.load(x + row * stride), largest);
            const Floats power = expOfNonPositive(shifted);
            sum = hn::Add(sum, power);
            at.store(keepsPowers ? power : shifted, y + row * stride);
        }
        const Floats factor = keepsPowers ? hn::Div(all(1), sum) : all(1);
        const Floats offset = keepsPowers ? all(0) : hn::Neg(math::log(kTag, sum));
        for (int64_t row = 0; row < size; ++row) {
            at.store(hn::MulAdd(at.load(y + row * stride), factor, offset), y + row * stride);
        }
    });
}

void softmaxAlongRows(const float* x, float* y, int64_t rows, int64_t size, SoftmaxForm form) {
    int64_t row = 0;
    for (; size < lanes::kShortestRowAlone && row + kCount <= rows; row += kCount) {
        HWY_ALIGN float columns[lanes::kShortestRowAlone * kCount];
        const auto starts = lanes::rowStarts(size);
        for (int64_t k = 0; k < size; ++k)
            hn::Store(hn::GatherIndex(kTag, x + row * size + k, starts), kTag, columns + k * kCount);
        softmaxDownColumns(columns, columns, size, kCount, kCount, form);
        for (int64_t k = 0; k < size; ++k)
            hn::ScatterIndex(hn::Load(kTag, columns + k * kCount), kTag, y + row * size + k, starts);
    }
    for (const int64_t step = rowsTogether(size); row < rows; row += step) {
        softmaxOfFewRows(x + row * size, y + row * size, std::min(step, rows - row), size,
                         form == SoftmaxForm::Probability);
    }
}

void normalizeFloatRows(const float* x, float* y, int64_t rows, const RowNormalization& form) {
    const int64_t size = form.size;
    const float* const scale = form.scale;
    const float* const bias = form.bias;
    const auto count = static_cast<float>(size);
    for (const int64_t step = rowsTogether(size); rows > 0; rows -= step) {
        const int64_t together = std::min(step, rows);
        float means[kRowsTogether] = {};
        float factors[kRowsTogether];
        for (int64_t row = 0; row < together && form.centered; ++row) {
            means[row] = sumRow(x + row * size, size, [](Floats value) HWY_ATTR { return value; }) / count;
        }
        for (int64_t row = 0; row < together; ++row) {
            const float squares = sumRow(x + row * size, size, [mean = all(means[row])](Floats value) HWY_ATTR {
                const Floats deviation = hn::Sub(value, mean);
                return hn::Mul(deviation, deviation);
            });
            factors[row] = form.gain / std::sqrt(squares / count + form.epsilon);
        }
        for (int64_t row = 0; row < together; ++row, x += size, y += size) {
            lanes::forEach(0, size, [&, mean = all(means[row]), factor = all(factors[row])](auto at) HWY_ATTR {
                const Floats standard = hn::Mul(hn::Sub(at.load(x), mean), factor);
                at.store(hn::MulAdd(standard, scale != nullptr ? at.load(scale) : all(1),
                                    bias != nullptr ? at.load(bias) : all(0)),
                         y);
            });
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

HWY_EXPORT(softmaxAlongRows);
HWY_EXPORT(softmaxDownColumns);
HWY_EXPORT(normalizeFloatRows);

constexpr int64_t kColumnsPerTask = 64;

// Rough costs, to decide whether threads pay.
constexpr double kRowNanoseconds = 15;
constexpr double kSoftmaxNanoseconds = 0.6;
constexpr double kPlainSoftmaxNanoseconds = 15;
constexpr double kNormalizeNanoseconds = 0.25;

}  // namespace

void softmax(const float* x, float* y, const AxisSplit& split, SoftmaxForm form, engine::ThreadPool& pool) {
    const engine::FlushSubnormals flush;  // small probabilities are common
    const int64_t size = split.size;
    const int64_t inner = split.inner;
    const double cost =
        kRowNanoseconds + kSoftmaxNanoseconds * static_cast<double>(size * std::min(inner, kColumnsPerTask));
    const int64_t spans = engine::ceilDiv(inner, kColumnsPerTask);
    pool.parallelFor(split.outer * spans, cost, [&](int64_t first, int64_t last, int) {
        if (inner == 1)
            return HWY_DYNAMIC_DISPATCH(softmaxAlongRows)(x + first * size, y + first * size, last - first, size, form);
        for (int64_t task = first; task < last; ++task) {
            const int64_t column = task % spans * kColumnsPerTask;
            const int64_t start = task / spans * size * inner + column;
            const int64_t columns = std::min(kColumnsPerTask, inner - column);
            HWY_DYNAMIC_DISPATCH(softmaxDownColumns)(x + start, y + start, size, inner, columns, form);
        }
    });
}

void softmax(const double* x, double* y, const AxisSplit& split, SoftmaxForm form, engine::ThreadPool& pool) {
    const double cost = kPlainSoftmaxNanoseconds * static_cast<double>(split.size);
    pool.parallelFor(split.lines(), cost, [&](int64_t first, int64_t last, int) {
        for (int64_t line = first; line < last; ++line) {
            const int64_t start = split.startOf(line);
            const int64_t end = start + split.size * split.inner;
            double largest = -std::numeric_limits<double>::infinity();
            double sum = 0;
            for (int64_t k = start; k < end; k += split.inner) largest = std::max(largest, x[k]);
            for (int64_t k = start; k < end; k += split.inner) sum += std::exp(x[k] - largest);
            for (int64_t k = start; k < end; k += split.inner) {
                y[k] = form == SoftmaxForm::Logarithm ? x[k] - largest - std::log(sum) : std::exp(x[k] - largest) / sum;
            }
        }
    });
}

void normalizeRows(const float* x, float* y, int64_t rows, const RowNormalization& form, engine::ThreadPool& pool) {
    const double cost = kRowNanoseconds + kNormalizeNanoseconds * static_cast<double>(form.size);
    pool.parallelFor(rows, cost, [&](int64_t first, int64_t last, int) {
        HWY_DYNAMIC_DISPATCH(normalizeFloatRows)(x + first * form.size, y + first * form.size, last - first, form);
    });
}

}  // namespace gyre::kernels
#endif
