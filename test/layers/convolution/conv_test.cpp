#include "reference/convolution.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <gyre/net.hpp>

#include <cmath>
#include <set>

using namespace gyre;
using namespace gyre::test;

namespace {

constexpr double kTolerance = 2e-5;

/// Weights that keep the outputs about as large as the inputs.
Tensor randomWeights(const Shape& shape, int64_t depth, DataType type = DataType::Float32) {
    const double bound = std::sqrt(3.0 / static_cast<double>(depth));
    return randomTensor(shape, type, -bound, bound);
}

struct Problem {
    explicit Problem(size_t axes)
        : sizes(axes, 1), kernel(axes, 1), conv{Ints(axes, 1), Ints(axes, 1), Ints(2 * axes, 0)} {
        conv.outputPadding.assign(axes, 0);
    }

    /// Random strides, dilations and pads, and sizes from the least that they allow up to `room` more.
    void drawWindow(int64_t largestKernel, int64_t room) {
        for (size_t axis = 0; axis < sizes.size(); ++axis) {
            kernel[axis] = randomInt(1, largestKernel);
            conv.strides[axis] = randomChoice({1, 1, 2, 3});
            conv.dilations[axis] = randomChoice({1, 1, 1, 2, 3});
            const int64_t span = (kernel[axis] - 1) * conv.dilations[axis] + 1;
            const int64_t before = conv.pads[axis] = randomInt(0, conv.transposed ? (span - 1) / 2 : span);
            const int64_t after = conv.pads[sizes.size() + axis] = randomInt(0, span / 2);
            sizes[axis] = (conv.transposed ? 1 : std::max<int64_t>(1, span - before - after)) + randomInt(0, room);
            if (conv.transposed) conv.outputPadding[axis] = randomInt(0, conv.strides[axis] - 1);
        }
    }

    Attributes attributes() const {
        Attributes list{
            {"strides", conv.strides}, {"dilations", conv.dilations}, {"pads", conv.pads}, {"group", conv.group}};
        if (conv.transposed) list.emplace_back("output_padding", conv.outputPadding);
        return list;
    }

    Tensor drawInput() const { return randomTensor(withSizes({batch, channels * conv.group}, sizes), type); }
    Tensor drawWeights() const {
        const Shape outer =
            conv.transposed ? Shape{channels * conv.group, filters} : Shape{filters * conv.group, channels};
        return randomWeights(withSizes(outer, kernel), channels * Shape(kernel).total(), type);
    }

    static Shape withSizes(Shape shape, const Ints& more) {
        for (const int64_t size : more) shape.push_back(size);
        return shape;
    }

