#pragma once

// The largest or smallest float32 elements of each line of a tensor. A line has 1 to kLongestRankedLine elements.

#include "core/thread_pool.hpp"
#include "kernels/reduce.hpp"

namespace gyre::kernels {

/// Positions are held in 32-bit lanes, with room to count a vector past the end.
inline constexpr int64_t kLongestRankedLine = INT32_MAX - 64;

enum class Extreme { Smallest, Largest };

/// The position of each line's extreme, which is a NaN if the line has any. Of equal ones it is the first, or the last
/// if `fromEnd`.
void findFloatExtremes(const float* x, const AxisSplit& split, Extreme extreme, bool fromEnd, int64_t* positions,
                       engine::ThreadPool& pool);

/// The `count` most extreme elements of each line, in order. NaN counts as the largest value, and of equal elements
/// the first wins.
struct TopSelection {
    size_t scratchBytes(int threads) const;

    AxisSplit split;
    int64_t count;
    Extreme extreme;
};

/// `values` and `positions` are [outer, count, inner], and not empty.
void selectTopFloats(const float* x, const TopSelection& top, float* values, int64_t* positions, void* scratch,
                     engine::ThreadPool& pool);

}  // namespace gyre::kernels
