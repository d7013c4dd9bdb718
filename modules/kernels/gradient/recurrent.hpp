#pragma once

// The backward pass of every recurrent layer. It walks back along a tape, which grows with the steps and which a run of
// its own records: inference saves nothing for it. A GRU must have linearBeforeReset.

#include "kernels/recurrent/engine.hpp"

namespace gyre::kernels::gradient {

/// A dense weight, and where its gradient goes. Either may be null.
struct Parameter {
    const void* values = nullptr;
    void* gradient = nullptr;
    recurrent::GateLayout layout{};
};

struct RecurrentOperands {
    /// X has the weights' type. Recording writes the outputs, but neither zeros their padding nor sums directions.
    recurrent::Operands forward{};
    /// Recorded as they are, instead of being computed: an SRU's c at every step, or both of these for an LSTM of one
    /// step. The gates' inputs have 4 * units features.
    recurrent::Array savedC{};
    recurrent::Array savedGateInputs{};

    /// What multiplies x and h, and the bias of each product.
    Parameter input{};
    Parameter hidden{};
    Parameter inputBias{};
    Parameter hiddenBias{};
    Parameter peepholes{};

    /// The gradients that come in, and those that go out. dX's padding is left as it is.
    recurrent::Array dEveryH{};
    recurrent::Array dEveryC{};
    recurrent::Array dFinalH{};
    recurrent::Array dFinalC{};
    recurrent::Array dX{};
    recurrent::Array dInitialH{};
    recurrent::Array dInitialC{};
};

/// A multiple of 8.
size_t tapeBytes(const recurrent::Problem& problem);
/// For either of the next two.
size_t recurrentScratchBytes(const recurrent::Problem& problem);

/// Runs the layer forwards.
void recordTape(const recurrent::Problem& problem, const RecurrentOperands& operands, void* tape, void* buffer,
                engine::ThreadPool& pool);
/// Gives the gradients, from a tape that was recorded with the same inputs and weights.
void retraceTape(const recurrent::Problem& problem, const RecurrentOperands& operands, const void* tape, void* buffer,
                 engine::ThreadPool& pool);

}  // namespace gyre::kernels::gradient
