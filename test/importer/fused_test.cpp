// The norms and products that ONNX Runtime fuses, and the withdrawn operators.

#include <gyre/dnn.hpp>

#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <cmath>

namespace gyre::test {
namespace {

using enum DataType;
using reference::Elements;
using reference::Position;
using reference::tabulate;

constexpr double kEpsilon = 0.25;
constexpr double kTolerance = 1e-5;

/// The norm of [batch, steps, width] along its last axis.
struct Norm {
    Norm(const Tensor& input, bool centered) {
        const Elements x(input);
        const Shape& shape = input.shape();
        const auto average = [&](const std::function<double(const Position&)>& term) {
            return tabulate(Float64, {shape[0], shape[1], 1}, [&](const Position& p) {
                double sum = 0;
                for (int64_t k = 0; k < shape[2]; ++k) sum += term({p[0], p[1], k});
                return sum / static_cast<double>(shape[2]);
            });
        };
        mean = average([&](const Position& p) { return centered ? x[p] : 0; });
        const Elements means(mean);
        const Elements variances(average([&](const Position& p) { return std::pow(x[p] - means.broadcast(p), 2); }));
        inverse =
            tabulate(Float64, mean.shape(), [&](const Position& p) { return 1 / std::sqrt(variances[p] + kEpsilon); });
        const Elements inverses(inverse);
        unscaled = tabulate(Float64, shape,
                            [&](const Position& p) { return (x[p] - means.broadcast(p)) * inverses.broadcast(p); });
    }

    Tensor scaled(const Tensor& gamma, const Tensor& beta = scalar(0.0F)) const {
        const Elements x(unscaled), g(gamma), b(beta);
        return tabulate(Float64, unscaled.shape(),
                        [&](const Position& p) { return x[p] * g.broadcast(p) + b.broadcast(p); });
    }

