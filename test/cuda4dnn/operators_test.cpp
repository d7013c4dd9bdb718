#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/gpus.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/windows.hpp"

#include <limits>

namespace gyre::test {
namespace {

using enum DataType;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

/// Floats now and then pass through float16 storage, on both sides of the operator under test.
class Surrounded : public Comparison {
public:
    explicit Surrounded(DataType type = Float32, int opset = 19)
        : Comparison(opset), isHalf_(type == Float32 && randomInt(0, 3) == 0) {}

    std::string in(const Tensor& value) { return isHalf_ ? node("Neg", {scattered(value)}) : scattered(value); }
    void verify(const std::string& result, double tolerance = 1e-5) {
        isHalf_ ? check(node("Neg", {result}), tolerance, DNN_TARGET_CUDA_FP16) : check(result, tolerance);
    }

private:
    bool isHalf_;
};

TEST_CASE("Each elementwise function on the GPU matches the CPU, at infinities and NaN too", "[cuda][elementwise]") {
    if (gpusToTest().empty()) return;
    const Tensor x =
        floats({16}, {-30, -2.5, -1, -0.5, -0.1F, 0, 0.3F, 0.5, 1, 1.5, 2.5, 7, 30, kInfinity, -kInfinity, kNaN});
    for (const char* op : {"Abs",       "Neg",         "Sign",
                           "Floor",     "Ceil",        "Round",
                           "Sqrt",      "Reciprocal",  "Exp",
                           "Log",       "Erf",         "Sin",
                           "Cos",       "Tan",         "Asin",
                           "Acos",      "Atan",        "Sinh",
                           "Cosh",      "Asinh",       "Acosh",
                           "Atanh",     "Mish",        "IsNaN",
                           "IsInf",     "Relu",        "Sigmoid",
                           "Tanh",      "Softplus",    "Softsign",
                           "Selu",      "Celu",        "Shrink",
                           "Elu",       "LeakyRelu",   "Gelu",
                           "HardSwish", "HardSigmoid", "ThresholdedRelu",
                           "Swish"}) {
        CAPTURE(op);
        Comparison model(24);
        model.check(model.node(op, {model.fed(x)}));
    }
    for (const std::string op : {"Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Mod", "Equal", "Less", "Greater",
                                 "LessOrEqual", "GreaterOrEqual"}) {
        CAPTURE(op);
        Comparison model;
        model.check(model.node(op, {model.fed(x.reshaped({16, 1})), model.fed(x)},
                               op == "Mod" ? Attributes{{"fmod", 1}} : Attributes{}));
    }
    Comparison model(20);
    model.check(model.node("Gelu", {model.fed(randomTensor({40}, Float32, -6, 6))}, {{"approximate", "tanh"}}));
}

TEST_CASE("Chains of any length on the GPU broadcast operands of any layout", "[cuda][elementwise]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 60; ++round) {
        Shape shape = randomShape(randomInt(0, 4), 1, 4);
        if (!shape.empty() && randomFlag()) shape[randomInt(0, std::ssize(shape) - 1)] = 8;
        CAPTURE(round, shape);
        Surrounded model;
        std::string y = model.in(randomTensor(shape));
        for (int64_t steps = randomChoice({1, 2, 5, 24}); steps > 0; --steps) {
            Shape other(shape.begin() + randomInt(0, std::ssize(shape)), shape.end());
            for (int64_t& size : other) size = randomFlag() ? size : 1;
            const std::string op = randomChoice({"Add", "Sub", "Mul", "Max", "PRelu", "Tanh"});
            Names inputs{y};
            if (op != "Tanh")
                inputs.insert(op != "PRelu" && randomFlag() ? inputs.begin() : inputs.end(),
                              model.either(randomTensor(other)));
            y = model.node(op, inputs);
        }
        model.verify(y);
    }
}

TEST_CASE("BatchNormalization and Where run on the GPU", "[cuda][elementwise]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 10; ++round) {
        Surrounded normalized;
        const auto parameter = [&] { return normalized.constant(randomTensor({4}, Float32, 0.5, 1)); };
        normalized.verify(normalized.node("BatchNormalization", {normalized.in(randomTensor({2, 4, 3, 2})), parameter(),
                                                                 parameter(), parameter(), parameter()}));
        const DataType type = randomType();
        Surrounded chosen(type);
        chosen.verify(chosen.node("Where", {chosen.scattered(randomTensor({3, 1, 4}, Bool, 0, 1)),
                                            chosen.in(randomTensor({2, 4}, type, 0, 9)),
                                            chosen.either(randomTensor({3, 2, 1}, type, 0, 9))}),
                      0);
    }
}

