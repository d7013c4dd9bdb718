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

using reference::foldAxes;
using reference::Group;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

double sumOf(const Group& group, double (*term)(double)) {
    double sum = 0;
    for (const double x : group) sum += term(x);
    return sum;
}

double square(double x) { return x * x; }

struct ReduceCase {
    std::string op;
    double (*fold)(const Group&);
    double low = -1;
};

const std::vector<ReduceCase> kReduceCases = {
    {"ReduceSum", reference::sumOf, 0},
    {"ReduceMean", reference::meanOf},
    {"ReduceMax", reference::largestOf},
    {"ReduceMin", [](const Group& x) { return *std::min_element(x.begin(), x.end()); }},
    {"ReduceL1", [](const Group& x) { return sumOf(x, std::fabs); }},
    {"ReduceSumSquare", [](const Group& x) { return sumOf(x, square); }},
    {"ReduceL2", [](const Group& x) { return std::sqrt(sumOf(x, square)); }},
    {"ReduceLogSum", [](const Group& x) { return std::log(reference::sumOf(x)); }, 0.5},
    {"ReduceLogSumExp", [](const Group& x) { return std::log(sumOf(x, std::exp)); }},
    {"ReduceProd", [](const Group& x) { return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies()); }},
};

Shape withoutAxes(const Shape& shape, const Ints& axes) {
    Shape rest;
    for (int64_t axis = 0; axis < static_cast<int64_t>(shape.size()); ++axis) {
        if (std::count(axes.begin(), axes.end(), axis) == 0) rest.push_back(shape[axis]);
    }
    return rest;
}

}  // namespace

TEST_CASE("Reductions match float64 over any axes, layouts and types", "[reduction]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 150; ++round) {
            const ReduceCase& test = kReduceCases[round % kReduceCases.size()];
            const bool isExactOnIntegers = round % kReduceCases.size() < 6;
            const DataType type = randomInt(0, 3) > 0                 ? DataType::Float32
                                  : isExactOnIntegers && randomFlag() ? DataType::Int32
                                                                      : DataType::Float64;
            const double range = type == DataType::Int32 ? 20 : 1;
            const Tensor x = randomTensor(randomShapeOfRank(randomInt(0, 5), 6000), type,
                                          std::floor(test.low * range * 2) / 2, range);
            Ints axes;
            for (size_t axis = 0; axis < x.shape().size(); ++axis) {
                if (randomFlag()) axes.push_back(static_cast<int64_t>(axis));
            }
            const int keeps = randomFlag() ? 1 : 0;
            CAPTURE(test.op, x, axes, keeps);
            Tensor expected = foldAxes(x, axes, test.fold);
            if (keeps == 0) expected = expected.reshaped(withoutAxes(x.shape(), axes));
            CHECK_THAT(
                runScrambled({test.op, {x, ints(axes)}, {{"keepdims", keeps}, {"noop_with_empty_axes", 1}}, 18})[0],
                IsCloseTo(type == DataType::Int32 ? expected.convertedTo(type) : expected, 3e-6));
        }
    });
}

TEST_CASE("Long reductions go by chunks and stay accurate", "[reduction]") {
    for (const Shape& shape : {Shape{2, 300001, 1}, Shape{2, 40001, 3}, Shape{1, 70, 2100}}) {
        const Tensor x = randomTensor(shape, DataType::Float32, 100, 101);
        CAPTURE(x);
        CHECK_THAT(runNode({.op = "ReduceMean", .inputs = {x}, .attributes = {{"axes", Ints{-2}}}, .threads = 2})[0],
                   IsCloseTo(foldAxes(x, {1}, reference::meanOf), 1e-6));
    }
}

