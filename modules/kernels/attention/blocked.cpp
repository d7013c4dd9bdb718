// The keys are taken in blocks. Each query keeps the highest score so far, the sum of the powers of its scores less
// that one, and the values weighted by those powers. When a block raises the highest score, both sums are scaled down.
//
// With many queries, a vector's lanes are queries: the scores are computed as K Q' and the result as V' P'. Then the
// softmax needs no sum across lanes, any head size fills the vectors, and K and V are read one element at a time, so
// any strides will do. With a few queries, as in a decoder's step, the lanes run along the rows of K and V instead.

#include "kernels/attention/blocked.hpp"

#include "core/subnormals.hpp"
#include "kernels/activation.hpp"
#include "kernels/attention/mask.hpp"
#include "kernels/attention/workspace.hpp"
#include "kernels/copy.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/blocked.cpp"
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

constexpr float kMasked = -std::numeric_limits<float>::infinity();

/// For x of at most 0. At the lower limit the power of two is exactly 0.
HWY_INLINE Floats power(Floats x) { return math::detail::expInRange(kTag, math::atLeast(x, all(-88))); }

/// What to take from scores whose highest is this, so that a query that has seen no key yet gets powers of 0.
HWY_INLINE Floats shiftFor(Floats highest) { return hn::IfThenZeroElse(hn::Eq(highest, all(kMasked)), highest); }

/// Divides weighted values by the sums of their weights.
class Normalization {
public:
    Normalization(const AttentionProblem& problem, Floats sums) : factor_(hn::Div(all(1), sums)), zeroed_(all(0)) {
        if (problem.blind == BlindQuery::NaN && problem.keys > 0) return;
        zeroed_ = hn::VecFromMask(
            kTag, problem.blind == BlindQuery::Zeros ? hn::Not(hn::Gt(sums, all(0))) : hn::Eq(sums, all(0)));
    }

    HWY_INLINE Floats apply(Floats values) const { return hn::AndNot(zeroed_, hn::Mul(values, factor_)); }

private:
    Floats factor_;
    /// All bits are set in the lanes whose result is 0.
    Floats zeroed_;
};

void capScores(const AttentionProblem& problem, float* scores, int64_t count) {
    if (problem.softcap <= 0) return;
    activate({engine::Activation::Kind::ScaledTanh, problem.softcap, 1 / problem.softcap}, scores, scores, count);
}

void fillOffsets(int64_t* offsets, int64_t count, int64_t stride) {
    for (int64_t k = 0; k < count; ++k) offsets[k] = k * stride;
}

/// One head, with queries in the lanes.
class WideHead {
public:
    WideHead(const AttentionProblem& problem, const AttentionWorkspace& memory, int64_t number)
        : problem_(problem), memory_(memory), head_(problem.headAt(number)) {
        const int64_t keys = problem.keysSeenBy(head_, problem.queries - 1);
        keys_ = rowsOf(problem.k, keys, problem.depth, memory.keys);
        values_ = rowsOf(problem.v, keys, problem.valueSize, memory.values);
        fillOffsets(memory.keyRows, kKeyBlock, keys_.rowStride);
        fillOffsets(memory.keyColumns, problem.depth, keys_.columnStride);
        fillOffsets(memory.valueRows, kKeyBlock, values_.rowStride);
        fillOffsets(memory.valueColumns, problem.valueSize, values_.columnStride);
    }

