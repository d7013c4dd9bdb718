#include "kernels/attention/mask.hpp"

#include "kernels/copy.hpp"
#include "kernels/simd_targets.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/mask.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace gyre::kernels::HWY_NAMESPACE {
namespace {

using Kind = MaskTerm::Kind;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// A number hides a key from this value down, which is the lowest float16. The -10,000 of old models is too near to
/// scores that occur, so their masked blocks are computed.
constexpr float kHiding = -65504;

/// The part of an operand that a block reads.
template <typename T>
struct Patch {
    Patch(const HeadMatrices& operand, const ScoreBlock& block)
        : queryStride(operand.rowStride()),
          keyStride(operand.columnStride()),
          queries(queryStride == 0 ? 1 : block.queries),
          keys(keyStride == 0 ? 1 : block.keys),
          data(operand.of<const T>(block.head) + block.firstQuery * queryStride + block.firstKey * keyStride) {}

    /// The lowest and the highest element.
    std::pair<T, T> range() const {
        T lowest = *data;
        T highest = *data;
        for (int64_t query = 0; query < queries; ++query) {
            for (int64_t key = 0; key < keys; ++key) {
                const T element = data[query * queryStride + key * keyStride];
                lowest = element < lowest ? element : lowest;
                highest = element > highest ? element : highest;
            }
        }
        return {lowest, highest};
    }

    /// Calls `use` with a function from a query to its element for this key. An element that all queries share is
    /// loaded once, so that the compiler can vectorise a loop over them.
    template <typename Use>
    HWY_INLINE void alongQueries(int64_t key, const Use& use) const {
        const T* const first = data + key * keyStride;
        if (queryStride == 0) return use([shared = *first](int64_t /*query*/) HWY_ATTR { return shared; });
        use([first, stride = queryStride](int64_t query) HWY_ATTR { return first[query * stride]; });
    }

    int64_t queryStride;
    int64_t keyStride;
    /// These two are 1 where the operand broadcasts.
    int64_t queries;
    int64_t keys;
    const T* data;
};

/// For how many of a block's scores a condition holds. Ordered: a conjunction takes the minimum.
enum class Holds : uint8_t { Never, Sometimes, Always };

Holds testCondition(const MaskTerm& term, const ScoreBlock& block) {
    if (term.operandCount() == 1) {
        const auto [lowest, highest] = Patch<uint8_t>(term.left, block).range();
        if (lowest == 0 && highest != 0) return Holds::Sometimes;
        return (highest != 0) == (term.kind == Kind::IsSet) ? Holds::Always : Holds::Never;
    }
    const auto holds = [&](int64_t left, int64_t right) {
        return term.kind == Kind::IsLess ? left < right : left <= right;
    };
    const auto [lowestLeft, highestLeft] = Patch<int64_t>(term.left, block).range();
    const auto [lowestRight, highestRight] = Patch<int64_t>(term.right, block).range();
    if (holds(highestLeft, lowestRight)) return Holds::Always;
    return holds(lowestLeft, highestRight) ? Holds::Sometimes : Holds::Never;
}

/// 0 if a bias is all zeros, its highest value if it hides the whole block, and nothing otherwise.
std::optional<float> uniformLevel(const MaskTerm& term, const ScoreBlock& block) {
    const Patch<float> bias(term.left, block);
    if (bias.keys > 1 && bias.keyStride != 1) return std::nullopt;
    const lanes::Floats factor = lanes::all(term.number);
    const lanes::Floats low = lanes::all(*bias.data == 0 ? 0 : -kInfinity);
    const lanes::Floats high = lanes::all(*bias.data == 0 ? 0 : kHiding);
    lanes::Floats highest = low;
    for (int64_t query = 0; query < bias.queries; ++query) {
        auto isInside = hn::Eq(low, low);
        lanes::forEach(0, bias.keys, [&](auto at) HWY_ATTR {
            const lanes::Floats added =
                hn::Mul(at.padded(at.load(bias.data + query * bias.queryStride), *bias.data), factor);
            isInside = hn::And(isInside, hn::And(hn::Ge(added, low), hn::Le(added, high)));
            highest = hn::Max(highest, added);
        });
        if (!hn::AllTrue(lanes::kTag, isInside)) return std::nullopt;
    }
    return hn::GetLane(hn::MaxOfLanes(lanes::kTag, highest));
}

void addBias(const MaskTerm& term, const ScoreBlock& block, float* scores, int64_t stride) {
    Patch<float> bias(term.left, block);
    HWY_ALIGN float transposed[ScoreBlock::kMostScores];
    if (bias.queries > 1 && bias.keys > 1) {
        StridedCopy(sizeof(float), {block.queries, block.keys}, {bias.queryStride, bias.keyStride}, {1, stride})
            .run(bias.data, transposed);
        bias.data = transposed;
        bias.queryStride = 1;
        bias.keyStride = stride;
    }
    const float factor = term.number;
    const int64_t queries = block.queries;
    for (int64_t key = 0; key < block.keys; ++key, scores += stride) {
        bias.alongQueries(key, [&](auto element) HWY_ATTR {
            for (int64_t query = 0; query < queries; ++query) scores[query] += element(query) * factor;
        });
    }
}

/// Sets the flag of each score for which the condition fails. The flags lie as the scores do.
void flagFailures(const MaskTerm& term, const ScoreBlock& block, int32_t* flags, int64_t stride) {
    const int64_t queries = block.queries;
    if (term.operandCount() == 1) {
        const Patch<uint8_t> operand(term.left, block);
        const bool wanted = term.kind == Kind::IsSet;
        for (int64_t key = 0; key < block.keys; ++key, flags += stride) {
            operand.alongQueries(key, [&](auto element) HWY_ATTR {
                for (int64_t query = 0; query < queries; ++query) flags[query] |= (element(query) != 0) != wanted;
            });
        }
        return;
    }
    const Patch<int64_t> left(term.left, block);
    const Patch<int64_t> right(term.right, block);
    const int32_t isStrict = term.kind == Kind::IsLess ? 1 : 0;
    for (int64_t key = 0; key < block.keys; ++key, flags += stride) {
        left.alongQueries(key, [&](auto first) HWY_ATTR {
            right.alongQueries(key, [&](auto second) HWY_ATTR {
                for (int64_t query = 0; query < queries; ++query) {
                    flags[query] |= (first(query) > second(query)) | (isStrict & (first(query) == second(query)));
                }
            });
        });
    }
}

void fillWhere(const int32_t* flags, const MaskTerm& term, float* scores, int64_t count) {
    const hn::RebindToSigned<hn::ScalableTag<float>> integers;
    const lanes::Floats fill = lanes::all(term.number);
    const bool adds = term.kind == Kind::AddFill;
    lanes::forEach(0, count, [&](auto at) HWY_ATTR {
        const auto isClear = hn::Eq(hn::LoadU(integers, flags + at.offset), hn::Zero(integers));
        const lanes::Floats score = at.load(scores);
        at.store(hn::IfThenElse(hn::RebindMask(lanes::kTag, isClear), score, adds ? hn::Add(score, fill) : fill),
                 scores);
    });
}

}  // namespace