TEST_CASE("Reductions know their identities, infinities and NaN", "[reduction]") {
    const auto ofNothing = [](const std::string& op, DataType type) {
        return runOperator(op, {Tensor(type, {0})}, {{"keepdims", 0}}, 20);
    };
    CHECK_THAT(ofNothing("ReduceMax", DataType::Float32), IsEqualTo(scalar(-kInfinity)));
    CHECK_THAT(ofNothing("ReduceMax", DataType::Int8), IsEqualTo(scalar<int8_t>(-128)));
    CHECK_THAT(ofNothing("ReduceMax", DataType::Bool), IsEqualTo(scalar(false)));
    CHECK_THAT(ofNothing("ReduceMin", DataType::Bool), IsEqualTo(scalar(true)));
    CHECK_THAT(ofNothing("ReduceProd", DataType::Int64), IsEqualTo(scalar<int64_t>(1)));
    CHECK_THAT(ofNothing("ReduceMean", DataType::Int32), IsEqualTo(scalar<int32_t>(0)));
    CHECK_THAT(runOperator("ReduceLogSumExp", {floats({3, 2}, {-kInfinity, -kInfinity, 1000, 1000, kInfinity, 0})},
                           {{"axes", Ints{1}}}),
               IsCloseTo(floats({3, 1}, {-kInfinity, 1000 + std::log(2.F), kInfinity}), 1e-7));
    forEachSimdTarget([] {
        for (const int64_t place : {0, 17, 99}) {
            Tensor x = randomTensor({100});
            x.data<float>()[place] = kNaN;
            CHECK_THAT(runOperator("ReduceMax", {x}), IsEqualTo(floats({1}, {kNaN})));
            CHECK_THAT(runOperator("ReduceMin", {x}), IsEqualTo(floats({1}, {kNaN})));
            CHECK_THAT(runOperator("ArgMin", {x}), IsEqualTo(ints({place})));
        }
    });
}

TEST_CASE("Global pooling reduces the spatial axes", "[reduction]") {
    for (int round = 0; round < 10; ++round) {
        const Tensor x = randomTensor(randomShapeOfRank(4, 8000));
        CAPTURE(x);
        CHECK_THAT(runScrambled({"GlobalAveragePool", {x}})[0],
                   IsCloseTo(foldAxes(x, {2, 3}, reference::meanOf), 1e-6));
        CHECK_THAT(runScrambled({"GlobalMaxPool", {x}})[0], IsEqualTo(foldAxes(x, {2, 3}, reference::largestOf)));
        const auto norm = [](const Group& group) {
            return std::cbrt(sumOf(group, [](double v) { return std::abs(v * v * v); }));
        };
        CHECK_THAT(runScrambled({"GlobalLpPool", {x}, {{"p", 3}}})[0], IsCloseTo(foldAxes(x, {2, 3}, norm), 1e-6));
    }
}

TEST_CASE("ArgMax, TopK and CumSum follow any axis, and settle ties by position", "[reduction]") {
    for (int round = 0; round < 40; ++round) {
        const DataType type = randomChoice({DataType::Float32, DataType::Int32, DataType::Int64, DataType::Float64});
        const Tensor x =
            randomTensor(randomShapeOfRank(randomInt(1, 4), 2000), DataType::Int32, -9, 9).convertedTo(type);
        const int64_t axis = randomInt(0, static_cast<int64_t>(x.shape().size()) - 1);
        const int64_t size = x.shape()[axis];
        const int flag = randomFlag() ? 1 : 0;
        CAPTURE(x, axis, flag);
        const Tensor positions = foldAxes(x, {axis}, [&](const Group& line) {
            return static_cast<double>(flag == 0 ? std::max_element(line.begin(), line.end()) - line.begin()
                                                 : line.rend() - std::max_element(line.rbegin(), line.rend()) - 1);
        });
        CHECK_THAT(runScrambled({"ArgMax", {x}, {{"axis", axis}, {"select_last_index", flag}}})[0],
                   IsEqualTo(positions.convertedTo(DataType::Int64)));

        // One place along the axis is checked, and it varies.
        const int64_t count = randomFlag() ? std::min<int64_t>(size, 2) : randomInt(1, size);
        const int64_t place = randomInt(0, count - 1);
        const auto atPlace = [&](const Tensor& result) {
            return foldAxes(result, {axis}, [&](const Group& line) { return line[place]; });
        };
        const auto ranked = [&](const Group& line) {
            Ints order(line.size());
            std::iota(order.begin(), order.end(), 0);
            std::stable_sort(order.begin(), order.end(),
                             [&](int64_t a, int64_t b) { return flag == 1 ? line[a] > line[b] : line[a] < line[b]; });
            return order[place];
        };
        const auto top = runScrambled({"TopK", {x, ints({count})}, {{"axis", axis}, {"largest", flag}}, 17, 2});
        CHECK_THAT(atPlace(top[0]),
                   IsEqualTo(foldAxes(x, {axis}, [&](const Group& line) { return line[ranked(line)]; })));
        CHECK_THAT(
            atPlace(top[1]),
            IsEqualTo(foldAxes(x, {axis}, [&](const Group& line) { return static_cast<double>(ranked(line)); })));

        const int exclusive = randomFlag() ? 1 : 0;
        const Tensor sums =
            runScrambled({"CumSum", {x, scalar(axis)}, {{"reverse", flag}, {"exclusive", exclusive}}})[0];
        CHECK_THAT(atPlace(sums), IsEqualTo(foldAxes(x, {axis}, [&](const Group& line) {
                       return flag == 1 ? std::accumulate(line.begin() + place + exclusive, line.end(), 0.0)
                                        : std::accumulate(line.begin(), line.begin() + place + 1 - exclusive, 0.0);
                   })));
    }
    CHECK_THAT(runNode({"TopK", {floats({4}, {1, kNaN, -kInfinity, 2})}, {{"k", 3}}, 9, 2})[1],
               IsEqualTo(ints({1, 3, 0})));
    CHECK_THAT(runOperator("CumProd", {ints({2, -3, 4}), ints({0})}, {{"exclusive", 1}}, 26),
               IsEqualTo(ints({1, 2, -6})));
}

