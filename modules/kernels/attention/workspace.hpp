#pragma once

// How blocked attention divides its work and its scratch memory.

#include "core/memory.hpp"
#include "kernels/attention/mask.hpp"
#include "kernels/gemm_tiles.hpp"
#include "kernels/simd.hpp"

namespace gyre::kernels {

/// The scores of this many keys for the widest block of queries take 16 KB, and so stay in L1.
inline constexpr int64_t kKeyBlock = ScoreBlock::kMostScores / kWidestPanel;
/// How many queries take each block of keys in turn, where the queries are few.
inline constexpr int64_t kQueriesTogether = 16;

struct AttentionSplit {
    AttentionSplit(const AttentionProblem& problem, int threads) {
        // With so many tasks for each thread, they share out evenly enough.
        constexpr int64_t kTasksPerThread = 4;
        // Rows that lie far apart compete for a few sets of the cache. A dense copy pays from this many reads on.
        constexpr int64_t kReadsToCopy = 3;
        const int64_t lanes = vectorLanes();
        const auto hasDenseRows = [](const HeadMatrices& matrices) { return matrices.columnStride() == 1; };
        isNarrow = problem.queries <= std::max<int64_t>(lanes / 4, 1) && hasDenseRows(problem.q) &&
                   hasDenseRows(problem.k) && hasDenseRows(problem.v) && hasDenseRows(problem.y);
        const int64_t vectors = std::max<int64_t>(engine::ceilDiv(problem.queries, lanes), 1);
        blocks = engine::ceilDiv(vectors, panelVectors(vectors));
        widest = engine::ceilDiv(vectors, blocks) * lanes;
        const int64_t heads = std::max<int64_t>(problem.heads.total(), 1);
        if (threads > 1) parts = std::min(blocks, engine::ceilDiv(kTasksPerThread * threads, heads));
        copiesRows = !isNarrow && blocks >= kReadsToCopy * parts;
    }

    /// Whether each query is taken alone. Otherwise a head's queries form `blocks` blocks of at most `widest`, which
    /// are shared among `parts` tasks.
    bool isNarrow = false;
    int64_t blocks = 1;
    int64_t widest = 0;
    int64_t parts = 1;
    /// Whether each task makes dense copies of its head's K and V.
    bool copiesRows = false;
};

/// One thread's arrays. With a null `scratch` it only counts their bytes.
struct AttentionWorkspace {
    AttentionWorkspace(const AttentionProblem& problem, const AttentionSplit& split, std::byte* scratch) {
        const auto take = [&]<typename T>(T*& array, int64_t count) {
            if (scratch != nullptr) array = reinterpret_cast<T*>(scratch + bytes);
            const int64_t size = engine::checkedMultiply(count, sizeof(T));
            bytes = engine::checkedAdd(bytes, engine::roundUp(size, engine::kAlignment));
        };
        take(keyRows, kKeyBlock);
        if (split.isNarrow) {
            take(scores, kKeyBlock);
            take(results, kQueriesTogether * engine::roundUp(problem.valueSize, vectorLanes()));
            return;
        }
        take(keyColumns, problem.depth);
        take(valueRows, kKeyBlock);
        take(valueColumns, problem.valueSize);
        take(queries, problem.depth * split.widest);
        take(scores, kKeyBlock * split.widest);
        take(results, problem.valueSize * split.widest);
        if (!split.copiesRows) return;
        take(keys, engine::checkedMultiply(problem.keys, problem.depth));
        take(values, engine::checkedMultiply(problem.keys, problem.valueSize));
    }

    /// The offsets of a block's rows and of the columns, in K and in V.
    int64_t* keyRows = nullptr;
    int64_t* keyColumns = nullptr;
    int64_t* valueRows = nullptr;
    int64_t* valueColumns = nullptr;
    float* queries = nullptr;
    float* scores = nullptr;
    float* results = nullptr;
    /// Null unless AttentionSplit::copiesRows.
    float* keys = nullptr;
    float* values = nullptr;
    int64_t bytes = 0;
};

}  // namespace gyre::kernels
