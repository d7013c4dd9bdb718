#include "layers/recurrent/class_operators.hpp"

#include "core/registry.hpp"
#include "kernels/activation.hpp"
#include "layers/recurrent/recurrent_layer.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// The inputs and the values of one step's gates, which the fused cell never stores. `sums` is x@W + h@R + B, [batch,
/// 4 * hidden]; the cells before and after the step hold batch * hidden values, and P 3 * hidden.
class LstmGatesLayer final : public Layer {
public:
    explicit LstmGatesLayer(NodeReader& node)
        : cell_(readRecurrentOptions(node, CellKind::Lstm, Convention::Gyre).cell) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [batch, columns] = in.dims<2>(Sums, "[batch, 4 * hidden]");
        in.expect(Sums, {batch, columns / 4 * 4}, "[batch, 4 * hidden]");
        for (const size_t state : {Before, After}) in.expect(state, {1, batch, columns / 4}, "[1, batch, hidden]");
        if (in.has(P)) in.expect(P, {1, columns / 4 * 3}, "[1, 3 * hidden]");
        for (const size_t input : {Before, After, P}) in.expectSameType(input, Sums);
        const TensorSpec gates(in[Sums].type, in[Sums].shape);
        return {.outputs = {gates, gates}};
    }

    void forward(const ForwardArgs& args) override {
        visitFloat(args.in[Sums].type, [&]<typename T>(T) {
            for (int64_t sample = 0; sample < args.in[Sums].shape[0]; ++sample) forwardSample<T>(args, sample);
        });
    }

private:
    enum Input { Sums, Before, After, P };

    template <typename T>
    void forwardSample(const ForwardArgs& args, int64_t sample) const {
        const int64_t hidden = args.in[Sums].shape[1] / 4;
        const T* before = args.in[Before].as<T>() + sample * hidden;
        const T* after = args.in[After].as<T>() + sample * hidden;
        const T* peepholes = args.in[P].as<T>();
        T* inputs = args.out[0].as<T>() + sample * 4 * hidden;
        T* values = args.out[1].as<T>() + sample * 4 * hidden;

        std::copy_n(args.in[Sums].as<T>() + sample * 4 * hidden, 4 * hidden, inputs);
        for (int64_t unit = 0; unit < hidden; ++unit) {
            inputs[hidden + unit] += cell_.forgetBias;
            if (peepholes == nullptr) continue;
            inputs[unit] += peepholes[unit] * before[unit];
            inputs[hidden + unit] += peepholes[hidden + unit] * before[unit];
            inputs[3 * hidden + unit] += peepholes[2 * hidden + unit] * after[unit];
        }
        for (int64_t k = 0; k < 4 * hidden; ++k) values[k] = std::clamp<T>(inputs[k], -cell_.clip, cell_.clip);
        for (int64_t gate = 0; gate < 4; ++gate) {
            const Activation& activation = gate == 2 ? cell_.activations[0].candidate : cell_.activations[0].gate;
            kernels::activate(activation, values + gate * hidden, values + gate * hidden, hidden);
        }
        for (int64_t unit = 0; cell_.inputForget && unit < hidden; ++unit) values[hidden + unit] = 1 - values[unit];
    }

    kernels::recurrent::CellOptions cell_;
};

}  // namespace

void registerLstmClassOperators(Registry& registry) {
    OperatorInfo lstm = registry.find(kGyreDomain, "LSTM", 1)->info;
    lstm.domain = kInternalDomain;
    registry.add<RecurrentLayer>(lstm, CellKind::Lstm, Convention::Internal);
    registry.add<LstmGatesLayer>(
        {.name = "LSTMGates", .inputs = "sums c new_c P?", .outputs = "inputs values", .domain = kInternalDomain});
}

}  // namespace gyre::engine
