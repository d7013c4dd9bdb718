#pragma once

// State that a model exposes: the shapes that it starts with, and the outputs that renew it.

#include "runtime/stream/axis_search.hpp"

namespace gyre::engine {

inline constexpr size_t kNoSource = ~size_t{0};

/// Whether a tensor is of the type and shape that the port declares.
bool fitsPort(const TensorSpec& spec, const Port& port);

/// Gives each of `states` that has no shape in the subject the one that it declares. A free size is that of the axis of
/// the same name in another input; failing that, 1 or a free size of a frame, whichever the model takes.
void shapeStates(TraceSubject& subject, std::span<const size_t> frames, std::span<const size_t> states);

struct Pairing {
    /// An output for each state, or kNoSource.
    std::vector<size_t> sources{};
    /// Why the first state without one has none, or "".
    std::string obstacle{};
};

/// Among the states and outputs of one type and shape, pairs them in order if there are as many of each.
Pairing pairByShape(const TraceSubject& subject, std::span<const size_t> frames, std::span<const size_t> states,
                    std::span<const TensorSpec> outputs);

/// For a model without dead code whose first input is the frame: the source of each other input, found without a run.
std::vector<size_t> guessSources(const Model& model, const Registry& registry);

}  // namespace gyre::engine
