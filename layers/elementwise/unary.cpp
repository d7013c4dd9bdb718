// Functions of one tensor, the activations among them.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/elementwise/elementwise_layer.hpp"
#include "layers/elementwise/operators.hpp"

#include <limits>

namespace gyre::engine {
namespace {

using kernels::ElementOp;
using kernels::ElementStep;
using Kind = Activation::Kind;

ElementStep activationStep(Kind kind, float alpha = 0, float beta = 0) { return {.activation = {kind, alpha, beta}}; }

/// Y = f(X).
class UnaryLayer final : public ElementwiseLayer {
public:
    using StepReader = ElementStep (*)(NodeReader&);

    explicit UnaryLayer(const ElementStep& step) : step_(step) {}
    UnaryLayer(NodeReader& node, StepReader read) : step_(read(node)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const bool isTest = step_.op == ElementOp::IsNaN || step_.op == ElementOp::IsInf;
        return broadcastInputs(in, isTest ? DataType::Bool : in[0].type);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = elementwiseAxes(in, out);
        if (step_.op == ElementOp::Neg) axes.arithmetic = Arithmetic::Negate;
        if (step_.op == ElementOp::Abs) axes.arithmetic = Arithmetic::Magnitude;
        return axes;
    }

private:
    Formula formula(const Inputs& /*in*/) const override { return Formula().then(step_); }

    ElementStep step_;
};

/// output = Min(Max(input, min), max), whose bounds are optional inputs from opset 11.
class ClipLayer final : public ElementwiseLayer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (const size_t bound : {Min, Max}) {
            in.expectSameType(bound, X);
            if (in.has(bound) && in[bound].total() != 1) in.expect(bound, {}, "a scalar");
        }
        return {.outputs = {{in[X].type, in[X].shape, in[X].compactStrides()}},
                .access = std::vector(in.size(), Access::Strided),
                .inPlaceInputs = 1};
    }

private:
    enum Input { X, Min, Max };

    Formula formula(const Inputs& in) const override {
        const auto isFixed = [&](size_t bound) { return !in.has(bound) || in.isKnown(bound); };
        if (in[X].type == DataType::Float32 && isFixed(Min) && isFixed(Max)) {
            constexpr float kInfinity = std::numeric_limits<float>::infinity();
            const float low = in.has(Min) ? static_cast<float>(in.number(Min)) : -kInfinity;
            const float high = in.has(Max) ? static_cast<float>(in.number(Max)) : kInfinity;
            if (low <= high) return Formula(X).then(Activation{Kind::Clip, low, high});
        }
        Formula clip(X);
        if (in.has(Min)) clip.then(ElementOp::Max, Min);
        if (in.has(Max)) clip.then(ElementOp::Min, Max);
        return clip;
    }
};

/// Y = Gelu(X + bias), as ONNX Runtime's optimiser writes it.
class BiasedGeluLayer final : public ElementwiseLayer {
public:
    explicit BiasedGeluLayer(Kind kind) : kind_(kind) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Bias, X);
        if (in.has(Bias)) {
            in.expectRankAtLeast(X, 1);
            in.expect(Bias, {in[X].shape[in[X].rank() - 1]}, "[the last size of X]");
        }
        return broadcastInputs(in, in[X].type);
    }

private:
    enum Input { X, Bias };

    Formula formula(const Inputs& in) const override {
        Formula gelu(X);
        if (in.has(Bias)) gelu.then(ElementOp::Add, Bias);
        return gelu.then(Activation{kind_});
    }

    Kind kind_;
};

void registerFunctions(Registry& registry) {
    struct Function {
        std::string_view name;
        ElementOp op;
        int since = 1;
        TypeSet types = kFloats;
    };
    using enum ElementOp;
    static constexpr Function kFunctions[] = {
        {"Abs", Abs, 1, kNumbers},
        {"Neg", Neg, 1, kFloats | kSigned},
        {"Sign", Sign, 9, kNumbers},
        {"Floor", Floor},
        {"Ceil", Ceil},
        {"Round", Round, 11},
        {"Sqrt", Sqrt},
        {"Reciprocal", Reciprocal},
        {"Exp", Exp},
        {"Log", Log},
        {"Erf", Erf, 9, kNumbers},
        {"Sin", Sin, 7},
        {"Cos", Cos, 7},
        {"Tan", Tan, 7},
        {"Asin", Asin, 7},
        {"Acos", Acos, 7},
        {"Atan", Atan, 7},
        {"Sinh", Sinh, 9},
        {"Cosh", Cosh, 9},
        {"Asinh", Asinh, 9},
        {"Acosh", Acosh, 9},
        {"Atanh", Atanh, 9},
        {"Mish", Mish, 18},
        {"IsNaN", IsNaN, 9},
        {"Not", Not, 1, kBool},
        {"BitwiseNot", BitwiseNot, 18, kIntegers},
    };
    for (const auto& [name, op, since, types] : kFunctions) {
        registry.add<UnaryLayer>({.name = name, .inputs = "X", .types = types, .since = since}, ElementStep{.op = op});
    }
}

