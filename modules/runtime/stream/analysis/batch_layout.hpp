#pragma once

// Whether several streams can share one run, and how their tensors are then joined.

#include "runtime/stream/analysis/input_axes.hpp"

namespace gyre::engine {

struct StreamProgram;

/// How the tensors of several streams lie in one: in each of `rows` rows, one stream's piece after another's.
struct Interleaving {
    size_t axis = kNoPosition;
    int64_t rows = 1;
};

struct BatchLayout {
    /// Why streams can't share a run, or "".
    std::string obstacle{};
    /// An input without an axis is the same for all streams.
    std::vector<Interleaving> inputs{};
    std::vector<Interleaving> outputs{};
    /// What the batch runs. StreamModel sets it.
    const StreamProgram* program = nullptr;
};

/// `separate` lists the inputs of which each stream has its own.
BatchLayout findBatchLayout(const TraceSubject& subject, std::span<const size_t> separate);

}  // namespace gyre::engine
