#include "core/subnormals.hpp"
#include "kernels/gradient/recurrent.hpp"
#include "layers/gradient/operators.hpp"
#include "layers/recurrent/conventions.hpp"

#include <cstring>

namespace gyre::engine {
namespace {

namespace gradient = kernels::gradient;
using kernels::recurrent::Array;

constexpr size_t kNone = RecurrentPositions::kNone;

constexpr std::pair<RecurrentWeight RecurrentGeometry::*, gradient::Parameter gradient::RecurrentOperands::*>
    kWeights[] = {
        {&RecurrentGeometry::input, &gradient::RecurrentOperands::input},
        {&RecurrentGeometry::recurrent, &gradient::RecurrentOperands::hidden},
        {&RecurrentGeometry::inputBias, &gradient::RecurrentOperands::inputBias},
        {&RecurrentGeometry::recurrentBias, &gradient::RecurrentOperands::hiddenBias},
        {&RecurrentGeometry::peepholes, &gradient::RecurrentOperands::peepholes},
};

/// What recording a tape and retracing it share. Both layers begin with the forward operator's inputs.
class TapeLayer : public Layer {
public:
    void finalize(const Inputs& in, const Outputs& /*out*/) override { geometry_ = checkRecurrentInputs(options_, in); }

    void forward(const ForwardArgs& args) final {
        const Inputs& in = args.in;
        const kernels::recurrent::Problem& problem = geometry_.problem;
        if (in.has(at_.lengths)) checkSequenceLengths(in[at_.lengths], problem.steps);
        gradient::RecurrentOperands operands = bind(in);
        if (in[at_.x].type != problem.type) {
            operands.forward.x.data = args.internals[ConvertedInput];
            convertElements(in[at_.x].data, in[at_.x].type, operands.forward.x.data, problem.type, in[at_.x].total());
        }
        std::optional<FlushSubnormals> flush;
        if (problem.type == DataType::Float32) flush.emplace();
        run(operands, args);
    }

protected:
    enum Internal { Scratch, ConvertedInput, OwnTape };

    TapeLayer(NodeReader& node, CellKind kind, Convention convention)
        : options_(readRecurrentOptions(node, kind, convention)), at_(positionsOf(options_)) {
        if (kind == CellKind::Gru && !options_.cell.linearBeforeReset) {
            failUnsupported("the gradient of a GRU needs linear_before_reset");
        }
    }

    /// `operands` has the forward operator's inputs.
    virtual void run(gradient::RecurrentOperands& operands, const ForwardArgs& args) const = 0;

    std::vector<size_t> internalsFor(const kernels::recurrent::Problem& problem, const Inputs& in) const {
        const TensorSpec x(problem.type, in[at_.x].shape);
        return {gradient::recurrentScratchBytes(problem), in[at_.x].type != x.type ? x.byteSize() : 0};
    }

    /// The operations in so many passes of products, of which the forward operator has one.
    int64_t flopsOf(int passes) const {
        const kernels::recurrent::Problem& problem = geometry_.problem;
        const int64_t depth = problem.inputSize + (problem.hasRecurrentProduct() ? problem.units : 0);
        return clampedCount(2.0 * passes * static_cast<double>(problem.steps * problem.batch) *
                            static_cast<double>(problem.directions * problem.gates * problem.units * depth));
    }

    /// Integers, so that nothing changes its precision.
    static TensorSpec tapeSpec(const kernels::recurrent::Problem& problem) {
        return {DataType::Int64, {static_cast<int64_t>(gradient::tapeBytes(problem) / sizeof(int64_t))}};
    }

    Array likeX(const TensorView& view) const {
        return view.present() ? Array{view.data, inputLayout(options_, view.strides)} : Array{};
    }
    Array sequence(const TensorView& view) const {
        if (!view.present()) return {};
        return {view.data, sequenceLayout(options_, geometry_.problem.units, view.strides)};
    }
    Array state(const TensorView& view) const {
        return view.present() ? Array{view.data, stateLayout(options_, view.strides)} : Array{};
    }