TEST_CASE("Cast on the GPU converts between all types as the CPU does", "[cuda][cast]") {
    if (gpusToTest().empty()) return;
    const Tensor values(
        {13}, std::vector<double>{0, 1, -1.75, 2.5, 127, 300, -40000, 70000.5, 5e9, -1e19, 3e19, kInfinity, kNaN});
    const auto types = {Float16, Float32, Float64, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Bool};
    for (const DataType from : types) {
        for (const DataType to : types) {
            CAPTURE(from, to);
            Comparison model;
            model.check(model.node("Cast", {model.fed(values.convertedTo(from))}, {{"to", static_cast<int>(to)}}), 0);
        }
    }
}

TEST_CASE("Copies, Concat and Gather on the GPU move any type between any layouts", "[cuda][shape]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 50; ++round) {
        const DataType type = randomType();
        Shape shape = randomShape(randomInt(1, 4), 1, 4);
        const int64_t axis = randomInt(0, std::ssize(shape) - 1);
        CAPTURE(round, type, shape, axis);
        const auto values = [&] { return randomTensor(shape, type, 0, 9); };

        Surrounded flat(type);
        flat.verify(flat.node("Flatten", {flat.in(values())}, {{"axis", axis}}), 0);

        Surrounded gathered(type);
        const Tensor indices = randomTensor(randomShape(randomInt(0, 2), 1, 3), randomChoice({Int32, Int64}),
                                            static_cast<double>(-shape[axis]), static_cast<double>(shape[axis] - 1));
        gathered.verify(gathered.node("Gather", {gathered.in(values()), gathered.either(indices)}, {{"axis", axis}}),
                        0);

        Surrounded joined(type);
        Names parts{joined.in(values())};
        for (int64_t more = randomInt(1, 3); more > 0; --more) {
            shape[axis] = randomInt(0, 4);
            parts.push_back(randomFlag() ? joined.in(values()) : joined.constant(values()));
        }
        joined.verify(joined.node("Concat", parts, {{"axis", axis}}), 0);
    }
    for (const char* op : {"DepthToSpace", "SpaceToDepth"}) {
        Comparison model;
        model.check(model.node(op, {model.scattered(randomTensor({2, 8, 4, 6}))}, {{"blocksize", 2}}), 0);
    }
    Comparison filled;
    const std::string shape = filled.node("Shape", {filled.fed(Tensor(UInt8, {600, 500}))});
    filled.check(filled.node("ConstantOfShape", {shape}, {{"value", floats({1}, {2.5})}}), 0);
}

TEST_CASE("Gather on the GPU refuses an index that is out of range", "[cuda][shape]") {
    if (gpusToTest().empty()) return;
    Comparison model;
    const std::string y = model.node("Gather", {model.fed(randomTensor({3, 2})), model.fed(ints({1, -4, 2}))});
    CHECK_REFUSED(model.runOnGpu(y), InputError, "the index -4 is out of range [-3, 2] for axis 0");
}

