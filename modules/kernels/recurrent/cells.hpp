#pragma once

// What each cell does with a step's sums. The engine orders the gates thus:
//   LSTM  input, forget, candidate, output; peepholes input, forget, output
//   GRU   update, reset, candidate
//   SRU   candidate, forget, reset, and perhaps highway; biases and peepholes forget, reset

#include "core/activation.hpp"
#include "kernels/recurrent/packing.hpp"

#include <limits>

namespace gyre::kernels::recurrent {

enum class CellKind { Lstm, Gru, Rnn, Sru };

struct CellActivations {
    bool operator==(const CellActivations&) const = default;

    engine::Activation gate{engine::Activation::Kind::Sigmoid};
    /// Also the RNN's only activation.
    engine::Activation candidate{engine::Activation::Kind::Tanh};
    /// Of the LSTM's and the SRU's c.
    engine::Activation output{engine::Activation::Kind::Tanh};
};

inline constexpr float kNoClip = std::numeric_limits<float>::infinity();

struct CellOptions {
    CellKind kind = CellKind::Lstm;
    /// By direction.
    std::array<CellActivations, 2> activations{};
    /// The limits of the gates' inputs, and of the LSTM's new c.
    float clip = kNoClip;
    float cellClip = kNoClip;
    float forgetBias = 0;
    bool inputForget = false;
    bool linearBeforeReset = false;
    float highwayScale = 1;
};

/// Most cells finish a step in one pass. One that multiplies something that it has computed in the same step needs two:
/// the first leaves that vector in newC (the LSTM's c for a matrix of peepholes, or the GRU's reset * h). A GRU has no
/// c, and uses newC as scratch memory either way.
enum class Pass { Only, First, Second };

/// One step of some units, for `rows` samples. Whole vectors are read and written.
template <typename T>
struct CellStep {
    const CellOptions& options;
    const CellActivations& activations;
    Pass pass;
    int64_t rows;
    /// The first begins a block.
    IndexRange units;

    /// Rows of sums, `sumStride` apart, with their biases: the products of x, h, c and newC.
    int64_t sumStride;
    const T* fromInput;
    const T* fromH;
    const T* fromC;
    const T* fromNewC;

    int64_t stateStride;
    const T* h;
    const T* c;
    T* newH;
    T* newC;

    /// Packed vectors, or null.
    const T* peepholes;

    /// For the SRU: its bias; the gates in fromInput; each row's x, and where its highway begins; each row's mask.
    const T* bias;
    int64_t inputGates;
    const ProductRow<T>* inputs;
    int64_t highwayOffset;
    const T* const* masks;
};

template <typename T>
using CellFunction = void (*)(const CellStep<T>&);

/// For this processor. T is float or double.
template <typename T>
CellFunction<T> findCell(CellKind kind, const CellActivations& activations);

}  // namespace gyre::kernels::recurrent