    void attend(int64_t firstQuery, int64_t queries) {
        width_ = engine::roundUp(queries, kCount);
        start(firstQuery, queries);
        const int64_t keys = problem_.keysSeenBy(head_, firstQuery + queries - 1);
        // Hidden blocks count only for a query that sees nothing else, so they wait for a second round.
        MaskEffect leastHidden{.hiddenAt = kMasked};
        for (const bool takesHidden : {false, true}) {
            for (int64_t first = 0; first < keys; first += kKeyBlock) {
                const ScoreBlock block{head_, firstQuery, queries, first, std::min(kKeyBlock, keys - first)};
                const MaskEffect effect = findMaskEffect(problem_.mask, block);
                if (effect.hiddenAt < 0) leastHidden.hiddenAt = std::max(leastHidden.hiddenAt, effect.hiddenAt);
                if ((effect.hiddenAt < 0) == takesHidden) addBlock(block, effect);
            }
            const auto needsNoMore = [&](float highest) { return leastHidden.hidesBelow(highest); };
            if (leastHidden.hiddenAt == kMasked || std::all_of(highest_, highest_ + queries, needsNoMore)) break;
        }
        finish(firstQuery, queries);
    }

private:
    struct StridedRows {
        const float* data;
        int64_t rowStride;
        int64_t columnStride;
    };

    /// This head's matrix, in `copy` unless that is null or the matrix is dense already.
    StridedRows rowsOf(const HeadMatrices& matrices, int64_t rows, int64_t columns, float* copy) const {
        const StridedRows source{matrices.of<const float>(problem_.keyHeadOf(head_)), matrices.rowStride(),
                                 matrices.columnStride()};
        if (copy == nullptr || (source.rowStride == columns && source.columnStride == 1)) return source;
        StridedCopy(sizeof(float), {rows, columns}, {source.rowStride, source.columnStride}, {columns, 1})
            .run(source.data, copy);
        return {copy, columns, 1};
    }

    void start(int64_t firstQuery, int64_t queries) {
        const HeadMatrices& q = problem_.q;
        float* const packed = memory_.queries;
        const int64_t count = problem_.depth * width_;
        if (queries < width_) std::fill_n(packed, count, 0.F);
        StridedCopy(sizeof(float), {queries, problem_.depth}, {q.rowStride(), q.columnStride()}, {1, width_})
            .run(q.of<const float>(head_) + firstQuery * q.rowStride(), packed);
        const Floats scale = all(static_cast<float>(problem_.scale));
        for (int64_t k = 0; k < count; k += kCount)
            hn::Store(hn::Mul(hn::Load(kTag, packed + k), scale), kTag, packed + k);
        std::fill_n(memory_.results, problem_.valueSize * width_, 0.F);
        std::fill_n(highest_, width_, kMasked);
        std::fill_n(sums_, width_, 0.F);
    }

    void addBlock(const ScoreBlock& block, const MaskEffect& effect) {
        float* const scores = memory_.scores;
        // A long head's K and V outgrow the second cache, so each product fetches the rows that the next one reads.
        const auto denseBytes = [&](const StridedRows& rows, int64_t columns) {
            return rows.rowStride == columns ? block.keys * columns * int64_t{sizeof(float)} : 0;
        };
        multiplyPanel({.a = keys_.data + block.firstKey * keys_.rowStride,
                       .rowOffsets = memory_.keyRows,
                       .rows = block.keys,
                       .depthOffsets = memory_.keyColumns,
                       .depth = problem_.depth,
                       .b = {memory_.queries, width_},
                       .columns = width_,
                       .result = {scores, width_},
                       .upcoming = values_.data + block.firstKey * values_.rowStride,
                       .upcomingBytes = denseBytes(values_, problem_.valueSize)});
        capScores(problem_, scores, block.keys * width_);
        applyMask(problem_.mask, effect, block, scores, width_);
        if (problem_.causalOffset) hideLaterKeys(block);
        for (int64_t lane = 0; lane < width_; lane += kCount) takePowers(lane, block.keys);
        multiplyPanel({.a = values_.data + block.firstKey * values_.rowStride,
                       .rowOffsets = memory_.valueColumns,
                       .rows = problem_.valueSize,
                       .depthOffsets = memory_.valueRows,
                       .depth = block.keys,
                       .b = {scores, width_},
                       .columns = width_,
                       .start = {memory_.results, width_},
                       .result = {memory_.results, width_},
                       .upcoming = keys_.data + (block.firstKey + block.keys) * keys_.rowStride,
                       .upcomingBytes = denseBytes(keys_, problem_.depth)});
    }

