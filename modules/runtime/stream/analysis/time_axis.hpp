#pragma once

// Finds which axis of the frames is time in a model that exposes no state, by tracing each candidate.

#include "runtime/stream/analysis/roles.hpp"

namespace gyre::engine {

/// Shows that chunks give what the whole sequence gives.
struct TimeProof {
    /// One for each frame.
    AxisChoice axes{};
    bool takesAnyLength = false;
    /// The walk, for chunks of this length, and the trace through it. For a model of a single step the trace has no
    /// nodes, and only the outputs' axes.
    int64_t probe = 1;
    ModelFacts facts{};
    Trace trace{};
    /// The recurrent nodes that run through time, in order.
    std::vector<const Node*> carried{};
};

/// Is an Unsupported fault that names the node in the way if there is no proof. `likelyProbe`, unless 0, is a length
/// that the model is known to take.
TimeProof proveTime(const TraceSubject& subject, const StreamRoles& roles, int64_t likelyProbe);

/// The choices of the frames' axes that may be time: those that the caller has named, or else the free ones.
std::vector<AxisChoice> timeCandidates(const InputAxes& frames, const StreamRoles& roles);

/// Why a recurrent node couldn't continue from its own final state, or "". `changes` says which values differ from
/// step to step.
std::string obstacleToCarrying(const NodeFacts& entry, const std::vector<bool>& changes);

[[noreturn]] void refuseStream(std::string_view obstacle);

}  // namespace gyre::engine
