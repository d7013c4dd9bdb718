#include "graph/passes.hpp"

#include <array>

namespace gyre::engine {

std::span<const Pass> graphPasses() {
    // Activations come before scales, which would otherwise take their factors.
    static constexpr auto kPasses = std::to_array<Pass>(
        {{"loops", liftLoops},
         {kQdqPass, lowerQdq},
         {"constants", foldConstants},
         {"dynamic-quantization", fuseDynamicQuantization},
         {"annotate", annotate},
         {"padding", foldPadding},
         {"activations", recognizeActivations},
         {"layer-norm", recognizeLayerNorm},
         {"group-norm", recognizeGroupNorm},
         {kAttentionPass, recognizeAttention},
         {"qkv", joinProjections},
         {"scales", foldScales},
         {"dead-code", [](Model& model, const PassContext& /*context*/) { removeDeadCode(model); }}});
    return kPasses;
}

void refreshCaptures(Graph& graph) {
    for (Node& node : graph.nodes) {
        if (node.subgraphs.empty()) continue;
        for (Graph& subgraph : node.subgraphs) refreshCaptures(subgraph);
        findCaptures(node);
    }
}

}  // namespace gyre::engine
