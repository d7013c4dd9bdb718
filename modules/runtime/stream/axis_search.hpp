#pragma once

// Finds which axes of a model's inputs are time or the batch, by tracing each candidate until one holds.

#include "graph/trace/tracer.hpp"

namespace gyre::engine {

/// A model without dead code, with what a trace should know of its inputs.
struct TraceSubject {
    Trace trace(std::span<const Fact> facts, const TraceOptions& options = {}) const;

    const Model& model;
    const Registry& registry;
    std::vector<Fact> inputs;
};

/// An axis for each of some inputs.
using AxisChoice = std::vector<size_t>;
inline constexpr size_t kNoAxis = ~size_t{0};

struct TimeAxis {
    /// One for each frame. Empty unless chunks may have any length.
    AxisChoice axes{};
    /// The positions in the main graph of the nodes that carry their state.
    std::vector<size_t> carried{};
};

struct Carriers {
    /// In graph order.
    std::vector<const Node*> nodes{};
    /// If so each must carry its state. Otherwise those do that run through time.
    bool areNamed = false;
};

/// Proves that frames of these shapes give what the whole sequence would, or else is an Unsupported fault that names
/// the node in the way. The answer for earlier shapes, if any, is tried first.
TimeAxis findTimeAxis(const TraceSubject& subject, std::span<const size_t> frames, const Carriers& carriers,
                      const TimeAxis& earlier);

/// How the tensors of several streams lie in one: in each of `rows` rows, one stream's piece after another's.
struct Interleaving {
    size_t axis = kNoAxis;
    int64_t rows = 1;
};

struct BatchLayout {
    /// Why streams can't share a run, or "".
    std::string obstacle{};
    /// An input without an axis is the same for all streams.
    std::vector<Interleaving> inputs{};
    std::vector<Interleaving> outputs{};
};

/// `separate` lists the inputs of which each stream has its own.
BatchLayout findBatchLayout(const TraceSubject& subject, std::span<const size_t> separate);

}  // namespace gyre::engine