    int64_t batch = randomChoice({1, 1, 2, 3});
    /// Of each group.
    int64_t channels = 1;
    int64_t filters = 1;
    Ints sizes;
    Ints kernel;
    reference::Convolution conv;
    DataType type = DataType::Float32;
};

/// Judges `count` problems on each target, with inputs and outputs in either layout, constant or run-time weights and
/// 1 to 3 threads. Returns the kernels that ran.
std::set<std::string> checkProblems(int count, const std::function<Problem()>& draw) {
    std::set<std::string> kernels;
    for (int index = 0; index < count; ++index) {
        const Problem problem = draw();
        const Tensor x = problem.drawInput();
        const Tensor w = problem.drawWeights();
        const Tensor b = randomFlag() ? randomTensor({problem.filters * problem.conv.group}, problem.type) : Tensor();
        const Tensor expected = problem.conv(x, w, b);
        const auto rank = static_cast<int64_t>(x.shape().size());
        Ints toLast{0};
        Ints toFirst{0, rank - 1};
        for (int64_t axis = 2; axis < rank; ++axis) {
            toLast.push_back(axis);
            toFirst.push_back(axis - 1);
        }
        toLast.push_back(1);
        const Tensor channelsLastX = reference::permuted(x, toLast);
        const Tensor permuted = reference::permuted(expected, toLast);
        forEachSimdTarget([&] {
            const bool isChannelsLast = randomFlag();
            const bool givesChannelsLast = randomFlag();
            const bool isConstant = randomInt(0, 3) > 0;
            const auto threads = static_cast<int>(randomInt(1, 3));
            CAPTURE(index, x, w, problem.conv.strides, problem.conv.dilations, problem.conv.pads, problem.conv.group,
                    isChannelsLast, givesChannelsLast, isConstant, threads);
            ModelBuilder model;
            Names inputs{model.input("x", problem.type),
                         isConstant ? model.constant(w) : model.input("w", problem.type)};
            if (isChannelsLast) inputs[0] = model.node("Transpose", {inputs[0]}, {{"perm", toFirst}});
            if (!b.empty()) inputs.push_back(model.constant(b));
            const std::string y =
                model.node(problem.conv.transposed ? "ConvTranspose" : "Conv", inputs, problem.attributes());
            model.output(givesChannelsLast ? model.node("Transpose", {y}, {{"perm", toLast}}) : y);
            Net net = model.load();
            net.setNumThreads(testThreads(threads));
            std::vector<Tensor> feeds{isChannelsLast ? channelsLastX : x};
            if (!isConstant) feeds.push_back(w);
            CHECK_THAT(run(net, feeds)[0], IsCloseTo(givesChannelsLast ? permuted : expected,
                                                     problem.type == DataType::Float32 ? kTolerance : 1e-12));
            for (const LayerProfile& layer : net.profile()) kernels.insert(layer.kernel);
        });
    }
    return kernels;
}

Problem anyProblem(bool transposed) {
    const auto axes = static_cast<size_t>(randomChoice({1, 2, 2, 2, 3, 4}));
    Problem problem(axes);
    problem.conv.transposed = transposed;
    problem.conv.group = randomChoice({1, 1, 1, 2, 3});
    problem.channels = randomChoice({1, 2, 3, 7, 17});
    problem.filters = axes > 2 ? randomChoice({1, 5, 17}) : randomChoice({1, 2, 5, 16, 23, 33, 70});
    problem.drawWindow(axes > 2 ? 2 : 4, axes == 1 ? 150 : axes == 2 ? 12 : 2);
    return problem;
}

}  // namespace

TEST_CASE("Conv matches the reference for any window, rank and grouping", "[conv]") {
    const auto kernels = checkProblems(120, [] { return anyProblem(false); });
    CHECK(kernels.contains("direct, in bands"));
}

TEST_CASE("ConvTranspose matches the reference for any window, rank and grouping", "[conv]") {
    CHECK(checkProblems(80, [] { return anyProblem(true); }).contains("transposed"));
}

TEST_CASE("Convolutions in float64 keep its precision", "[conv]") {
    checkProblems(30, [] {
        Problem problem = anyProblem(randomFlag());
        problem.type = DataType::Float64;
        return problem;
    });
}

TEST_CASE("Unpadded and pointwise convolutions read their input where it lies", "[conv]") {
    const auto kernels = checkProblems(40, [] {
        Problem problem(2);
        problem.conv.transposed = randomInt(0, 3) == 0;
        problem.channels = randomChoice({3, 24, 64, 130, 400});
        problem.filters = randomChoice({1, 3, 16, 40, 81, 150});
        problem.sizes = {randomInt(2, 9), randomInt(2, 9)};
        problem.conv.strides.assign(2, randomChoice({1, 1, 2}));
        if (problem.channels < 100) problem.kernel.assign(2, randomInt(1, 2));
        return problem;
    });
    CHECK(kernels.contains("pointwise"));
    CHECK(kernels.contains("direct"));
}

TEST_CASE("Large images are convolved in several bands", "[conv]") {
    checkProblems(8, [] {
        Problem problem(2);
        problem.conv.transposed = randomFlag();
        problem.batch = randomInt(1, 2);
        problem.channels = problem.conv.transposed ? 4 : randomChoice({8, 64});
        problem.filters = problem.channels == 64 ? 9 : 24;
        problem.drawWindow(3, 0);
        problem.sizes = {randomInt(50, 70), problem.channels == 8 ? 90 : 20};
        return problem;
    });
}

