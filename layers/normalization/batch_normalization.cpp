#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/common/compact_input.hpp"
#include "layers/elementwise/elementwise_layer.hpp"
#include "layers/normalization/normalizer.hpp"
#include "layers/normalization/operators.hpp"

#include <cmath>

namespace gyre::engine {
namespace {

using kernels::ElementOp;

double elementOf(const TensorView& tensor, int64_t index) {
    return tensor.type == DataType::Float64 ? tensor.as<double>()[index] : tensor.as<float>()[index];
}

void setElement(const TensorView& tensor, int64_t index, double value) {
    visitFloat(tensor.type, [&]<typename T>(T) { tensor.as<T>()[index] = static_cast<T>(value); });
}

/// Y = (X - mean) / sqrt(var + epsilon) * scale + B for each channel, which in inference is X * factor + offset. In
/// training mode the statistics are the batch's own, and further outputs blend them into the given ones.
class BatchNormalizationLayer final : public ElementwiseLayer {
public:
    explicit BatchNormalizationLayer(NodeReader& node)
        : epsilon_(node.number("epsilon", 1e-5F)),
          momentum_(node.number("momentum", 0.9F)),
          spatial_(node.opset() >= 9 || node.flag("spatial", true)),
          training_(node.opset() >= 14 && node.flag("training_mode")) {
        for (size_t output = 1; output < node.outputCount() && !training_; ++output) {
            if (!node.hasOutput(output)) continue;
            if (node.opset() < 14) failUnsupported("the outputs of training are supported from opset 14 on");
            failModel("it has the outputs of training, but training_mode is 0");
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        checkParameters(in);
        const CompactInput x(in[X]);
        MemoryShapes shapes{
            .outputs = {x.spec}, .access = {training_ ? x.access : Access::Strided}, .inPlaceInputs = 1};
        shapes.outputs.resize(in.outputCount());
        if (hasFormula(in)) {
            shapes.access.resize(in.size(), Access::None);
            return shapes;
        }
        shapes.internals.assign(2, parameterSpec(in).byteSize());
        if (!training_) return shapes;
        static constexpr size_t kPrecisions[] = {X, Mean, Mean};
        shapes.precisionSources = kPrecisions;
        shapes.internals.push_back(Normalizer(trainingForm(x.spec, in)).scratchBytes());
        for (const size_t output : {RunningMean, RunningVar}) {
            if (in.wantsOutput(output)) shapes.outputs[output] = {in[Mean].type, in[Mean].shape};
        }
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        isFormula_ = hasFormula(in);
        if (isFormula_) return ElementwiseLayer::finalize(in, out);
        if (training_) {
            normalizer_ = Normalizer(trainingForm(in[X], in));
        } else {
            const TensorSpec operands[] = {in[X], parameterSpec(in), parameterSpec(in)};
            affine_ = kernels::ElementwiseChain({{ElementOp::Mul}, {ElementOp::Add}}, operands, out[Y]);
        }
    }

    void forward(const ForwardArgs& args) override {
        if (isFormula_) return ElementwiseLayer::forward(args);
        if (training_) return train(args);
        const auto& [in, out, internals, pool] = args;
        const TensorSpec parameter = parameterSpec(in);
        computeAffine({in[Scale], in[B], in[Mean], in[Var]}, {parameter, internals[0]}, {parameter, internals[1]});
        const void* const operands[] = {in[X].data, internals[0], internals[1]};
        affine_.run(operands, out[Y].data, pool);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        if (training_) return {};
        AxisMap axes = keptAxes(countedLabels(in[X].rank()), out);
        axes.inputs.resize(in.size(), countedLabels(in[Scale].rank(), 1));
        return axes;
    }

private:
    enum Input { X, Scale, B, Mean, Var };
    enum Output { Y, RunningMean, RunningVar };

    bool hasFormula(const Inputs& in) const override {
        return !training_ && in.isKnown(Scale) && in.isKnown(B) && in.isKnown(Mean) && in.isKnown(Var);
    }

    Formula formula(const Inputs& in) const override {
        const Tensor values[] = {in.value(Scale), in.value(B), in.value(Mean), in.value(Var)};
        const Tensor factor(in[X].type, parameterSpec(in).shape);
        const Tensor offset(in[X].type, factor.shape());
        computeAffine({TensorView(values[0]), TensorView(values[1]), TensorView(values[2]), TensorView(values[3])},
                      TensorView(factor), TensorView(offset));
        return Formula(X).then(ElementOp::Mul, factor).then(ElementOp::Add, offset);
    }

    void checkParameters(const Inputs& in) const {
        in.expectRankAtLeast(X, 1, "[batch, channels, spatial...]");
        const Shape& x = in[X].shape;
        const Shape shape = x.size() == 1 ? Shape{1} : Shape(x.begin() + 1, spatial_ ? x.begin() + 2 : x.end());
        for (const size_t input : {Scale, B, Mean, Var}) {
            in.expectType(input, kFloats);
            in.expect(input, shape, spatial_ ? "[channels]" : "[channels, spatial...]");
        }
    }

    /// As the parameters broadcast to X.
    static TensorSpec parameterSpec(const Inputs& in) {
        Shape shape = in[Scale].shape;
        while (shape.size() + 1 < in[X].rank()) shape.push_back(1);
        return {in[X].type, shape};
    }

    void computeAffine(const std::array<TensorView, 4>& parameters, const TensorView& factor,
                       const TensorView& offset) const {
        const auto& [scale, bias, mean, variance] = parameters;
        for (int64_t k = 0, count = factor.total(); k < count; ++k) {
            const double ratio = elementOf(scale, k) / std::sqrt(elementOf(variance, k) + epsilon_);
            setElement(factor, k, ratio);
            setElement(offset, k, elementOf(bias, k) - elementOf(mean, k) * ratio);
        }
    }

    Normalizer::Form trainingForm(const TensorSpec& x, const Inputs& in) const {
        const TensorSpec parameter = parameterSpec(in);
        return {.x = x,
                .axes = kernels::axisRange(0, x.rank()).reset(1),
                .epsilon = epsilon_,
                .scale = parameter,
                .bias = parameter};
    }

    void train(const ForwardArgs& args) const {
        const auto& [in, out, internals, pool] = args;
        const TensorSpec parameter = parameterSpec(in);
        const int64_t channels = parameter.total();
        convertElements(in[Scale].data, in[Scale].type, internals[0], parameter.type, channels);
        convertElements(in[B].data, in[B].type, internals[1], parameter.type, channels);
        const auto batch = normalizer_.run(in[X].data, internals[0], internals[1], out[Y].data, internals[2], pool);
        const auto blend = [&](const TensorView& given, const TensorView& measured, const TensorView& running) {
            for (int64_t k = 0; k < channels && running.present(); ++k) {
                setElement(running, k, elementOf(given, k) * momentum_ + elementOf(measured, k) * (1 - momentum_));
            }
        };
        blend(in[Mean], {parameter, batch.mean}, out[RunningMean]);
        blend(in[Var], {parameter, batch.variance}, out[RunningVar]);
    }

    double epsilon_;
    double momentum_;
    bool spatial_;
    bool training_;
    bool isFormula_ = false;
    kernels::ElementwiseChain affine_;
    Normalizer normalizer_;
};

}  // namespace

void registerBatchNormalization(Registry& registry) {
    registry.add<BatchNormalizationLayer>({.name = "BatchNormalization",
                                           .inputs = "X scale B mean var",
                                           .outputs = "Y mean? var? saved_mean? saved_var?",
                                           .since = 7,
                                           .until = 13});
    registry.add<BatchNormalizationLayer>({.name = "BatchNormalization",
                                           .inputs = "X scale B input_mean input_var",
                                           .outputs = "Y running_mean? running_var?",
                                           .since = 14});
}

}  // namespace gyre::engine
