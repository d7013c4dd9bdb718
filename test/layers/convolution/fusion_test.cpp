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

/// A model that grows at one end.
struct Chain {
    explicit Chain(int64_t inputChannels) : channels(inputChannels) {}

    void conv(int64_t filters, int64_t kernel, int64_t stride = 1, int64_t group = 1, int64_t dilation = 1) {
        const double bound =
            std::sqrt(3.0 * static_cast<double>(group) / static_cast<double>(channels * kernel * kernel));
        Names inputs{end, model.constant(randomTensor({filters, channels / group, kernel, kernel}, DataType::Float32,
                                                      -bound, bound))};
        if (randomFlag()) inputs.push_back(model.constant(randomTensor({filters})));
        end = model.node("Conv", inputs,
                         {{"strides", Ints{stride, stride}},
                          {"dilations", Ints(2, dilation)},
                          {"pads", Ints(4, kernel / 2 * dilation)},
                          {"group", group}});
        channels = filters;
    }

    void transposedConv() {
        const Tensor w = randomTensor({channels, channels, 3, 3}, DataType::Float32, -0.2, 0.2);
        end = model.node("ConvTranspose", {end, model.constant(w)}, {{"pads", Ints(4, 1)}});
    }

    void combine(const std::string& op, const std::string& other) {
        end = model.node(op, randomFlag() ? Names{end, other} : Names{other, end});
    }

    /// One elementwise step, which may use `residual` if it is named.
    void follow(const std::string& residual = "") {
        const int64_t kind = randomInt(0, residual.empty() ? 5 : 7);
        if (kind <= 1) {
            end = model.node(randomChoice({"Relu", "HardSwish", "Sigmoid", "LeakyRelu", "Tanh"}), {end});
        } else if (kind == 2) {
            end = model.node("Clip", {end, model.constant(scalar(-0.25f)), model.constant(scalar(0.5f))});
        } else if (kind <= 5) {
            const Shape shape = kind == 3 ? Shape{} : kind == 4 ? Shape{channels, 1, 1} : Shape{1, channels, 1, 1};
            combine(randomChoice({"Add", "Mul"}), model.constant(randomTensor(shape)));
        } else {
            combine(randomChoice({"Add", "Add", "Mul"}), residual);
        }
    }

    /// Compares the fused model with the unfused one on each target, and notes what its layers were.
    void check(const Tensor& x, std::set<std::string>& seen) {
        model.output(end);
        Net plain = model.load();
        plain.enableFusion(false);
        const Tensor expected = run(plain, {x})[0];
        forEachSimdTarget([&] {
            Net net = model.load();
            const auto threads = static_cast<int>(randomInt(1, 3));
            net.setNumThreads(testThreads(threads));
            CAPTURE(x, threads);
            CHECK_THAT(run(net, {x})[0], IsCloseTo(expected, 3e-5));
            for (const LayerProfile& layer : net.profile()) seen.insert({layer.type, layer.kernel});
        });
    }

    ModelBuilder model;
    std::string end = model.input("x");
    int64_t channels;
};

}  // namespace

TEST_CASE("Every kernel's epilogue gives what its followers would", "[conv][fusion]") {
    std::set<std::string> seen;
    for (int index = 0; index < 120; ++index) {
        const int kind = index % 6;
        CAPTURE(index);
        Chain chain(2);
        chain.conv(kind == 4 ? randomInt(1, 3) : randomChoice({24, 33, 48, 70}), kind == 4 ? 5 : 1);
        const std::string residual = chain.end;
        // Otherwise the residual is the convolution's input too, and its memory can't be reused.
        if (randomFlag()) chain.end = chain.model.node("Abs", {chain.end});
        if (kind == 5) {
            chain.transposedConv();
        } else {
            chain.conv(chain.channels, Ints{1, 3, 5, 3, 5}[kind], 1, kind == 3 ? chain.channels : 1);
        }
        for (int64_t steps = randomInt(1, 4); steps > 0; --steps) chain.follow(residual);
        chain.conv(3, 1);
        chain.check(
            randomTensor({randomInt(1, 2), 2, kind == 2 ? 3 : randomInt(7, 12), kind == 4 ? 45 : randomInt(7, 12)}),
            seen);
    }
    for (const char* kernel :
         {"pointwise", "direct, in bands", "Winograd", "depthwise", "planar", "transposed", "Conv+Add"}) {
        CAPTURE(kernel);
        CHECK(seen.contains(kernel));
    }
}