void registerActivations(Registry& registry) {
    const auto add = [&](OperatorInfo info, UnaryLayer::StepReader read) { registry.add<UnaryLayer>(info, read); };
    const auto addPlain = [&](OperatorInfo info, Kind kind) { registry.add<UnaryLayer>(info, activationStep(kind)); };

    addPlain({.name = "Relu", .inputs = "X", .types = kFloats | kSigned}, Kind::Relu);
    addPlain({.name = "Sigmoid", .inputs = "X"}, Kind::Sigmoid);
    addPlain({.name = "Tanh", .inputs = "X"}, Kind::Tanh);
    addPlain({.name = "Softplus", .inputs = "X"}, Kind::Softplus);
    addPlain({.name = "Softsign", .inputs = "X"}, Kind::Softsign);
    addPlain({.name = "HardSwish", .inputs = "X", .since = 14}, Kind::HardSwish);
    addPlain({.name = "Gelu", .inputs = "X", .domain = kMicrosoftDomain}, Kind::Gelu);

    add({.name = "LeakyRelu", .inputs = "X"},
        [](NodeReader& node) { return activationStep(Kind::LeakyRelu, node.number("alpha", 0.01F)); });
    add({.name = "ThresholdedRelu", .inputs = "X", .since = 10},
        [](NodeReader& node) { return activationStep(Kind::ThresholdedRelu, node.number("alpha", 1)); });
    add({.name = "Elu", .inputs = "X"},
        [](NodeReader& node) { return activationStep(Kind::Elu, node.number("alpha", 1)); });
    add({.name = "Swish", .inputs = "X", .since = 24},
        [](NodeReader& node) { return activationStep(Kind::Swish, node.number("alpha", 1)); });
    add({.name = "QuickGelu", .inputs = "X", .domain = kMicrosoftDomain},
        [](NodeReader& node) { return activationStep(Kind::Swish, node.number("alpha", 1.702F)); });
    add({.name = "HardSigmoid", .inputs = "X"}, [](NodeReader& node) {
        return activationStep(Kind::HardSigmoid, node.number("alpha", 0.2F), node.number("beta", 0.5F));
    });
    add({.name = "Gelu", .inputs = "X", .since = 20}, [](NodeReader& node) {
        return activationStep(node.choice<bool>("approximate", {"none", "tanh"}) ? Kind::GeluTanh : Kind::Gelu);
    });
    add({.name = "Clip", .inputs = "input", .until = 10}, [](NodeReader& node) {
        using Limits = std::numeric_limits<float>;
        const float high = node.number("max", Limits::max());
        return activationStep(Kind::Clip, std::min(node.number("min", Limits::lowest()), high), high);
    });
    add({.name = "Selu", .inputs = "X"}, [](NodeReader& node) {
        return ElementStep{ElementOp::Selu, node.number("alpha", 1.6732632F), node.number("gamma", 1.0507010F)};
    });
    add({.name = "Celu", .inputs = "X", .since = 12}, [](NodeReader& node) {
        const float alpha = node.number("alpha", 1);
        if (alpha == 0) failModel("the attribute alpha is 0, but the input is divided by it");
        return ElementStep{ElementOp::Celu, alpha};
    });
    add({.name = "Shrink", .inputs = "input", .types = kNumbers, .since = 9}, [](NodeReader& node) {
        return ElementStep{ElementOp::Shrink, node.number("lambd", 0.5F), node.number("bias", 0)};
    });
    add({.name = "IsInf", .inputs = "X", .since = 10}, [](NodeReader& node) {
        const auto detects = [&](std::string_view name) { return node.flag(name, true) ? 1.0F : 0.0F; };
        return ElementStep{ElementOp::IsInf, detects("detect_positive"), detects("detect_negative")};
    });
}

}  // namespace

void registerUnaryOperators(Registry& registry) {
    registerFunctions(registry);
    registerActivations(registry);
    registry.add<ClipLayer>({.name = "Clip", .inputs = "input min? max?", .types = kNumbers, .since = 11});
    registry.add<BiasedGeluLayer>({.name = "BiasGelu", .inputs = "A B", .domain = kMicrosoftDomain}, Kind::Gelu);
    registry.add<BiasedGeluLayer>({.name = "FastGelu", .inputs = "X bias?", .domain = kMicrosoftDomain},
                                  Kind::GeluTanh);
}

}  // namespace gyre::engine
