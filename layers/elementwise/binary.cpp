// Functions of several tensors, which broadcast.

#include "core/axes.hpp"
#include "core/device.hpp"
#include "core/registry.hpp"
#include "layers/elementwise/elementwise_layer.hpp"
#include "layers/elementwise/operators.hpp"

namespace gyre::engine {
namespace {

using kernels::ElementOp;

bool isComparison(ElementOp op) { return op >= ElementOp::Equal && op <= ElementOp::GreaterOrEqual; }

Arithmetic arithmeticOf(ElementOp op) {
    switch (op) {
        case ElementOp::Add: return Arithmetic::Add;
        case ElementOp::Sub: return Arithmetic::Subtract;
        case ElementOp::Mul: return Arithmetic::Multiply;
        case ElementOp::Div: return Arithmetic::Divide;
        case ElementOp::FlooredMod: return Arithmetic::Modulo;
        case ElementOp::Min: return Arithmetic::Min;
        case ElementOp::Max: return Arithmetic::Max;
        default: return isComparison(op) ? Arithmetic::Compare : Arithmetic::None;
    }
}

/// Y = A op B, and so on through any further inputs, which all have one type.
class BinaryLayer : public ElementwiseLayer {
public:
    using OpReader = ElementOp (*)(NodeReader&);

    explicit BinaryLayer(ElementOp op) : op_(op) {}
    BinaryLayer(NodeReader& node, OpReader read) : op_(read(node)) {}

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (size_t k = 1; k < in.size(); ++k) in.expectSameType(k, 0);
        if (op_ == ElementOp::FlooredMod && contains(kFloats, in[0].type)) {
            failModel("the attribute fmod is 0, expected 1 for floating-point inputs");
        }
        return broadcastInputs(in, isComparison(op_) ? DataType::Bool : in[0].type);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = elementwiseAxes(in, out);
        if (in.size() == 2) axes.arithmetic = arithmeticOf(op_);
        return axes;
    }

protected:
    ElementOp op() const { return op_; }

    Formula formula(const Inputs& in) const override {
        Formula fold;
        for (size_t k = 1; k < in.size(); ++k) fold.then(op_, k);
        return fold;
    }

private:
    ElementOp op_;
};

class MeanLayer final : public BinaryLayer {
public:
    MeanLayer() : BinaryLayer(ElementOp::Add) {}

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override { return elementwiseAxes(in, out); }

private:
    Formula formula(const Inputs& in) const override {
        const Tensor count({}, std::vector{static_cast<double>(in.size())});
        return BinaryLayer::formula(in).then(ElementOp::Div, count.convertedTo(in[0].type));
    }
};

bool isKnownScalar(const Inputs& in, size_t index) { return in.isKnown(index) && in[index].total() == 1; }

/// Y = X, or slope * X below 0.
class PReluLayer final : public ElementwiseLayer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Slope, X);
        MemoryShapes shapes = broadcastInputs(in, in[X].type);
        if (shapes.outputs[0].shape != in[X].shape) {
            failInput("slope is {}, expected a shape that broadcasts to that of X, {}", in[Slope].shape, in[X].shape);
        }
        return shapes;
    }

private:
    enum Input { X, Slope };

    Formula formula(const Inputs& in) const override {
        if (in[X].type != DataType::Float32 || !isKnownScalar(in, Slope))
            return Formula(X).then(ElementOp::PRelu, Slope);
        return Formula(X).then(Activation{Activation::Kind::LeakyRelu, static_cast<float>(in.number(Slope))});
    }
};

/// Z = X ^ Y, of the type of X.
class PowLayer final : public ElementwiseLayer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectType(Y, kNumbers);
        return broadcastInputs(in, in[X].type);
    }

private:
    enum Input { X, Y };

    Formula formula(const Inputs& in) const override {
        if (contains(kFloats, in[X].type) && isKnownScalar(in, Y)) {
            const double exponent = in.number(Y);
            if (exponent == 1) return Formula(X).then(Activation{});
            if (exponent == 2) return Formula(X).then({.op = ElementOp::Square});
            if (exponent == 3) return Formula(X).then({.op = ElementOp::Cube});
            if (exponent == 0.5) return Formula(X).then({.op = ElementOp::HalfPower});
            if (exponent == -1) return Formula(X).then({.op = ElementOp::Reciprocal});
            if (exponent == -0.5) {
                return Formula(X).then({.op = ElementOp::HalfPower}).then({.op = ElementOp::Reciprocal});
            }
        }
        return Formula(X).then(ElementOp::Pow, Y);
    }
};

