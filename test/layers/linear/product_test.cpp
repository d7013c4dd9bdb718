#include "reference/convolution.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <gyre/net.hpp>

#include <numeric>
#include <set>

using namespace gyre;
using namespace gyre::test;

namespace {

constexpr double kTolerance = 2e-5;

Tensor transposed(const Tensor& matrix) { return reference::permuted(matrix, {1, 0}); }

/// Gives the model an input that it sees as `value`, but which lies in memory in a random order of its axes.
std::string shuffledInput(ModelBuilder& model, const std::string& name, const Tensor& value,
                          std::vector<Tensor>& feeds) {
    Ints order(value.shape().size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[randomInt(0, std::ssize(order) - 1)], order[randomInt(0, std::ssize(order) - 1)]);
    feeds.push_back(reference::permuted(value, order));
    return model.node("Transpose", {model.input(name, value.type())}, {{"perm", order}});
}

}  // namespace

TEST_CASE("Gemm matches the reference across its tiles and blocks", "[gemm]") {
    for (int index = 0; index < 150; ++index) {
        const DataType type = index % 10 == 0 ? DataType::Float64 : DataType::Float32;
        const int64_t rows = index % 12 == 1 ? randomInt(220, 260) : randomChoice({1, 1, 2, 5, 7}) * randomInt(1, 4);
        const int64_t columns = randomChoice<int64_t>({1, randomInt(2, 4), randomInt(5, 70), randomInt(70, 200)});
        const int64_t depth = index % 7 == 0 ? randomInt(380, 800) : randomInt(1, 70);
        const Tensor a = randomTensor({rows, depth}, type);
        const Tensor b = randomTensor({depth, columns}, type, -0.25, 0.25);
        const Tensor c =
            randomTensor(randomChoice<Shape>({{}, {columns}, {1, columns}, {rows, 1}, {rows, columns}}), type);
        const double alpha = randomChoice({1.0, 1.0, -0.5});
        const double beta = randomChoice({1.0, 1.0, 2.0, 0.0});

        Tensor expected = reference::matMul(a, b);
        const std::vector<double> terms = c.convertedTo(DataType::Float64).toVector<double>();
        double* const y = expected.data<double>();
        for (int64_t k = 0; k < rows * columns; ++k) {
            const bool isColumn = c.shape() == Shape{rows, 1};
            y[k] = alpha * y[k] + beta * terms[isColumn ? k / columns : k % terms.size()];
        }
        forEachSimdTarget([&] {
            const int transA = randomInt(0, 3) == 0;
            const int transB = randomFlag();
            const NodeCase node{
                .op = "Gemm",
                .inputs = {transA ? transposed(a) : a, transB ? transposed(b) : b, c},
                .attributes = {{"alpha", alpha}, {"beta", beta}, {"transA", transA}, {"transB", transB}},
                .constantsFrom = static_cast<size_t>(randomInt(1, 3)),
                .threads = static_cast<int>(randomInt(1, 3))};
            CAPTURE(a, b, c, alpha, beta, transA, transB, node.constantsFrom, node.threads);
            CHECK_THAT(runNode(node)[0], IsCloseTo(expected, type == DataType::Float32 ? kTolerance : 1e-12));
        });
    }
}

TEST_CASE("One row times a large weight matches the reference, however its panels fall into streams", "[gemm]") {
    for (int index = 0; index < 24; ++index) {
        const int64_t columns = randomChoice({randomInt(17, 130), randomInt(130, 700)});
        const int64_t depth = 50'000 / columns + randomInt(1, 40);
        const Tensor a = randomTensor({1, depth});
        const Tensor b = randomTensor({depth, columns}, DataType::Float32, -0.05, 0.05);
        const Tensor bias = randomTensor({columns});
        Tensor expected = reference::matMul(a, b);
        for (int64_t k = 0; k < columns; ++k) expected.data<double>()[k] += bias.data<float>()[k];
        forEachSimdTarget([&] {
            const int threads = testThreads(randomInt(1, 3));
            CAPTURE(b, threads);
            CHECK_THAT(runNode({.op = "Gemm", .inputs = {a, b, bias}, .constantsFrom = 1, .threads = threads})[0],
                       IsCloseTo(expected, kTolerance));
        });
    }
}

TEST_CASE("MatMul broadcasts batches of matrices that lie in any order", "[gemm]") {
    for (int index = 0; index < 120; ++index) {
        const DataType type = index % 4 > 0 ? DataType::Float32
                                            : randomChoice({DataType::Float64, DataType::Int32, DataType::Int64,
                                                            DataType::UInt32, DataType::UInt64});
        const Shape batch{randomInt(1, 3), randomInt(1, 3), randomInt(1, 4)};
        const int64_t depth = randomChoice({1, 5, 16, 70});
        const auto draw = [&](int64_t rows, int64_t columns) {
            const int64_t rank = randomInt(1, 5);
            Shape shape;
            for (int64_t axis = 5 - rank; axis < 3; ++axis) shape.push_back(randomInt(0, 2) > 0 ? batch[axis] : 1);
            shape.push_back(rank == 1 ? depth : rows);
            if (rank > 1) shape.push_back(columns);
            const bool isSigned = type != DataType::UInt32 && type != DataType::UInt64;
            return type == DataType::Float32 ? randomTensor(shape) : randomTensor(shape, type, isSigned ? -9 : 0, 9);
        };
        const Tensor a = draw(randomChoice({1, 3, 14}), depth);
        const Tensor b = draw(depth, randomChoice({1, 3, 20, 50}));
        const Tensor sums = reference::matMul(a, b);
        const Tensor expected = type == DataType::Float32 ? sums : sums.convertedTo(type);
        forEachSimdTarget([&] {
            ModelBuilder model;
            std::vector<Tensor> feeds;
            const std::string left = shuffledInput(model, "a", a, feeds);
            model.output(
                model.node("MatMul", {left, randomFlag() ? model.constant(b) : shuffledInput(model, "b", b, feeds)}));
            Net net = model.load();
            net.setNumThreads(testThreads(randomInt(1, 3)));
            CAPTURE(a, b, feeds);
            CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, kTolerance));
        });
    }
}

