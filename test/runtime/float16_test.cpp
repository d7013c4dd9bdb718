// float16 models keep float32 between their nodes. Most cases square 800, which passes float16's largest value, 65504.

#include <gyre/net.hpp>
#include <gyre/stream.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <functional>
#include <limits>

namespace gyre::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kOnnxFloat32 = 1;
constexpr int kOnnxFloat16 = 10;

Tensor halves(const Shape& shape, const std::vector<float>& values) {
    return floats(shape, values).convertedTo(DataType::Float16);
}

std::string halfInput(ModelBuilder& model) { return model.input("x", DataType::Float16); }

/// Checks the first output with all passes on, and with each one off.
void checkUnderAllPasses(const ModelBuilder& model, const std::vector<Tensor>& inputs, const Tensor& expected,
                         double tolerance = 0) {
    CHECK_THAT(model.run(inputs)[0], IsCloseTo(expected, tolerance));
    for (const std::string& pass : Net::passNames()) {
        CAPTURE(pass);
        Net net = model.load();
        net.enablePass(pass, false);
        CHECK_THAT(run(net, inputs)[0], IsCloseTo(expected, tolerance));
    }
}

TEST_CASE("A spelled-out norm in float16 is right for a row with an outlier", "[float16]") {
    const bool usesPow = GENERATE(false, true);
    const bool isConstant = GENERATE(false, true);
    const int64_t width = GENERATE(4, 33, 100'000);
    CAPTURE(usesPow, isConstant, width);
    std::vector<float> values =
        randomTensor({width}, DataType::Float16).convertedTo(DataType::Float32).toVector<float>();
    values[2] = 800;
    double meanSquare = 0;
    for (const double value : values) meanSquare += value * value / static_cast<double>(width);
    std::vector<double> expected;
    for (const double value : values) expected.push_back(value / std::sqrt(meanSquare));

    ModelBuilder model;
    const Tensor row = halves({1, width}, values);
    const std::string x = isConstant ? model.constant(row) : halfInput(model);
    const std::string square =
        usesPow ? model.node("Pow", {x, model.constant(halves({}, {2}))}) : model.node("Mul", {x, x});
    const std::string mean = model.node("ReduceMean", {square}, {{"axes", Ints{-1}}});
    model.output(model.node("Div", {x, model.node("Sqrt", {mean})}));
    checkUnderAllPasses(model, isConstant ? std::vector<Tensor>() : std::vector{row}, Tensor({1, width}, expected),
                        1e-3);
}

TEST_CASE("Operators that move elements, and the borders of stages, don't round to float16", "[float16]") {
    using Move = std::function<std::string(ModelBuilder&, const std::string& x, const std::string& square)>;
    const auto allTrue = [](ModelBuilder& model, const std::string& x) { return model.node("Equal", {x, x}); };
    const std::vector<Move> moves = {[](auto& model, auto&, auto& square) { return model.node("Transpose", {square}); },
                                     [](auto& model, auto&, auto& square) { return model.node("Dropout", {square}); },
                                     [](auto& model, auto&, auto& square) {
                                         return model.node("Gather", {square, model.constant(ints({0, 1}))});
                                     },
                                     [](auto& model, auto& x, auto& square) {
                                         const std::string both = model.node("Concat", {x, square}, {{"axis", 0}});
                                         return model.nodeWithOutputs(2, "Split", {both})[1];
                                     },
                                     [&](auto& model, auto& x, auto& square) {
                                         return model.node("Where", {allTrue(model, x), square, x});
                                     },
                                     // The size of the result depends on the data.
                                     [&](auto& model, auto& x, auto& square) {
                                         return model.node("Compress", {square, allTrue(model, x)});
                                     },
                                     // Planning stops for the condition, and goes on in the branch.
                                     [](auto& model, auto&, auto& square) {
                                         ModelBuilder branch;
                                         branch.namedNode("keep", "Identity", {square}, {"kept"});
                                         branch.output("kept");
                                         const std::string sum = model.node("ReduceSum", {square}, {{"keepdims", 0}});
                                         return model.node("If", {model.node("Equal", {sum, sum})},
                                                           {{"then_branch", branch}, {"else_branch", branch}});
                                     }};
    for (size_t index = 0; index < moves.size(); ++index) {
        CAPTURE(index);
        ModelBuilder model;
        const std::string x = halfInput(model);
        model.output(model.node("Sqrt", {moves[index](model, x, model.node("Mul", {x, x}))}));
        checkUnderAllPasses(model, {halves({2}, {800, 3})}, halves({2}, {800, 3}));
    }
}

TEST_CASE("float16 is rounded where the model casts to it or gives a result, and nowhere else", "[float16]") {
    ModelBuilder model;
    const std::string x = halfInput(model);
    const std::string square = model.node("Mul", {x, x});
    const std::string wide = model.node("Cast", {square}, {{"to", kOnnxFloat32}});
    model.output(square);
    model.output(model.node("Sqrt", {square}));
    model.output(wide);
    model.output(model.node("Sqrt", {model.node("Cast", {square}, {{"to", kOnnxFloat16}})}));
    model.output(model.node("Sqrt", {model.node("CastLike", {wide, square})}));
    model.output(model.node("Sqrt", {model.node("CastLike", {square, wide})}));
    const std::vector<Tensor> outputs = model.run({halves({2}, {800, 3})});
    CHECK_THAT(outputs[0], IsEqualTo(halves({2}, {kInfinity, 9})));
    CHECK_THAT(outputs[1], IsEqualTo(halves({2}, {800, 3})));
    CHECK_THAT(outputs[2], IsEqualTo(floats({2}, {640'000, 9})));
    CHECK_THAT(outputs[3], IsEqualTo(halves({2}, {kInfinity, 3})));
    CHECK_THAT(outputs[4], IsEqualTo(halves({2}, {kInfinity, 3})));
    CHECK_THAT(outputs[5], IsEqualTo(floats({2}, {800, 3})));
}

TEST_CASE("A float16 sum keeps the bits that float16 would lose", "[float16]") {
    ModelBuilder model;
    const std::string large = model.constant(halves({1}, {2048}));
    model.output(model.node("Sub", {model.node("Add", {halfInput(model), large}), large}));
    checkUnderAllPasses(model, {halves({2}, {0.5, 3.5})}, halves({2}, {0.5, 3.5}));
}

TEST_CASE("Operators whose result depends on the type see float16, also where it was computed", "[float16]") {
    ModelBuilder model(26);
    const std::string x = model.node("Abs", {halfInput(model)});
    model.output(model.node("BitCast", {x}, {{"to", static_cast<int>(DataType::UInt16)}}));
    model.output(model.node("EyeLike", {x}));
    model.output(model.node("EyeLike", {x}, {{"dtype", kOnnxFloat32}}));
    const std::vector<Tensor> outputs = model.run({halves({1, 1}, {-1})});
    CHECK_THAT(outputs[0], IsEqualTo(Tensor({1, 1}, std::vector<uint16_t>{0x3c00})));
    CHECK_THAT(outputs[1], IsEqualTo(halves({1, 1}, {1})));
    CHECK_THAT(outputs[2], IsEqualTo(floats({1, 1}, {1})));
}

TEST_CASE("A stream doesn't round the float16 values that it keeps between steps", "[float16]") {
    const bool accumulates = GENERATE(false, true);
    ModelBuilder model;
    const std::string x = model.input("x", DataType::Float16, Shape{1, 1, -1});
    const std::string square = model.node("Mul", {x, x});
    const std::string energy =
        accumulates ? model.node("CumSum", {square, model.constant(scalar(int64_t{2}))})
                    : model.node("Conv", {square, model.constant(halves({1, 1, 2}, {1, 1}))}, {{"pads", Ints{1, 0}}});
    model.output(model.node("Sqrt", {energy}));
    Stream stream = model.load().openStream();
    CHECK_THAT(stream.step(halves({1, 1, 1}, {600})), IsEqualTo(halves({1, 1, 1}, {600})));
    CHECK_THAT(stream.step(halves({1, 1, 1}, {800})), IsEqualTo(halves({1, 1, 1}, {1000})));
}

TEST_CASE("An error names the types that the model has", "[float16]") {
    ModelBuilder model;
    const std::string x = model.node("Abs", {halfInput(model)});
    model.output(model.node("Add", {x, model.constant(halves({3}, {1, 2, 3}))}));
    CHECK_REFUSED(model.run({halves({2}, {1, 2})}), InputError, "A float16[2]", "B float16[3]");
}

}  // namespace
}  // namespace gyre::test
