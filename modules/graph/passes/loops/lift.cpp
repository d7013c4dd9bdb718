// Exporters write a recurrent layer that ONNX lacks, or that they fail to recognise, as a Loop over time. Such a Loop
// becomes a Scan, which streams, and a Scan of known cells becomes the fused layers. Nothing is known of the shapes
// after a Loop, so the pass goes in rounds: each one may reveal the shapes that the next Loop needs.

#include "graph/passes/loops/loops.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Enough for a chain of about as many Loops. Those after it stay as they are.
constexpr int kMostRounds = 64;

bool hasLoops(const Graph& graph) {
    return std::ranges::any_of(graph.nodes, [](const Node& node) {
        return node.is("Loop") || node.is("Scan") || std::ranges::any_of(node.subgraphs, hasLoops);
    });
}

bool lift(Rewriter& rewriter, SymbolicFacts& facts, const Node& node) {
    if (node.op->info.isRandom) return false;
    if (node.is("Scan")) return fuseCells(rewriter, facts, node);
    const std::optional<Symbol> count = node.is("Loop") ? countIterations(node, facts) : std::nullopt;
    return count && (unrollLayers(rewriter, facts, node, *count) || rewriteAsScan(rewriter, facts, node, *count));
}

}  // namespace

void renameReads(Graph& graph, const Renaming& renaming) {
    const auto rename = [&](ValueId& value) {
        if (const auto found = renaming.find(value); found != renaming.end()) value = found->second;
    };
    for (Node& node : graph.nodes) {
        std::ranges::for_each(node.inputs, rename);
        for (Graph& subgraph : node.subgraphs) renameReads(subgraph, renaming);
    }
    for (Port& output : graph.outputs) rename(output.value);
}

void liftLoops(Model& model, const PassContext& context) {
    bool hasChanged = true;
    for (int round = 0; hasChanged && round < kMostRounds && hasLoops(model.graph); ++round) {
        hasChanged = false;
        Rewriter rewriter(model, context);
        SymbolicFacts facts(model, context.evaluate);
        rewriter.forEachNode([&](Node& node) {
            if (!lift(rewriter, facts, node)) return;
            rewriter.remove();
            hasChanged = true;
        });
    }
}

}  // namespace gyre::engine
