#pragma once

// Where the recurrent operators keep their steps, samples and state.

#include "graph/trace/site.hpp"

namespace gyre::engine {

struct Recurrence {
    struct State {
        /// "h" or "c".
        std::string_view name;
        size_t initialInput;
        size_t finalOutput;
    };

    bool isForward = true;
    /// Of X.
    size_t stepAxis = 0;
    size_t sampleAxis = 1;
    /// Of the outputs that hold every step.
    size_t outputStepAxis = 0;
    size_t outputSampleAxis = 1;
    size_t stateSampleAxis = 1;
    size_t lengthsInput = 4;
    std::vector<State> states{};
    /// The other inputs with an entry for each sample, and their axes of samples.
    std::vector<std::pair<size_t, size_t>> masks{};
};

/// Empty for any other operator.
std::optional<Recurrence> recurrenceOf(const Node& node);

/// Whether the operator has state from step to step, but no Recurrence, as where it quantises a whole sequence at once.
bool hasOtherState(const Node& node);

/// A name that no other node of the model has: that of its first output.
const std::string& uniqueName(const Model& model, const Node& node);

/// Whether a tensor could be a state of the node, as far as the model says without any frames.
bool couldBeState(const Model& model, const Node& node, const TensorSpec& spec);

/// Gives the model an output for each final state of these nodes of its main graph, in order. With `resumes` it gets
/// an input for each too, in place of the node's own initial state.
void exposeState(Model& model, std::span<const size_t> positions, bool resumes);

RecurrentVisit visitRecurrence(Site& site, const Recurrence& recurrence);
/// The rule for applyAxisRule.
void followRecurrence(Site& site, const Recurrence& recurrence);

}  // namespace gyre::engine