MaskEffect findEffectOnBlock(std::span<const MaskTerm> mask, const ScoreBlock& block) {
    MaskEffect effect;
    Holds conditions = Holds::Always;
    for (size_t index = 0; index < mask.size(); ++index) {
        const MaskTerm& term = mask[index];
        bool isActive = false;
        if (term.kind == Kind::Bias) {
            const std::optional<float> level = uniformLevel(term, block);
            isActive = level != 0.F;
            effect.hiddenAt = std::min(effect.hiddenAt, level.value_or(0));
        } else if (term.operandCount() > 0) {
            const Holds holds = testCondition(term, block);
            isActive = holds != Holds::Always;
            conditions = std::min(conditions, holds);
        } else {
            isActive = conditions != Holds::Always;
            const float level = term.number <= kHiding ? term.number : 0;
            if (conditions == Holds::Never) {
                effect.hiddenAt = term.kind == Kind::SetFill ? level : std::min(effect.hiddenAt, level);
            } else if (isActive && term.kind == Kind::SetFill) {
                effect.hiddenAt = std::max(effect.hiddenAt, level);
            }
            conditions = Holds::Always;
        }
        if (isActive) effect.activeTerms |= uint32_t{1} << index;
    }
    return effect;
}

void applyToBlock(std::span<const MaskTerm> mask, const MaskEffect& effect, const ScoreBlock& block, float* scores,
                  int64_t stride) {
    HWY_ALIGN int32_t isHidden[ScoreBlock::kMostScores];
    const int64_t count = block.keys * stride;
    bool hasFlags = false;
    for (size_t index = 0; index < mask.size(); ++index) {
        if ((effect.activeTerms >> index & 1) == 0) continue;
        const MaskTerm& term = mask[index];
        if (term.kind == Kind::Bias) {
            addBias(term, block, scores, stride);
        } else if (term.operandCount() > 0) {
            if (!std::exchange(hasFlags, true)) std::fill_n(isHidden, count, 0);
            flagFailures(term, block, isHidden, stride);
        } else if (std::exchange(hasFlags, false)) {
            fillWhere(isHidden, term, scores, count);
        }
    }
}

}  // namespace gyre::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gyre::kernels {

HWY_EXPORT(findEffectOnBlock);
HWY_EXPORT(applyToBlock);

MaskEffect findMaskEffect(std::span<const MaskTerm> mask, const ScoreBlock& block) {
    return mask.empty() ? MaskEffect() : HWY_DYNAMIC_DISPATCH(findEffectOnBlock)(mask, block);
}

void applyMask(std::span<const MaskTerm> mask, const MaskEffect& effect, const ScoreBlock& block, float* scores,
               int64_t stride) {
    if (effect.activeTerms != 0) HWY_DYNAMIC_DISPATCH(applyToBlock)(mask, effect, block, scores, stride);
}

}  // namespace gyre::kernels
#endif
