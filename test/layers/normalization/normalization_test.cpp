#include "reference/arithmetic.hpp"
#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <gyre/net.hpp>

#include <cmath>
#include <limits>
#include <numeric>

namespace gyre::test {
namespace {

using namespace reference;

constexpr double kEpsilon = 1e-2;

Ints axesBetween(size_t first, size_t last) {
    Ints axes(last - first);
    std::iota(axes.begin(), axes.end(), first);
    return axes;
}

Tensor randomInput(size_t fewestAxes) {
    const Shape shape = randomShapeOfRank(randomInt(static_cast<int64_t>(fewestAxes), 4), 6000);
    return randomTensor(shape, randomInt(0, 3) == 0 ? DataType::Float64 : DataType::Float32, -2, 4);
}

int64_t randomAxis(const Tensor& x) { return randomInt(0, static_cast<int64_t>(x.shape().size()) - 1); }

/// A vector as it broadcasts along axis 1 of x.
Tensor perChannel(const Tensor& vector, const Tensor& x) {
    Shape shape = vector.shape();
    while (shape.size() + 1 < x.shape().size()) shape.push_back(1);
    return vector.reshaped(shape);
}

Tensor roots(const Tensor& x, double epsilon) {
    return mapEach(x, [&](double value) { return std::sqrt(value + epsilon); });
}

}  // namespace

TEST_CASE("Softmax and LogSoftmax match float64, and span the later axes before opset 13", "[normalization]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 40; ++round) {
            const Tensor x = randomInput(1);
            const int64_t axis = randomAxis(x);
            const int opset = randomChoice({11, 13, 13});
            CAPTURE(x, axis, opset);
            const Tensor expected = softmax(x, axesBetween(axis, opset < 13 ? x.shape().size() : axis + 1));
            CHECK_THAT(runScrambled({"Softmax", {x}, {{"axis", axis}}, opset})[0], IsCloseTo(expected, 1e-6));
            CHECK_THAT(runScrambled({"LogSoftmax", {x}, {{"axis", axis}}, opset})[0],
                       IsCloseTo(mapEach(expected, [](double value) { return std::log(value); }), 2e-6));
        }
    });
}

TEST_CASE("Softmax takes huge values, masks and NaN", "[normalization]") {
    forEachSimdTarget([] {
        constexpr float kMasked = -std::numeric_limits<float>::infinity();
        constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
        const Tensor x = floats({3, 3}, {1e30F, 1e30F, kMasked, 1e30F, kMasked, 0, kMasked, 0, kNaN});
        CHECK_THAT(runOperator("Softmax", {x}), IsEqualTo(floats({3, 3}, {0.5F, 0.5F, 0, 1, 0, 0, kNaN, kNaN, kNaN})));
        CHECK_THAT(runOperator("Softmax", {x}, {{"axis", 0}}),
                   IsEqualTo(floats({3, 3}, {0.5F, 1, kNaN, 0.5F, 0, kNaN, 0, 0, kNaN})));
        CHECK(runOperator("Softmax", {randomTensor({2, 0})}).shape() == Shape{2, 0});
    });
}

TEST_CASE("Layer and RMS normalisation match float64, however their parameters broadcast", "[normalization]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 40; ++round) {
            const Tensor x = randomInput(1);
            const int64_t axis = randomAxis(x);
            const Ints axes = axesBetween(axis, x.shape().size());
            const Shape row(x.shape().begin() + axis, x.shape().end());
            const Tensor scale = randomTensor(randomFlag() ? row : randomBroadcastSource(x.shape()), x.type());
            const Tensor bias = randomTensor(randomFlag() ? row : randomBroadcastSource(x.shape()), x.type());
            const Attributes attributes{{"axis", axis}, {"epsilon", kEpsilon}};
            CAPTURE(x, axis, scale, bias);
            const auto results =
                runScrambled({"LayerNormalization", {x, scale, bias}, attributes, 17, randomChoice<size_t>({1, 1, 2})});
            CHECK_THAT(results[0], IsCloseTo(add(multiply(standardize(x, axes, kEpsilon), scale), bias), 1e-5));
            if (results.size() > 1)
                CHECK_THAT(results[1], IsCloseTo(foldAxes(x, axes, meanOf).convertedTo(DataType::Float32), 1e-6));
            CHECK_THAT(
                runScrambled({"RMSNormalization", {x, scale}, attributes, 23})[0],
                IsCloseTo(multiply(divide(x, roots(foldAxes(multiply(x, x), axes, meanOf), kEpsilon)), scale), 1e-5));
        }
    });
}