    void hideLaterKeys(const ScoreBlock& block) const {
        int64_t blind = 0;
        for (int64_t key = 0; key < block.keys; ++key) {
            while (problem_.keysSeenBy(head_, block.firstQuery + blind) <= block.firstKey + key) ++blind;
            std::fill_n(memory_.scores + key * width_, blind, kMasked);
        }
    }

    /// For one vector of queries. The maximum may miss a NaN, which still reaches the result through the sum.
    void takePowers(int64_t lane, int64_t keys) {
        const int64_t width = width_;
        float* const scores = memory_.scores + lane;
        const auto score = [&](int64_t key) HWY_ATTR { return hn::Load(kTag, scores + key * width); };
        const Floats before = hn::Load(kTag, highest_ + lane);
        Floats highest = before;
        int64_t key = 0;
        for (; key + 4 <= keys; key += 4) {
            highest =
                hn::Max(hn::Max(hn::Max(score(key), score(key + 1)), hn::Max(score(key + 2), score(key + 3))), highest);
        }
        for (; key < keys; ++key) highest = hn::Max(score(key), highest);
        hn::Store(highest, kTag, highest_ + lane);

        const Floats shift = shiftFor(highest);
        Floats sum = all(0);
        for (key = 0; key < keys; ++key) {
            const Floats weight = power(hn::Sub(score(key), shift));
            sum = hn::Add(sum, weight);
            hn::Store(weight, kTag, scores + key * width);
        }
        const Floats decay = power(hn::Sub(before, shift));
        hn::Store(hn::MulAdd(hn::Load(kTag, sums_ + lane), decay, sum), kTag, sums_ + lane);
        float* const results = memory_.results + lane;
        for (int64_t k = 0, end = problem_.valueSize * width; k < end; k += width) {
            hn::Store(hn::Mul(hn::Load(kTag, results + k), decay), kTag, results + k);
        }
    }

    void finish(int64_t firstQuery, int64_t queries) const {
        const int64_t width = width_;
        for (int64_t lane = 0; lane < width; lane += kCount) {
            const Normalization normalization(problem_, hn::Load(kTag, sums_ + lane));
            float* const results = memory_.results + lane;
            for (int64_t k = 0, end = problem_.valueSize * width; k < end; k += width) {
                hn::Store(normalization.apply(hn::Load(kTag, results + k)), kTag, results + k);
            }
        }
        const HeadMatrices& y = problem_.y;
        StridedCopy(sizeof(float), {queries, problem_.valueSize}, {1, width}, {y.rowStride(), y.columnStride()})
            .run(memory_.results, y.of<float>(head_) + firstQuery * y.rowStride());
    }

    /// For each query of the block.
    HWY_ALIGN float highest_[kWidestPanel] = {};
    HWY_ALIGN float sums_[kWidestPanel] = {};
    const AttentionProblem& problem_;
    const AttentionWorkspace& memory_;
    Shape head_;
    StridedRows keys_{};
    StridedRows values_{};
    /// The block's queries, rounded up to whole vectors. It is the stride of the rows of Q', the scores and the
    /// results.
    int64_t width_ = 0;
};

