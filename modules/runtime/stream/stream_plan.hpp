#pragma once

// All that is decided about a stream once the shapes of its frames are known.

#include "runtime/compiler.hpp"
#include "runtime/stream/analysis/roles.hpp"
#include "runtime/stream/lender.hpp"
#include "runtime/stream/pipeline/pipeline_run.hpp"

namespace gyre::engine {

inline constexpr std::string_view kHowToPair =
    "name the pairs with --state IN=OUT (StreamOptions::state), and give other inputs values with --input "
    "(StreamOptions::inputs)";

struct OutputTiming {
    /// kNoPosition for an output without time, and where the axis is unknown.
    size_t axis = kNoPosition;
    /// The axis goes through time this often.
    int64_t runs = 1;
    /// Positions for each position of the first frame.
    double rate = 0;
    /// The most positions that wait for later frames or for the flush.
    int64_t delay = 0;
    /// What a step gives that has nothing new: empty along the axis, or else of shape [0].
    Tensor nothing{};
};

struct StreamPlan {
    /// How many positions these frames add, which is 1 where the plan takes only one length. It is 0 if the plan is not
    /// for frames of their shapes.
    int64_t positionsIn(std::span<const TensorView> inputs, std::span<const size_t> frameInputs) const;

    /// Set if the model can't be streamed. What was found before that is set too.
    std::optional<CaughtFault> refusal{};
    /// The model with paired state can't run on frames of these shapes.
    bool framesMisfit = false;

    /// For each of StreamRoles::states: the type and shape that it starts with, its output, and the evidence.
    std::vector<TensorSpec> states{};
    std::vector<size_t> sources{};
    std::vector<std::string> reasons{};

    /// Whether chunks are proven to give what the whole gives, and whether for chunks of any length.
    bool isProven = false;
    bool takesAnyLength = false;
    /// For each frame: its axis of time if that is known, and its type and shape. With takesAnyLength that is the shape
    /// of one position.
    AxisChoice timeAxes{};
    std::vector<TensorSpec> frames{};
    /// A length for which the proof was made.
    int64_t probe = 0;
    std::vector<OutputTiming> outputs{};

    /// The recurrent nodes that carry their state, and the nodes for which past positions are kept.
    std::vector<const Node*> carried{};
    std::vector<const Node*> buffered{};
    /// The nodes that quantise each chunk by its own range, where the whole sequence would have one range.
    std::vector<const Node*> quantizing{};
    /// Empty where the model runs as one program, with the state of the carried nodes exposed.
    std::optional<Pipeline> pipeline{};
    mutable Lender<PipelineWorkspace> workspaces{};
};

/// In the subject a state without a first value has no shape. `likelyProbe`, unless 0, is a length that the model
/// takes.
std::shared_ptr<const StreamPlan> planStream(TraceSubject subject, const StreamRoles& roles, int64_t likelyProbe,
                                             const Compiler& compiler, const DisabledPasses& disabled);

}  // namespace gyre::engine
