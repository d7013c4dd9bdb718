// Net::setInputShape: a model that was exported for one shape runs on another, or says why it can't.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

constexpr DataType kFloat = DataType::Float32;

/// A convolution, whose result is flattened by its own Shape and divided by its Size. Both are constants for one shape.
ModelBuilder measuringModel(const Tensor& weights, const std::optional<Shape>& input,
                            const std::optional<Shape>& output) {
    ModelBuilder model;
    model.namedNode("conv", "Conv", {model.input("x", kFloat, input), model.constant(weights)}, {"sums"});
    const std::string batch = model.node("Shape", {"sums"}, {{"end", 1}});
    const std::string sizes = model.node("Concat", {batch, model.constant(ints({-1}))}, {{"axis", 0}});
    const std::string count = model.node("CastLike", {model.node("Size", {"sums"}), "sums"});
    model.namedNode("div", "Div", {model.node("Reshape", {"sums", sizes}), count}, {"y"});
    model.output("y", kFloat, output);
    return model;
}

TEST_CASE("After setInputShape a model gives what its export with free sizes gives", "[shape]") {
    const Tensor weights = randomTensor({4, 3, 3, 3});
    const ModelBuilder reference = measuringModel(weights, {}, {});
    Net net = measuringModel(weights, Shape{1, 3, 6, 6}, Shape{1, 64}).load();
    const Net earlierClone = net.clone();
    const Tensor small = randomTensor({1, 3, 6, 6});
    const Tensor large = randomTensor({2, 3, 9, 7});
    const Tensor expected = reference.run({large})[0];
    run(net, {small});
    CHECK_REFUSED(net.setInput(large), InputError, "expected float32[1, 3, 6, 6]", "setInputShape");
    if (GENERATE(false, true)) net.getLayerNames();

    net.setInputShape("x", {2, 3, 9, 7});
    CHECK(toString(net.inputs()[0]) == "float32[2, 3, 9, 7]");
    CHECK(toString(net.outputs()[0]) == "float32[?, ?]");
    CHECK(toString(earlierClone.inputs()[0]) == "float32[1, 3, 6, 6]");
    CHECK_REFUSED(net.forward(), InputError, "'x'", "set");
    CHECK_REFUSED(net.setInput(small), InputError, "expected float32[2, 3, 9, 7]");
    CHECK_THAT(run(net, {large})[0], IsCloseTo(expected, 1e-6));

    SECTION("Clones and edits keep the shape") {
        Net clone = net.clone();
        for (Net* edited : {&net, &clone}) {
            edited->setParam("conv", 0, toMat(weights.clone()));
            LayerParams params;
            edited->addLayerToPrev("copy", "Identity", params);
            CHECK_THAT(run(*edited, {large})[0], IsCloseTo(expected, 1e-6));
        }
    }
    SECTION("Free sizes take any shape, and the input that is set stays") {
        net.setInputShape("", {-1, 3, -1, -1});
        CHECK_THAT(toTensor(net.forward()), IsCloseTo(expected, 1e-6));
        CHECK_THAT(run(net, {small})[0], IsCloseTo(reference.run({small})[0], 1e-6));
    }
}

TEST_CASE("The shapes that a subgraph declares don't outlive setInputShape", "[shape]") {
    // Each trip adds the number of elements, which the body's declared shape would fix at 2.
    ModelBuilder body;
    body.input("trip", DataType::Int64, Shape());
    body.input("goes", DataType::Bool, Shape());
    body.input("state", kFloat, Shape{1, 2});
    body.output(body.node("Identity", {"goes"}), DataType::Bool, Shape());
    body.namedNode("size", "Size", {"state"}, {"size"});
    body.namedNode("count", "CastLike", {"size", "state"}, {"count"});
    body.namedNode("add", "Add", {"state", "count"}, {"next"});
    body.output("next", kFloat, Shape{1, 2});
    ModelBuilder model;
    const std::string trips = model.constant(scalar<int64_t>(3));
    model.namedNode("loop", "Loop", {trips, "", model.input("x", kFloat, Shape{1, 2})}, {"y"}, {{"body", body}});
    model.output("y", kFloat, Shape{1, 2});

    Net net = model.load();
    CHECK_THAT(run(net, {floats({1, 2}, {0, 1})})[0], IsEqualTo(floats({1, 2}, {6, 7})));
    net.setInputShape("x", {2, 2});
    CHECK_THAT(run(net, {counting({2, 2})})[0], IsEqualTo(floats({2, 2}, {12, 13, 14, 15})));
}

