#pragma once

// Finds the type and shape of every value of a model, for given inputs and without running it. It asks each layer's own
// getMemoryShapes, so it can't disagree with the planner. The passes, the tracer and the pairing of state all read it.

#include "core/axes.hpp"
#include "graph/graph.hpp"

#include <functional>
#include <span>

namespace gyre::engine {

/// A tensor of more elements takes no part in the arithmetic on shapes, so a walk doesn't compute it.
inline constexpr int64_t kMostComputedElements = 1024;

struct ValueFacts {
    /// Absent where the shape depends on data.
    TensorSpec spec{};
    /// Null unless the walk knows the elements.
    WeightPtr known{};
};

struct NodeFacts {
    const Node* node = nullptr;
    /// Whether the shapes of the outputs are known. If not, `axes` mixes everything.
    bool hasShapes = false;
    /// The node lies in the body of a loop, or in a branch that only a run can choose.
    bool isNested = false;
    /// For an If whose condition is known: the branch that it takes, whose nodes come just before it.
    const Graph* branch = nullptr;
    AxisMap axes{};
    std::optional<Recurrence> recurrence{};
    /// One for each state of the recurrence, whether or not the node takes or gives it.
    std::vector<TensorSpec> states{};
};

struct ModelFacts {
    const TensorSpec& spec(ValueId value) const { return values[value].spec; }
    const Shape& shape(ValueId value) const { return values[value].spec.shape; }
    /// The known elements of a value, as int64.
    std::vector<int64_t> integers(ValueId value) const;
    /// The number of steps that a recurrent node takes, or -1 where that is unknown.
    int64_t stepsOf(const NodeFacts& entry) const;

    /// By ValueId.
    std::vector<ValueFacts> values{};
    /// In the order in which they run.
    std::vector<NodeFacts> nodes{};
    /// Empty unless a node that is not nested refused its inputs. As in "Conv 'stem': X is ...".
    std::string failure{};
    /// How many nodes came before that one.
    size_t nodesPassed = 0;
};

/// Runs a node on these inputs, and gives a tensor for each output that it doesn't skip.
using NodeEvaluator = std::function<std::vector<Tensor>(const Node& node, std::span<const WeightPtr> inputs)>;

/// Whether a walk asks the layers that users wrote, which may not expect shapes that no run has.
enum class ForeignCode : uint8_t { Asked, Skipped };

/// `inputs` are those of the main graph. What follows from an absent input or a failed node is left without shapes.
ModelFacts walkShapes(const Model& model, std::span<const ValueFacts> inputs, const NodeEvaluator& evaluate,
                      ForeignCode foreignCode = ForeignCode::Asked);

/// By ValueId: whether a value is computed from one of `sources`. A Shape of one counts only with `countsShapes`.
std::vector<bool> findDependents(const ModelFacts& facts, std::span<const ValueId> sources, bool countsShapes = false);

/// The type and shape that a port declares, with `freeSize` for each free size. Absent if it declares too little.
TensorSpec declaredSpec(const Port& port, int64_t freeSize);

}  // namespace gyre::engine
