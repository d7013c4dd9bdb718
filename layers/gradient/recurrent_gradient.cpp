#include "core/subnormals.hpp"
#include "kernels/gradient/recurrent.hpp"
#include "layers/gradient/operators.hpp"
#include "layers/recurrent/conventions.hpp"

#include <cstring>

namespace gyre::engine {
namespace {

using kernels::recurrent::Array;

constexpr size_t kNone = RecurrentPositions::kNone;

/// The inputs that follow the forward operator's: gradients of its outputs, and what it saved.
struct Upstream {
    size_t dEveryH = kNone;
    size_t dFinalH = kNone;
    size_t dFinalC = kNone;
    size_t dEveryC = kNone;
    size_t savedC = kNone;
    size_t savedGateInputs = kNone;
    size_t savedGateValues = kNone;
};

/// The outputs are the gradients of the forward operator's inputs, in order, without the lengths and the masks.
class RecurrentGradientLayer final : public Layer {
public:
    RecurrentGradientLayer(NodeReader& node, CellKind kind, Convention convention, std::string_view inputs, Upstream up)
        : options_(readRecurrentOptions(node, kind, convention)), at_(positionsOf(options_)), up_(up) {
        if (!node.hasInput(up.dEveryH) && !node.hasInput(up.dFinalH) && !node.hasInput(up.dFinalC) &&
            !node.hasInput(up.dEveryC)) {
            failModel("it has no upstream gradient, expected at least one, such as dY");
        }
        if (node.hasInput(up.savedC) && options_.direction == Direction::Sum) {
            failModel("C can't be given with the direction sum, which has added the two directions' cells together");
        }
        if (kind == CellKind::Gru && !options_.cell.linearBeforeReset) {
            failUnsupported("the gradient of a GRU needs linear_before_reset");
        }
        for (size_t output = 0; output < node.outputCount(); ++output) {
            requireInputOfGradient(node, output, inputOf(output), Signature(inputs).name(inputOf(output)));
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
        const auto expect = [&](size_t input, const Shape& shape, std::string_view meaning) {
            in.expectSameType(input, at_.w);
            if (in.has(input)) in.expect(input, shape, meaning);
        };
        for (const size_t k : {up_.dEveryH, up_.dEveryC, up_.savedC}) expect(k, geometry.sequenceShape, "Y's shape");
        for (const size_t k : {up_.dFinalH, up_.dFinalC}) expect(k, geometry.stateShape, "a final state's shape");
        const kernels::recurrent::Problem& problem = geometry.problem;
        for (const size_t k : {up_.savedGateInputs, up_.savedGateValues}) {
            expect(k, {problem.steps, problem.batch, 4 * problem.units}, "[steps, batch, 4 * hidden]");
        }

        const TensorSpec x(problem.type, in[at_.x].shape);
        MemoryShapes shapes{.internals = {kernels::gradient::recurrentScratchBytes(problem),
                                          in[at_.x].type != x.type ? x.byteSize() : 0}};
        for (size_t k = 0; k < in.outputCount(); ++k) {
            shapes.outputs.push_back(in.wantsOutput(k) ? TensorSpec(x.type, in[inputOf(k)].shape) : TensorSpec());
        }
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { geometry_ = checkRecurrentInputs(options_, in); }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const kernels::recurrent::Problem& problem = geometry_.problem;
        if (in.has(at_.lengths)) checkSequenceLengths(in[at_.lengths], problem.steps);
        kernels::gradient::RecurrentOperands operands = bind(in, args.out);
        if (in[at_.x].type != problem.type) {
            operands.forward.x.data = args.internals[ConvertedInput];
            convertElements(in[at_.x].data, in[at_.x].type, operands.forward.x.data, problem.type, in[at_.x].total());
        }
        if (args.out.has(0)) std::memset(args.out[0].data, 0, args.out[0].byteSize());
        std::optional<FlushSubnormals> flush;
        if (problem.type == DataType::Float32) flush.emplace();
        kernels::gradient::recurrentBackward(problem, operands, args.internals[Scratch], args.pool);
    }

private:
    enum Internal { Scratch, ConvertedInput };

    size_t inputOf(size_t output) const { return output < at_.lengths ? output : output + 1; }
    size_t outputOf(size_t input) const { return input == kNone || input < at_.lengths ? input : input - 1; }

    kernels::gradient::RecurrentOperands bind(const Inputs& in, const Outputs& out) const {
        const auto likeX = [&](const TensorView& view) {
            return view.present() ? Array{view.data, inputLayout(options_, view.strides)} : Array{};
        };
        const auto sequence = [&](size_t input) {
            if (!in.has(input)) return Array{};
            return Array{in[input].data, sequenceLayout(options_, geometry_.problem.units, in[input].strides)};
        };
        const auto state = [&](const TensorView& view) {
            return view.present() ? Array{view.data, stateLayout(options_, view.strides)} : Array{};
        };
        const auto parameter = [&](const RecurrentWeight& weight) {
            return kernels::gradient::Parameter{in[weight.input].data, out[outputOf(weight.input)].data, weight.layout};
        };
        return {.forward = {.x = likeX(in[at_.x]),
                            .lengths = in[at_.lengths].data,
                            .lengthType = in[at_.lengths].type,
                            .initialH = state(in[at_.initialH]),
                            .initialC = state(in[at_.initialC]),
                            .inputMask = {in[at_.inputMask].data, {.sample = geometry_.problem.inputSize}},
                            .cellMask = state(in[at_.cellMask]),
                            .everyH = {},
                            .everyC = sequence(up_.savedC),
                            .finalH = {},
                            .finalC = {}},
                .savedGateInputs = likeX(in[up_.savedGateInputs]),
                .savedGateValues = likeX(in[up_.savedGateValues]),
                .input = parameter(geometry_.input),
                .hidden = parameter(geometry_.recurrent),
                .inputBias = parameter(geometry_.inputBias),
                .hiddenBias = parameter(geometry_.recurrentBias),
                .peepholes = parameter(geometry_.peepholes),
                .dEveryH = sequence(up_.dEveryH),
                .dEveryC = sequence(up_.dEveryC),
                .dFinalH = state(in[up_.dFinalH]),
                .dFinalC = state(in[up_.dFinalC]),
                .dX = likeX(out[0]),
                .dInitialH = state(out[outputOf(at_.initialH)]),
                .dInitialC = state(out[outputOf(at_.initialC)])};
    }

    RecurrentOptions options_;
    RecurrentPositions at_;
    Upstream up_;
    RecurrentGeometry geometry_;
};

}  // namespace

void registerRecurrentGradients(Registry& registry) {
    const auto add = [&](std::string_view domain, std::string_view name, std::string_view inputs,
                         std::string_view outputs, CellKind kind, Convention convention, const Upstream& up) {
        const int until = domain == kGyreDomain ? 1 : kNewestOpset;
        registry.add<RecurrentGradientLayer>({name, inputs, outputs, kNumbers, 1, until, domain}, kind, convention,
                                             inputs, up);
    };
    constexpr std::string_view kLstmOutputs = "dX? dW? dR? dB? d_initial_h? d_initial_c? dP?";
    constexpr std::string_view kSruOutputs = "dX? dW? dB? d_initial_c? dV?";
    add(kGyreDomain, "LSTMGrad", "X W R B? sequence_lens? initial_h? initial_c? P? dY? dY_h? dY_c?", kLstmOutputs,
        CellKind::Lstm, Convention::Gyre, {.dEveryH = 8, .dFinalH = 9, .dFinalC = 10});
    add(kGyreDomain, "SRUGrad", "X W B sequence_lens? initial_c? V? input_mask? cell_mask? dY? dY_c? C?", kSruOutputs,
        CellKind::Sru, Convention::Gyre, {.dEveryH = 8, .dFinalC = 9, .savedC = 10});

    // For the public classes: after the forward operator's inputs comes a gradient for each of its outputs.
    add(kInternalDomain, "LSTMGrad",
        "X W R B? sequence_lens? initial_h? initial_c? P? dY? dY_h? dY_c? dC? C? gate_inputs? gate_values?",
        kLstmOutputs, CellKind::Lstm, Convention::Internal, {8, 9, 10, 11, 12, 13, 14});
    add(kInternalDomain, "SRUGrad", "X W B sequence_lens? initial_c? V? input_mask? cell_mask? dY? dY_c? dC?",
        kSruOutputs, CellKind::Sru, Convention::Gyre, {.dEveryH = 8, .dFinalC = 9, .dEveryC = 10});
    for (const auto& [name, kind] : {std::pair{"GRUGrad", CellKind::Gru}, {"RNNGrad", CellKind::Rnn}}) {
        add(kInternalDomain, name, "X W R B? sequence_lens? initial_h? dY? dY_h?", "dX? dW? dR? dB? d_initial_h?", kind,
            Convention::Onnx, {.dEveryH = 6, .dFinalH = 7});
    }
}

}  // namespace gyre::engine
