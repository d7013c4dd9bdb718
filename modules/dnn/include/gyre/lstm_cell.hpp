#pragma once

#include <gyre/export.hpp>
#include <gyre/layer_params.hpp>
#include <gyre/tensor.hpp>

#include <memory>

namespace gyre {

/// One step of the ai.gyre domain's LSTM, for N samples, I input features and H hidden units. The gates are in the
/// order i f g o. A cell keeps no state between steps. Copies share everything, and serve one thread at a time.
class GYRE_API LSTMCell {
public:
    /// W [I, 4H], R [H, 4H], and optionally B [4H] and the peepholes P [3H], for i, f and o.
    struct Weights {
        Tensor W{};
        Tensor R{};
        Tensor B{};
        Tensor P{};
    };

    /// Each is [N, H]. A tensor that is left out counts as zeros.
    struct State {
        Tensor h{};
        Tensor c{};
    };

    /// Each is [N, 4H]. The inputs include the peepholes and forget_bias, and are not yet clipped.
    struct Gates {
        Tensor inputs{};
        Tensor values{};
    };

    /// The gradients of a step's inputs, in the inputs' shapes.
    struct Gradients {
        Tensor x{};
        State previous{};
    };

    /// Copies the weights, and computes in their type. The options are the operator's attributes: activations,
    /// activation_alpha, activation_beta, clip, cell_clip, forget_bias and input_forget.
    explicit LSTMCell(const Weights& weights, const Dict& options = Dict());

    /// The state after x [N, I]. If x is just [I], the states and gates have no N axis either.
    State step(const Tensor& x, const State& previous, Gates* gates = nullptr);

    /// Goes back through one step, given its inputs, its gates and new c, and the gradients of its new state. The
    /// gradient of each weight that the cell has is added to `sums`, where a sum that is left out starts from zeros.
    Gradients backward(const Tensor& x, const State& previous, const Gates& gates, const Tensor& newC,
                       const State& stateGradients, Weights& sums);

private:
    class Impl;

    std::shared_ptr<Impl> impl_;
};

}  // namespace gyre