TEST_CASE("Dilated and large kernels have the same epilogue, whichever layout they write", "[conv][fusion]") {
    std::set<std::string> seen;
    for (int index = 0; index < 48; ++index) {
        const int kind = index % 4;
        CAPTURE(index);
        Chain chain(2);
        chain.conv(randomChoice({32, 41}), 1);
        const std::string residual = chain.end;
        if (randomFlag()) chain.end = chain.model.node("Abs", {chain.end});
        chain.conv(chain.channels, Ints{3, 3, 7, 3}[kind], 1, kind < 2 ? 1 : chain.channels, Ints{2, 9, 1, 2}[kind]);
        for (int64_t steps = randomInt(1, 3); steps > 0; --steps) chain.follow(residual);
        if (randomFlag()) chain.conv(17, 1, 2);
        chain.check(randomTensor({randomInt(1, 2), 2, randomInt(13, 16), randomInt(13, 16)}), seen);
    }
    for (const char* kernel : {"Winograd", "direct, by taps", "depthwise", "Conv+Add"}) {
        CAPTURE(kernel);
        CHECK(seen.contains(kernel));
    }
}

TEST_CASE("A depthwise convolution joined with its neighbours gives what they would apart", "[conv][fusion]") {
    std::set<std::string> seen;
    for (int index = 0; index < 24; ++index) {
        CAPTURE(index);
        const int64_t narrow = randomChoice({3, 8, 17});
        const int64_t stride = randomChoice({1, 1, 2, 3});
        Chain chain(narrow);
        const std::string residual = stride == 1 ? chain.end : "";
        chain.conv(randomChoice({56, 72, 81}), narrow == 3 ? 3 : 1);
        chain.follow();
        if (index % 4 == 0) chain.end = chain.model.node("Abs", {chain.model.node("Neg", {chain.end})});
        chain.conv(chain.channels, randomChoice({3, 3, 5, 1}), stride, chain.channels);
        chain.follow();
        if (index % 4 != 1) {
            chain.conv(narrow, 1);
            chain.follow(residual);
        }
        chain.check(randomTensor({randomInt(1, 2), narrow, randomInt(40, 60), randomInt(22, 50)}), seen);
    }
    for (const char* kernel : {"pointwise + depthwise + pointwise", "pointwise + depthwise", "depthwise + pointwise",
                               "direct, in bands + depthwise + pointwise"}) {
        CAPTURE(kernel);
        CHECK(seen.contains(kernel));
    }
}

TEST_CASE("A convolution joined with a max pooling gives what they would apart", "[conv][fusion]") {
    std::set<std::string> seen;
    for (int index = 0; index < 10; ++index) {
        CAPTURE(index);
        Chain chain(2);
        chain.conv(randomChoice({40, 64}), randomChoice({1, 3}));
        chain.follow();
        const int64_t kernel = randomInt(2, 3);
        chain.end = chain.model.node("MaxPool", {chain.end},
                                     {{"kernel_shape", Ints{kernel, kernel}},
                                      {"strides", Ints{randomInt(1, 4), 2}},
                                      {"pads", Ints{randomInt(0, 1), randomInt(0, 1), randomInt(0, 1), 0}},
                                      {"ceil_mode", randomInt(0, 1)}});
        chain.follow();
        chain.check(randomTensor({randomInt(1, 2), 2, randomInt(58, 63), randomInt(58, 63)}), seen);
    }
    CHECK(seen.contains("direct, in bands + max pooling"));
}

TEST_CASE("A transposed convolution whose windows don't overlap has the same epilogue", "[conv][fusion]") {
    std::set<std::string> seen;
    for (int index = 0; index < 12; ++index) {
        CAPTURE(index);
        const int64_t group = randomInt(1, 2);
        Chain chain(group * randomChoice({3, 5, 17}));
        const std::string residual = chain.model.node("Transpose", {chain.end}, {{"perm", Ints{0, 3, 1, 2}}});
        chain.end = residual;
        chain.conv(chain.channels, 1, 2);
        const Tensor w = randomTensor({chain.channels, chain.channels / group, 2, 2});
        chain.end = chain.model.node("ConvTranspose", {chain.end, chain.model.constant(w)},
                                     {{"strides", Ints{2, 2}}, {"group", group}});
        chain.combine("Add", residual);
        chain.follow();
        chain.check(randomTensor({2, 6, 10, chain.channels}), seen);
    }
    CHECK(seen.contains("transposed"));
}

TEST_CASE("An absorbed activation keeps NaN", "[conv][fusion]") {
    const std::string op = GENERATE("Relu", "HardSwish", "Sigmoid");
    ModelBuilder model;
    model.output(model.node(op, {model.node("Conv", {model.input("x"), model.constant(randomTensor({20, 1, 1}))})}));
    forEachSimdTarget([&] {
        const std::vector<float> y = model.run({floats({1, 1, 2}, {NAN, 1})})[0].toVector<float>();
        CHECK(std::isnan(y[38]));
        CHECK_FALSE(std::isnan(y[39]));
    });
}