TEST_CASE("What follows a layer normalisation gives the same, fused or not", "[normalization][fusion]") {
    for (int round = 0; round < 40; ++round) {
        const Tensor x = randomTensor(randomShapeOfRank(3, 3000));
        const Shape row(x.shape().begin() + 1, x.shape().end());
        const Tensor scale = randomTensor(randomFlag() ? row : Shape{});
        ModelBuilder model;
        std::vector<Tensor> feeds;
        std::string value = model.node("LayerNormalization", {scrambledInput(model, x, feeds), model.constant(scale)},
                                       {{"axis", 1}, {"epsilon", kEpsilon}});
        Tensor expected = multiply(standardize(x, {1, 2}, kEpsilon), scale);
        for (int step = 0; step < 3; ++step) {
            const Tensor other = randomTensor(randomChoice({row, row, x.shape(), randomBroadcastSource(x.shape())}));
            const bool multiplies = step == 0 ? randomInt(0, 3) > 0 : randomInt(0, 3) == 0;
            value = model.node(multiplies ? "Mul" : "Add",
                               {randomFlag() ? model.constant(other) : scrambledInput(model, other, feeds), value});
            expected = multiplies ? multiply(expected, other) : add(expected, other);
        }
        model.output(value);
        CAPTURE(round, x);
        Net net = model.load();
        CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, 1e-5));
        net.enableFusion(false);
        CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, 1e-5));
    }
}

TEST_CASE("A large mean doesn't drown the variance", "[normalization]") {
    const Tensor x = randomTensor({1, 2, 500}, DataType::Float32, 999, 1001);
    const Tensor expected = standardize(x, {2}, 1e-5);
    CHECK_THAT(runOperator("LayerNormalization", {x, floats({500}, Floats(500, 1))}), IsCloseTo(expected, 1e-3));
    CHECK_THAT(runOperator("InstanceNormalization", {x, floats({2}, {1, 1}), floats({2}, {0, 0})}),
               IsCloseTo(expected, 1e-3));
}

TEST_CASE("Instance, group, Lp and mean-variance normalisation match float64 in any layout", "[normalization]") {
    for (int round = 0; round < 40; ++round) {
        const Tensor x = randomInput(2);
        const int64_t channels = x.shape()[1];
        const Tensor scale = randomTensor({channels}, x.type());
        const Tensor bias = randomTensor({channels}, x.type());
        const auto affine = [&](const Tensor& y) {
            return add(multiply(y.reshaped(x.shape()), perChannel(scale, x)), perChannel(bias, x));
        };
        CAPTURE(x);
        CHECK_THAT(runScrambled({"InstanceNormalization", {x, scale, bias}, {{"epsilon", kEpsilon}}})[0],
                   IsCloseTo(affine(standardize(x, axesBetween(2, x.shape().size()), kEpsilon)), 1e-5));

        const int64_t groups = std::gcd(channels, randomChoice({1, 2, 10}));
        const Tensor grouped =
            standardize(x.reshaped({x.shape()[0], groups, x.total() / x.shape()[0] / groups}), {2}, kEpsilon);
        const Attributes attributes{{"num_groups", groups}, {"epsilon", kEpsilon}};
        CHECK_THAT(runScrambled({"GroupNormalization", {x, scale, bias}, attributes, 21})[0],
                   IsCloseTo(affine(grouped), 1e-5));
        const Tensor perGroup = randomTensor({groups}, x.type());
        const Tensor column = perGroup.reshaped({groups, 1});
        CHECK_THAT(runScrambled({"GroupNormalization", {x, perGroup, perGroup}, attributes, 18})[0],
                   IsCloseTo(add(multiply(grouped, column), column).reshaped(x.shape()), 1e-5));

        const int64_t axis = randomAxis(x);
        CHECK_THAT(runScrambled({"LpNormalization", {x}, {{"axis", axis}}})[0],
                   IsCloseTo(divide(x, roots(foldAxes(multiply(x, x), {axis}, sumOf), 0)), 1e-6));
    }
    const Tensor x = randomTensor({3, 4, 5, 6});
    CHECK_THAT(runScrambled({"MeanVarianceNormalization", {x}})[0], IsCloseTo(standardize(x, {0, 2, 3}, 0), 1e-5));
    CHECK_THAT(runOperator("LpNormalization", {floats({2, 2}, {0, 0, 1, -3})}, {{"p", 1}}),
               IsEqualTo(floats({2, 2}, {0, 0, 0.25F, -0.75F})));
}