TEST_CASE("ArgMin of float32 finds the first of equals on each SIMD target", "[reduction]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 20; ++round) {
            const Tensor x =
                randomTensor(randomShapeOfRank(3, 20000), DataType::Int32, 1, 30).convertedTo(DataType::Float32);
            const int64_t axis = randomInt(0, 2);
            const auto first = [](const Group& line) {
                return static_cast<double>(std::min_element(line.begin(), line.end()) - line.begin());
            };
            CAPTURE(x, axis);
            CHECK_THAT(runScrambled({"ArgMin", {x}, {{"axis", axis}}})[0],
                       IsEqualTo(foldAxes(x, {axis}, first).convertedTo(DataType::Int64)));
        }
    });
}

TEST_CASE("Hardmax spans the later axes before opset 13", "[reduction]") {
    const Tensor x = floats({1, 2, 2}, {1, 5, 5, 2});
    CHECK_THAT(runOperator("Hardmax", {x}, {}, 11), IsEqualTo(floats({1, 2, 2}, {0, 1, 0, 0})));
    CHECK_THAT(runOperator("Hardmax", {x}, {{"axis", 1}}, 13), IsEqualTo(floats({1, 2, 2}, {0, 1, 1, 0})));
}

TEST_CASE("Einsum matches the sum over all indices for random equations", "[reduction][einsum]") {
    for (int round = 0; round < 300; ++round) {
        const DataType type = randomChoice({DataType::Float32, DataType::Float32, DataType::Float64, DataType::Int32});
        const Shape sizes = round % 3 == 0 ? Shape{3, 9, 17, 10, 2} : randomShapeOfRank(5, 8000);
        std::vector<std::string> terms(randomInt(1, 3));
        std::vector<Tensor> inputs;
        std::string equation;
        for (std::string& term : terms) {
            Shape shape;
            const char broadcast = static_cast<char>('a' + randomInt(0, 15));
            for (int64_t axis = randomInt(0, 4); axis > 0 && shape.total() < 300; --axis) {
                term += static_cast<char>('a' + randomInt(0, 4));
                shape.push_back(term.back() == broadcast ? 1 : sizes[term.back() - 'a']);
            }
            inputs.push_back(randomTensor(shape, type, type == DataType::Int32 ? -3 : 0, 2));
            equation += (inputs.size() > 1 ? ", " : "") + term;
        }
        std::string output;
        for (const char letter : std::string("abcde")) {
            if (equation.find(letter) != std::string::npos && randomInt(0, 2) > 0)
                output.insert(randomInt(0, std::ssize(output)), 1, letter);
        }
        equation += "->" + output;
        CAPTURE(equation, inputs);
        const Tensor expected = reference::einsum(terms, output, inputs);
        CHECK_THAT(
            runScrambled(
                {.op = "Einsum", .inputs = inputs, .attributes = {{"equation", equation}}, .constantsFrom = 2})[0],
            IsCloseTo(type == DataType::Int32 ? expected.convertedTo(type) : expected, 1e-5));
    }
}

