#include "reference/arithmetic.hpp"
#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <gyre/net.hpp>

#include <cmath>
#include <limits>
#include <numbers>

namespace gyre::test {
namespace {

using reference::combineEach;
using reference::mapEach;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

template <typename T>
Tensor listOf(const std::vector<T>& values) {
    return Tensor({std::ssize(values)}, values);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double gelu(double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }
double tanhGelu(double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

struct UnaryCase {
    std::string op;
    double (*function)(double);
    Attributes attributes{};
};

const std::vector<UnaryCase>& unaryCases() {
    static const std::vector<UnaryCase> cases = {
        {"Abs", std::fabs},
        {"Floor", std::floor},
        {"Ceil", std::ceil},
        {"Round", std::nearbyint},
        {"Sqrt", std::sqrt},
        {"Exp", std::exp},
        {"Log", std::log},
        {"Erf", std::erf},
        {"Sin", std::sin},
        {"Cos", std::cos},
        {"Tan", std::tan},
        {"Asin", std::asin},
        {"Acos", std::acos},
        {"Atan", std::atan},
        {"Sinh", std::sinh},
        {"Cosh", std::cosh},
        {"Tanh", std::tanh},
        {"Asinh", std::asinh},
        {"Acosh", std::acosh},
        {"Atanh", std::atanh},
        {"Sigmoid", sigmoid},
        {"Gelu", gelu},
        {"Gelu", tanhGelu, {{"approximate", "tanh"}}},
        {"com.microsoft::Gelu", gelu},
        {"com.microsoft::FastGelu", tanhGelu},
        {"com.microsoft::QuickGelu", [](double x) { return x * sigmoid(1.702F * x); }},
        {"Neg", [](double x) { return -x; }},
        {"Sign", [](double x) { return x == 0 ? 0 : std::copysign(1, x); }},
        {"Reciprocal", [](double x) { return 1 / x; }},
        {"Relu", [](double x) { return std::max(x, 0.0); }},
        {"LeakyRelu", [](double x) { return x < 0 ? x / 4 : x; }, {{"alpha", 0.25}}},
        {"ThresholdedRelu", [](double x) { return x > 1 ? x : 0; }},
        {"Elu", [](double x) { return x < 0 ? 2 * std::expm1(x) : x; }, {{"alpha", 2.0}}},
        {"Selu", [](double x) { return 3 * (x < 0 ? 2 * std::expm1(x) : x); }, {{"alpha", 2.0}, {"gamma", 3.0}}},
        {"Celu", [](double x) { return x < 0 ? 2 * std::expm1(x / 2) : x; }, {{"alpha", 2.0}}},
        {"Shrink", [](double x) { return std::abs(x) > 0.5 ? x - std::copysign(2, x) : 0; }, {{"bias", 2.0}}},
        {"HardSigmoid", [](double x) { return std::clamp(0.2F * x + 0.5, 0.0, 1.0); }},
        {"HardSwish", [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
        {"Swish", [](double x) { return x * sigmoid(2 * x); }, {{"alpha", 2.0}}},
        {"Mish", [](double x) { return x * std::tanh(std::log1p(std::exp(x))); }},
        {"Softplus", [](double x) { return std::log1p(std::exp(x)); }},
        {"Softsign", [](double x) { return x / (1 + std::abs(x)); }},
    };
    return cases;
}

struct BinaryCase {
    std::string op;
    double (*function)(double, double);
    bool compares = false;
};

/// The first six keep moderate values moderate.
const std::vector<BinaryCase>& binaryCases() {
    static const std::vector<BinaryCase> cases = {
        {"Add", [](double x, double y) { return x + y; }},
        {"Sub", [](double x, double y) { return x - y; }},
        {"Mul", [](double x, double y) { return x * y; }},
        {"Sum", [](double x, double y) { return x + y; }},
        {"Max", std::fmax},
        {"Min", std::fmin},
        {"Div", [](double x, double y) { return x / y; }},
        {"Mean", [](double x, double y) { return (x + y) / 2; }},
        {"Pow", std::pow},
        {"Equal", [](double x, double y) -> double { return x == y; }, true},
        {"Less", [](double x, double y) -> double { return x < y; }, true},
        {"Greater", [](double x, double y) -> double { return x > y; }, true},
        {"LessOrEqual", [](double x, double y) -> double { return x <= y; }, true},
        {"GreaterOrEqual", [](double x, double y) -> double { return x >= y; }, true},
    };
    return cases;
}

Shape anyShape() { return randomShapeOfRank(randomInt(0, 5), randomChoice<int64_t>({40, 3000, 9000})); }

}  // namespace

TEST_CASE("Functions of one tensor match float64 in any layout", "[elementwise]") {
    forEachSimdTarget([] {
        for (const UnaryCase& test : unaryCases()) {
            for (const DataType type : {DataType::Float32, DataType::Float64}) {
                const double range = randomChoice({1.0, 8.0, 40.0});
                const Tensor x = randomTensor(randomShapeOfRank(3, 3000), type, -range, range);
                CAPTURE(test.op, x);
                CHECK_THAT(runScrambled({test.op, {x}, test.attributes, 24})[0],
                           IsCloseTo(mapEach(x, test.function), type == DataType::Float32 ? 2e-6 : 1e-12));
            }
        }
    });
}

TEST_CASE("Functions of one tensor keep NaN, and take rank 0 and empty tensors", "[elementwise]") {
    for (const UnaryCase& test : unaryCases()) {
        CAPTURE(test.op);
        if (test.op != "Shrink")
            CHECK_THAT(runOperator(test.op, {scalar(kNaN)}, test.attributes, 24), IsEqualTo(scalar(kNaN)));
        CHECK(runOperator(test.op, {randomTensor({3, 0})}, test.attributes, 24).shape() == Shape{3, 0});
    }
}

TEST_CASE("Rounding is exact at halves and for large values", "[elementwise]") {
    forEachSimdTarget([] {
        const Tensor x =
            listOf<float>({0.49999997F, 0.5F, 1.5F, -2.5F, -0.3F, 8388607.5F, 3e9F, -1e30F, 1e-40F, kInfinity});
        for (const UnaryCase& test : {UnaryCase{"Round", std::nearbyint}, {"Floor", std::floor}, {"Ceil", std::ceil}}) {
            CHECK_THAT(runOperator(test.op, {x}), IsEqualTo(mapEach(x, test.function)));
        }
    });
}

TEST_CASE("Powers and angles beyond the vector functions' range are still right", "[elementwise]") {
    forEachSimdTarget([] {
        const Floats values{0, 0.3F, 1, -1, -2, 3, 25, 900, 29000, -1e5F, 1e30F, 1e-40F, kInfinity, -kInfinity, kNaN};
        const Tensor all = listOf(values);
        for (const float value : values) {
            const Tensor x = scalar(value);
            CAPTURE(value);
            CHECK_THAT(runOperator("Pow", {x, all}),
                       IsCloseTo(combineEach(x, all, [](double a, double b) { return std::pow(a, b); })
                                     .convertedTo(DataType::Float32),
                                 1e-6));
            for (const UnaryCase& test : {UnaryCase{"Sin", std::sin}, {"Cos", std::cos}, {"Atan", std::atan}}) {
                CHECK_THAT(runOperator(test.op, {x}), IsCloseTo(mapEach(x, test.function), 1e-6));
            }
        }
    });
}

TEST_CASE("Pow follows IEEE 754 at zeros and infinities, whichever shortcut it takes", "[elementwise]") {
    forEachSimdTarget([] {
        for (const float base : {0.F, -0.F, kInfinity, -kInfinity, kNaN, 1.F, -1.F}) {
            for (const float exponent : {0.F, 0.5F, -0.5F, 1.F, -1.F, 2.F, -2.F, 3.F, 5.F, 2.5F, kInfinity, kNaN}) {
                for (const DataType type : {DataType::Float32, DataType::Float64}) {
                    for (const size_t constantsFrom : {1, 2}) {
                        const Tensor x = listOf(Floats(32, base)).convertedTo(type);
                        const Tensor y = runNode({.op = "Pow",
                                                  .inputs = {x, scalar(exponent).convertedTo(type)},
                                                  .constantsFrom = constantsFrom})[0];
                        const float got = y.convertedTo(DataType::Float32).data<float>()[0];
                        const float want = std::pow(base, exponent);
                        CAPTURE(base, exponent, x, constantsFrom, got, want);
                        CHECK((std::isnan(want) ? std::isnan(got)
                                                : got == want && std::signbit(got) == std::signbit(want)));
                    }
                }
            }
        }
    });
}

TEST_CASE("Functions of two tensors broadcast in any layouts", "[elementwise]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 120; ++round) {
            const BinaryCase& test = binaryCases()[round % binaryCases().size()];
            const DataType type = randomInt(0, 3) == 0 ? DataType::Float64 : DataType::Float32;
            const Shape shape = anyShape();
            const Tensor x = randomTensor(randomBroadcastSource(shape), type, -2, 2);
            const Tensor y = randomTensor(randomBroadcastSource(shape), type, -2, 2);
            CAPTURE(test.op, x, y);
            const Tensor expected = combineEach(x, y, test.function);
            CHECK_THAT(
                runScrambled({.op = test.op, .inputs = {x, y}, .constantsFrom = randomChoice<size_t>({1, 2})})[0],
                IsCloseTo(test.compares ? expected.convertedTo(DataType::Bool) : expected, 1e-6));
        }
    });
}

TEST_CASE("Integers of every width are computed exactly", "[elementwise]") {
    using enum DataType;
    for (const DataType type : {Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64}) {
        for (const BinaryCase& test : binaryCases()) {
            if (test.op == "Sum" || test.op == "Mean" || test.op == "Pow") continue;
            const Shape shape = anyShape();
            const Tensor x = randomTensor(randomBroadcastSource(shape), type, 6, 20);
            const Tensor y = randomTensor(randomBroadcastSource(shape), type, 1, 6);
            CAPTURE(test.op, x, y);
            CHECK_THAT(runScrambled({.op = test.op, .inputs = {x, y}, .constantsFrom = 2})[0],
                       IsEqualTo(combineEach(x, y, test.function).convertedTo(test.compares ? Bool : type)));
        }
    }
}

TEST_CASE("Integers wrap around, and never trap", "[elementwise]") {
    constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
    constexpr uint64_t kLargest = std::numeric_limits<uint64_t>::max();
    const auto result = [](const std::string& op, const std::vector<Tensor>& inputs,
                           const Attributes& attributes = {}) { return runOperator(op, inputs, attributes, 18); };
    using Longs = std::vector<int64_t>;
    CHECK(result("Div", {ints({kLowest, -7, 7}), ints({-1, 2, -2})}).toVector<int64_t>() == Longs{kLowest, -3, -3});
    CHECK(result("Mod", {ints({kLowest, -7, 7}), ints({-1, 3, -3})}).toVector<int64_t>() == Longs{0, 2, -2});
    CHECK(result("Mod", {ints({-7, 7}), ints({3, -3})}, {{"fmod", 1}}).toVector<int64_t>() == Longs{-1, 1});
    CHECK(result("Abs", {ints({kLowest, -3})}).toVector<int64_t>() == Longs{kLowest, 3});
    CHECK(result("Pow", {ints({3, 2, -1, 1}), ints({39, -1, -3, -9})}).toVector<int64_t>() ==
          Longs{4052555153018976267, 0, -1, 1});
    CHECK(result("Add", {scalar<int8_t>(127), scalar<int8_t>(1)}).toVector<int8_t>()[0] == -128);
    CHECK(result("Div", {scalar(kLargest), scalar<uint64_t>(2)}).toVector<uint64_t>()[0] == kLargest / 2);
    CHECK(result("Greater", {scalar(kLargest), scalar(kLargest - 1)}).toVector<bool>()[0]);
    CHECK(result("BitShift", {listOf<uint8_t>({129, 1, 1}), listOf<uint8_t>({1, 8, 200})}, {{"direction", "LEFT"}})
              .toVector<uint8_t>() == std::vector<uint8_t>{2, 0, 0});
    CHECK(result("BitwiseNot", {scalar<uint16_t>(1)}).toVector<uint16_t>()[0] == 0xFFFE);
    CHECK(result("Relu", {ints({-5, kLowest + 1, -(kLowest + 1)})}).toVector<int64_t>() == Longs{0, 0, -(kLowest + 1)});
    CHECK_REFUSED(result("Div", {ints({1}), ints({0})}), InputError, "divided by zero");
    CHECK_REFUSED(result("Mod", {ints({1}), ints({0})}), InputError, "divided by zero");
}

TEST_CASE("Max, Min and Clip keep NaN on either side", "[elementwise]") {
    forEachSimdTarget([] {
        for (const std::string op : {"Max", "Min"}) {
            CHECK_THAT(runOperator(op, {listOf<float>({kNaN, 1}), listOf<float>({1, kNaN})}),
                       IsEqualTo(listOf<float>({kNaN, kNaN})));
        }
        const Tensor x = listOf<float>({-kInfinity, 0.5F, kNaN, 9});
        for (const size_t constantsFrom : {1, 3}) {
            const auto clip = [&](const Tensor& low, const Tensor& high) {
                return runNode({.op = "Clip", .inputs = {x, low, high}, .constantsFrom = constantsFrom})[0];
            };
            CHECK_THAT(clip(scalar(0.F), scalar(1.F)), IsEqualTo(listOf<float>({0, 0.5F, kNaN, 1})));
            CHECK_THAT(clip({}, scalar(1.F)), IsEqualTo(listOf<float>({-kInfinity, 0.5F, kNaN, 1})));
            CHECK_THAT(clip(scalar(2.F), scalar(1.F)), IsEqualTo(listOf<float>({1, 1, kNaN, 1})));
        }
        CHECK_THAT(runOperator("Clip", {scalar(3.F), {}, listOf<float>({1})}), IsEqualTo(scalar(1.F)));
        CHECK_THAT(runOperator("Clip", {listOf<float>({-3, 3})}, {{"max", 1.0}}, 7), IsEqualTo(listOf<float>({-3, 1})));
    });
}

TEST_CASE("A constant exponent or slope gives what a computed one does", "[elementwise]") {
    const Tensor x = randomTensor({3, 37}, DataType::Float32, -4, 4);
    for (const float value : {1.F, 2.F, 3.F, 0.5F, -0.5F, -1.F, 2.5F}) {
        CAPTURE(value);
        CHECK_THAT(
            runOperator("Pow", {x, floats({1, 1, 1}, {value})}),
            IsCloseTo(mapEach(x.reshaped({1, 3, 37}), [&](double base) { return std::pow(base, value); }), 1e-6));
        CHECK_THAT(runOperator("PRelu", {x, scalar(value)}),
                   IsCloseTo(mapEach(x, [&](double v) { return v < 0 ? v * value : v; }), 1e-6));
    }
    const Tensor slope = randomTensor({3, 1});
    CHECK_THAT(runOperator("PRelu", {x, slope}),
               IsCloseTo(combineEach(x, slope, [](double v, double s) { return v < 0 ? v * s : v; }), 1e-6));
}

TEST_CASE("Where and Cast take any layouts and types", "[elementwise]") {
    using enum DataType;
    for (int round = 0; round < 40; ++round) {
        const DataType type = randomChoice({Float32, Float16, Int64, UInt8, Bool});
        const Shape shape = anyShape();
        const Tensor condition = randomTensor(randomBroadcastSource(shape), Bool, 0, 1);
        const Tensor x = randomTensor(randomBroadcastSource(shape), type, 0, type == Bool ? 1 : 100);
        const Tensor y = randomTensor(randomBroadcastSource(shape), type, 0, type == Bool ? 1 : 100);
        CAPTURE(condition, x, y);
        const Tensor expected =
            reference::add(reference::multiply(condition, x),
                           combineEach(condition, y, [](double c, double v) { return (1 - c) * v; }));
        CHECK_THAT(runScrambled({.op = "Where", .inputs = {condition, x, y}, .constantsFrom = 3})[0],
                   IsEqualTo(expected.convertedTo(type)));
        const DataType to = randomChoice({Float32, Float16, Float64, Int32, Bool});
        CHECK_THAT(runScrambled({"Cast", {x}, {{"to", static_cast<int>(to)}}})[0], IsEqualTo(x.convertedTo(to)));
        CHECK_THAT(runScrambled({.op = "CastLike", .inputs = {x, Tensor(to, {0})}, .constantsFrom = 2})[0],
                   IsEqualTo(x.convertedTo(to)));
    }
    CHECK(runOperator("BitCast", {scalar(1.F)}, {{"to", 6}}, 26).toVector<int32_t>()[0] == 0x3F800000);
}

TEST_CASE("A comparison and the Where that it steers are one step", "[elementwise][fusion]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 10; ++round) {
            const Shape shape = randomShapeOfRank(randomInt(1, 4), 3000);
            const DataType type = randomChoice({DataType::Float32, DataType::Int64});
            const Tensor x = randomTensor(shape, type, -9, 9);
            const Tensor limit = randomTensor(randomBroadcastSource(shape), type, -9, 9);
            const Tensor other = randomTensor(randomBroadcastSource(shape), type, -9, 9);
            const bool keepsX = randomFlag();
            CAPTURE(x, limit, other, keepsX);
            ModelBuilder model;
            std::vector<Tensor> feeds;
            // Computed, so that the step may overwrite it.
            const std::string value = model.node("Abs", {scrambledInput(model, x, feeds)});
            const std::string bound = scrambledInput(model, limit, feeds);
            const std::string mask = model.node("Greater", {value, bound});
            model.output(model.node("Where", {mask, keepsX ? value : bound, scrambledInput(model, other, feeds)}));
            Net net = model.load();
            const Tensor sizes = mapEach(x, [](double v) { return std::abs(v); });
            const Tensor passes = combineEach(sizes, limit, [](double v, double l) { return v > l ? 1.0 : 0.0; });
            const Tensor expected =
                reference::add(reference::multiply(passes, keepsX ? sizes : limit),
                               combineEach(passes, other, [](double c, double v) { return (1 - c) * v; }));
            CHECK_THAT(run(net, feeds)[0], IsEqualTo(expected.convertedTo(type)));
            CHECK(std::ranges::count(net.profile(), "Greater+Where", &LayerProfile::type) == 1);
        }
    });
}