/// sums = sums * decay + the rows, each times its weight.
void addWeightedRows(Rows rows, const float* weights, int64_t count, int64_t columns, Floats decay, float* sums) {
    const auto addColumns = [&]<int kVectors>(int64_t first) HWY_ATTR {
        Floats totals[kVectors];
        for (int v = 0; v < kVectors; ++v) totals[v] = all(0);
        for (int64_t row = 0; row < count; ++row) {
            const float* const values = rows.data + row * rows.stride + first;
            for (int v = 0; v < kVectors; ++v) {
                totals[v] = hn::MulAdd(hn::LoadU(kTag, values + v * kCount), all(weights[row]), totals[v]);
            }
        }
        for (int v = 0; v < kVectors; ++v) {
            float* const place = sums + first + v * kCount;
            hn::Store(hn::MulAdd(hn::Load(kTag, place), decay, totals[v]), kTag, place);
        }
    };
    int64_t first = 0;
    for (; first + 3 * kCount < columns; first += 4 * kCount) addColumns.template operator()<4>(first);
    for (; first + kCount < columns; first += 2 * kCount) addColumns.template operator()<2>(first);
    if (first < columns) addColumns.template operator()<1>(first);
}

/// One query of one head, with the lanes along the rows of K and V.
class NarrowQuery {
public:
    NarrowQuery() = default;
    NarrowQuery(const AttentionProblem& problem, int64_t number, float* result)
        : head_(problem.headAt(number / problem.queries)),
          query_(number % problem.queries),
          keys_(problem.keysSeenBy(head_, query_)),
          result_(result) {
        std::fill_n(result, engine::roundUp(problem.valueSize, kCount), 0.F);
    }

    void addBlock(const AttentionProblem& problem, const AttentionWorkspace& memory, int64_t firstKey) {
        const ScoreBlock block{head_, query_, 1, firstKey, std::min(kKeyBlock, keys_ - firstKey)};
        if (block.keys <= 0) return;
        const MaskEffect effect = findMaskEffect(problem.mask, block);
        if (effect.hidesBelow(highest_)) return;

        const Shape keyHead = problem.keyHeadOf(head_);
        float* const scores = memory.scores;
        dotProducts(problem.q.of<const float>(head_) + query_ * problem.q.rowStride(),
                    problem.k.of<const float>(keyHead) + firstKey * problem.k.rowStride(), memory.keyRows, block.keys,
                    problem.depth, scores, 1);
        const Floats scale = all(static_cast<float>(problem.scale));
        lanes::forEach(0, block.keys, [&](auto at) HWY_ATTR { at.store(hn::Mul(at.load(scores), scale), scores); });
        capScores(problem, scores, block.keys);
        applyMask(problem.mask, effect, block, scores, 1);

        const Floats before = all(highest_);
        Floats highest = before;
        lanes::forEach(0, block.keys,
                       [&](auto at) HWY_ATTR { highest = hn::Max(at.padded(at.load(scores), kMasked), highest); });
        highest_ = hn::GetLane(hn::MaxOfLanes(kTag, highest));
        const Floats shift = shiftFor(all(highest_));
        Floats sum = all(0);
        lanes::forEach(0, block.keys, [&](auto at) HWY_ATTR {
            const Floats weight = at.padded(power(hn::Sub(at.load(scores), shift)), 0);
            sum = hn::Add(sum, weight);
            at.store(weight, scores);
        });
        const Floats decay = power(hn::Sub(before, shift));
        sum_ = sum_ * hn::GetLane(decay) + lanes::sumOf(sum);
        const Rows values{problem.v.of<const float>(keyHead), problem.v.rowStride()};
        addWeightedRows(values.from(firstKey, 0), scores, block.keys, problem.valueSize, decay, result_);
    }

    void finish(const AttentionProblem& problem) const {
        const Normalization normalization(problem, all(sum_));
        float* const y = problem.y.of<float>(head_) + query_ * problem.y.rowStride();
        lanes::forEach(0, problem.valueSize,
                       [&](auto at) HWY_ATTR { at.store(normalization.apply(at.load(result_)), y); });
    }

private:
    Shape head_;
    int64_t query_ = 0;
    int64_t keys_ = 0;
    float* result_ = nullptr;
    float highest_ = kMasked;
    float sum_ = 0;
};

}  // namespace

