#pragma once

// Attention that holds whole rows of scores, for float64 and for callers who want those scores.

#include "core/thread_pool.hpp"
#include "kernels/attention/problem.hpp"

namespace gyre::kernels {

/// The point in the computation at which the scores are copied out.
enum class ScorePoint : uint8_t { Product, Capped, Masked, Softmax };

struct ScoreReport {
    /// Dense, [heads..., queries, width]; null for none.
    void* data = nullptr;
    /// The rows of K and V, of which those from AttentionProblem::keys on are hidden.
    int64_t width = 0;
    ScorePoint point = ScorePoint::Product;
};

size_t wholeRowsScratchBytes(const AttentionProblem& problem, int64_t width, size_t elementSize, int threads);

/// T is float or double. The mask is one Bias of that type with a factor of 1, or IsSet and a fill of minus infinity.
/// The rows of Y are dense, and a blind query is as for BlindQuery::ZerosIfMasked.
template <typename T>
void attendByWholeRows(const AttentionProblem& problem, const ScoreReport& report, void* scratch,
                       engine::ThreadPool& pool);

}  // namespace gyre::kernels