    RecurrentOptions options_;
    RecurrentPositions at_;
    RecurrentGeometry geometry_;

private:
    gradient::RecurrentOperands bind(const Inputs& in) const {
        gradient::RecurrentOperands operands;
        kernels::recurrent::Operands& forward = operands.forward;
        forward.x = likeX(in[at_.x]);
        forward.lengths = in[at_.lengths].data;
        forward.lengthType = in[at_.lengths].type;
        forward.initialH = state(in[at_.initialH]);
        forward.initialC = state(in[at_.initialC]);
        forward.inputMask = {in[at_.inputMask].data, {.sample = geometry_.problem.inputSize}};
        forward.cellMask = state(in[at_.cellMask]);
        for (const auto& [source, target] : kWeights) {
            const RecurrentWeight& weight = geometry_.*source;
            operands.*target = {.values = in[weight.input].data, .layout = weight.layout};
        }
        return operands;
    }
};

/// The forward operator, for a class that keeps its tape. That is the first output, and the operator's own follow.
class RecordingLayer final : public TapeLayer {
public:
    RecordingLayer(NodeReader& node, CellKind kind, Convention convention) : TapeLayer(node, kind, convention) {
        if (node.hasInput(at_.lengths) || options_.direction == Direction::Sum) {
            failUnsupported("a tape can't be kept with sequence_lens, or with the direction sum");
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
        const DataType type = geometry.problem.type;
        const Strides strides = sequenceStrides(options_, geometry, TensorSpec(type, in[at_.x].shape));
        MemoryShapes shapes{.outputs = {tapeSpec(geometry.problem)}, .internals = internalsFor(geometry.problem, in)};
        for (size_t own = 0; own + 1 < in.outputCount(); ++own) {
            const bool isSequence = own == at_.everyH || own == at_.everyC;
            const TensorSpec spec =
                isSequence ? TensorSpec(type, geometry.sequenceShape, strides) : TensorSpec(type, geometry.stateShape);
            shapes.outputs.push_back(in.wantsOutput(own + 1) ? spec : TensorSpec());
        }
        return shapes;
    }

    int64_t flops(const Inputs& /*in*/, const Outputs& /*out*/) const override { return flopsOf(1); }

private:
    void run(gradient::RecurrentOperands& operands, const ForwardArgs& args) const override {
        const auto output = [&](size_t own) { return args.out[own == kNone ? kNone : own + 1]; };
        operands.forward.everyH = sequence(output(at_.everyH));
        operands.forward.everyC = sequence(output(at_.everyC));
        operands.forward.finalH = state(output(at_.finalH));
        operands.forward.finalC = state(output(at_.finalC));
        gradient::recordTape(geometry_.problem, operands, args.out[0].data, args.internals[Scratch], args.pool);
    }
};

/// The inputs that follow the forward operator's: gradients of its outputs, and what it saved.
struct Upstream {
    size_t tape = kNone;
    size_t dEveryH = kNone;
    size_t dFinalH = kNone;
    size_t dFinalC = kNone;
    size_t dEveryC = kNone;
    size_t savedC = kNone;
    size_t savedGateInputs = kNone;
};

/// The outputs are the gradients of the forward operator's inputs, in order, without the lengths and the masks.
class RecurrentGradientLayer final : public TapeLayer {
public:
    RecurrentGradientLayer(NodeReader& node, CellKind kind, Convention convention, std::string_view inputs, Upstream up)
        : TapeLayer(node, kind, convention), up_(up) {
        if (!node.hasInput(up.dEveryH) && !node.hasInput(up.dFinalH) && !node.hasInput(up.dFinalC) &&
            !node.hasInput(up.dEveryC)) {
            failModel("it has no upstream gradient, expected at least one, such as dY");
        }
        if (node.hasInput(up.savedC) && options_.direction == Direction::Sum) {
            failModel("C can't be given with the direction sum, which has added the two directions' cells together");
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
        expect(up_.savedGateInputs, {1, problem.batch, 4 * problem.units}, "[one step, batch, 4 * hidden]");
        if (in.has(up_.tape)) in.expect(up_.tape, tapeSpec(problem).shape, "the size of a tape for these inputs");

        MemoryShapes shapes{.internals = internalsFor(problem, in)};
        shapes.internals.push_back(in.has(up_.tape) ? 0 : gradient::tapeBytes(problem));
        for (size_t k = 0; k < in.outputCount(); ++k) {
            shapes.outputs.push_back(in.wantsOutput(k) ? TensorSpec(problem.type, in[inputOf(k)].shape) : TensorSpec());
        }
        return shapes;
    }

    int64_t flops(const Inputs& in, const Outputs& /*out*/) const override {
        return flopsOf(in.has(up_.tape) || in.has(up_.savedGateInputs) ? 2 : 3);
    }

private:
    size_t inputOf(size_t output) const { return output < at_.lengths ? output : output + 1; }
    size_t outputOf(size_t input) const { return input == kNone || input < at_.lengths ? input : input - 1; }

    void run(gradient::RecurrentOperands& operands, const ForwardArgs& args) const override {
        const auto& [in, out, internals, pool] = args;
        void* const tape = in.has(up_.tape) ? in[up_.tape].data : internals[OwnTape];
        if (!in.has(up_.tape)) {
            operands.savedC = sequence(in[up_.savedC]);
            operands.savedGateInputs = likeX(in[up_.savedGateInputs]);
            gradient::recordTape(geometry_.problem, operands, tape, internals[Scratch], pool);
        }

        for (const auto& [source, target] : kWeights) {
            (operands.*target).gradient = out[outputOf((geometry_.*source).input)].data;
        }
        operands.dEveryH = sequence(in[up_.dEveryH]);
        operands.dEveryC = sequence(in[up_.dEveryC]);
        operands.dFinalH = state(in[up_.dFinalH]);
        operands.dFinalC = state(in[up_.dFinalC]);
        operands.dX = likeX(out[0]);
        operands.dInitialH = state(out[outputOf(at_.initialH)]);
        operands.dInitialC = state(out[outputOf(at_.initialC)]);
        if (out.has(0) && in.has(at_.lengths)) std::memset(out[0].data, 0, out[0].byteSize());
        gradient::retraceTape(geometry_.problem, operands, tape, internals[Scratch], pool);
    }

    Upstream up_;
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

    // For the public classes: after the forward operator's inputs come a tape, and a gradient for each of its outputs.
    add(kInternalDomain, "LSTMGrad",
        "X W R B? sequence_lens? initial_h? initial_c? P? tape? dY? dY_h? dY_c? dC? C? gate_inputs?", kLstmOutputs,
        CellKind::Lstm, Convention::Internal, {8, 9, 10, 11, 12, 13, 14});
    add(kInternalDomain, "SRUGrad", "X W B sequence_lens? initial_c? V? input_mask? cell_mask? tape? dY? dY_c? dC?",
        kSruOutputs, CellKind::Sru, Convention::Gyre, {.tape = 8, .dEveryH = 9, .dFinalC = 10, .dEveryC = 11});
    for (const auto& [name, kind] : {std::pair{"GRUGrad", CellKind::Gru}, {"RNNGrad", CellKind::Rnn}}) {
        add(kInternalDomain, name, "X W R B? sequence_lens? initial_h? tape? dY? dY_h?", "dX? dW? dR? dB? d_initial_h?",
            kind, Convention::Onnx, {.tape = 6, .dEveryH = 7, .dFinalH = 8});
    }

    const auto addRecording = [&](std::string_view name, std::string_view inputs, std::string_view outputs,
                                  CellKind kind, Convention convention) {
        registry.add<RecordingLayer>({name, inputs, outputs, kNumbers, 1, kNewestOpset, kInternalDomain}, kind,
                                     convention);
    };
    addRecording("LSTMTape", "X W R B? sequence_lens? initial_h? initial_c? P?", "tape Y? Y_h? Y_c? C?", CellKind::Lstm,
                 Convention::Internal);
    addRecording("SRUTape", "X W B sequence_lens? initial_c? V? input_mask? cell_mask?", "tape Y? Y_c? C?",
                 CellKind::Sru, Convention::Gyre);
    for (const auto& [name, kind] : {std::pair{"GRUTape", CellKind::Gru}, {"RNNTape", CellKind::Rnn}}) {
        addRecording(name, "X W R B? sequence_lens? initial_h?", "tape Y? Y_h?", kind, Convention::Onnx);
    }
}

}  // namespace gyre::engine
