#pragma once

// A mask's effect on one block of float32 scores.

#include "kernels/attention/problem.hpp"

namespace gyre::kernels {

struct ScoreBlock {
    /// The most floats that a block's scores span, with the gaps between their rows.
    static constexpr int64_t kMostScores = 4096;

    const Shape& head;
    int64_t firstQuery;
    int64_t queries;
    int64_t firstKey;
    int64_t keys;
};

struct MaskEffect {
    /// Whether the block may be left out for a query whose highest score elsewhere is `highest`. A score is taken to
    /// be less than half as large as the number that masks it.
    bool hidesBelow(float highest) const { return hiddenAt < 0 && highest >= hiddenAt / 2; }

    /// Bit k is set if term k changes some score of the block.
    uint32_t activeTerms = 0;
    /// If the mask hides the whole block: the highest of the large negative numbers that it does so with. Otherwise 0.
    float hiddenAt = 0;
};

MaskEffect findMaskEffect(std::span<const MaskTerm> mask, const ScoreBlock& block);

/// The block's score for a key and a query is scores[key * stride + query].
void applyMask(std::span<const MaskTerm> mask, const MaskEffect& effect, const ScoreBlock& block, float* scores,
               int64_t stride);

}  // namespace gyre::kernels