    Tensor mean;
    Tensor inverse;
    Tensor unscaled;
};

TEST_CASE("The skip norms give their result, statistics and sum", "[importer][contrib]") {
    const std::string op =
        GENERATE("com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization",
                 "SkipSimplifiedLayerNormalization");
    const size_t outputs = GENERATE(1, 4);
    CAPTURE(op);
    const bool centered = op.find("Simplified") == std::string::npos;
    const Tensor x = randomTensor({2, 3, 19}), skip = randomTensor({randomInt(1, 2), 3, 19});
    const Tensor gamma = randomTensor({19}), beta = randomTensor({19}), bias = randomTensor({19});
    const std::vector<Tensor> got =
        runNode({op,
                 centered ? std::vector{x, skip, gamma, beta, bias} : std::vector{x, skip, gamma, bias},
                 {{"epsilon", kEpsilon}},
                 14,
                 outputs,
                 2});
    const Elements xs(x), skips(skip), biases(bias);
    const Tensor sum = tabulate(Float64, x.shape(),
                                [&](const Position& p) { return xs[p] + skips.broadcast(p) + biases.broadcast(p); });
    const Norm norm(sum, centered);
    const Tensor expected[] = {centered ? norm.scaled(gamma, beta) : norm.scaled(gamma), norm.mean, norm.inverse, sum};
    for (size_t k = 0; k < outputs; ++k) CHECK_THAT(got[k], IsCloseTo(expected[k], kTolerance));
}

TEST_CASE("The norms of ONNX Runtime load at any opset, and with a stash_type of 0", "[importer][contrib]") {
    const int opset = GENERATE(9, 17);
    const Attributes attributes = {{"epsilon", kEpsilon}, {"stash_type", 0}, {"axis", GENERATE(-1, 2)}};
    const Tensor x = randomTensor({2, 3, 7}), gamma = randomTensor({7}), beta = randomTensor({7});
    const std::vector<Tensor> layer = runNode({"LayerNormalization", {x, gamma, beta}, attributes, opset, 3});
    CHECK_THAT(layer[0], IsCloseTo(Norm(x, true).scaled(gamma, beta), kTolerance));
    CHECK_THAT(layer[2], IsCloseTo(Norm(x, true).inverse, kTolerance));
    const std::vector<Tensor> simple = runNode({"SimplifiedLayerNormalization", {x, gamma}, attributes, opset, 2});
    CHECK_THAT(simple[0], IsCloseTo(Norm(x, false).scaled(gamma), kTolerance));
    CHECK_THAT(simple[1], IsCloseTo(Norm(x, false).inverse, kTolerance));
    CHECK(runOperator("LayerNormalization", {x, gamma.convertedTo(Float16)}, {}, 9).type() == Float16);
}

TEST_CASE("EmbedLayerNormalization sums three tables and counts the mask", "[importer][contrib]") {
    const bool isFull = GENERATE(false, true);
    const Tensor ids = randomTensor({2, 3}, Int32, 0, 8), kinds = randomTensor({2, 3}, Int32, 0, 1);
    const Tensor places = isFull ? randomTensor({1, 3}, Int32, 0, 3) : counting({1, 3}, Int32);
    const Tensor words = randomTensor({9, 5}), positions = randomTensor({4, 5}), segments = randomTensor({2, 5});
    const Tensor gamma = randomTensor({5}), beta = randomTensor({5});
    const Tensor mask({2, 3}, std::vector<int32_t>{1, 1, 0, 1, 0, 0});
    const auto optional = [&](const Tensor& tensor) { return isFull ? tensor : Tensor(); };
    const std::vector<Tensor> got = runNode(
        {"com.microsoft::EmbedLayerNormalization",
         {ids, optional(kinds), words, positions, optional(segments), gamma, beta, optional(mask), optional(places)},
         {{"epsilon", kEpsilon}},
         14,
         3,
         2});
    const Tensor sum = tabulate(Float64, {2, 3, 5}, [&](const Position& p) {
        const auto row = [&](const Tensor& table, const Tensor& indices) {
            return Elements(table)[{static_cast<int64_t>(Elements(indices).broadcast({p[0], p[1]})), p[2]}];
        };
        return row(words, ids) + row(positions, places) + (isFull ? row(segments, kinds) : 0);
    });
    CHECK_THAT(got[0], IsCloseTo(Norm(sum, true).scaled(gamma, beta), kTolerance));
    CHECK_THAT(got[1], IsEqualTo((isFull ? ints({2, 1}) : ints({0, 0})).convertedTo(Int32)));
    CHECK_THAT(got[2], IsCloseTo(sum, kTolerance));
}

TEST_CASE("FusedConv and FusedGemm apply their activation last", "[importer][contrib]") {
    const Tensor x = floats({1, 1, 3}, {-2, 0, 2}), w = floats({1, 1, 1}, {2}), z = floats({1, 1, 3}, {1, -2, 1});
    const auto conv = [&](const std::string& activation, const Floats& values) {
        return runOperator("com.microsoft::FusedConv", {x, w, floats({1}, {1}), z},
                           {{"activation", activation}, {"activation_params", values}})
            .reshaped({3});
    };
    CHECK_THAT(conv("Relu", {}), IsEqualTo(floats({3}, {0, 0, 6})));
    CHECK_THAT(conv("LeakyRelu", {0.5}), IsEqualTo(floats({3}, {-1, -0.5, 6})));
    CHECK_THAT(conv("Clip", {-1.5, 3}), IsEqualTo(floats({3}, {-1.5, -1, 3})));
    CHECK_THAT(conv("HardSigmoid", {0.25, 0.75}), IsEqualTo(floats({3}, {0.25, 0.5, 1})));
    CHECK_REFUSED(conv("Clip", {1}), ModelError, "activation_params has 1");
    CHECK_REFUSED(conv("Wobble", {}), UnsupportedError, "'Wobble'");

    const auto gemm = [&](const std::string& activation) {
        return runOperator(
            "com.microsoft::FusedGemm", {floats({2, 1}, {-3, 1}), floats({1, 1}, {1}), floats({1}, {1})},
            {{"alpha", 2.0}, {"activation", activation}, {"activation_alpha", 0.5}, {"activation_beta", 0.25}});
    };
    CHECK_THAT(gemm("LeakyRelu"), IsEqualTo(floats({2, 1}, {-2.5, 3})));
    CHECK_THAT(gemm("ScaledTanh"),
               IsCloseTo(floats({2, 1}, {std::tanh(-1.25F) / 2, std::tanh(0.75F) / 2}), kTolerance));
}

TEST_CASE("FusedMatMul transposes matrices and batches", "[importer][contrib]") {
    const int flags = GENERATE(range(0, 16));
    const DataType type = randomChoice({Float32, Float64});
    const Tensor a = randomTensor({3, 3, 3, 3}, type), b = randomTensor({3, 3, 3, 3}, type);
    const auto element = [&](const Elements& x, int own, const Position& p, int64_t row, int64_t column) {
        if ((own & 1) != 0) std::swap(row, column);
        return (own & 2) != 0 ? x[{row, p[0], p[1], column}] : x[{p[0], p[1], row, column}];
    };
    const Elements as(a), bs(b);
    const Tensor expected = tabulate(Float64, a.shape(), [&](const Position& p) {
        double sum = 0;
        for (int64_t k = 0; k < 3; ++k) sum += element(as, flags, p, p[2], k) * element(bs, flags >> 2, p, k, p[3]);
        return sum / 2;
    });
    const Attributes attributes = {{"alpha", 0.5},
                                   {"transA", flags & 1},
                                   {"transBatchA", flags >> 1 & 1},
                                   {"transB", flags >> 2 & 1},
                                   {"transBatchB", flags >> 3}};
    CHECK_THAT(runOperator("com.microsoft::FusedMatMul", {a, b}, attributes), IsCloseTo(expected, kTolerance));
}

TEST_CASE("The withdrawn operators run", "[importer][contrib]") {
    const Tensor picture = counting({1, 1, 3, 4});
    CHECK_THAT(runOperator("Crop", {picture}, {{"border", Ints{1, 0, 1, 1}}}, 7),
               IsEqualTo(floats({1, 1, 2, 2}, {1, 2, 5, 6})));
    CHECK_THAT(runOperator("Crop", {picture}, {{"border", Ints{2, 1, 0, 0}}, {"scale", Ints{2, 1}}}, 7),
               IsEqualTo(floats({1, 1, 2, 1}, {6, 10})));
    CHECK_REFUSED(runOperator("Crop", {picture}, {{"border", Ints{2, 1, 0, 0}}, {"scale", Ints{3, 1}}}, 7), InputError,
                  "'node'", "float32[1, 1, 2, 1]");
    CHECK_REFUSED(runOperator("Crop", {picture}, {{"border", Ints{1}}}, 7), ModelError, "border");
    CHECK_THAT(runOperator("ImageScaler", {counting({1, 2, 1, 2})}, {{"scale", 2.0}, {"bias", Floats{1, -1}}}, 7),
               IsEqualTo(floats({1, 2, 1, 2}, {1, 3, 3, 5})));
    CHECK_THAT(runOperator("Affine", {counting({2})}, {{"alpha", 3.0}, {"beta", 0.5}}, 7),
               IsEqualTo(floats({2}, {0.5, 3.5})));
}

TEST_CASE("A model need not import com.microsoft, and its nodes keep their names", "[importer][contrib]") {
    ModelBuilder graph;
    graph.namedNode("product", "com.microsoft::FusedMatMul", {graph.input("x"), "x"}, {"p"}, {{"alpha", 2.0}});
    graph.output(graph.node("com.microsoft::Gelu", {"p"}));
    const std::string file =
        wire::integer(1, 8) + wire::bytes(7, graph.graphBytes()) + wire::bytes(8, wire::opset("", 14));
    Net net = readNetFromONNX(file.data(), file.size());
    CHECK_THAT(run(net, {floats({1, 1}, {3})})[0], IsCloseTo(floats({1, 1}, {18}), kTolerance));
    CHECK(net.forward("product").at<float>(0) == 18);
}

}  // namespace
}  // namespace gyre::test
