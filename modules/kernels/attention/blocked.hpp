#pragma once

// Attention in float32 that never holds more than one small block of scores on each thread.

#include "core/thread_pool.hpp"
#include "kernels/attention/problem.hpp"

namespace gyre::kernels {

/// It also suffices for the same problem with fewer keys.
size_t attentionScratchBytes(const AttentionProblem& problem, int threads);

/// Reads up to a vector past the end of a row. Keys that the mask hides in whole blocks are not read, so a NaN among
/// them or their values may have no effect.
void attend(const AttentionProblem& problem, void* scratch, engine::ThreadPool& pool);

/// For profiles.
const char* attentionMethod(const AttentionProblem& problem);

}  // namespace gyre::kernels