TEST_CASE("A size that is written into the graph is blamed on setInputShape", "[shape]") {
    ModelBuilder model;
    model.namedNode("flatten", "Reshape", {model.input("x", kFloat, Shape{1, 2, 3}), model.constant(ints({1, 6}))},
                    {"y"});
    model.output("y");
    Net net = model.load();
    net.setInputShape("x", {2, 2, 3});
    CHECK_REFUSED(run(net, {counting({2, 2, 3})}), InputError, "'flatten'", "setInputShape made 'x' float32[2, 2, 3]");
    CHECK_REFUSED(net.getFLOPS(MatShape()), InputError, "'flatten'", "setInputShape");

    net.setInputShape("x", {1, 3, 2});
    CHECK_REFUSED(net.setInputShape("z", {1, 2, 3}), InputError, "no input 'z'");
    CHECK_REFUSED(net.setInputShape("x", {6, 1}), InputError, "rank must stay 3");
    CHECK_REFUSED(net.setInputShape("x", {1, -2, 3}), InputError, "[1, -2, 3]", "-1 if it is free");
    CHECK_REFUSED(Net().setInputShape("x", {1, 2}), InputError, "empty");
    CHECK_THAT(run(net, {counting({1, 3, 2})})[0], IsEqualTo(counting({1, 6})));
}

TEST_CASE("setInputShape serves an input with a default, a Net built by hand and a stream", "[shape]") {
    ModelBuilder model;
    model.input("x", kFloat, Shape{1, 2});
    model.input("bias", kFloat, Shape{1, 1});
    model.output(model.node("Add", {"x", model.constant(floats({1, 1}, {5}), "bias")}), kFloat, Shape{1, 2});
    Net net = model.load();

    SECTION("A default") {
        net.setInput(floats({1, 1}, {7}), "bias");
        net.setInputShape("bias", {2, 1});
        CHECK_REFUSED(run(net, {counting({1, 2})}), InputError, "'bias'", "set");
        net.setInput(floats({2, 1}, {10, 20}), "bias");
        CHECK_THAT(toTensor(net.forward()), IsEqualTo(floats({2, 2}, {10, 11, 20, 21})));
    }
    SECTION("By hand") {
        Net built;
        built.setInputsNames({"x"});
        built.setInputShape("x", {2, 3});
        LayerParams params;
        built.addLayerToPrev("relu", "ReLU", params);
        CHECK_REFUSED(built.setInput(counting({3, 2})), InputError, "[2, 3]");
        CHECK_THAT(run(built, {counting({2, 3})})[0], IsEqualTo(counting({2, 3})));
    }
    SECTION("A stream") {
        ModelBuilder summing;
        summing.input("x", kFloat, Shape{1, 2});
        summing.input("total", kFloat, Shape{1, 2});
        summing.namedNode("add", "Add", {"x", "total"}, {"next_total"});
        summing.output(summing.node("Neg", {"next_total"}), kFloat, Shape{1, 2});
        summing.output("next_total", kFloat, Shape{1, 2});
        Net stateful = summing.load();
        stateful.openStream();
        for (const char* name : {"x", "total"}) stateful.setInputShape(name, {2, 2});
        Stream stream = stateful.openStream();
        stream.step(counting({2, 2}));
        CHECK_THAT(stream.step(counting({2, 2})), IsEqualTo(floats({2, 2}, {0, -2, -4, -6})));
    }
}

}  // namespace
}  // namespace gyre::test
