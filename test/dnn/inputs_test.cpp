#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {
namespace {

Net identityOf(DataType type) {
    ModelBuilder model;
    model.output(model.node("Identity", {model.input("x", type)}));
    return model.load();
}

Tensor doubles(const std::vector<double>& values) { return {{1, std::ssize(values)}, values}; }

Tensor outputOf(Net& net) {
    std::vector<Tensor> outputs;
    net.forward(outputs);
    return outputs[0];
}

/// next_total = total + x * -gain, and y is a copy. The gain has a default, and so has the total on request.
ModelBuilder accumulator(bool listsGain = true, bool totalHasDefault = false) {
    ModelBuilder model;
    if (listsGain) model.input("gain", DataType::Float32, Shape{-1});
    model.input("x", DataType::Float32, Shape{2});
    model.input("total", DataType::Float32, Shape{2});
    model.constant(floats({2}, {-2, -3}), "gain");
    if (totalHasDefault) model.constant(floats({2}, {100, 200}), "total");
    model.namedNode("negate", "Neg", {"gain"}, {"factor"});
    model.namedNode("scale", "Mul", {"x", "factor"}, {"scaled"});
    model.namedNode("add", "Add", {"total", "scaled"}, {"next_total"});
    model.namedNode("copy", "Relu", {"next_total"}, {"y"});
    model.output("y", DataType::Float32, Shape{2});
    model.output("next_total", DataType::Float32, Shape{2});
    return model;
}

const StreamOptions kPaired{.state = {{"total", "next_total"}}};

Tensor pair(float first, float second) { return floats({2}, {first, second}); }

}  // namespace

TEST_CASE("A finite input is refused where its conversion would be infinite", "[inputs]") {
    const auto [type, largest, tooLarge] =
        GENERATE(std::tuple{DataType::Float32, 3.4e38, 1e300}, std::tuple{DataType::Float16, 65504.0, 7e4});
    Net net = identityOf(type);
    const Tensor fitting = doubles({largest, -largest, 1e-300, INFINITY, -INFINITY, NAN});
    net.setInput(fitting);

    for (const size_t size : {1, 63, 64, 65, 200}) {
        std::vector<double> values(size, INFINITY);
        values[randomInt(0, static_cast<int64_t>(size) - 1)] = randomFlag() ? tooLarge : -tooLarge;
        const Tensor tensor = doubles(values);
        CHECK_REFUSED(net.setInput(tensor), InputError, "the input 'x' holds", "doesn't fit", toString(type));
        CHECK_REFUSED(net.setInput(toMat(tensor)), InputError, "the input 'x' holds", "doesn't fit", toString(type));
    }
    CHECK_THAT(outputOf(net), IsEqualTo(fitting.convertedTo(type)));
}

TEST_CASE("No other way into a model overflows in silence", "[inputs]") {
    const cv::Mat huge(1, 2, CV_64F, cv::Scalar(1e300));
    Net single = identityOf(DataType::Float32);
    Net half = identityOf(DataType::Float16);
    CHECK_REFUSED(half.setInput(floats({1}, {7e4})), InputError, "holds 70000", "float16");
    CHECK_REFUSED(half.setInput(cv::Mat(1, 2, CV_32S, cv::Scalar(70000))), InputError, "holds 70000", "float16");
    CHECK_REFUSED(single.setInput(huge, "", 0.5), InputError, "holds 5e+299", "float32");
    CHECK_REFUSED(single.setInput(cv::Mat(1, 2, CV_32F, cv::Scalar(2)), "", 3e38), InputError, "holds 2", "the scale");
    CHECK_REFUSED(blobFromImage(huge), InputError, "picture 0 holds 1e+300");

    single.setInput(huge, "", 1e-300);
    CHECK_THAT(outputOf(single), IsCloseTo(floats({1, 2}, {1, 1}), 1e-6));

    const Net net = accumulator().load();
    const Tensor frame = doubles({1, 1e300}).reshaped({2});
    CHECK_REFUSED(net.openStream(kPaired).step(frame), InputError, "the input 'x' holds 1e+300");
    CHECK_REFUSED(net.openStream(kPaired).step(huge), InputError, "the input 'x' holds 1e+300");
    CHECK_REFUSED(net.openStream({.inputs = {{"total", frame}}}), InputError, "the input 'total' holds 1e+300");
}

