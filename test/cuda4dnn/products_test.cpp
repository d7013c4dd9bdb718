#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/gpus.hpp"
#include "cuda4dnn/runtime/blas.hpp"
#include "cuda4dnn/runtime/dnn.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/windows.hpp"

namespace gyre::test {
namespace {

constexpr double kTolerance = 1e-4;

Target randomTarget() { return randomChoice({DNN_TARGET_CUDA, DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16}); }

/// Adds some of what an epilogue absorbs: a scale and a bias for each column, a residual, an activation.
std::string withFollowers(Comparison& model, std::string y, const Shape& perColumn, const std::string& residual) {
    const auto scaleAndShift = [&] {
        if (randomInt(0, 3) == 0) y = model.node("Mul", {y, model.constant(randomTensor(perColumn))});
        if (randomInt(0, 3) == 0) y = model.node("Add", {y, model.either(randomTensor(perColumn))});
    };
    scaleAndShift();
    if (randomFlag()) y = model.node("Add", {y, residual});
    if (randomInt(0, 3) != 0) y = model.node(randomChoice({"Relu", "Relu", "Relu", "HardSwish", "Sigmoid"}), {y});
    scaleAndShift();
    // A reader that takes float16, so that the result may be stored so.
    return randomFlag() ? y : model.node("Concat", {y, y}, {{"axis", 0}});
}

TEST_CASE("The libraries have every function, and cuDNN takes the descriptors, even without a GPU", "[cuda][conv]") {
    const Outcome loading = outcomeOf([] {
        cuda4dnn::Blas::load();
        cuda4dnn::Dnn::load();
    });
    if (loading.message.find("it needs lib") != std::string::npos) return skip(loading.message);
    REQUIRE(loading.message == "");
    const bool half = GENERATE(false, true);
    using cuda4dnn::DnnConvolution;
    CHECK(DnnConvolution::describe({{2, 6, 9, 1}, {2, 4, 4, 1}, {4, 3, 3, 1}, {0, 0}, {2, 1}, {1, 1}, 2, false, half}));
    CHECK(DnnConvolution::describe({{1, 1, 5, 5}, {1, 1, 5, 5}, {1, 1, 3, 3}, {2, 2}, {1, 1}, {2, 2}, 1, true, half}));
    CHECK(DnnConvolution::describe(
        {{1, 3, 4, 5, 6}, {1, 8, 4, 5, 6}, {8, 3, 3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 1, false, half}));
    CHECK(!DnnConvolution::describe(
        {{1, 1, 5, 5}, {1, 1, 1, 1}, {1, 1, 3, 3}, {-1, -1}, {1, 1}, {1, 1}, 1, false, half}));
}

TEST_CASE("Conv and ConvTranspose on the GPU match the CPU with every option", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    const bool transposed = GENERATE(false, true);
    for (int round = 0; round < 150; ++round) {
        const int64_t axes = randomInt(1, 3), batch = randomInt(1, 2), groups = randomChoice({1, 1, 1, 2, 4, 5});
        const int64_t channels = randomChoice({1, 3, 5, 8}), filters = randomChoice({1, 1, 3, 4});
        RandomWindow window(axes);
        if (randomFlag()) std::copy_n(window.pads.begin(), axes, window.pads.begin() + axes);
        Attributes attributes = window.attributes();
        attributes.emplace_back("group", groups);
        if (transposed) {
            Ints extra;
            for (const int64_t stride : window.strides) extra.push_back(randomInt(0, stride - 1));
            attributes.emplace_back("output_padding", extra);
            for (int64_t& size : window.image) size = std::clamp<int64_t>(size, 3, 4);
        }
        CAPTURE(transposed, round, batch, groups, channels, filters, window.image, window.kernel, window.pads);

        Comparison model;
        const Shape weights = transposed ? RandomWindow::shapeOf(groups * channels, filters, window.kernel)
                                         : RandomWindow::shapeOf(groups * filters, channels, window.kernel);
        std::string x = model.scattered(randomTensor(RandomWindow::shapeOf(batch, groups * channels, window.image)));
        if (randomFlag()) x = model.node("Neg", {x});
        const auto convolve = [&] {
            const Tensor w = randomTensor(weights, DataType::Float32, -0.5, 0.5);
            Names inputs{x, randomInt(0, 3) == 0 ? model.scattered(w) : model.constant(w)};
            if (randomFlag()) inputs.push_back(model.either(randomTensor({groups * filters})));
            return model.node(transposed ? "ConvTranspose" : "Conv", inputs, attributes);
        };
        const std::string residual = convolve();
        const Shape perFilter = RandomWindow::shapeOf(1, groups * filters, Ints(static_cast<size_t>(axes), 1));
        model.check(withFollowers(model, convolve(), perFilter, residual), kTolerance, randomTarget());
    }
}

TEST_CASE("Pointwise convolutions on the GPU match the CPU", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    for (int round = 0; round < 60; ++round) {
        const int64_t channels = randomInt(5, 9), filters = randomInt(1, 8);
        // With a single pixel the residual is a bias, and may still lie where the output does.
        const Shape image = randomFlag() ? Shape{2, channels, 3, 4} : Shape{1, channels, 1, 1};
        CAPTURE(round, image, filters);
        Comparison model;
        const std::string x = model.scattered(randomTensor(image));
        const Attributes pads{{"pads", Ints{0, 0, randomChoice({0, 0, 1}), 0}}};
        const auto convolve = [&] {
            return model.node("Conv", {x, model.either(randomTensor({filters, channels, 1, 1}))}, pads);
        };
        const std::string residual = convolve();
        model.check(withFollowers(model, convolve(), {filters, 1, 1}, residual), kTolerance, randomTarget());
    }
}

TEST_CASE("Conv2D on the GPU takes each format of data and weights, and integer images", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    const std::string dataFormat = GENERATE("NCHW", "NHWC");
    const std::string weightFormat = GENERATE("OIHW", "HWIO", "OHWI");
    for (int round = 0; round < 8; ++round) {
        const int64_t groups = randomChoice({1, 2}), channels = randomChoice({1, 6}), filters = 4 * groups;
        const DataType type = randomChoice({DataType::Float32, DataType::Float32, DataType::UInt8});
        CAPTURE(dataFormat, weightFormat, round, groups, channels, type);
        const Shape image =
            dataFormat == "NCHW" ? Shape{2, groups * channels, 6, 5} : Shape{2, 6, 5, groups * channels};
        const Shape weights = weightFormat == "OIHW"   ? Shape{filters, channels, 3, 2}
                              : weightFormat == "HWIO" ? Shape{3, 2, channels, filters}
                                                       : Shape{filters, 3, 2, channels};
        Comparison model;
        const std::string y =
            model.node("ai.gyre::Conv2D",
                       {model.scattered(randomTensor(image, type, 0, 3)), model.either(randomTensor(weights)),
                        model.either(randomTensor({1, filters}))},
                       {{"data_format", dataFormat},
                        {"weight_format", weightFormat},
                        {"group", groups},
                        {"auto_pad", randomChoice({"SAME_UPPER", "SAME_LOWER", "VALID"})}});
        model.check(model.node("Relu", {y}), kTolerance, randomTarget());
    }
}

TEST_CASE("Convolutions on the GPU handle empty inputs, and outputs that no tap reaches", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const auto check = [](const std::string& op, const Shape& x, const Shape& w, const Attributes& attributes) {
        CAPTURE(op, x, w);
        Comparison model;
        model.check(model.node(
            op, {model.fed(randomTensor(x)), model.constant(randomTensor(w)), model.constant(randomTensor({4}))},
            attributes));
    };
    check("Conv", {1, 0, 3, 3}, {4, 0, 2, 2}, {});
    check("Conv", {0, 2, 3, 3}, {4, 2, 2, 2}, {});
    check("Conv", {1, 6, 0, 3}, {4, 6, 2, 2}, {{"pads", Ints{2, 0, 1, 0}}});
    check("Conv", {1, 6, 2, 3}, {4, 6, 2, 2}, {{"pads", Ints{4, 4, 4, 4}}});
    check("ConvTranspose", {1, 6, 2, 3}, {6, 4, 2, 2}, {{"strides", Ints{3, 3}}, {"output_shape", Ints{7, 9}}});
}

TEST_CASE("A convolution on the GPU may add its own input", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const WithoutTuning untuned;
    Comparison model;
    const auto convolve = [&](const std::string& x) {
        return model.node("Conv", {x, model.constant(randomTensor({8, 8, 3, 3}))}, {{"auto_pad", "SAME_UPPER"}});
    };
    const std::string x = convolve(model.fed(randomTensor({1, 8, 3, 4})));
    model.check(model.node("Relu", {model.node("Add", {convolve(x), x})}), kTolerance);
}

TEST_CASE("Two convolutions that share weights keep their own scales on the GPU", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    Comparison model;
    const std::string x = model.fed(randomTensor({1, 6, 4, 4})), w = model.constant(randomTensor({4, 6, 3, 3}));
    const auto scaled = [&] {
        return model.node("Mul", {model.node("Conv", {x, w}), model.constant(randomTensor({4, 1, 1}))});
    };
    model.check(model.node("Sub", {scaled(), scaled()}), kTolerance);
}

TEST_CASE("A block whose convolutions are timed matches the CPU, at sizes that share the winners", "[cuda][conv]") {
    if (gpusToTest().empty()) return;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    for (const int64_t width : {5, 6}) {
        Comparison model;
        const auto convolve = [&](const std::string& x, const Shape& weights, int64_t groups) {
            const Tensor w = randomTensor(weights, DataType::Float32, -0.3, 0.3);
            return model.node("Conv", {x, model.constant(w), model.constant(randomTensor({weights[0]}))},
                              {{"auto_pad", "SAME_UPPER"}, {"group", groups}});
        };
        const std::string stem =
            model.node("Relu", {convolve(model.fed(randomTensor({1, 3, 4, width})), {8, 3, 3, 3}, 1)});
        const std::string expanded = model.node("HardSwish", {convolve(stem, {16, 8, 1, 1}, 1)});
        const std::string filtered = model.node("Relu", {convolve(expanded, {16, 1, 3, 3}, 16)});
        const std::string sum = model.node("Relu", {model.node("Add", {convolve(filtered, {8, 16, 3, 3}, 1), stem})});
        model.check(model.node("MaxPool", {sum}, {{"kernel_shape", Ints{2, 2}}}), kTolerance, target);
    }
}

TEST_CASE("MatMul on the GPU matches the CPU for any batch, layout and epilogue", "[cuda][linear]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 150; ++round) {
        const int64_t rows = randomInt(1, 5), depth = randomInt(1, 9), columns = randomChoice({1, 3, 4, 8});
        const Shape batch = randomShape(randomInt(0, 2), 1, 3);
        const auto factor = [&](int64_t height, int64_t width) {
            Shape shape;
            const bool isBatched = randomInt(0, 2) != 0;
            for (size_t axis = 0; isBatched && axis < batch.size(); ++axis)
                shape.push_back(randomInt(0, 3) == 0 ? 1 : batch[axis]);
            shape.push_back(height);
            shape.push_back(width);
            return randomInt(0, 9) == 0 ? Shape{depth} : shape;
        };
        const Shape left = factor(rows, depth), right = factor(depth, columns);
        CAPTURE(round, left, right);
        Comparison model;
        const bool isAConstant = randomInt(0, 4) == 0;
        const std::string a =
            isAConstant ? model.constant(randomTensor(left)) : model.node("Neg", {model.scattered(randomTensor(left))});
        const auto multiply = [&] {
            return model.node(
                "MatMul", {a, isAConstant ? model.scattered(randomTensor(right)) : model.either(randomTensor(right))});
        };
        const std::string residual = multiply();
        model.check(withFollowers(model, multiply(), {right.size() > 1 ? columns : 1}, residual), kTolerance,
                    randomTarget());
    }
}

TEST_CASE("Gemm on the GPU matches the CPU with every attribute and shape of C", "[cuda][linear]") {
    if (gpusToTest().empty()) return;
    for (int round = 0; round < 60; ++round) {
        const int64_t rows = randomInt(1, 5), depth = randomInt(1, 9), columns = randomChoice({1, 3, 8});
        const int transA = randomFlag() ? 1 : 0, transB = randomFlag() ? 1 : 0;
        const Shape c = randomChoice({Shape(), Shape{columns}, Shape{rows, 1}, Shape{rows, columns}});
        CAPTURE(round, rows, depth, columns, transA, transB, c);
        Comparison model;
        Names inputs{model.scattered(randomTensor(transA ? Shape{depth, rows} : Shape{rows, depth})),
                     model.either(randomTensor(transB ? Shape{columns, depth} : Shape{depth, columns}))};
        if (randomInt(0, 3) != 0) inputs.push_back(model.either(randomTensor(c)));
        const std::string y = model.node("Gemm", inputs,
                                         {{"transA", transA},
                                          {"transB", transB},
                                          {"alpha", randomChoice({1.0, -0.5})},
                                          {"beta", randomChoice({1.0, 1.0, 0.0, 2.0})}});
        model.check(model.node("Relu", {y}), kTolerance, randomTarget());
    }
}

}  // namespace
}  // namespace gyre::test