TEST_CASE("A product absorbs its bias, residual and activation", "[gemm][fusion]") {
    const int64_t columns = GENERATE(1, 3, 37);
    const int64_t depth = GENERATE(9, 500);
    const std::string activation = GENERATE("Relu", "Tanh");
    const bool addsBias = GENERATE(false, true);
    ModelBuilder model;
    const std::string residual = model.node("Abs", {model.input("r")});
    std::string y = model.node("MatMul", {model.input("x"), model.constant(randomTensor({depth, columns}))});
    if (addsBias) y = model.node("Add", {model.constant(randomTensor({columns})), y});
    y = model.node(activation, {model.node("Add", {y, residual})});
    y = model.node("Mul", {y, model.constant(randomTensor({columns}))});
    model.output(model.node("Sub", {model.node("Floor", {model.input("s")}), y}));

    const std::vector<Tensor> feeds{randomTensor({2, 11, columns}), randomTensor({2, 11, depth}),
                                    randomTensor({2, 1, 1, 1})};
    Net plain = model.load();
    plain.enableFusion(false);
    const Tensor expected = run(plain, feeds)[0];
    forEachSimdTarget([&] {
        Net net = model.load();
        CHECK_THAT(run(net, feeds)[0], IsCloseTo(expected, 1e-4));
        std::set<std::string> types;
        for (const LayerProfile& layer : net.profile()) types.insert(layer.type);
        CHECK(types.contains((addsBias ? "MatMul+Add+Add+" : "MatMul+Add+") + activation + "+Mul"));
    });
}

TEST_CASE("A packed weight is still whole for its other readers", "[gemm]") {
    const Tensor w = randomTensor({70, 70});
    ModelBuilder model;
    const std::string x = model.input("x");
    const std::string shared = model.constant(w);
    model.output(model.node("Gemm", {x, shared}));
    model.output(model.node("Gemm", {x, shared}, {{"transB", 1}}));
    const Tensor a = randomTensor({3, 70});
    const std::vector<Tensor> y = model.run({a});
    CHECK_THAT(y[0], IsCloseTo(reference::matMul(a, w), kTolerance));
    CHECK_THAT(y[1], IsCloseTo(reference::matMul(a, transposed(w)), kTolerance));
}

TEST_CASE("Products of empty matrices are empty, or zeros", "[gemm]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64, DataType::Int32);
    CHECK(runOperator("MatMul", {Tensor(type, {0, 4, 3}), Tensor(type, {3, 5})}).shape() == Shape{0, 4, 5});
    CHECK_THAT(runOperator("MatMul", {Tensor(type, {2, 0}), Tensor(type, {0, 20})}), IsEqualTo(Tensor(type, {2, 20})));
    const Tensor c = counting({2, 1}, type);
    CHECK_THAT(runOperator("Gemm", {Tensor(type, {2, 0}), Tensor(type, {0, 1}), c}), IsEqualTo(c));
}

TEST_CASE("Integer products wrap around, and take whole factors", "[gemm]") {
    const Tensor large({1, 1}, std::vector<int32_t>{1 << 30});
    const Tensor two({1, 1}, std::vector<int32_t>{2});
    CHECK(runOperator("MatMul", {large, two}).toVector<int32_t>()[0] == INT32_MIN);
    CHECK(runOperator("Gemm", {two, two, two}, {{"alpha", -3.0}, {"beta", 2.0}}).toVector<int32_t>()[0] == -8);
    CHECK_REFUSED(runOperator("Gemm", {two, two}, {{"alpha", 0.5}}), UnsupportedError, "alpha is 0.5", "whole");
}

TEST_CASE("A product that doesn't fit is refused with its cause", "[gemm]") {
    const Tensor a = randomTensor({2, 3});
    CHECK_REFUSED(runOperator("MatMul", {a, a}), InputError, "B has 2 rows, expected A's 3 columns");
    CHECK_REFUSED(runOperator("MatMul", {scalar(1.0f), a}), InputError, "A is []");
    CHECK_REFUSED(runOperator("MatMul", {randomTensor({2, 1, 3}), randomTensor({3, 3, 1})}), InputError, "broadcast");
    CHECK_REFUSED(runOperator("Gemm", {a, a}), InputError, "B is [2, 3]", "[3, 3]");
    CHECK_REFUSED(runOperator("Gemm", {a, a, a}, {{"transB", 1}}), InputError, "C is [2, 3]", "[2, 2]");
    CHECK_REFUSED(runOperator("Gemm", {a, a.convertedTo(DataType::Int32)}, {{"transB", 1}}), Error, "int32");
}