TEST_CASE("Pad and Tile on the GPU match the CPU in every mode", "[cuda][shape]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 60; ++round) {
        const DataType type = randomType();
        const Shape shape = randomShape(randomInt(1, 3), 1, 4);
        const std::string mode = randomChoice({"constant", "reflect", "edge", "wrap"});
        Ints pads, repeats;
        for (size_t k = 0; k < 2 * shape.size(); ++k)
            pads.push_back(randomInt(shape[k % shape.size()] > 2 ? -1 : 0, randomChoice({0, 7})));
        for (size_t k = 0; k < shape.size(); ++k) repeats.push_back(randomInt(1, 3));
        CAPTURE(round, type, shape, mode, pads, repeats);
        Surrounded padded(type);
        Names inputs{padded.in(randomTensor(shape, type, 0, 9)), padded.constant(ints(pads))};
        if (randomFlag()) inputs.push_back(padded.either(randomTensor({}, type, 0, 9)));
        padded.verify(padded.node("Pad", inputs, {{"mode", mode}}), 0);
        Surrounded tiled(type);
        tiled.verify(tiled.node("Tile", {tiled.in(randomTensor(shape, type, 0, 9)), tiled.constant(ints(repeats))}), 0);
    }
    Comparison empty;
    empty.check(empty.node("Pad", {empty.fed(Tensor(Float32, {0, 3})), empty.constant(ints({1, 0, 1, 1}))}), 0);
}

TEST_CASE("Resize on the GPU matches the CPU in every mode", "[cuda][resize]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 80; ++round) {
        const std::string mode = randomChoice({"nearest", "linear", "cubic"});
        const std::string coordinates =
            randomChoice({"half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"});
        const Shape shape = randomShape(4, 1, 5);
        const Ints sizes{shape[0], randomInt(0, 4) == 0 ? 2 : shape[1], randomInt(1, 8), randomInt(1, 8)};
        CAPTURE(round, mode, coordinates, shape, sizes);
        Surrounded model;
        const Tensor roi = floats({8}, {0, 0, -0.3F, 0.2F, 1, 1, 0.9F, 1.4F});
        model.verify(model.node("Resize",
                                {model.in(randomTensor(shape)), model.constant(roi), "", model.constant(ints(sizes))},
                                {{"mode", mode},
                                 {"coordinate_transformation_mode", coordinates},
                                 {"antialias", randomInt(0, 1)},
                                 {"exclude_outside", randomInt(0, 1)},
                                 {"extrapolation_value", 7.0}}));
    }
}

TEST_CASE("Pooling on the GPU matches the CPU in one to three axes", "[cuda][pooling]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 80; ++round) {
        const bool roundsUp = randomFlag(), isMax = randomFlag();
        const RandomWindow window(randomInt(1, 3), roundsUp);
        const Shape shape = RandomWindow::shapeOf(randomInt(1, 2), randomChoice({1, 3, 8}), window.image);
        CAPTURE(round, isMax, roundsUp, shape, window.kernel, window.pads);
        Attributes attributes = window.attributes();
        attributes.emplace_back("kernel_shape", window.kernel);
        attributes.emplace_back("ceil_mode", roundsUp ? 1 : 0);
        if (!isMax) attributes.emplace_back("count_include_pad", randomInt(0, 1));
        Tensor x = randomTensor(shape);
        x.data<float>()[randomInt(0, x.total() - 1)] = kNaN;
        Surrounded model;
        model.verify(model.node(isMax ? "MaxPool" : "AveragePool", {model.in(x)}, attributes));
    }
}

/// One axis is long enough for a team of threads.
Shape randomLines() {
    Shape shape = randomShape(randomInt(2, 4), 1, 3);
    shape[randomInt(0, std::ssize(shape) - 1)] = randomChoice({1, 9, 70});
    return shape;
}

TEST_CASE("Reductions on the GPU match the CPU over any axes", "[cuda][reduce]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 80; ++round) {
        const std::string op =
            randomChoice({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2",
                          "ReduceSumSquare", "GlobalAveragePool", "GlobalMaxPool"});
        const Shape shape = randomLines();
        Ints axes = randomPermutation(shape.size());
        axes.resize(static_cast<size_t>(randomInt(0, std::ssize(shape))));
        CAPTURE(round, op, shape, axes);
        Surrounded model;
        const std::string x = model.in(randomTensor(shape));
        model.verify(op.starts_with("Global")
                         ? model.node(op, {x})
                         : model.node(op, {x, model.constant(ints(axes))}, {{"keepdims", randomInt(0, 1)}}));
    }
    for (const Shape& shape : {Shape{2, 5000}, Shape{1, 9, 600}}) {
        Comparison model(18);
        const std::string x = model.scattered(randomTensor(shape, Float32, 0, 1));
        model.check(model.node("ReduceLogSum", {x, model.constant(ints({-1}))}));
    }
}

