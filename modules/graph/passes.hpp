#pragma once

// The rewrites that hold for inputs of every shape. Each works on the subgraphs too, and may leave dead nodes and stale
// captures.

#include "core/function_ref.hpp"
#include "graph/shape_walk.hpp"

#include <span>
#include <string_view>

namespace gyre::engine {

struct PassContext {
    const Registry& registry;
    /// Runs a node whose inputs are constants within a memory limit, and gives a weight for each output that it lists.
    FunctionRef<std::vector<WeightPtr>(const Node& node, size_t memoryLimit)> fold;
    NodeEvaluator evaluate;
};

struct Pass {
    std::string_view name;
    void (*run)(Model& model, const PassContext& context);
};

/// In the order in which they run.
std::span<const Pass> graphPasses();

/// Makes Scans and recurrent layers of the loops that run along an axis, and unrolls those that run over layers.
void liftLoops(Model& model, const PassContext& context);
/// Makes operators on 8-bit numbers of those that lie between DequantizeLinear and QuantizeLinear.
void lowerQdq(Model& model, const PassContext& context);
inline constexpr std::string_view kQdqPass = "qdq";
void foldConstants(Model& model, const PassContext& context);
/// The same, but for the nodes of one operator.
void foldConstantsBut(Model& model, const PassContext& context, std::string_view keptType);
/// Makes one node of each integer product with its scaling, and with the DynamicQuantizeLinear that only it reads.
void fuseDynamicQuantization(Model& model, const PassContext& context);
/// Sets Value::type and Value::shape.
void annotate(Model& model, const PassContext& context);
void foldPadding(Model& model, const PassContext& context);
void recognizeActivations(Model& model, const PassContext& context);
void recognizeLayerNorm(Model& model, const PassContext& context);
void recognizeGroupNorm(Model& model, const PassContext& context);
/// Also rotary embeddings.
void recognizeAttention(Model& model, const PassContext& context);
inline constexpr std::string_view kAttentionPass = "attention";
/// Makes one product of those that give the queries, keys and values.
void joinProjections(Model& model, const PassContext& context);
void foldScales(Model& model, const PassContext& context);
/// Also releases the constants that nothing reads.
void removeDeadCode(Model& model);
/// For streams alone: makes one node of each product with the DynamicQuantizeLinear before it.
void joinDynamicQuantization(Model& model, const PassContext& context);

/// The walk that gets furthest, of a few that give every free axis of the inputs one size.
ModelFacts walkWithTrialSizes(const Model& model, const NodeEvaluator& evaluate);

/// Calls findCaptures on every node, innermost first.
void refreshCaptures(Graph& graph);

}  // namespace gyre::engine
