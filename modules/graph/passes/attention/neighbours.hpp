#pragma once

// The patterns that stand beside attention in a transformer, and are matched on the same evidence.

#include "graph/passes/attention/evidence.hpp"

namespace gyre::engine {

/// Llama and its kin turn their queries and keys as
///     x * cos + Concat(-x[..., h:], x[..., :h]) * sin
/// If `sum` ends that, it becomes the internal Rotation, which needs to know nothing of the tables or of h.
void recognizeRotation(Rewriter& graph, const Evidence& evidence, Node& sum);

/// GPT-2 flattens its tokens for each Gemm. If `reshape` restores their shape, the Gemm becomes a MatMul of the tokens
/// as they were. The Reshape then changes nothing, so the product can absorb the activation or the residual after it.
void unflattenProduct(Rewriter& graph, const Evidence& evidence, Node& reshape);

}  // namespace gyre::engine
