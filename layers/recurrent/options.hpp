#pragma once

// The attributes of ONNX's LSTM, GRU and RNN and of ai.gyre's LSTM and SRU, read into one form.

#include "core/attributes.hpp"
#include "kernels/recurrent/problem.hpp"

#include <optional>

namespace gyre::engine {

using kernels::recurrent::CellKind;
using kernels::recurrent::Ranges;

/// Internal is Gyre with one more flag, zero_cell: OpenCV's LSTM can clamp its cell to 0, where ai.gyre's takes that
/// limit to mean none. Once read, its options are Gyre's. Likewise the last two are Onnx with `ranges`: com.microsoft's
/// DynamicQuantizeLSTM, and the form that a batch of streams gives it.
enum class Convention { Onnx, Gyre, Internal, Quantized, QuantizedBySample };

/// ONNX's "bidirectional" is Stack: its Y has an axis of directions.
enum class Direction { Forward, Reverse, Sum, Concat, Stack };

/// The axes of X: T steps, N samples and C features. ONNX's layouts 0 and 1 are the first two.
enum class SequenceFormat { TNC, NTC, NCT };

enum class SequenceAlign { Left, Right };
enum class SruWeightLayout { Interleaved, Blocks };

struct RecurrentOptions {
    int64_t directions() const { return direction == Direction::Forward || direction == Direction::Reverse ? 1 : 2; }

    Convention convention = Convention::Onnx;
    kernels::recurrent::CellOptions cell{};
    Direction direction = Direction::Forward;
    SequenceFormat format = SequenceFormat::TNC;
    SequenceAlign align = SequenceAlign::Left;
    SruWeightLayout weightLayout = SruWeightLayout::Interleaved;
    /// ONNX's hidden_size.
    std::optional<int64_t> hiddenSize{};
    /// Other than None where W and R are integers, as [directions, depth, 4 * hidden].
    Ranges ranges = Ranges::None;
};

/// Reads every attribute of the operator, and refuses bad values.
RecurrentOptions readRecurrentOptions(NodeReader& node, CellKind kind, Convention convention);

}  // namespace gyre::engine