TEST_CASE("ArgMax and ArgMin on the GPU break ties and find NaN as the CPU does", "[cuda][reduce]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 40; ++round) {
        Tensor x = randomTensor(randomLines(), Int32, 0, 5).convertedTo(Float32);
        for (const float rare : {kNaN, kNaN, kInfinity}) x.data<float>()[randomInt(0, x.total() - 1)] = rare;
        const int64_t axis = randomInt(0, std::ssize(x.shape()) - 1);
        CAPTURE(round, x.shape(), axis);
        Comparison model;
        model.check(model.node(randomChoice({"ArgMax", "ArgMin"}), {model.scattered(x)},
                               {{"axis", axis}, {"keepdims", randomInt(0, 1)}, {"select_last_index", randomInt(0, 1)}}),
                    0);
    }
}

TEST_CASE("Softmax and the normalisations on the GPU match the CPU", "[cuda][normalization]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 30; ++round) {
        const Shape shape = randomLines();
        const int64_t axis = randomInt(0, std::ssize(shape) - 1);
        CAPTURE(round, shape, axis);
        Surrounded soft(Float32, randomChoice({11, 13}));
        soft.verify(soft.node(randomChoice({"Softmax", "LogSoftmax"}), {soft.in(randomTensor(shape, Float32, -4, 4))},
                              {{"axis", axis}}));

        Comparison layer(23);
        const Shape parameters(shape.begin() + randomInt(axis, std::ssize(shape)), shape.end());
        const bool isCentered = randomFlag();
        Names inputs{layer.scattered(randomTensor(shape)), layer.either(randomTensor(parameters))};
        if (isCentered && randomFlag()) inputs.push_back(layer.either(randomTensor(parameters)));
        const std::string y = layer.node(isCentered ? "LayerNormalization" : "RMSNormalization", inputs,
                                         {{"axis", axis}, {"epsilon", 0.01}});
        layer.check(layer.node("Add", {y, layer.either(randomTensor({shape.begin() + axis, shape.end()}))}));

        Surrounded image(Float32, 21);
        const bool isGrouped = randomFlag();
        image.verify(image.node(
            isGrouped ? "GroupNormalization" : "InstanceNormalization",
            {image.in(randomTensor({2, 6, 5, 4})), image.either(randomTensor({6})), image.either(randomTensor({6}))},
            isGrouped ? Attributes{{"num_groups", 3}} : Attributes{}));
    }
}

TEST_CASE("A layer says why it has no node for its inputs", "[cuda]") {
    if (gpusToTest().empty()) return;
    const auto attempt = [](const std::string& op, const std::vector<Tensor>& inputs,
                            const Attributes& attributes = {}) {
        Comparison model;
        Names names;
        for (const Tensor& input : inputs) names.push_back(model.fed(input));
        model.runOnGpu(model.node(op, names, attributes));
    };
    const Tensor doubles(Float64, {2, 2, 2}), large(Float32, {1, 2, 2, 2, 2, 2});
    CHECK_REFUSED(attempt("Conv", {doubles, doubles}), UnsupportedError, "doesn't compute in float64");
    CHECK_REFUSED(attempt("MatMul", {doubles, doubles}), UnsupportedError, "doesn't compute in float64");
    CHECK_REFUSED(attempt("Exp", {doubles}), UnsupportedError, "doesn't compute in float64");
    CHECK_REFUSED(attempt("Conv", {large, large}), UnsupportedError, "three spatial axes at most");
    CHECK_REFUSED(attempt("Sum", std::vector(9, large)), UnsupportedError, "8 operands at most");
    CHECK_REFUSED(
        attempt("MaxPool", {Tensor(Float32, {1, 1, 4})}, {{"kernel_shape", Ints{1}}, {"strides", Ints{1LL << 40}}}),
        UnsupportedError, "2^28 positions");
}

}  // namespace
}  // namespace gyre::test
