#pragma once

#include "kernels/recurrent/cells.hpp"

namespace gyre::kernels::recurrent {

/// How x and h are rounded before they meet weights that the model holds in 8 bits. DynamicQuantizeLSTM takes one range
/// for all of X, and one for h at each step.
enum class Ranges : uint8_t {
    None,
    /// As the operator is defined.
    OfBatch,
    /// As if each sample ran alone.
    OfSample,
};

/// A recurrent layer of any convention, without its data.
struct Problem {
    bool hasRecurrentProduct() const { return cell.kind != CellKind::Sru; }
    bool hasCellState() const { return cell.kind == CellKind::Lstm || cell.kind == CellKind::Sru; }
    bool takesTwoPasses() const {
        return hasPeepholeMatrices || (cell.kind == CellKind::Gru && !cell.linearBeforeReset);
    }

    CellOptions cell{};
    /// float32 or float64: that of every tensor but X and the lengths.
    DataType type = DataType::Float32;

    int64_t steps = 0;
    int64_t batch = 0;
    /// These two are at least 1.
    int64_t inputSize = 0;
    int64_t units = 0;
    /// The columns of W for each unit.
    int64_t gates = 0;

    /// The second direction always runs backwards, and the first if `reverses`.
    int64_t directions = 1;
    bool reverses = false;
    /// Both directions share one place in each output sequence.
    bool sumsDirections = false;
    /// A short sample's padding comes first.
    bool alignsRight = false;

    bool hasPeepholeMatrices = false;
    /// X can't be multiplied where it lies: it has another type, a mask, or gaps between its features.
    bool gathersInput = false;
    /// Other than None only for an LSTM of one pass that doesn't gather its input.
    Ranges ranges = Ranges::None;
};

}  // namespace gyre::kernels::recurrent
