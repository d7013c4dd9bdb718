#pragma once

// The ways in which gyre check runs a model.

#include "inputs/input_reader.hpp"

namespace gyre::command {

/// Computes the named outputs or inner tensors. It gives Tensor() for an inner one that it has no value for.
using Runner = std::function<std::vector<Tensor>(const std::vector<std::string>& names)>;

/// One forward.
Runner wholeRunner(Net net, const std::vector<NamedTensor>& inputs);

/// A model on sequences, both in chunks and whole.
struct ChunkedRun {
    Runner chunks;
    Runner whole;
    /// The outputs that aren't state.
    std::vector<std::string> outputs;
};

/// Cuts the inputs of --sequence, or else the first input. Inputs that aren't given are made up, but state is zeros.
ChunkedRun prepareChunkedRun(const Net& net, InputReader& reader, const StreamingOptions& options);

}  // namespace gyre::command