/// Part p of a head has every parts-th block of its queries from block p on, so a causal mask leaves equal work.
void attendWide(const AttentionProblem& problem, const AttentionSplit& split, int64_t task,
                const AttentionWorkspace& memory) {
    WideHead head(problem, memory, task / split.parts);
    const int64_t vectors = engine::ceilDiv(problem.queries, kCount);
    for (int64_t block = task % split.parts; block < split.blocks; block += split.parts) {
        const int64_t first = block * vectors / split.blocks * kCount;
        head.attend(first, std::min((block + 1) * vectors / split.blocks * kCount, problem.queries) - first);
    }
}

/// The queries [first, last) of all heads together. Several take each block of keys in turn, because they may share
/// those keys, or the cache lines and pages around them.
void attendNarrow(const AttentionProblem& problem, int64_t first, int64_t last, const AttentionWorkspace& memory) {
    fillOffsets(memory.keyRows, kKeyBlock, problem.k.rowStride());
    NarrowQuery queries[kQueriesTogether];
    for (; first < last; first += kQueriesTogether) {
        const int64_t count = std::min(kQueriesTogether, last - first);
        for (int64_t k = 0; k < count; ++k) {
            queries[k] =
                NarrowQuery(problem, first + k, memory.results + k * engine::roundUp(problem.valueSize, kCount));
        }
        for (int64_t key = 0; key < problem.keys; key += kKeyBlock) {
            for (int64_t k = 0; k < count; ++k) queries[k].addBlock(problem, memory, key);
        }
        for (int64_t k = 0; k < count; ++k) queries[k].finish(problem);
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {
namespace {

HWY_EXPORT(attendWide);
HWY_EXPORT(attendNarrow);

// Rough costs for each element of K and V that a query meets, to decide whether threads pay.
constexpr double kWideNanoseconds = 0.015;
constexpr double kNarrowNanoseconds = 0.1;
constexpr double kTaskNanoseconds = 200;

}  // namespace

size_t attentionScratchBytes(const AttentionProblem& problem, int threads) {
    // A thread needs the most when it works alone.
    const AttentionWorkspace memory(problem, AttentionSplit(problem, 1), nullptr);
    return static_cast<size_t>(engine::checkedMultiply(memory.bytes, threads));
}

void attend(const AttentionProblem& problem, void* scratch, engine::ThreadPool& pool) {
    const int64_t heads = problem.heads.total();
    if (heads == 0 || problem.queries == 0 || problem.valueSize == 0) return;
    const engine::FlushSubnormals flush;  // small weights are common
    const AttentionSplit split(problem, pool.threads());
    const int64_t bytesEach = AttentionWorkspace(problem, split, nullptr).bytes;
    const auto memoryOf = [&](int worker) {
        return AttentionWorkspace(problem, split, static_cast<std::byte*>(scratch) + worker * bytesEach);
    };
    const double elements = static_cast<double>(problem.keys) * static_cast<double>(problem.depth + problem.valueSize);
    if (split.isNarrow) {
        return pool.parallelFor(heads * problem.queries, kTaskNanoseconds + kNarrowNanoseconds * elements,
                                [&](int64_t first, int64_t last, int worker) {
                                    HWY_DYNAMIC_DISPATCH(attendNarrow)(problem, first, last, memoryOf(worker));
                                });
    }
    const auto queries = static_cast<double>(engine::ceilDiv(problem.queries, split.parts));
    pool.parallelFor(heads * split.parts, kTaskNanoseconds + kWideNanoseconds * elements * queries,
                     [&](int64_t first, int64_t last, int worker) {
                         const AttentionWorkspace memory = memoryOf(worker);
                         for (; first < last; ++first) HWY_DYNAMIC_DISPATCH(attendWide)(problem, split, first, memory);
                     });
}

const char* attentionMethod(const AttentionProblem& problem) {
    return AttentionSplit(problem, 1).isNarrow ? "blocked, few queries" : "blocked";
}

}  // namespace gyre::kernels
#endif
