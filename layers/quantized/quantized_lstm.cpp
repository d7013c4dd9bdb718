// com.microsoft's DynamicQuantizeLSTM: ONNX's LSTM with 8-bit weights, which quantises X once and h at every step.
// That ties a step's samples together, so it can't use the recurrent engine's schedules.

#include "kernels/activation.hpp"
#include "layers/quantized/groups.hpp"
#include "layers/quantized/operands.hpp"
#include "layers/recurrent/conventions.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

class QuantizedLstmLayer final : public Layer {
public:
    explicit QuantizedLstmLayer(NodeReader& node)
        : options_(readRecurrentOptions(node, CellKind::Lstm, Convention::Onnx)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const auto [steps, batch, features] = in.dims<3>(X, "[steps, batch, input]");
        const int64_t directions = options_.directions();
        const int64_t hidden = options_.hiddenSize.value_or(in.dims<3>(R)[1]), gates = checkedMultiply(hidden, 4);
        in.expect(W, {directions, features, gates}, "[directions, input, 4 * hidden]");
        in.expect(R, {directions, hidden, gates}, "[directions, hidden, 4 * hidden]");
        const auto expectOptional = [&](size_t index, TypeSet types, const Shape& shape, std::string_view meaning) {
            in.expectType(index, types);
            if (in.has(index)) in.expect(index, shape, meaning);
        };
        const Shape state{directions, batch, hidden};
        expectOptional(B, kFloat32, {directions, 2 * gates}, "[directions, 8 * hidden]");
        expectOptional(Lengths, typeSet(DataType::Int32), {batch}, "[batch]");
        expectOptional(InitialH, kFloat32, state, "[directions, batch, hidden]");
        expectOptional(InitialC, kFloat32, state, "[directions, batch, hidden]");
        expectOptional(P, kFloat32, {directions, 3 * hidden}, "[directions, 3 * hidden]");

        const auto floatBytes = [](const Shape& shape) { return TensorSpec(DataType::Float32, shape).byteSize(); };
        const auto staged = static_cast<size_t>(std::max(in[X].total(), checkedTotal(state)));
        MemoryShapes memory{
            .outputs = {{DataType::Float32, {steps, directions, batch, hidden}},
                        {DataType::Float32, state},
                        {DataType::Float32, state}},
            .internals = {staged, staged * sizeof(int16_t), floatBytes({gates}), floatBytes({steps, batch, gates}),
                          floatBytes({batch, gates}), floatBytes({batch, hidden})}};
        for (const Projection& projection : projections_) {
            projection.operand.checkTypes(in);
            for (const size_t index : {projection.operand.scale, projection.operand.zeroPoint}) {
                if (in[index].shape != Shape{directions})
                    in.expect(index, {directions, gates}, "[directions] or [directions, 4 * hidden]");
            }
            projection.weights.plan(in, layoutOf(in, projection.operand), memory);
        }
        return memory;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override {
        for (Projection& projection : projections_) {
            const IntegerLayout layout = layoutOf(in, projection.operand);
            const int64_t rows = projection.operand.values == W ? totalOf(in[X].shape, 0, 2) : in[X].shape[1];
            projection.weights.prepare(in, layout);
            projection.rowOffsets = evenOffsets(in, rows, layout.depth());
            projection.pairOffsets = evenOffsets(in, layout.pairs(), 2);
        }
    }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const int64_t steps = in[X].shape[0], batch = in[X].shape[1];
        int64_t longest = 0;
        for (int64_t sample = 0; sample < batch; ++sample) {
            const int64_t length = lengthOf(in, sample);
            if (length < 0 || length > steps)
                failInput("the sequence length {} is out of range [0, {}]", length, steps);
            longest = std::max(longest, length);
        }
        for (size_t k = 0; k < projections_.size(); ++k) {
            projections_[k].panels = projections_[k].weights.panels(in, args.internals[FirstWeights + k]);
        }
        std::fill_n(args.out[Y].as<float>(), args.out[Y].total(), 0.0F);
        for (int64_t direction = 0; direction < options_.directions(); ++direction) run(args, direction, longest);
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        AxisMap axes = sampleAxesOf(options_);
        axes.kind = RangeFitting();
        return axes;
    }

    std::optional<Recurrence> recurrence() const override {
        Recurrence recurrence = recurrenceOf(options_);
        recurrence.typeInput = X;
        return recurrence;
    }

private:
    enum Input { X, W, R, B, Lengths, InitialH, InitialC, P, WScale, WZeroPoint, RScale, RZeroPoint };
    enum Output { Y, LastH, LastC };
    enum Internal { Bytes, Centered, Scales, FromInput, Gates, ActiveH, FirstWeights };

    /// The product with W or with R.
    struct Projection {
        Operand operand;
        IntegerWeights weights{operand};
        const int16_t* panels = nullptr;
        std::vector<int64_t> rowOffsets{};
        std::vector<int64_t> pairOffsets{};
    };

    static int64_t lengthOf(const Inputs& in, int64_t sample) {
        return in.has(Lengths) ? in[Lengths].as<int32_t>()[sample] : in[X].shape[0];
    }

    static ParameterSteps stepsOf(const TensorSpec& parameter) {
        return parameter.rank() == 1 ? ParameterSteps{1, 0} : ParameterSteps{parameter.shape[1], 1};
    }

    static IntegerLayout layoutOf(const Inputs& in, const Operand& operand) {
        const Shape& shape = in[operand.values].shape;
        return {.matrices = shape[0],
                .matrixStride = shape[1] * shape[2],
                .columns = shape[2],
                .channels = shape[1],
                .channelStride = shape[2],
                .zeroPoints = stepsOf(in[operand.zeroPoint])};
    }

