#pragma once

// What the files of the methods offer to the choice among them. Costs are in cycles of one core, as measured on a
// Skylake server; only their ratios matter.

#include "kernels/convolution/convolution.hpp"

#include <limits>

namespace gyre::kernels {

inline constexpr double kImpossible = std::numeric_limits<double>::infinity();
/// A vector's multiply-add in a full tile.
inline constexpr double kCyclesPerFma = 0.58;
/// A float of the weights on its way from memory.
inline constexpr double kCyclesPerFetchedFloat = 0.65;

using KernelPtr = std::shared_ptr<const ConvolutionKernel>;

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

}  // namespace gyre::kernels
