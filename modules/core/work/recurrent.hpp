#pragma once

// Work for Device::makeNode: the recurrent layers, in terms that no longer depend on their convention.

#include "core/activation.hpp"

#include <cstddef>
#include <cstdint>

namespace gyre::engine::work {

/// A cell's equations. Gates are numbered thus:
///   LSTM  input, forget, candidate, output; peepholes input, forget, output
///   GRU   update, reset, candidate
///   SRU   candidate, forget, reset, and perhaps highway; biases and peepholes forget, reset
struct Cell {
    enum class Kind { Lstm, Gru, Rnn, Sru };

    struct Activations {
        bool operator==(const Activations&) const = default;

        Activation gate{Activation::Kind::Sigmoid};
        /// Also the RNN's only activation.
        Activation candidate{Activation::Kind::Tanh};
        /// Of the LSTM's and the SRU's c.
        Activation output{Activation::Kind::Tanh};
    };

    Kind kind = Kind::Lstm;
    /// By direction.
    Activations activations[2]{};
    /// The limits of the gates' inputs, and of the LSTM's new c. Infinite for none.
    float clip = 0;
    float cellClip = 0;
    float forgetBias = 0;
    bool inputForget = false;
    bool linearBeforeReset = false;
    bool hasPeepholeMatrices = false;
    float highwayScale = 1;
};

/// LSTM, GRU, RNN or SRU, in float32.
struct Recurrent {
    /// The position of an input or output that the node lacks.
    static constexpr std::size_t kNone = ~std::size_t{0};

    /// Strides in elements. A state has no steps, and X no directions. Only X's features may lie apart.
    struct Layout {
        std::int64_t step = 0;
        std::int64_t sample = 0;
        std::int64_t direction = 0;
        std::int64_t feature = 1;
    };

    struct Sequence {
        std::size_t position = kNone;
        Layout layout{};
    };

    /// Where a dense input keeps each element [direction, gate, unit, k] of a weight. A vector has a depth of 1.
    struct Gates {
        std::size_t position = kNone;
        std::int64_t gates = 0;
        std::int64_t depth = 0;
        /// Each gate's first element.
        std::int64_t firsts[4]{};
        std::int64_t directionStride = 0;
        std::int64_t unitStride = 0;
        std::int64_t depthStride = 0;
    };

    Cell cell{};
    std::int64_t steps = 0;
    std::int64_t batch = 0;
    std::int64_t units = 0;
    /// The second direction always runs backwards, and the first if `reverses`.
    std::int64_t directions = 1;
    bool reverses = false;
    /// Both directions share one place in each output sequence.
    bool sumsDirections = false;
    /// A short sample's padding comes first.
    bool alignsRight = false;

    Gates input{};
    Gates recurrent{};
    Gates inputBias{};
    Gates recurrentBias{};
    Gates peepholes{};

    /// Of float32 or any integer type.
    Sequence x{};
    std::size_t lengths = kNone;
    std::size_t initialH = kNone;
    std::size_t initialC = kNone;
    /// The SRU's multipliers of x, dense [batch, input], and of its activated c.
    std::size_t inputMask = kNone;
    std::size_t cellMask = kNone;

    Sequence everyH{};
    Sequence everyC{};
    std::size_t finalH = kNone;
    std::size_t finalC = kNone;
    /// Of the initial and final states, and of the cell mask.
    Layout states{};
};

}  // namespace gyre::engine::work