TEST_CASE("BatchNormalization uses the given statistics, or in training the batch's", "[normalization]") {
    for (int round = 0; round < 30; ++round) {
        const Tensor x = randomInput(2);
        std::vector inputs{x};
        for (int k = 0; k < 4; ++k)
            inputs.push_back(
                randomTensor({x.shape()[1]}, randomChoice({DataType::Float32, DataType::Float64}), 0.1, 2));
        const auto parameter = [&](size_t k) { return perChannel(inputs[k], x); };
        const auto affine = [&](const Tensor& y) { return add(multiply(y, parameter(1)), parameter(2)); };
        CAPTURE(inputs);
        CHECK_THAT(
            runScrambled(
                {"BatchNormalization", inputs, {{"epsilon", kEpsilon}}, 15, 1, randomChoice<size_t>({1, 3, 5})})[0],
            IsCloseTo(affine(divide(subtract(x, parameter(3)), roots(parameter(4), kEpsilon))), 1e-5));

        Ints axes = axesBetween(1, x.shape().size());
        axes[0] = 0;
        const auto trained = runScrambled(
            {"BatchNormalization", inputs, {{"epsilon", kEpsilon}, {"momentum", 0.75}, {"training_mode", 1}}, 15, 3});
        CHECK_THAT(trained[0], IsCloseTo(affine(standardize(x, axes, kEpsilon)), 1e-5));
        const auto blended = [&](size_t given, const Tensor& values) {
            const Tensor measured = foldAxes(values, axes, meanOf).reshaped(inputs[given].shape());
            return combineEach(inputs[given], measured,
                               [](double old, double fresh) { return 0.75 * old + 0.25 * fresh; });
        };
        const Tensor centered = subtract(x, foldAxes(x, axes, meanOf));
        CHECK_THAT(trained[1], IsCloseTo(blended(3, x), 1e-5));
        CHECK_THAT(trained[2], IsCloseTo(blended(4, multiply(centered, centered)), 1e-5));
    }
    const Tensor x = randomTensor({2, 3, 4});
    const Tensor each = randomTensor({3, 4}, DataType::Float32, 1, 2);
    CHECK_THAT(
        runOperator("BatchNormalization", {x, each, each, each, each}, {{"spatial", 0}, {"epsilon", kEpsilon}}, 7),
        IsCloseTo(add(multiply(divide(subtract(x, each), roots(each, kEpsilon)), each), each), 1e-5));
}

