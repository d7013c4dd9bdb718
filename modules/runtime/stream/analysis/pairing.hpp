#pragma once

// State that a model exposes: the shapes that it starts with, and the outputs that renew it.

#include "runtime/stream/analysis/roles.hpp"

namespace gyre::engine {

/// Whether a tensor is of the type and shape that the port declares.
bool fitsPort(const TensorSpec& spec, const Port& port);

struct Pairing {
    /// For each state: an output or kNoPosition, and the evidence for it.
    std::vector<size_t> sources{};
    std::vector<std::string> reasons{};
    /// Why the first state without an output has none, or "".
    std::string obstacle{};
    /// The walk for the subject as it is left.
    ModelFacts facts{};
};

/// Finds an output for each state, unless `roles` names them, and gives each state that has no shape in the subject the
/// one that it starts with. A free size is that of the axis of the same name in another input; failing that, 1 or a
/// free size of a frame, whichever the model takes. It is 0 if the output that renews the state is longer there.
Pairing pairStates(TraceSubject& subject, const StreamRoles& roles);

}  // namespace gyre::engine
