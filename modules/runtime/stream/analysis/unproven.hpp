#pragma once

// For the streams that take the model at its word: those with paired state, and those of independent frames.

#include "runtime/stream/analysis/roles.hpp"

namespace gyre::engine {

/// What making the frames longer shows of time.
struct ObservedTime {
    /// One for each frame, or empty unless exactly one choice lengthens the frames without changing the state's shape.
    AxisChoice axes{};
    /// The walk for frames that are twice as long along those axes.
    ModelFacts doubled{};
};

/// `sources` has an output for each state, and `facts` is the walk for the subject.
ObservedTime observeTime(const TraceSubject& subject, const StreamRoles& roles, std::span<const size_t> sources,
                         const ModelFacts& facts);

/// The named nodes of the main graph, in order. One that couldn't carry its state is an Unsupported fault.
std::vector<const Node*> namedRecurrentNodes(const TraceSubject& subject, const StreamRoles& roles,
                                             const ModelFacts& facts);

/// An Unsupported fault if a layer that may run through time would start afresh with each frame, since its state is
/// neither paired nor named.
void refuseForgottenState(const TraceSubject& subject, const StreamRoles& roles, std::span<const size_t> sources,
                          const ModelFacts& facts, const ObservedTime& time);

}  // namespace gyre::engine