TEST_CASE("Einsum broadcasts an ellipsis, infers its output, and sums nothing to 0", "[reduction][einsum]") {
    for (const DataType type : {DataType::Float32, DataType::Float64, DataType::Int16}) {
        const std::vector inputs{randomTensor({2, 3, 9, 20}, type, -3, 3), randomTensor({3, 20, 17}, type, -3, 3)};
        CHECK_THAT(runScrambled({"Einsum", inputs, {{"equation", "...kj,...ji"}}})[0],
                   IsCloseTo(reference::einsum({"abkj", "bji"}, "abik", inputs).convertedTo(type), 1e-5));
    }
    CHECK_THAT(runOperator("Einsum", {randomTensor({2, 0}), randomTensor({0})}, {{"equation", "ij,j"}}),
               IsEqualTo(floats({2}, {0, 0})));
}

TEST_CASE("Det pivots, and takes batches and singular matrices", "[reduction]") {
    const Tensor x = floats({2, 3, 3}, {0, 2, 1, 3, 0, 4, 5, 6, 0, 1, 2, 3, 2, 4, 6, 0, 0, 1});
    CHECK_THAT(runOperator("Det", {x}), IsCloseTo(floats({2}, {58, 0}), 1e-6));
    CHECK_THAT(runOperator("Det", {randomTensor({0, 0})}), IsEqualTo(scalar(1.F)));
}

TEST_CASE("Reductions refuse axes, counts and equations that don't fit", "[reduction]") {
    const Tensor x = randomTensor({2, 3});
    const auto einsum = [&](const std::string& equation) {
        return runOperator("Einsum", {x}, {{"equation", equation}});
    };
    CHECK_REFUSED(runOperator("ReduceSum", {x, ints({2})}), InputError, "axes is 2", "rank 2");
    CHECK_REFUSED(runOperator("ReduceMean", {x}, {{"axes", Ints{0}}}, 18), UnsupportedError,
                  "unknown attribute 'axes'");
    CHECK_REFUSED(runOperator("ArgMax", {randomTensor({0, 2})}), InputError, "at least one element");
    CHECK_REFUSED(runNode({"TopK", {x, ints({4})}, {}, 17, 2}), InputError, "K is 4, expected 0 to 3");
    CHECK_REFUSED(runOperator("Det", {x}), InputError, "square");
    CHECK_REFUSED(einsum("ii"), InputError, "axis 1");
    CHECK_REFUSED(einsum("ijk"), InputError, "rank 3");
    CHECK_REFUSED(einsum("ij->k"), ModelError, "'k'");
    CHECK_REFUSED(einsum("i..j"), ModelError, "'i..j'");
    CHECK_REFUSED(einsum("ij,jk"), ModelError, "2 terms");
}

TEST_CASE("Reducing integers needs no widened copy of the input or of the output", "[reduction]") {
    const std::string op = GENERATE("ReduceMax", "ReduceMean");
    const Ints axes = GENERATE(Ints{0}, Ints{2}, Ints{0, 1}, Ints{0, 1, 2});
    CAPTURE(op, axes);
    const Tensor x = randomTensor({150, 700, 3}, DataType::UInt8, 0, 255);
    ModelBuilder model;
    model.output(model.node(op, {model.input("x", DataType::UInt8)}, {{"axes", axes}, {"keepdims", 0}}));
    Net net = model.load();
    const Tensor expected = foldAxes(x, axes, op == "ReduceMax" ? reference::largestOf : reference::meanOf);
    CHECK_THAT(run(net, {x})[0],
               IsEqualTo(expected.reshaped(withoutAxes(x.shape(), axes)).convertedTo(DataType::UInt8)));
    CHECK(net.arenaBytes() < x.byteSize() / 2);
}

}  // namespace gyre::test