TEST_CASE("A run of float32 nodes is one step, and gives what its nodes do", "[elementwise][fusion]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 30; ++round) {
            ModelBuilder model;
            std::vector<Tensor> feeds;
            const Shape shape = randomShapeOfRank(randomInt(1, 4), round % 10 == 0 ? 60000 : 5000);
            const Tensor x = randomTensor(shape);
            const std::string start = model.node("Neg", {scrambledInput(model, x, feeds)});
            const Tensor negated = mapEach(x, std::negate());
            // The first value is read again later, so it must outlive the in-place writes.
            std::string value = model.node("Tanh", {start});
            Tensor expected = mapEach(negated, [](double v) { return std::tanh(v); });
            for (int64_t step = randomInt(1, 6); step > 0; --step) {
                const BinaryCase& test = binaryCases()[randomInt(0, 5)];
                const int64_t source = randomInt(0, 2);
                const Tensor other = source == 0 ? negated : randomTensor(randomBroadcastSource(shape));
                const std::string name = source == 0   ? start
                                         : source == 1 ? model.constant(other)
                                                       : scrambledInput(model, other, feeds);
                const bool swapped = randomFlag();
                value = model.node(test.op, swapped ? Names{name, value} : Names{value, name});
                expected =
                    swapped ? combineEach(other, expected, test.function) : combineEach(expected, other, test.function);
                if (randomFlag()) continue;
                value = model.node("Clip", {value, "", model.constant(scalar(0.5F))});
                expected = mapEach(expected, [](double v) { return std::min(v, 0.5); });
            }
            model.output(value);
            CAPTURE(round, shape);
            Net net = model.load();
            net.setNumThreads(2);
            CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, 1e-5));
            const std::vector<LayerProfile> steps = net.profile();
            CHECK(std::count_if(steps.begin(), steps.end(),
                                [](const LayerProfile& step) { return step.type != "Convert"; }) <= 2);
            net.enableFusion(false);
            CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, 1e-5));
        }
    });
}

