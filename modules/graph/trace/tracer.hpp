#pragma once

// Proves that a model treats the parts of an axis apart: that joining inputs along it only joins the outputs. Chunks of
// time and batches of streams both rest on that. The proof follows the axis through the graph by shapes alone, for some
// number of parts, and holds for any number because it also follows each size that is computed from that number.
// Whatever it can't prove is an obstacle.

#include "graph/graph.hpp"

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace gyre::engine {

/// Tensors of more elements take no part in the arithmetic on shapes, so a trace doesn't compute them.
inline constexpr int64_t kMostTracedElements = 1024;

/// What a value depends on. Anything that is computed from the first three kinds is of the last kind among them.
enum class Dependence : uint8_t {
    /// It is the same for every part.
    None,
    /// State that the model takes as an input.
    Paired,
    /// It comes from the last step, so the newest chunk gives what the whole would.
    Latest,
    /// It has the axis.
    Along,
};

/// What a trace knows of a value.
struct Fact {
    /// Absent where the shape depends on data.
    TensorSpec spec{};
    Dependence dependence = Dependence::None;
    /// If Along: `axis` has the size outer * parts * inner, and runs through them in that order.
    size_t axis = 0;
    int64_t inner = 1;
    WeightPtr known{};
    /// If not empty: what each known element gains from one more part.
    std::vector<int64_t> slopes{};
};

struct TraceOptions {
    /// How many parts the axis has. With 1, nothing is Along and the trace only finds shapes.
    int64_t parts = 1;
    /// The model takes no other number of parts, so a constant may stand for the axis's size.
    bool isFixed = false;
    /// If the axis is time: the recurrent nodes that may carry state along it. Empty for a batch.
    std::span<const Node* const> carriers{};
};

struct RecurrentVisit {
    const Node* node = nullptr;
    /// -1 where that depends on data.
    int64_t steps = -1;
    /// Whether X has the traced axis, and whether as its axis of steps.
    bool meetsAxis = false;
    bool runsAlongAxis = false;
    /// Why it couldn't carry its state, or "".
    std::string obstacle{};
};

struct Trace {
    /// Empty unless the trace stopped early. As in "Conv 'stem' mixes values across time".
    std::string obstacle{};
    size_t nodesPassed = 0;
    std::vector<Fact> outputs{};
    /// The recurrent nodes reached, except those whose X is the same for every part.
    std::vector<RecurrentVisit> recurrent{};
};

/// Runs a node on these inputs, and gives a tensor for each output that it doesn't skip.
using NodeEvaluator = std::function<std::vector<Tensor>(const Node& node, std::span<const WeightPtr> inputs)>;

/// `inputs` are those of the main graph. An obstacle counts even in dead code, so remove that first.
Trace traceAxis(const Model& model, std::span<const Fact> inputs, const TraceOptions& options,
                const NodeEvaluator& evaluate);

}  // namespace gyre::engine
