#pragma once

// Checks a recurrent node's tensors, and says where its convention keeps what the engine needs.

#include "core/axes.hpp"
#include "core/inputs.hpp"
#include "kernels/recurrent/engine.hpp"
#include "layers/recurrent/options.hpp"

namespace gyre::engine {

/// The position of each input and output in an operator's lists. A TensorList has nothing at kNone.
struct RecurrentPositions {
    static constexpr size_t kNone = ~size_t{0};

    size_t x = 0;
    size_t w = 1;
    size_t r = kNone;
    size_t bias = kNone;
    size_t lengths = kNone;
    size_t initialH = kNone;
    size_t initialC = kNone;
    /// The LSTM's P and the SRU's V.
    size_t peepholes = kNone;
    size_t inputMask = kNone;
    size_t cellMask = kNone;
    /// For integer weights. The zero points of each follow its scales.
    size_t wScales = kNone;
    size_t rScales = kNone;
    size_t inputCount = 0;

    size_t everyH = 0;
    size_t everyC = kNone;
    size_t finalH = kNone;
    size_t finalC = kNone;
};

RecurrentPositions positionsOf(const RecurrentOptions& options);

/// One of the engine's weights, as part of an input. Its `input` is kNone if the node has no such weight.
struct RecurrentWeight {
    size_t input = RecurrentPositions::kNone;
    kernels::recurrent::GateLayout layout{};
    /// For a weight of integers. The next input holds its zero points.
    size_t scales = RecurrentPositions::kNone;
};

struct RecurrentGeometry {
    kernels::recurrent::Problem problem;

    /// As in kernels::recurrent::Weights.
    RecurrentWeight input;
    RecurrentWeight recurrent;
    RecurrentWeight inputBias;
    RecurrentWeight recurrentBias;
    RecurrentWeight peepholes;

    /// The shapes of Y and C, and of the initial and final states.
    Shape sequenceShape;
    Shape stateShape;
};

/// Checks the type and shape of each of the forward operator's inputs. Any that follow them in `in` are left alone.
RecurrentGeometry checkRecurrentInputs(const RecurrentOptions& options, const Inputs& in);

/// The answers to Layer::recurrence and Layer::describeAxes.
Recurrence recurrenceOf(const RecurrentOptions& options);
AxisMap sampleAxesOf(const RecurrentOptions& options);

/// Refuses a length outside 0 to `steps`. It reads the data, so it belongs in forward.
void checkSequenceLengths(const TensorView& lengths, int64_t steps);

/// The engine's terms for the strides of X, of a tensor shaped like Y, and of one shaped like a state.
kernels::recurrent::Layout inputLayout(const RecurrentOptions& options, const Strides& strides);
kernels::recurrent::Layout sequenceLayout(const RecurrentOptions& options, int64_t units, const Strides& strides);
kernels::recurrent::Layout stateLayout(const RecurrentOptions& options, const Strides& strides);

/// The strides in which Y is best written. A sample's directions lie side by side, and steps and samples nest as they
/// do in X, so that the Transpose and Reshape with which exporters follow the layer are views.
Strides sequenceStrides(const RecurrentOptions& options, const RecurrentGeometry& geometry, const TensorSpec& x);

}  // namespace gyre::engine