TEST_CASE("A sum of a tensor and its own transpose isn't computed in place", "[elementwise]") {
    ModelBuilder model;
    const std::string x = model.node("Neg", {model.input("x")});
    model.output(model.node("ReduceMax", {model.node("Sub", {x, model.node("Transpose", {x})})}, {{"axes", Ints{0}}}));
    const Tensor input = randomTensor({70, 70});
    const Tensor difference = reference::subtract(reference::einsum({"ij"}, "ji", {input}), input);
    CHECK_THAT(model.run({input})[0], IsCloseTo(reference::foldAxes(difference, {0}, reference::largestOf), 1e-6));
}

TEST_CASE("Random operators follow their distributions, repeat by seed, and move on between runs", "[elementwise]") {
    const auto meanOf = [](const Tensor& x) {
        return reference::meanOf(x.convertedTo(DataType::Float64).toVector<double>());
    };
    ModelBuilder model;
    model.output(
        model.node("RandomNormal", {}, {{"shape", Ints{100, 100}}, {"mean", 3.0}, {"scale", 2.0}, {"seed", 1.0}}));
    Net net = model.load();
    const Tensor normal = run(net, {})[0];
    CHECK(meanOf(normal) == Approx(3).margin(0.1));
    CHECK(meanOf(mapEach(normal, [](double x) { return (x - 3) * (x - 3); })) == Approx(4).margin(0.3));
    CHECK_THAT(model.run({})[0], IsEqualTo(normal));
    CHECK(run(net, {})[0].toVector<float>() != normal.toVector<float>());

    const Tensor quarter = floats({10000}, Floats(10000, 0.25F));
    CHECK(meanOf(runOperator("RandomUniformLike", {quarter}, {{"low", 2.0}, {"high", 4.0}, {"seed", 2.0}})) ==
          Approx(3).margin(0.05));
    CHECK(meanOf(runOperator("Bernoulli", {quarter}, {{"dtype", 9}, {"seed", 3.0}})) == Approx(0.25).margin(0.03));
    const Tensor logits = floats({1, 3}, {1000, -kInfinity, 1000 + std::log(3.F)});
    CHECK(meanOf(runOperator("Multinomial", {logits}, {{"sample_size", 10000}, {"seed", 4.0}})) ==
          Approx(1.5).margin(0.05));

    const auto dropped = runNode({"Dropout", {quarter, scalar(0.75F), scalar(true)}, {{"seed", 5}}, 13, 2});
    CHECK(meanOf(dropped[1]) == Approx(0.25).margin(0.03));
    CHECK_THAT(dropped[0], IsEqualTo(dropped[1].convertedTo(DataType::Float32)));
}

