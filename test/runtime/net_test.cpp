#include <gyre/net.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <thread>

namespace gyre::test {
namespace {

/// y = relu(x @ w), for x [rows, 5].
struct DenseModel {
    DenseModel() {
        model.input("x", DataType::Float32, Shape{-1, 5});
        model.namedNode("dense", "MatMul", {"x", model.constant(weights)}, {"product"});
        model.namedNode("rectify", "Relu", {"product"}, {"y"});
        model.output("y");
    }

    Tensor reference(const Tensor& x, bool rectified = true) const {
        Tensor y(DataType::Float64, {x.shape()[0], 7});
        for (int64_t k = 0; k < y.total(); ++k) {
            double sum = 0;
            for (int64_t i = 0; i < 5; ++i)
                sum += x.data<float>()[k / 7 * 5 + i] * weights.data<float>()[i * 7 + k % 7];
            y.data<double>()[k] = rectified ? std::max(sum, 0.0) : sum;
        }
        return y;
    }

    Tensor weights = randomTensor({5, 7});
    ModelBuilder model;
};

/// A small text recogniser for x [batch, 3, 8, width], with the shape arithmetic that exporters write.
ModelBuilder recogniser() {
    ModelBuilder model;
    const auto weight = [&](const Shape& shape) {
        return model.constant(randomTensor(shape, DataType::Float32, -.2, .2));
    };
    std::string x = model.input("x");
    x = model.node("Relu",
                   {model.node("Conv", {x, weight({16, 3, 3, 3}), weight({16})}, {{"pads", Ints{1, 1, 1, 1}}})});
    x = model.node("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}, {"strides", Ints{2, 2}}});
    x = model.node("Transpose", {x}, {{"perm", Ints{3, 0, 1, 2}}});
    const std::string leading = model.node("Shape", {x}, {{"end", 2}});
    x = model.node("Reshape", {x, model.node("Concat", {leading, model.constant(ints({64}))}, {{"axis", 0}})});
    x = model.node("LSTM", {x, weight({2, 80, 64}), weight({2, 80, 20})},
                   {{"hidden_size", 20}, {"direction", "bidirectional"}});
    model.output(model.node("Softmax", {model.node("MatMul", {x, weight({20, 11})})}));
    return model;
}

TEST_CASE("Inputs of different shapes, back and forth through one Net, match the reference", "[net]") {
    const DenseModel dense;
    Net net = dense.model.load();
    // More shapes than the cache of plans holds, so that some are planned again.
    for (int call = 0; call < 200; ++call) {
        const Tensor x = randomTensor({randomInt(0, 40), 5});
        CHECK_THAT(run(net, {x})[0], IsCloseTo(dense.reference(x), 1e-5));
    }
}

TEST_CASE("A Net that has seen other shapes gives what a new one gives", "[net]") {
    const ModelBuilder model = recogniser();
    Net net = model.load();
    for (const int64_t width : {8, 30, 8, 2, 64, 30, 9}) {
        const Tensor x = randomTensor({randomInt(1, 3), 3, 8, width});
        CHECK_THAT(run(net, {x})[0], IsEqualTo(model.run({x})[0]));
    }
}

TEST_CASE("A steady forward allocates nothing", "[net]") {
    Net net = recogniser().load();
    net.setNumThreads(GENERATE(1, 2));
    const Tensor x = randomTensor({2, 3, 8, 200});
    std::vector<Tensor> outputs;
    const auto step = [&] {
        net.setInput(x);
        net.forward(outputs);
    };
    CHECK(countAllocations(step) > 0);
    step();
    for (int call = 0; call < 3; ++call) CHECK(countAllocations(step) == 0);
}

TEST_CASE("A result that the caller keeps survives later calls, and the Net", "[net]") {
    const DenseModel dense;
    std::vector<Tensor> inputs;
    std::vector<Tensor> tensors;
    std::vector<cv::Mat> mats;
    {
        Net net = dense.model.load();
        for (int call = 0; call < 5; ++call) {
            inputs.push_back(randomTensor({3, 5}));
            tensors.push_back(run(net, {inputs.back()})[0]);
            mats.push_back(net.forward());
        }
    }
    for (size_t k = 0; k < inputs.size(); ++k) {
        CHECK_THAT(tensors[k], IsCloseTo(dense.reference(inputs[k]), 1e-5));
        CHECK_THAT(Tensor::wrap(DataType::Float32, {3, 7}, mats[k].data), IsEqualTo(tensors[k]));
    }
}

TEST_CASE("An input is copied when it is set, and a forward leaves it as it was", "[net]") {
    ModelBuilder model;
    model.output(model.node("Neg", {model.node("Relu", {model.input("x")})}));
    Net net = model.load();
    Tensor x = floats({2}, {-1, 2});
    net.setInput(x);
    x.data<float>()[1] = 100;
    std::vector<Tensor> outputs;
    for (int call = 0; call < 2; ++call) {
        net.forward(outputs);
        CHECK_THAT(outputs[0], IsEqualTo(floats({2}, {0, -2})));
    }
}

TEST_CASE("Clones on four threads agree with one Net", "[net]") {
    const ModelBuilder model = recogniser();
    const Net shared = model.load();
    std::vector<Tensor> inputs(12);
    for (Tensor& x : inputs) x = randomTensor({1, 3, 8, randomInt(2, 120)});

    std::vector<std::vector<Tensor>> results(4);
    std::vector<std::thread> threads;
    for (std::vector<Tensor>& mine : results) {
        threads.emplace_back([&inputs, &mine, net = shared.clone()]() mutable {
            for (const Tensor& x : inputs) mine.push_back(run(net, {x})[0]);
        });
    }
    for (std::thread& thread : threads) thread.join();

    Net single = model.load();
    for (size_t k = 0; k < inputs.size(); ++k) {
        const Tensor expected = run(single, {inputs[k]})[0];
        for (const std::vector<Tensor>& theirs : results) CHECK_THAT(theirs[k], IsCloseTo(expected, 1e-6));
    }
}

TEST_CASE("A tensor that fusion would remove can be asked for, by its name or its node's", "[net]") {
    const DenseModel dense;
    Net net = dense.model.load();
    const Tensor x = randomTensor({4, 5});
    run(net, {x});
    REQUIRE(net.profile().size() == 1);
    CHECK(net.profile()[0].type == "MatMul+Relu");

    std::vector<Tensor> outputs;
    net.forward(outputs, {"product", "y", "dense", "x"});
    CHECK_THAT(outputs[0], IsCloseTo(dense.reference(x, false), 1e-5));
    CHECK_THAT(outputs[1], IsCloseTo(dense.reference(x), 1e-5));
    CHECK_THAT(outputs[2], IsEqualTo(outputs[0]));
    CHECK_THAT(outputs[3], IsEqualTo(x));
}

TEST_CASE("A bad input is an InputError that names it, and the Net stays usable", "[net]") {
    const DenseModel dense;
    Net net = dense.model.load();
    CHECK_REFUSED(net.forward(), InputError, "'x'", "not set");
    const Tensor x = randomTensor({2, 5});
    net.setInput(x);
    CHECK_REFUSED(net.setInput(x, "image"), InputError, "no input 'image'", "'x'");
    CHECK_REFUSED(net.setInput(randomTensor({2, 4})), InputError, "'x' is float32[2, 4]", "expected float32[?, 5]");
    CHECK_REFUSED(net.setInput(randomTensor({5})), InputError, "rank 2", "batch");
    CHECK_REFUSED(net.setInput(counting({2, 5}, DataType::Int64)), InputError, "int64[2, 5]", "expected float32");
    CHECK_REFUSED(net.setInput(cv::Mat()), InputError, "empty Mat");
    CHECK_REFUSED(net.forward("logits"), InputError, "'logits'", "'y'");
    CHECK_REFUSED(net.enablePass("magic", false), InputError, "'magic'", "fusion");
    CHECK_REFUSED(net.setNumThreads(-1), InputError, "-1");
    CHECK_REFUSED(Net().forward(), InputError, "empty");
    CHECK_THAT(run(net, {})[0], IsCloseTo(dense.reference(x), 1e-5));
}

TEST_CASE("Integer inputs convert only if they fit", "[net]") {
    ModelBuilder model;
    model.output(model.node("Identity", {model.input("ids", DataType::UInt8)}));
    Net net = model.load();
    CHECK_THAT(run(net, {ints({0, 255})})[0], IsEqualTo(Tensor({2}, std::vector<uint8_t>{0, 255})));
    CHECK_REFUSED(net.setInput(ints({1, 256})), InputError, "256", "uint8");
    CHECK_REFUSED(net.setInput(ints({-1})), InputError, "-1", "uint8");
}

TEST_CASE("Shapes that don't fit name the node and its inputs, and blame whoever chose them", "[net]") {
    const auto load = [](const Shape& declared) {
        ModelBuilder model;
        model.input("x", DataType::Float32, declared);
        model.namedNode("head/sum", "Add", {"x", model.constant(randomTensor({3}))}, {"y"});
        model.output("y");
        return model.load();
    };
    Net free = load({-1});
    CHECK_REFUSED(run(free, {randomTensor({4})}), InputError, "Add 'head/sum'", "A float32[4]", "B float32[3]");
    CHECK(run(free, {randomTensor({3})})[0].shape() == Shape{3});
    Net fixed = load({4});
    CHECK_REFUSED(run(fixed, {randomTensor({4})}), ModelError, "Add 'head/sum'", "A float32[4]");
}

TEST_CASE("Whatever is unsupported is refused at load, in one message", "[net]") {
    ModelBuilder model;
    model.output(model.node("Quuxify", {model.node("Frobnicate", {model.input("x")})}));
    CHECK_REFUSED(model.load(), UnsupportedError, "Frobnicate", "Quuxify");
    CHECK_THROWS_AS(model.load(), cv::Exception);
}

TEST_CASE("Work beyond the memory limit is a ResourceError, and the Net stays usable", "[net]") {
    const DenseModel dense;
    Net net = dense.model.load();
    net.setMemoryLimit(100'000);
    CHECK_REFUSED(run(net, {randomTensor({10'000, 5})}), ResourceError, "MatMul 'dense'", "280.0 kB", "100.0 kB");
    const Tensor x = randomTensor({2, 5});
    CHECK_THAT(run(net, {x})[0], IsCloseTo(dense.reference(x), 1e-5));
}

}  // namespace
}  // namespace gyre::test