    /// Quantises the rows together, and multiplies them by one direction's weights.
    static void project(const ForwardArgs& args, const Projection& projection, int64_t direction, const float* values,
                        int64_t rows, float* result) {
        const IntegerLayout& layout = projection.weights.layout();
        const TensorView& weightScales = args.in[projection.operand.scale];
        auto* centered = static_cast<int16_t*>(args.internals[Centered]);
        auto* scales = static_cast<float*>(args.internals[Scales]);
        const Quantization form = kernels::fitUInt8(values, rows * layout.depth());
        kernels::quantize(values, form, args.internals[Bytes], rows * layout.depth());
        kernels::center(args.internals[Bytes], form, centered, rows * layout.depth());
        const ParameterSteps steps = stepsOf(weightScales);
        for (int64_t k = 0; k < layout.columns; ++k)
            scales[k] = form.scale * weightScales.as<float>()[steps.at(direction, k)];
        kernels::multiplyIntegers({.a = centered,
                                   .rowOffsets = projection.rowOffsets.data(),
                                   .pairOffsets = projection.pairOffsets.data(),
                                   .rows = rows,
                                   .pairs = layout.pairs(),
                                   .panels = projection.panels + direction * layout.packedLength(),
                                   .columns = layout.columns,
                                   .resultType = DataType::Float32,
                                   .scales = scales,
                                   .result = result,
                                   .resultStride = layout.columns},
                                  args.pool);
    }

    void run(const ForwardArgs& args, int64_t direction, int64_t longest) const {
        const auto& [in, out, internals, pool] = args;
        const int64_t batch = in[X].shape[1], hidden = in[R].shape[1], stateLength = batch * hidden;
        const bool reversed = direction == 1 || options_.direction == Direction::Reverse;
        auto* fromInput = static_cast<float*>(internals[FromInput]);
        auto* gates = static_cast<float*>(internals[Gates]);
        // h of the samples that are still running, and zeros, so that those which have ended don't widen its range.
        auto* activeH = static_cast<float*>(internals[ActiveH]);
        float* lastH = out[LastH].as<float>() + direction * stateLength;
        float* c = out[LastC].as<float>() + direction * stateLength;
        for (int64_t k = 0; k < stateLength; ++k) {
            activeH[k] = in.has(InitialH) ? in[InitialH].as<float>()[direction * stateLength + k] : 0;
            // As in LSTM, a sample without steps ends with a state of zeros.
            const bool startsFromC = in.has(InitialC) && lengthOf(in, k / hidden) > 0;
            c[k] = startsFromC ? in[InitialC].as<float>()[direction * stateLength + k] : 0;
            lastH[k] = 0;
        }

        project(args, projections_[0], direction, in[X].as<float>(), longest * batch, fromInput);
        for (int64_t step = 0; step < longest; ++step) {
            project(args, projections_[1], direction, activeH, batch, gates);
            for (int64_t sample = 0; sample < batch; ++sample) {
                const int64_t length = lengthOf(in, sample), time = reversed ? length - 1 - step : step;
                float* h = activeH + sample * hidden;
                if (step >= length) {
                    std::fill_n(h, hidden, 0.0F);
                    continue;
                }
                advanceCell(in, direction, fromInput + (time * batch + sample) * 4 * hidden,
                            gates + sample * 4 * hidden, c + sample * hidden, h);
                std::copy_n(h, hidden, lastH + sample * hidden);
                std::copy_n(
                    h, hidden,
                    out[Y].as<float>() + (time * options_.directions() + direction) * stateLength + sample * hidden);
            }
        }
    }

    /// `gates` holds the products of h, in ONNX's order: input, output, forget, candidate.
    void advanceCell(const Inputs& in, int64_t direction, const float* fromInput, float* gates, float* c,
                     float* h) const {
        const int64_t hidden = in[R].shape[1];
        const kernels::recurrent::CellActivations& activations = options_.cell.activations[direction];
        const float* bias = in.has(B) ? in[B].as<float>() + direction * 8 * hidden : nullptr;
        const auto finishGate = [&](int64_t index, const Activation& activation) {
            float* gate = gates + index * hidden;
            const float* peephole =
                in.has(P) && index < 3 ? in[P].as<float>() + (direction * 3 + index) * hidden : nullptr;
            for (int64_t k = 0, column = index * hidden; k < hidden; ++k, ++column) {
                float sum = fromInput[column] + gate[k];
                if (peephole != nullptr) sum += peephole[k] * c[k];
                if (bias != nullptr) sum += bias[column] + bias[4 * hidden + column];
                gate[k] = std::clamp(sum, -options_.cell.clip, options_.cell.clip);
            }
            kernels::activate(activation, gate, gate, hidden);
            return gate;
        };
        const float* input = finishGate(0, activations.gate);
        const float* forget = finishGate(2, activations.gate);
        const float* candidate = finishGate(3, activations.candidate);
        for (int64_t k = 0; k < hidden; ++k) {
            c[k] = (options_.cell.inputForget ? 1 - input[k] : forget[k]) * c[k] + input[k] * candidate[k];
        }
        const float* output = finishGate(1, activations.gate);
        kernels::activate(activations.output, c, h, hidden);
        for (int64_t k = 0; k < hidden; ++k) h[k] *= output[k];
    }

    RecurrentOptions options_;
    std::array<Projection, 2> projections_{{{{W, WScale, WZeroPoint}}, {{R, RScale, RZeroPoint}}}};
};

}  // namespace

void registerQuantizedLstm(Registry& registry) {
    registry.add<QuantizedLstmLayer>(
        {.name = "DynamicQuantizeLSTM",
         .inputs = "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point",
         .outputs = "Y? Y_h? Y_c?",
         .types = kFloat32,
         .domain = kMicrosoftDomain});
}

}  // namespace gyre::engine