TEST_CASE("With float16 and float32 mixed, each output has the precision of the input that it follows",
          "[normalization]") {
    const bool dataIsHalf = GENERATE(false, true);
    const DataType data = dataIsHalf ? DataType::Float16 : DataType::Float32;
    const DataType other = dataIsHalf ? DataType::Float32 : DataType::Float16;
    const Tensor x = floats({2, 1}, {-2, 2}).convertedTo(data);
    const Tensor two = floats({1}, {2}).convertedTo(other);

    const Attributes training{{"training_mode", 1}, {"momentum", 0.5}, {"epsilon", 0.0}};
    const auto results = runNode({"BatchNormalization", {x, two, two, two, two}, training, 15, 3});
    CHECK_THAT(results[0], IsEqualTo(floats({2, 1}, {0, 4}).convertedTo(data)));
    CHECK_THAT(results[1], IsEqualTo(floats({1}, {1}).convertedTo(other)));
    CHECK_THAT(results[2], IsEqualTo(floats({1}, {3}).convertedTo(other)));
    CHECK_THAT(runOperator("RMSNormalization", {x, two}, {{"epsilon", 0.0}}, 23),
               IsEqualTo(floats({2, 1}, {-2, 2}).convertedTo(other)));
}

TEST_CASE("A subnormal norm counts as zero", "[normalization]") {
    CHECK_THAT(runOperator("LpNormalization", {floats({2}, {1e-42F, 0})}, {{"p", 1}}), IsEqualTo(floats({2}, {0, 0})));
}

TEST_CASE("LRN sums over a window of channels, which leans forwards when even", "[normalization]") {
    for (int round = 0; round < 20; ++round) {
        const Shape shape = randomShapeOfRank(3, 1500);
        const Tensor x = randomTensor(shape, randomChoice({DataType::Float32, DataType::Float64}), -3, 3);
        const int64_t size = randomInt(1, 6);
        const Tensor channels = counting({shape[1]});
        const Tensor window = combineEach(channels.reshaped({shape[1], 1}), channels, [&](double own, double other) {
            const auto distance = static_cast<int64_t>(other - own);
            return distance >= -((size - 1) / 2) && distance <= size / 2 ? 1.0 : 0.0;
        });
        const Tensor sums = einsum({"cd", "nds"}, "ncs", {window, multiply(x, x)});
        const auto scaled = [&](double value, double sum) {
            return value / std::pow(2 + 0.5 * sum / static_cast<double>(size), 0.75);
        };
        CAPTURE(x, size);
        CHECK_THAT(runScrambled({"LRN", {x}, {{"size", size}, {"alpha", 0.5}, {"bias", 2.0}}})[0],
                   IsCloseTo(combineEach(x, sums, scaled), 1e-6));
    }
}

TEST_CASE("Normalisations refuse parameters that don't fit", "[normalization]") {
    const Tensor x = randomTensor({2, 3, 4});
    const Tensor three = randomTensor({3});
    const Tensor four = randomTensor({4});
    CHECK_REFUSED(runOperator("Softmax", {x}, {{"axis", 3}}), InputError, "axis is 3");
    CHECK_REFUSED(runOperator("BatchNormalization", {x, three, three, four, three}), InputError, "input_mean is [4]",
                  "[3]");
    CHECK_REFUSED(runNode({"BatchNormalization", {x, three, three, three, three}, {}, 15, 3}), ModelError,
                  "training_mode is 0");
    CHECK_REFUSED(runOperator("InstanceNormalization", {x, four, four}), InputError, "scale is [4]");
    CHECK_REFUSED(runOperator("GroupNormalization", {x, three, three}, {{"num_groups", 2}}, 21), InputError,
                  "3 channels");
    CHECK_REFUSED(runOperator("LayerNormalization", {x, randomTensor({5, 1, 1, 1})}), InputError,
                  "Scale is [5, 1, 1, 1]");
    CHECK_REFUSED(runOperator("LpNormalization", {x}, {{"p", 3}}), ModelError, "p is 3");
    CHECK_REFUSED(runOperator("LRN", {x}, {{"size", 0}}), ModelError, "size is 0");
}

}  // namespace gyre::test
