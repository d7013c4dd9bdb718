#pragma once

// Follows one axis of a model's inputs, time or the batch, through the operators' descriptions of their axes. The walk
// that it reads is for one length n of that axis, but the result holds for every length, because each size that is
// computed from n is followed too. Whatever it can't follow is an obstacle.

#include "graph/shape_walk.hpp"
#include "graph/trace/size.hpp"

namespace gyre::engine {

/// Ordered: the result of a node whose inputs lack the axis takes the maximum of their dependences.
enum class Dependence : uint8_t {
    None,
    /// It comes from the first few positions, and stays the same once those have arrived.
    First,
    /// It comes from the last position, so the newest chunk gives what the whole would.
    Latest,
    /// It has the axis.
    Along,
};

/// What the elements along the axis are computed from. Ordered: a result takes the maximum of its inputs' origins.
enum class Origin : uint8_t {
    /// One value, repeated at every position.
    Uniform,
    /// Copies of constants and of the position's own index.
    PositionCopies,
    /// The position's own index.
    Positions,
    /// The frames, or other positions.
    Data,
};

struct AxisFacts {
    bool isAlong() const { return dependence == Dependence::Along; }
    bool hasKeys() const { return keyAxis != kNoPosition; }
    bool dependsOnLength() const { return !sizes.empty(); }

    Dependence dependence = Dependence::None;
    /// If Along: the size of `axis` is outer * length, and it runs through the positions `outer` times.
    size_t axis = 0;
    int64_t outer = 1;
    Size length{};
    Origin origin = Origin::Data;
    /// Scores and masks of attention have the axis twice: `axis` counts the queries, and this one the keys.
    size_t keyAxis = kNoPosition;
    /// The inputs of the softmaxes over keys that the value has come through.
    std::vector<ValueId> scores{};
    /// For a small tensor that is computed from the length, such as a shape: each element. Otherwise empty.
    std::vector<Size> sizes{};
};

/// What a stream must do with a node.
enum class Treatment : uint8_t {
    /// None of its inputs or outputs has the axis.
    Timeless,
    /// Each tick of its inputs gives a tick of its outputs.
    Pointwise,
    /// It reads NodeTrace::window.
    Window,
    /// It puts values before or after the sequence.
    Join,
    Recur,
    Accumulate,
    /// It counts positions, as Range does.
    Count,
    /// It cuts a table of positions to the length.
    Table,
    /// It looks up each position by its own index.
    Lookup,
    /// It is Pointwise, but for the zeros on one side of the diagonal of queries and keys.
    Triangle,
    /// It sums over the keys for each query.
    Attend,
    /// They select the positions in NodeTrace::window, or the last one.
    First,
    Last,
};

struct NodeTrace {
    Treatment treatment = Treatment::Timeless;
    /// The number of units into which the node's work divides: positions, or placements of a window.
    Size ticks{};
    SlidingWindow window{};
    /// For a window whose padding at the end depends on the length: the most that it can be.
    int64_t mostPadAfter = 0;
    /// Bit k is set if the axis of input k counts keys.
    uint32_t keyInputs = 0;
};

enum class TraceGoal : uint8_t {
    Batch,
    /// Time, in a model that takes only one length. A constant may then stand for that length.
    FixedTime,
    FreeTime,
};

struct TraceOptions {
    TraceGoal goal = TraceGoal::FreeTime;
    /// The n for which the walk was made.
    int64_t probe = 1;
    /// If not empty, the names of the only recurrent nodes that may carry their state.
    std::span<const std::string> carriedNames{};
};

struct Trace {
    /// Empty unless the trace stopped early. As in "Conv 'stem' mixes values across time".
    std::string obstacle{};
    /// By ValueId.
    std::vector<AxisFacts> values{};
    /// One for each of ModelFacts::nodes that the trace passed.
    std::vector<NodeTrace> nodes{};
};

/// `inputs` are those of the main graph. An obstacle counts even in dead code, so remove that first.
Trace traceAxis(const Model& model, const ModelFacts& facts, std::span<const AxisFacts> inputs,
                const TraceOptions& options, const NodeEvaluator& evaluate);

}  // namespace gyre::engine