TEST_CASE("Transposed windows that just tile the output match the reference", "[conv]") {
    checkProblems(16, [] {
        Problem problem(static_cast<size_t>(randomInt(1, 3)));
        problem.conv.transposed = true;
        problem.conv.group = randomInt(1, 2);
        problem.channels = randomInt(1, 20);
        problem.filters = randomChoice({1, 5, 24});
        problem.drawWindow(3, 5);
        problem.conv.strides = problem.kernel;
        for (size_t axis = 0; axis < problem.sizes.size(); ++axis) {
            problem.conv.dilations[axis] = 1;
            problem.conv.outputPadding[axis] = problem.kernel[axis] > 1 && randomInt(0, 5) == 0;
            problem.sizes[axis] += 6;
        }
        return problem;
    });
}

TEST_CASE("Windows that are mostly padding are convolved tap by tap", "[conv]") {
    const auto kernels = checkProblems(8, [] {
        Problem problem(2);
        problem.channels = randomInt(1, 9);
        problem.filters = 20;
        problem.conv.group = randomInt(1, 2);
        problem.sizes = {randomInt(5, 14), randomInt(5, 14)};
        problem.kernel = {3, 3};
        problem.conv.dilations = {randomChoice<int64_t>({4, 1'000'000}), 1'000'000'000};
        problem.conv.pads = {problem.conv.dilations[0], 1'000'000'000, problem.conv.dilations[0], 1'000'000'000};
        return problem;
    });
    CHECK(kernels.contains("direct, by taps"));
}

TEST_CASE("Wide dilations on small images match the reference in every region", "[conv]") {
    const auto kernels = checkProblems(14, [] {
        Problem problem(static_cast<size_t>(randomChoice({1, 2, 2, 2, 3})));
        const bool isDeep = randomInt(0, 2) == 0;
        problem.channels = isDeep ? randomInt(90, 180) : randomInt(20, 30);
        problem.filters = randomChoice({17, 40, 70});
        problem.conv.group = isDeep ? 1 : randomInt(1, 2);
        const size_t axes = problem.sizes.size();
        for (size_t axis = 0; axis < axes; ++axis) {
            problem.kernel[axis] = 3;
            problem.sizes[axis] = axes == 1 ? randomInt(200, 400) : randomInt(2, axes == 3 ? 3 : isDeep ? 7 : 14);
            problem.conv.strides[axis] = randomChoice({1, 1, 2});
            problem.conv.dilations[axis] = randomInt(problem.sizes[axis] / 3 + 1, problem.sizes[axis] + 1);
            problem.conv.pads[axis] = problem.conv.dilations[axis] + randomChoice({0, 0, 3});
            problem.conv.pads[axes + axis] = problem.conv.dilations[axis];
        }
        return problem;
    });
    CHECK(kernels.contains("direct, by taps"));
}

TEST_CASE("Padding times a weight that isn't finite is NaN, though the product is skipped", "[conv]") {
    const bool isConstant = GENERATE(false, true);
    const reference::Convolution conv{{1, 1}, {4, 4}, {4, 4, 4, 4}};
    const Tensor x = randomTensor({1, 24, 6, 6}, DataType::Float32, 1, 2);
    Tensor w = randomWeights({40, 24, 3, 3}, 216);
    // Filter 33's first tap, which is inside the image for the last two rows and columns.
    w.data<float>()[(33 * 24 + 5) * 9] = INFINITY;
    Tensor expected = conv(x, w, {});
    for (int64_t pixel = 0; pixel < 36; ++pixel) {
        if (pixel / 6 < 4 || pixel % 6 < 4) expected.data<double>()[33 * 36 + pixel] = NAN;
    }
    forEachSimdTarget([&] {
        ModelBuilder model;
        const Names inputs{model.input("x"), isConstant ? model.constant(w) : model.input("w")};
        model.output(model.node("Conv", inputs, {{"dilations", conv.dilations}, {"pads", conv.pads}}));
        Net net = model.load();
        CHECK_THAT(run(net, isConstant ? std::vector{x} : std::vector{x, w})[0], IsCloseTo(expected, kTolerance));
        CHECK(std::ranges::count(net.profile(), "direct, by taps", &LayerProfile::kernel) == 1);
    });
}

TEST_CASE("A transposed convolution has no padding for an infinite weight to meet", "[conv]") {
    const int64_t group = GENERATE(1, 3, 20);
    const reference::Convolution conv{{2, 2}, {1, 1}, {0, 0, 0, 0}, group, true, {0, 0}};
    const Tensor x = randomTensor({1, group, 9, 40}, DataType::Float32, 1, 2);
    Tensor w = randomWeights({group, group == 3 ? 2 : 1, 4, 4}, 4);
    w.data<float>()[0] = w.data<float>()[w.total() - 1] = INFINITY;
    const Tensor expected = conv(x, w, {});
    forEachSimdTarget([&] {
        CHECK_THAT(runOperator("ConvTranspose", {x, w}, {{"strides", conv.strides}, {"group", group}}),
                   IsCloseTo(expected, kTolerance));
    });
}

TEST_CASE("Depthwise kernels of any size, dilated or transposed, match the reference", "[conv]") {
    const auto kernels = checkProblems(50, [] {
        Problem problem(static_cast<size_t>(randomChoice({1, 2, 2, 2})));
        problem.batch = randomChoice({1, 1, 1, 2});
        problem.conv.transposed = randomInt(0, 2) == 0;
        problem.conv.group = randomChoice({16, 19, 32});
        const size_t axes = problem.sizes.size();
        for (size_t axis = 0; axis < axes; ++axis) {
            const bool isLast = axis + 1 == axes;
            const int64_t kernel = problem.kernel[axis] = isLast ? randomInt(2, 17) : randomChoice({1, 3, 7, 8});
            const int64_t dilation = problem.conv.dilations[axis] = randomChoice({1, 1, 1, 2, 3, 6});
            problem.conv.strides[axis] = randomChoice({1, 1, 2, 2, 4});
            const int64_t reach = (kernel - 1) * dilation;
            problem.conv.pads[axis] = reach / 2;
            problem.conv.pads[axes + axis] = reach - reach / 2;
            problem.sizes[axis] = axes == 1 ? randomChoice({3, 90, 1100}) : randomInt(1, isLast ? 36 : 8);
        }
        return problem;
    });
    CHECK(kernels.contains("depthwise"));
}

TEST_CASE("A large depthwise convolution is cut into bands and strips", "[conv]") {
    checkProblems(6, [] {
        Problem problem(2);
        problem.batch = 1;
        problem.conv.transposed = randomInt(0, 3) == 0;
        problem.conv.group = 16;
        problem.kernel = {3, 3};
        problem.conv.pads = {1, 1, 1, 1};
        problem.conv.strides = {randomInt(1, 2), randomInt(1, 2)};
        problem.sizes = randomFlag() ? Ints{3, randomInt(1030, 1100)} : Ints{randomInt(66, 90), 30};
        return problem;
    });
}

TEST_CASE("Depthwise convolutions match the reference", "[conv]") {
    const auto kernels = checkProblems(90, [] {
        Problem problem(static_cast<size_t>(randomChoice({1, 2, 2, 2, 2, 3})));
        problem.conv.transposed = randomInt(0, 4) == 0;
        problem.conv.group = randomChoice({2, 8, 15, 16, 17, 40, 81});
        problem.drawWindow(3, problem.sizes.size() == 1 ? 300 : 3);
        if (problem.conv.transposed && randomFlag()) {
            problem.conv.strides.assign(problem.sizes.size(), 1);
            problem.conv.outputPadding.assign(problem.sizes.size(), 0);
        } else if (randomInt(0, 3) > 0) {
            problem.kernel.back() = randomChoice({3, 3, 5, 7});
            problem.conv.dilations.back() = 1;
            problem.sizes.back() = randomInt(7, 40);
        }
        return problem;
    });
    CHECK(kernels.contains("depthwise"));
}

TEST_CASE("Depthwise 3x3 convolutions match the reference at every edge", "[conv]") {
    checkProblems(40, [] {
        Problem problem(2);
        problem.conv.group = randomChoice({7, 16, 24, 70});
        problem.kernel = {3, 3};
        for (int64_t& pad : problem.conv.pads) pad = randomInt(0, 1);
        for (size_t axis = 0; axis < 2; ++axis) {
            problem.conv.strides[axis] = randomInt(1, 2);
            problem.sizes[axis] = 3 - problem.conv.pads[axis] + randomChoice({0, 1, 2, 7, 36});
        }
        return problem;
    });
}

TEST_CASE("Winograd's convolution stays within the tolerance of the direct one", "[conv]") {
    const auto kernels = checkProblems(20, [] {
        Problem problem(2);
        const bool isDeep = randomFlag();
        problem.batch = randomChoice({1, 1, 2});
        problem.channels = isDeep ? randomInt(65, 150) : randomInt(24, 40);
        problem.filters = isDeep ? randomInt(65, 150) : randomInt(24, 70);
        problem.sizes = {randomInt(3, isDeep ? 8 : 26), randomInt(6, isDeep ? 12 : 26)};
        problem.kernel = {3, 3};
        for (int64_t& pad : problem.conv.pads) pad = randomChoice({0, 1, 1, 1, 2});
        for (size_t axis = 0; axis < 2; ++axis) {
            if (problem.sizes[axis] > 6) problem.conv.dilations[axis] = randomChoice({1, 1, 2, 3});
        }
        return problem;
    });
    CHECK(kernels.contains("Winograd"));
    CHECK(kernels.contains("lean Winograd"));
}

TEST_CASE("Few filters are convolved along the last axis", "[conv]") {
    const auto kernels = checkProblems(24, [] {
        Problem problem(static_cast<size_t>(randomInt(1, 2)));
        problem.channels = randomChoice({1, 2, 3, 9});
        problem.filters = randomChoice({1, 1, 2, 3, 7, 8});
        problem.conv.group = randomChoice({1, 1, 2});
        problem.drawWindow(4, 4);
        problem.kernel.back() = randomInt(8, 20);
        problem.sizes.back() = randomChoice({60, 130, 1700}) + randomInt(0, 40);
        return problem;
    });
    CHECK(kernels.contains("planar"));
}

TEST_CASE("Narrow groups, plain or transposed, are convolved along the pixels in any rank", "[conv]") {
    const auto kernels = checkProblems(50, [] {
        const auto axes = static_cast<size_t>(randomChoice({1, 2, 2, 3}));
        Problem problem(axes);
        problem.conv.transposed = randomFlag();
        problem.conv.group = randomChoice({1, 2, 9});
        problem.channels = randomChoice({1, 2, 5});
        problem.filters = problem.conv.group == 1 ? randomInt(1, 21) : randomInt(1, 3);
        problem.drawWindow(axes == 3 ? 2 : 4, 3);
        if (problem.conv.transposed && randomInt(0, 3) == 0) problem.conv.strides.back() = 4;
        problem.sizes.back() += axes == 1 ? randomChoice({40, 900}) : randomInt(10, 40);
        return problem;
    });
    CHECK(kernels.contains("planar"));
}

TEST_CASE("A convolution of one channel writes a dense result without a conversion", "[conv]") {
    const reference::Convolution conv{{5}, {1}, {0, 0}};
    const Tensor x = randomTensor({1, 1, 5000});
    const Tensor w = randomWeights({43, 1, 10}, 10);
    ModelBuilder model;
    model.output(model.node("Conv", {model.input("x"), model.constant(w)}, {{"strides", conv.strides}}));
    Net net = model.load();
    CHECK_THAT(run(net, {x})[0], IsCloseTo(conv(x, w, {}), kTolerance));
    REQUIRE(net.profile().size() == 1);
    CHECK(net.profile()[0].type == "Conv");
}

TEST_CASE("Conv2D takes each data and weight format", "[conv]") {
    const std::string dataFormat = GENERATE("NCHW", "NHWC");
    const std::string weightFormat = GENERATE("OIHW", "HWIO", "OHWI");
    const int kind = GENERATE(0, 1, 2, 3, 4);
    CAPTURE(dataFormat, weightFormat, kind);
    Problem problem(2);
    problem.channels = Ints{5, 1, 40, 2, 3}[kind];
    problem.filters = Ints{18, 1, 48, 1, 4}[kind];
    problem.conv.group = Ints{2, 20, 1, 1, 3}[kind];
    problem.type = kind == 4 ? DataType::Float64 : DataType::Float32;
    problem.kernel = {3, kind == 2 ? 3 : 5};
    problem.conv.pads = {1, 2, 0, 1};
    problem.sizes = {9, kind == 3 ? 70 : 14};
    const Tensor x = problem.drawInput();
    const Tensor w = problem.drawWeights();
    const Tensor b = randomTensor({1, w.shape()[0]}, problem.type);

    const Ints imageOrder = dataFormat == "NHWC" ? Ints{0, 2, 3, 1} : Ints{0, 1, 2, 3};
    const Ints weightOrder = weightFormat == "HWIO"   ? Ints{2, 3, 1, 0}
                             : weightFormat == "OHWI" ? Ints{0, 2, 3, 1}
                                                      : Ints{0, 1, 2, 3};
    Attributes attributes = problem.attributes();
    attributes.insert(attributes.end(), {{"data_format", dataFormat}, {"weight_format", weightFormat}});
    const Tensor y = runOperator(
        "ai.gyre::Conv2D", {reference::permuted(x, imageOrder), reference::permuted(w, weightOrder), b}, attributes);
    CHECK_THAT(y, IsCloseTo(reference::permuted(problem.conv(x, w, b), imageOrder), kTolerance));
}

TEST_CASE("Conv2D converts an integer image to the type of its weights", "[conv]") {
    const int64_t group = GENERATE(1, 20);
    const Tensor x = randomTensor({1, 20, 6, 7}, DataType::Int8, -3, 3);
    const Tensor w = randomTensor({20, 20 / group, 3, 3});
    const reference::Convolution conv{{1, 1}, {1, 1}, {0, 0, 0, 0}, group};
    CHECK_THAT(runOperator("ai.gyre::Conv2D", {x, w}, {{"group", group}}), IsCloseTo(conv(x, w, {}), kTolerance));
}

TEST_CASE("Automatic padding puts the odd one where it says, and is never negative", "[conv]") {
    const Tensor x = floats({1, 1, 4}, {1, 2, 3, 4});
    const Tensor w = floats({1, 1, 2}, {1, 10});
    CHECK_THAT(runOperator("Conv", {x, w}, {{"auto_pad", "SAME_UPPER"}}),
               IsEqualTo(floats({1, 1, 4}, {21, 32, 43, 4})));
    CHECK_THAT(runOperator("Conv", {x, w}, {{"auto_pad", "SAME_LOWER"}}),
               IsEqualTo(floats({1, 1, 4}, {10, 21, 32, 43})));
    CHECK_THAT(runOperator("Conv", {x, w}, {{"auto_pad", "SAME_UPPER"}, {"strides", Ints{4}}}),
               IsEqualTo(floats({1, 1, 1}, {21})));
    CHECK_THAT(runOperator("ConvTranspose", {x, w}, {{"auto_pad", "SAME_UPPER"}}),
               IsEqualTo(floats({1, 1, 4}, {1, 12, 23, 34})));
    CHECK_THAT(runOperator("ConvTranspose", {x, w}, {{"output_shape", Ints{4}}}),
               IsEqualTo(floats({1, 1, 4}, {12, 23, 34, 40})));
    CHECK_THAT(runOperator("ConvTranspose", {x, w}, {{"output_shape", Ints{6}}}),
               IsEqualTo(floats({1, 1, 6}, {1, 12, 23, 34, 40, 0})));
}

TEST_CASE("Empty tensors give an empty output, or the bias", "[conv]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    const Tensor b = floats({2}, {5, 7}).convertedTo(type);
    const Tensor biasAlone = floats({1, 2, 2}, {5, 5, 7, 7}).convertedTo(type);
    CHECK(runOperator("Conv", {Tensor(type, {0, 3, 4}), Tensor(type, {2, 3, 3}), b}).shape() == Shape{0, 2, 2});
    CHECK(runOperator("Conv", {Tensor(type, {1, 3, 4}), Tensor(type, {0, 3, 3})}).shape() == Shape{1, 0, 2});
    CHECK_THAT(runOperator("Conv", {Tensor(type, {1, 0, 4}), Tensor(type, {2, 0, 3}), b}), IsEqualTo(biasAlone));
    CHECK_THAT(runOperator("ConvTranspose", {Tensor(type, {1, 0, 1}), Tensor(type, {0, 2, 2}), b}),
               IsEqualTo(biasAlone));
    CHECK_THAT(runOperator("Conv", {Tensor(type, {1, 3, 0}), randomTensor({2, 3, 1}, type), b}, {{"pads", Ints{1, 1}}}),
               IsEqualTo(biasAlone));
}

TEST_CASE("One weight serves inputs of changing sizes, and steady runs allocate nothing", "[conv]") {
    const Tensor w = randomWeights({48, 40, 3, 3}, 360);
    const reference::Convolution conv{{1, 1}, {1, 1}, {1, 1, 1, 1}};
    ModelBuilder model;
    model.output(model.node("Conv", {model.input("x"), model.constant(w)}, {{"pads", conv.pads}}));
    Net net = model.load();
    std::vector<Tensor> outputs;
    for (const int64_t size : {1, 24, 4, 2, 24}) {
        CAPTURE(size);
        const Tensor x = randomTensor({1, 40, size, size});
        net.setInput(x);
        net.forward(outputs);
        CHECK_THAT(outputs[0], IsCloseTo(conv(x, w, {}), kTolerance));
    }
    net.forward(outputs);
    CHECK(countAllocations([&] { net.forward(outputs); }) == 0);

    net.enableWinograd(false);
    net.forward(outputs);
    for (const LayerProfile& layer : net.profile()) CHECK(layer.kernel.find("Winograd") == std::string::npos);
}

TEST_CASE("A convolution that doesn't fit is refused with its cause", "[conv]") {
    const Tensor x = randomTensor({1, 4, 5, 5});
    const Tensor w = randomTensor({6, 4, 3, 3});
    const auto conv = [&](const Attributes& attributes) { return runOperator("Conv", {x, w}, attributes); };
    CHECK_REFUSED(conv({{"strides", Ints{0, 1}}}), ModelError, "strides holds 0", "at least 1");
    CHECK_REFUSED(conv({{"pads", Ints{-1, 0, 0, 0}}}), ModelError, "pads holds -1");
    CHECK_REFUSED(conv({{"pads", Ints{INT64_MAX, 0, 0, 0}}}), ModelError, "at most");
    CHECK_REFUSED(conv({{"group", 0}}), ModelError, "group is 0");
    CHECK_REFUSED(conv({{"auto_pad", "SAME"}}), Error, "auto_pad", "SAME_UPPER");
    CHECK_REFUSED(conv({{"auto_pad", "VALID"}, {"pads", Ints{1, 1, 1, 1}}}), ModelError, "pads and auto_pad");
    CHECK_REFUSED(conv({{"strides", Ints{1}}}), InputError, "strides has 1 values, expected 2");
    CHECK_REFUSED(conv({{"kernel_shape", Ints{3, 2}}}), InputError, "kernel_shape is [3, 2]", "[3, 3]");
    CHECK_REFUSED(conv({{"dilations", Ints{3, 1}}}), InputError, "the kernel spans 7", "only 5");
    CHECK_REFUSED(conv({{"dilations", Ints{int64_t{1} << 48, 1}}}), InputError, "too large");
    CHECK_REFUSED(conv({{"group", 2}}), InputError, "4 channels, expected 8");
    CHECK_REFUSED(conv({{"group", 3}}), InputError, "no multiple of group 3");
    CHECK_REFUSED(runOperator("Conv", {x, w, randomTensor({4})}), InputError, "B is [4]", "[6]");
    CHECK_REFUSED(runOperator("Conv", {x, randomTensor({6, 4, 3})}), InputError, "W is [6, 4, 3], expected rank 4");
    CHECK_REFUSED(runOperator("Conv", {x, w.convertedTo(DataType::Float64)}), Error, "float64");
    CHECK_REFUSED(runOperator("ai.gyre::Conv2D", {randomTensor({1, 4, 5}), w}), InputError, "expected rank 4");

    const auto transposed = [&](const Attributes& attributes) {
        return runOperator("ConvTranspose", {x, randomTensor({4, 2, 3, 3})}, attributes);
    };
    CHECK_REFUSED(transposed({{"output_padding", Ints{1, 0}}}), ModelError, "output_padding holds 1");
    CHECK_REFUSED(transposed({{"pads", Ints{4, 0, 4, 0}}}), InputError, "pads remove 8", "only 7");
}