TEST_CASE("An initializer that is listed as an input is a default", "[inputs]") {
    Net net = accumulator().load();
    REQUIRE(net.inputs().size() == 2);
    REQUIRE(net.optionalInputs().size() == 1);
    CHECK(net.optionalInputs()[0].name + " " + toString(net.optionalInputs()[0]) == "gain float32[?]");
    const auto runsNegation = [&] {
        return std::ranges::any_of(net.profile(),
                                   [](const LayerProfile& step) { return step.type.starts_with("Neg"); });
    };

    net.setInput(pair(1, 1));
    net.setInput(pair(10, 10), "total");
    CHECK_REFUSED(net.setInput(floats({1, 2}, {0, 0}), "gain"), InputError, "the input 'gain' is float32[1, 2]");
    CHECK_REFUSED(net.setInput(pair(0, 0), "gian"), InputError, "no input 'gian'", "with defaults: 'gain'");
    CHECK_THAT(outputOf(net), IsEqualTo(pair(12, 13)));
    CHECK_FALSE(runsNegation());

    net.setInput(pair(-5, -6), "gain");
    CHECK_THAT(outputOf(net), IsEqualTo(pair(15, 16)));
    CHECK(runsNegation());
    net.setInput(cv::Mat(1, 1, CV_64F, cv::Scalar(-1)), "gain");
    CHECK_THAT(outputOf(net), IsEqualTo(pair(11, 11)));
    CHECK(net.forward("factor").at<float>(0) == 1);
    CHECK(net.inputs().size() == 2);

    Net clone = net.clone();
    CHECK_THAT(run(clone, {pair(1, 1), pair(0, 0)})[0], IsEqualTo(pair(2, 3)));
}

TEST_CASE("Defaults can be set in any order, also after a layer is added", "[inputs]") {
    Net net = accumulator(true, true).load();
    net.setInput(pair(1, 1));
    net.setInput(pair(7, 8), "total");
    CHECK_THAT(outputOf(net), IsEqualTo(pair(9, 11)));

    LayerParams params;
    net.addLayerToPrev("last", "ReLU", params);
    net.setInput(pair(-1, -1), "gain");
    CHECK_THAT(toTensor(net.forward("last")).reshaped({2}), IsEqualTo(pair(8, 9)));
    CHECK(net.getFLOPS(MatShape()) > 0);
}

TEST_CASE("A default that is a weight or a shape can be set", "[inputs]") {
    ModelBuilder model;
    model.input("x");
    model.constant(floats({1, 1, 1, 1}, {2}), model.input("w"));
    model.constant(ints({4}), model.input("shape", DataType::Int64));
    model.output(model.node("Reshape", {model.node("Conv", {"x", "w"}), "shape"}));
    Net net = model.load();
    net.setInput(counting({1, 1, 2, 2}));
    CHECK_THAT(outputOf(net), IsEqualTo(floats({4}, {0, 2, 4, 6})));
    net.setInput(floats({1, 1, 1, 1}, {3}), "w");
    net.setInput(ints({2, 2}), "shape");
    CHECK_THAT(outputOf(net), IsEqualTo(floats({2, 2}, {0, 3, 6, 9})));

    const ScratchFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    const ModelInfo info = inspectONNX(folder / "net.onnx");
    CHECK(info.inputs.size() == 1);
    CHECK(info.optionalInputs.size() == 2);
}

TEST_CASE("A stream uses a default unless its options name the input", "[inputs]") {
    const auto twoSteps = [](Stream stream) {
        stream.step(pair(1, 1));
        return stream.step(pair(1, 1));
    };
    Net net = accumulator().load();
    net.setInput(pair(-9, -9), "gain");
    CHECK_THAT(twoSteps(net.openStream(kPaired)), IsEqualTo(pair(4, 6)));

    StreamOptions options = kPaired;
    options.inputs["gain"] = pair(-1, -10);
    CHECK_THAT(twoSteps(net.openStream(options)), IsEqualTo(pair(2, 20)));

    options = kPaired;
    options.frames = {"x", "gain"};
    std::vector<Tensor> outputs;
    net.openStream(options).step({pair(2, 2), pair(-4, -5)}, outputs);
    CHECK_THAT(outputs[0], IsEqualTo(pair(8, 10)));

    CHECK_THAT(twoSteps(accumulator(true, true).load().openStream(kPaired)), IsEqualTo(pair(104, 206)));
}

TEST_CASE("Listing an initializer as an input doesn't change the model's fingerprint", "[inputs]") {
    Stream plain = accumulator(false).load().openStream(kPaired);
    plain.step(pair(1, 1));
    Stream listed = accumulator(true).load().openStream(kPaired);
    listed.restore(plain.save());
    CHECK_THAT(listed.step(pair(1, 1)), IsEqualTo(pair(4, 6)));
}

}  // namespace gyre::test