TEST_CASE("Dropout passes its input on in inference, with a mask of its opset's type", "[elementwise]") {
    const Tensor x = randomTensor({2});
    CHECK_THAT(runOperator("Dropout", {x, scalar(0.9F)}), IsEqualTo(x));
    CHECK_THAT(runNode({"Dropout", {x}, {{"ratio", 0.5}}, 7, 2})[1], IsEqualTo(listOf<float>({1, 1})));
    CHECK_THAT(runNode({"Dropout", {x}, {}, 10, 2})[1], IsEqualTo(listOf<bool>({true, true})));
}

TEST_CASE("Elementwise operators refuse what their specification forbids", "[elementwise]") {
    const Tensor x = randomTensor({2, 3});
    CHECK_REFUSED(runOperator("Add", {x, randomTensor({2})}), InputError, "[2, 3] and [2] don't broadcast");
    CHECK_REFUSED(runOperator("Add", {x, ints({1})}), ModelError, "B is int64, expected float32");
    CHECK_REFUSED(runOperator("Sqrt", {ints({1})}), ModelError, "int64");
    CHECK_REFUSED(runOperator("Mod", {x, x}), ModelError, "fmod is 0");
    CHECK_REFUSED(runOperator("PRelu", {x, randomTensor({4, 2, 3})}), InputError, "slope is [4, 2, 3]");
    CHECK_REFUSED(runOperator("Clip", {x, randomTensor({3})}), InputError, "min is [3]", "scalar");
    CHECK_REFUSED(runOperator("Gelu", {x}, {{"approximate", "fast"}}, 20), ModelError, "'fast'");
    CHECK_REFUSED(runOperator("BitShift", {scalar<uint8_t>(1), scalar<uint8_t>(1)}), ModelError,
                  "direction is missing");
    CHECK_REFUSED(runOperator("Cast", {x}, {{"to", 8}}), UnsupportedError, "string");
    CHECK_REFUSED(runOperator("BitCast", {x}, {{"to", 7}}, 26), ModelError, "as wide as int64");
    CHECK_REFUSED(runOperator("Dropout", {x, scalar(1.F), scalar(true)}), InputError, "ratio is 1");
}

}  // namespace gyre::test
