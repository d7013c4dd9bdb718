#pragma once

#include "graph/passes/loops/step_algebra.hpp"

namespace gyre::engine {

/// One of ONNX's recurrent layers, found in the body of a Scan.
struct Cell {
    /// "LSTM", "GRU" or "RNN".
    std::string_view type;
    /// The positions among the Scan's states of h and, for an LSTM, of c.
    std::vector<size_t> states;
    /// What the cell takes as X.
    AtomId input = 0;
    int64_t units = 0;
    /// W, R and B, as the layer takes them.
    std::vector<Tensor> weights{};
    Attributes attributes{};
};

/// The cell whose h is the state at this position, if there is one. `updates` has the next value of each state, or
/// null.
std::optional<Cell> findCell(const StepAlgebra& algebra, std::span<const Sum* const> updates, size_t h);

}  // namespace gyre::engine
