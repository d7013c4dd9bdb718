#pragma once

// The parts of the pass "loops". Each rewrite replaces the node being visited, or returns false and changes nothing.

#include "graph/passes/loops/symbolic_facts.hpp"
#include "graph/rewriter.hpp"

namespace gyre::engine {

/// Loop takes M and cond before its carried values, and its body the iteration and cond. The body gives cond first.
inline constexpr size_t kFirstCarriedInput = 2;
inline constexpr size_t kFirstCarriedOutput = 1;

using Renaming = std::unordered_map<ValueId, ValueId>;

/// How often a Loop runs, if its conditions only count. Afterwards `facts` knows the counters of the body.
std::optional<Symbol> countIterations(const Node& loop, SymbolicFacts& facts);

/// Whether the body of a Loop hands on a carried value unchanged.
bool isInvariant(const Graph& body, size_t carried);

/// Makes the nodes and outputs of a graph and its subgraphs read other values.
void renameReads(Graph& graph, const Renaming& renaming);

/// For a Loop with a small constant count around a recurrent layer: puts a copy of the body for each iteration.
bool unrollLayers(Rewriter& rewriter, SymbolicFacts& facts, const Node& loop, const Symbol& count);
/// For a Loop that runs once for each position of an axis, and reads that position: puts a Scan.
bool rewriteAsScan(Rewriter& rewriter, SymbolicFacts& facts, const Node& loop, const Symbol& count);
/// For a Scan whose body is a cell, or a stack of cells: puts LSTM, GRU or RNN nodes.
bool fuseCells(Rewriter& rewriter, SymbolicFacts& facts, const Node& scan);

}  // namespace gyre::engine
