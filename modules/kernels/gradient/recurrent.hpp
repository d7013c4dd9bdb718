#pragma once

// The backward pass of every recurrent layer. It runs the layer again to record a tape, so inference saves nothing
// for it, and its scratch memory grows with the steps.

#include "kernels/recurrent/engine.hpp"

namespace gyre::kernels::gradient {

/// A dense weight, and where its gradient goes. Either may be null.
struct Parameter {
    const void* values = nullptr;
    void* gradient = nullptr;
    recurrent::GateLayout layout{};
};

struct RecurrentOperands {
    /// X has the weights' type. Of the outputs only everyC counts: if given, it is read instead of being recomputed.
    recurrent::Operands forward;
    /// An LSTM's, with 4 * units features. With these and everyC, no gate is recomputed.
    recurrent::Array savedGateInputs;
    recurrent::Array savedGateValues;

    /// What multiplies x and h, and the bias of each product.
    Parameter input;
    Parameter hidden;
    Parameter inputBias;
    Parameter hiddenBias;
    Parameter peepholes;

    /// The gradients that come in, and those that go out. dX must hold zeros, since directions add to it.
    recurrent::Array dEveryH;
    recurrent::Array dEveryC;
    recurrent::Array dFinalH;
    recurrent::Array dFinalC;
    recurrent::Array dX;
    recurrent::Array dInitialH;
    recurrent::Array dInitialC;
};

/// A GRU must have linearBeforeReset.
size_t recurrentScratchBytes(const recurrent::Problem& problem);
void recurrentBackward(const recurrent::Problem& problem, const RecurrentOperands& operands, void* buffer,
                       engine::ThreadPool& pool);

}  // namespace gyre::kernels::gradient
