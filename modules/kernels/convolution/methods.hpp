#pragma once

// What the files of the methods offer to the choice among them. Costs are in cycles of one core, as measured on a
// Skylake server; only their ratios matter.

#include "kernels/convolution/convolution.hpp"
#include "kernels/simd.hpp"
#include "kernels/window_spans.hpp"

#include <array>
#include <limits>

namespace gyre::kernels {

inline constexpr double kImpossible = std::numeric_limits<double>::infinity();
/// A vector's multiply-add in a full tile.
inline constexpr double kCyclesPerFma = 0.58;
/// A float of the weights on its way from memory.
inline constexpr double kCyclesPerFetchedFloat = 0.65;
/// A vector's worth of floats on its way from one layout to the other, within the caches.
inline constexpr double kCyclesPerTransposedVector = 7;

/// A vector's multiply-add in a product with these panels. A tile one vector wide is bound by its loads.
inline double cyclesPerFmaIn(const Panels& layout) {
    constexpr double kNarrowPenalty = 1.2;
    return kCyclesPerFma * (layout.width == 1 || layout.paddedColumns == vectorLanes() ? kNarrowPenalty : 1);
}

using KernelPtr = std::shared_ptr<const ConvolutionKernel>;

double byTapsCycles(const ConvolutionShape& shape);
KernelPtr makeByTaps(const ConvolutionShape& shape, const ConvolutionOptions& options);

double leanWinogradCycles(const ConvolutionShape& shape);
KernelPtr makeLeanWinograd(const ConvolutionShape& shape, const ConvolutionOptions& options);

double winogradCycles(const ConvolutionShape& shape);
KernelPtr makeWinograd(const ConvolutionShape& shape, const ConvolutionOptions& options);

double planarCycles(const ConvolutionShape& shape);
KernelPtr makePlanar(const ConvolutionShape& shape, const ConvolutionOptions& options);

double transposedCycles(const ConvolutionShape& shape);
KernelPtr makeTransposed(const ConvolutionShape& shape, const ConvolutionOptions& options);

/// Whether the weights would stay in the second cache, however often short bands read them again.
inline bool hasResidentWeights(const ConvolutionShape& shape) {
    constexpr int64_t kMostFloats = 24 * 1024;
    return shape.depth() * shape.filters <= kMostFloats;
}

/// Room for so many floats and a readable vector, such that what follows is aligned.
inline int64_t withSlack(int64_t floats) { return engine::checkedAdd(floats, 31) / 16 * 16; }

/// target[k] = source[k * stride]
inline void copyFloats(const float* source, int64_t stride, float* target, int64_t count) {
    if (stride == 1) {
        std::copy_n(source, count, target);
    } else if (stride == 2) {
        // The compiler vectorises a stride that it knows.
        for (int64_t k = 0; k < count; ++k) target[k] = source[k * 2];
    } else {
        for (int64_t k = 0; k < count; ++k) target[k] = source[k * stride];
    }
}

/// How many tasks work of so many cycles is worth: 1, or a multiple of `threads` where there is enough.
int64_t tasksFor(double cycles, int threads);

/// Calls visit(indices, worker) for each point of a grid, which is shared out in up to `tasks` row-major runs.
template <size_t kRank, typename Visit>
void forEachGridPoint(const std::array<int64_t, kRank>& sizes, int64_t tasks, engine::ThreadPool& pool,
                      const Visit& visit) {
    int64_t total = 1;
    for (const int64_t size : sizes) total *= size;
    tasks = std::min(tasks, total);
    pool.run(tasks, [&](int64_t task, int worker) {
        const IndexRange points = IndexRange{0, total}.part(task, tasks);
        std::array<int64_t, kRank> at{};
        for (int64_t rest = points.first, axis = kRank - 1; rest > 0; rest /= sizes[axis--])
            at[axis] = rest % sizes[axis];
        for (int64_t left = points.size(); left > 0; --left) {
            visit(at, worker);
            for (size_t axis = kRank; axis-- > 0 && ++at[axis] == sizes[axis];) at[axis] = 0;
        }
    });
}

/// The sum of the values' products with zero: NaN if any of them isn't finite, and otherwise 0.
float timesZero(const float* values, int64_t count);

}  // namespace gyre::kernels