/// output = X where the condition holds, else Y.
class WhereLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        in.expectSameType(Y, X);
        return broadcastInputs(in, in[X].type);
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        const TensorSpec operands[] = {in[Condition], in[X], in[Y]};
        selection_ = kernels::ElementSelection(operands, out[0]);
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        const void* const operands[] = {in[Condition].data, in[X].data, in[Y].data};
        selection_.run(operands, out[0].data, pool);
    }

    BackendChoice initCUDA(Device& device, const Inputs& in, const Outputs& out) override {
        return device.makeNode(work::Selection{}, in, out);
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        AxisMap axes = elementwiseAxes(in, out);
        axes.movedInputs = 1U << X | 1U << Y;
        return axes;
    }

private:
    enum Input { Condition, X, Y };

    kernels::ElementSelection selection_;
};

/// A comparison. It absorbs a Where that it is the condition of, so that the bools never go through memory.
class ComparisonLayer final : public BinaryLayer {
public:
    explicit ComparisonLayer(ElementOp op) : BinaryLayer(op) {}

    bool absorb(const Inputs& in, const TensorSpec& out, const Follower& follower,
                std::vector<size_t>& /*internals*/) override {
        // Under a Where that broadcasts it, each comparison would be made many times.
        if (selects_ || in.settings().device != nullptr ||
            dynamic_cast<const WhereLayer*>(&follower.layer) == nullptr || follower.link != 0 ||
            follower.output.total() != out.total() || !kernels::ElementSelection::canCompare(op(), in[0].type)) {
            return false;
        }
        selects_ = true;
        return true;
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        if (!selects_) return BinaryLayer::finalize(in, out);
        selection_ = kernels::ElementSelection(std::vector<TensorSpec>(in.begin(), in.end()), out[0], op());
    }

    void forward(const ForwardArgs& args) override {
        if (!selects_) return BinaryLayer::forward(args);
        const void* const operands[] = {args.in[0].data, args.in[1].data, args.in[2].data, args.in[3].data};
        selection_.run(operands, args.out[0].data, args.pool);
    }

private:
    bool selects_ = false;
    kernels::ElementSelection selection_;
};

ElementOp readMod(NodeReader& node) { return node.flag("fmod") ? ElementOp::TruncatedMod : ElementOp::FlooredMod; }

ElementOp readShift(NodeReader& node) {
    node.required<std::string>("direction");
    return node.choice<bool>("direction", {"LEFT", "RIGHT"}) ? ElementOp::ShiftRight : ElementOp::ShiftLeft;
}

}  // namespace

void registerBinaryOperators(Registry& registry) {
    struct Function {
        std::string_view name;
        ElementOp op;
        TypeSet types = kNumbers;
        int since = 1;
        std::string_view inputs = "A B";
    };
    using enum ElementOp;
    static constexpr Function kFunctions[] = {
        {"Add", Add},
        {"Sub", Sub},
        {"Mul", Mul},
        {"Div", Div},
        {"Equal", Equal, kAllTypes},
        {"Less", Less},
        {"Greater", Greater},
        {"LessOrEqual", LessOrEqual, kNumbers, 12},
        {"GreaterOrEqual", GreaterOrEqual, kNumbers, 12},
        {"And", BitwiseAnd, kBool},
        {"Or", BitwiseOr, kBool},
        {"Xor", BitwiseXor, kBool},
        {"BitwiseAnd", BitwiseAnd, kIntegers, 18},
        {"BitwiseOr", BitwiseOr, kIntegers, 18},
        {"BitwiseXor", BitwiseXor, kIntegers, 18},
        {"Sum", Add, kFloats, 1, "data..."},
        {"Max", Max, kNumbers, 1, "data..."},
        {"Min", Min, kNumbers, 1, "data..."},
    };
    for (const auto& [name, op, types, since, inputs] : kFunctions) {
        const OperatorInfo info{.name = name, .inputs = inputs, .types = types, .since = since};
        isComparison(op) ? registry.add<ComparisonLayer>(info, op) : registry.add<BinaryLayer>(info, op);
    }
    registry.add<BinaryLayer>({.name = "Mod", .inputs = "A B", .types = kNumbers, .since = 10}, &readMod);
    registry.add<BinaryLayer>({.name = "BitShift", .inputs = "X Y", .types = kUnsigned, .since = 11}, &readShift);
    registry.add<MeanLayer>({.name = "Mean", .inputs = "data..."});
    registry.add<PReluLayer>({.name = "PRelu", .inputs = "X slope", .types = kNumbers});
    registry.add<PowLayer>({.name = "Pow", .inputs = "X Y", .types = kFloats | kIndices});
    registry.add<WhereLayer>({.name = "Where",
                              .inputs = "condition X Y",
                              .types = kBool,
                              .since = 9,
                              .takesFloat16 = true,
                              .unroundedInputs = 3});
}

}  // namespace gyre::engine
