// Net as cv::dnn's users see it: layers by name and id, Nets built by hand, and layers of their own.

#include "compat/peer.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"

#include <numeric>
#include <thread>

namespace gyre::test {
namespace {

using V = DictValue;

/// x -> conv -> relu -> split, whose two halves are the outputs.
ModelBuilder convolutionalModel(const Tensor& weights = randomTensor({4, 3, 3, 3})) {
    ModelBuilder model(11);
    model.input("x", DataType::Float32, Shape{1, 3, 8, 8});
    model.namedNode("conv", "Conv", {"x", model.constant(weights), model.constant(floats({4}, {1, 0, -1, 0}))},
                    {"sums"}, {{"kernel_shape", Ints{3, 3}}});
    model.namedNode("relu", "Relu", {"sums"}, {"positive"});
    model.namedNode("split", "Split", {"positive"}, {"left", "right"}, {{"axis", 1}});
    model.output("left", DataType::Float32, Shape{1, 2, 6, 6});
    model.output("right", DataType::Float32, Shape{1, 2, 6, 6});
    return model;
}

std::vector<Shape> asShapes(const std::vector<MatShape>& shapes) {
    std::vector<Shape> converted;
    for (const MatShape& sizes : shapes) converted.emplace_back(std::vector<int64_t>(sizes.begin(), sizes.end()));
    return converted;
}

TEST_CASE("readNet reads ONNX from a file or memory, and names the formats that it doesn't", "[read]") {
    const std::string bytes = convolutionalModel().bytes();
    const std::vector<unsigned char> buffer(bytes.begin(), bytes.end());
    const ScratchFolder folder;
    const std::string path = folder / "model.onnx";
    writeFile(path, bytes);
    for (const Net& net : {readNet(path), readNet(path, "", "ONNX"), readNet("", path), readNet("onnx", buffer),
                           readNetFromONNX(path.c_str(), ENGINE_NEW), readNetFromONNX(buffer, ENGINE_CLASSIC),
                           readNetFromONNX(bytes.data(), static_cast<int>(bytes.size()))}) {
        CHECK(net.getUnconnectedOutLayersNames() == Names{"left", "right"});
    }
    CHECK_REFUSED(readNet("net.caffemodel", "net.prototxt"), UnsupportedError, "net.caffemodel", "only ONNX");
    CHECK_REFUSED(readNet("darknet", buffer), UnsupportedError, "'darknet'", "only ONNX");
}

TEST_CASE("setInput with a scale and a mean, and forward by names, give what OpenCV gives", "[forward]") {
    const std::string bytes = convolutionalModel().bytes();
    const cv::Mat pixels = toMat(randomTensor({1, 3, 8, 8}, DataType::UInt8, 0, 255));
    const auto run = [&](auto net, const cv::Mat& input) {
        net.setInput(input, "x", 0.01, {100, 120, 140});
        Mats outputs;
        net.forward(outputs, net.getUnconnectedOutLayersNames());
        return outputs;
    };
#if CV_VERSION_MAJOR >= 5
    const cv::dnn::Net peer = cv::dnn::readNetFromONNX(bytes.data(), bytes.size(), cv::dnn::ENGINE_CLASSIC);
#else
    const cv::dnn::Net peer = cv::dnn::readNetFromONNX(bytes.data(), bytes.size());
#endif
    checkSame(run(readNetFromONNX(bytes.data(), bytes.size()), withGaps(pixels)),
              run(peer, toMat(toTensor(pixels).convertedTo(DataType::Float32))));
}

TEST_CASE("Every form of forward reaches outputs, inner tensors and whole nodes", "[forward]") {
    Net net = convolutionalModel().load();
    net.setInput(randomMat({1, 3, 8, 8}));
    const cv::Mat left = net.forward();
    const cv::Mat right = net.forward("right");
    const cv::Mat sums = net.forward("conv");
    CHECK(cv::norm(sums, net.forward("relu")) > 0);
    checkSame({cv::max(sums, 0)}, {net.forward("positive")});

    Mats outputs;
    net.forward(outputs, "split");
    checkSame(outputs, {left, right});
    std::vector<Mats> groups;
    net.forward(groups, Names{"split", "sums"});
    REQUIRE(groups.size() == 2);
    checkSame(groups[0], {left, right});
    checkSame(groups[1], {sums});
    cv::UMat single;
    net.forward(single, "right");
    checkSame({single.getMat(cv::ACCESS_READ).clone()}, {right});
}

TEST_CASE("An imported model's layers have names, ids and types", "[layers]") {
    Net net = convolutionalModel().load();
    CHECK(net.getLayerNames() == Names{"conv", "relu", "split", "left", "right"});
    CHECK(net.getUnconnectedOutLayers() == std::vector{4, 5});
    CHECK(net.getLayerId("relu") == 2);
    CHECK(net.getLayerId("sums") == 1);
    CHECK(net.getLayerId("nothing") == -1);
    CHECK(net.getLayer(Net::LayerId("conv"))->type == "Conv");
    CHECK(net.getLayer(1)->blobs.size() == 2);
    CHECK(net.getLayerInputs(2).at(0)->name == "conv");
    CHECK(net.getLayersCount("Identity") == 2);
    Names types;
    net.getLayerTypes(types);
    CHECK(types == Names{"Conv", "Identity", "Relu", "Split", "__NetInputLayer__"});
    CHECK_REFUSED(net.getLayer(6), InputError, "no layer 6");
    CHECK_REFUSED(net.getLayer("nothing"), InputError, "'nothing'");
    CHECK_REFUSED(net.getParam("conv", 2), InputError, "2 blobs");

    net.setInput(randomMat({1, 3, 8, 8}));
    net.forward();
    std::vector<double> ticks;
    const auto allTicks = static_cast<double>(net.getPerfProfile(ticks));
    REQUIRE(ticks.size() == 5);
    CHECK(ticks[0] > 0);
    CHECK(ticks[1] == 0);
    CHECK(std::accumulate(ticks.begin(), ticks.end(), 0.0) == Approx(allTicks).margin(1));
}

TEST_CASE("Shapes, operations and memory are known without a forward", "[layers]") {
    const Net net = convolutionalModel().load();
    const MatShape input = shape(1, 3, 8, 8);
    std::vector<MatShape> in, out;
    net.getLayerShapes(input, net.getLayerId("split"), in, out);
    CHECK(asShapes(in) == std::vector{Shape{1, 4, 6, 6}});
    CHECK(asShapes(out) == std::vector(2, Shape{1, 2, 6, 6}));
    net.getLayerShapes(MatShape(), CV_32F, 0, in, out);
    CHECK(asShapes(out) == std::vector{Shape{1, 3, 8, 8}});

    constexpr int kSums = 4 * 6 * 6;
    CHECK(net.getFLOPS(1, input) == 2 * 27 * kSums);
    CHECK(net.getFLOPS({1, 3, 8, 8}) == 2 * 27 * kSums + kSums);

    size_t weights = 0, blobs = 0;
    net.getMemoryConsumption(1, input, weights, blobs);
    CHECK(weights == (4 * 27 + 4) * sizeof(float));
    CHECK(blobs == kSums * sizeof(float));
    std::vector<int> ids;
    std::vector<size_t> eachWeights, eachBlobs;
    net.getMemoryConsumption(std::vector{input}, ids, eachWeights, eachBlobs);
    net.getMemoryConsumption(input, weights, blobs);
    CHECK(ids == std::vector{0, 1, 2, 3, 4, 5});
    CHECK(weights == eachWeights[1]);
    CHECK(blobs == std::accumulate(eachBlobs.begin(), eachBlobs.end(), size_t{0}));
    CHECK_REFUSED(net.getFLOPS(shape(1, 4, 8, 8)), InputError, "[1, 4, 8, 8]", "[1, 3, 8, 8]");
}

TEST_CASE("Shapes that depend on data come from the input that is set", "[layers]") {
    ModelBuilder model;
    model.output(model.node("NonZero", {model.input("x", DataType::Float32, Shape{-1, 2})}));
    Net net = model.load();
    std::vector<MatShape> in, out;
    CHECK_REFUSED(net.getLayerShapes(MatShape(), 1, in, out), InputError, "must be given");
    net.setInput(floats({2, 2}, {1, 0, 1, 1}));
    net.getLayerShapes(shape(2, 2), 1, in, out);
    CHECK(asShapes(out) == std::vector{Shape{2, 3}});
}

TEST_CASE("An imported layer's weights can be replaced or rewritten, without touching a clone", "[layers]") {
    const Tensor x = randomTensor({1, 3, 8, 8});
    const Tensor weights = randomTensor({4, 3, 3, 3});
    Net net = convolutionalModel().load();
    const Tensor before = run(net, {x})[0];
    const cv::Mat original = net.getParam("conv");
    Net clone = net.clone();

    net.setParam("conv", 0, toMat(weights.clone()));
    CHECK_THAT(run(net, {x})[0], IsCloseTo(convolutionalModel(weights).run({x})[0], 1e-6));
    CHECK_THAT(run(clone, {x})[0], IsEqualTo(before));
    original.copyTo(net.getLayer("conv")->blobs[0]);
    CHECK_THAT(run(net, {x})[0], IsCloseTo(before, 1e-6));

    net.setParam(1, 0, randomMat({2, 2}));
    CHECK_REFUSED(net.forward(), ModelError, "Conv 'conv': blob 0 is [2, 2]", "[4, 3, 3, 3]");
    net.setParam(1, 0, original);
    CHECK_THAT(run(net, {x})[0], IsCloseTo(before, 1e-6));
}

template <typename AnyNet, typename Params>
AnyNet diamond() {
    AnyNet net;
    Params none;
    const int left = net.addLayer("left", "Sigmoid", none);
    const int right = net.addLayer("right", "TanH", none);
    net.addLayerToPrev("last", "AbsVal", none);
    const int join = net.addLayer("join", "Eltwise", none);
    net.setInputsNames({"a", "b"});
    net.connect(0, 0, left, 0);
    net.connect(0, 1, right, 0);
    net.connect("left", "join");
    net.connect(right, 0, join, 1);
    return net;
}

TEST_CASE("A Net built by hand is numbered and computed as in OpenCV", "[build]") {
    Net net = diamond<Net, LayerParams>();
    cv::dnn::Net peer = diamond<cv::dnn::Net, cv::dnn::LayerParams>();
    CHECK(net.getLayerNames() == peer.getLayerNames());
    CHECK(net.getUnconnectedOutLayers() == peer.getUnconnectedOutLayers());
    CHECK(net.getUnconnectedOutLayersNames() == peer.getUnconnectedOutLayersNames());

    const cv::Mat a = randomMat({2, 3, 4, 5});
    const cv::Mat b = toMat(randomTensor({2, 3, 4, 5}, DataType::UInt8, 0, 3));
    net.setInput(a, "a");
    net.setInput(b, "b");
    peer.setInput(a, "a");
    peer.setInput(toMat(toTensor(b).convertedTo(DataType::Float32)), "b");
    checkSame({net.forward()}, {peer.forward()});
    checkSame({net.forward("left")}, {runInOpenCV("Sigmoid", {}, {a})});
    checkSame({net.forward("last")}, {cv::abs(net.forward("right"))});

    // Unlike OpenCV, gyre can feed a layer from one that was added later.
    net.connect("join", "last");
    checkSame({net.forward("last")}, {cv::abs(peer.forward())});
}

TEST_CASE("Layers can follow an imported model, and be added after a forward", "[build]") {
    Net net = convolutionalModel().load();
    net.setInput(randomMat({1, 3, 8, 8}));
    const cv::Mat right = net.forward("right");
    const cv::Mat sums = net.forward("sums");
    LayerParams none;
    net.addLayerToPrev("squashed", "TanH", none);
    checkSame({net.forward()}, runInOpenCV("TanH", {}, {right}));

    net.addLayer("size", "AbsVal", none);
    net.connect("sums", "size");
    CHECK(net.getUnconnectedOutLayersNames() == Names{"left", "squashed", "size"});
    CHECK(net.outputs().size() == 3);
    checkSame({net.forward()}, {cv::abs(sums)});
}

TEST_CASE("Pins go by number or name, and a layer is set up through getLayer", "[build]") {
    Net net;
    LayerParams none;
    net.addLayerToPrev("lstm", "LSTM", none);
    net.addLayer("cell", "Identity", none);
    net.connect("lstm.c", "cell.0");
    const cv::Mat x = randomMat({4, 1, 3});
    net.setInput(x);
    const cv::Ptr<LSTMLayer> lstm = net.getLayer("lstm").dynamicCast<LSTMLayer>();
    REQUIRE(lstm);
    lstm->setWeights(randomMat({8, 2}), randomMat({8, 3}), randomMat({1, 8}));
    CHECK_REFUSED(net.forward(), ModelError, "1 outputs, but its output 1 is connected");
    lstm->setProduceCellOutput(true);
    const cv::Mat cell = net.forward();
    checkSame({net.forward("lstm.0"), cell}, runAlone(*lstm, {x}));

    net.setParam("lstm", 1, randomMat({8, 3}));
    CHECK(cv::norm(net.forward(), cell) > 0);
    checkSame({net.forward("lstm"), net.forward("lstm.1")}, runAlone(*lstm, {x}));
}

TEST_CASE("Wrong layers and connections are refused, and leave the Net usable", "[build]") {
    Net net;
    LayerParams none;
    CHECK_REFUSED(net.addLayer("a", "Telepathy", none), UnsupportedError, "Telepathy", "LayerFactory");
    CHECK(net.empty());
    const int first = net.addLayer("a", "TanH", none);
    const int second = net.addLayerToPrev("b", "TanH", none);
    net.setInput(randomMat({2, 2}));
    CHECK_REFUSED(net.addLayer("a", "TanH", none), InputError, "already has", "'a'");
    CHECK_REFUSED(net.addLayer("c", "TanH", CV_8S, none), UnsupportedError, "dtype");
    CHECK_REFUSED(net.connect("a.z", "b"), InputError, "'a.z'");
    CHECK_REFUSED(net.connect(first, -1, second, 0), InputError, "-1");
    CHECK_REFUSED(net.connect(first, 0, 0, 0), UnsupportedError, "'_input'");
    CHECK_REFUSED(net.forward(), InputError, "TanH 'a'", "no first input");
    net.connect(second, 0, first, 0);
    CHECK_REFUSED(net.forward(), ModelError, "cycle");
    net.connect(0, 0, first, 0);
    CHECK(net.forward().total() == 4);
}

/// Gives x * factor + blob 0, and the number of elements that finalize last saw.
class Scaling final : public Layer {
public:
    explicit Scaling(const LayerParams& params) : Layer(params), factor_(params.get<float>("factor", 1)) {}
    static cv::Ptr<Layer> create(LayerParams& params) { return cv::makePtr<Scaling>(params); }

    bool getMemoryShapes(const std::vector<MatShape>& inputs, int /*required*/, std::vector<MatShape>& outputs,
                         std::vector<MatShape>& internals) const override {
        CV_Assert(total(inputs[0]) != 13);
        outputs = {inputs[0], shape(1, 1)};
        internals = {inputs[0]};
        return false;
    }

    std::int64_t getFLOPS(const std::vector<MatShape>& inputs,
                          const std::vector<MatShape>& /*outputs*/) const override {
        return 2 * total(inputs[0]);
    }

    void finalize(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays /*outputs*/) override {
        elements_ = inputs.getMat(0).total();
    }

    void forward(std::vector<cv::Mat*>& inputs, Mats& outputs, Mats& internals) override {
        inputs[0]->convertTo(internals[0], CV_32F, factor_);
        internals[0].convertTo(outputs[0], CV_32F, 1, blobs.empty() ? 0 : blobs[0].at<float>(0));
        outputs[1] = cv::Mat(1, 1, CV_32F, cv::Scalar(static_cast<double>(elements_)));
    }

private:
    float factor_;
    size_t elements_ = 0;
};

class Registration {
public:
    explicit Registration(std::string type) : type_(std::move(type)) {
        LayerFactory::registerLayer(type_, Scaling::create);
    }
    ~Registration() { LayerFactory::unregisterLayer(type_); }

private:
    std::string type_;
};

cv::Mat number(float value) { return toMat(floats({1, 1}, {value})); }

TEST_CASE("A user's layer gives all its outputs, and is finalized for each change of shape", "[user]") {
    const Registration registration("Scaling");
    Net net;
    LayerParams params = paramsOf({{"factor", V(3)}}, {number(0.5)});
    net.addLayerToPrev("scale", "Scaling", params);
    for (const int rows : {2, 5, 2}) {
        const cv::Mat x = randomMat({rows, 3});
        net.setInput(withGaps(x));
        Mats outputs;
        net.forward(outputs, "scale");
        checkSame(outputs, {x * 3 + 0.5, number(static_cast<float>(3 * rows))});
    }
    CHECK(net.getFLOPS(shape(4, 4)) == 32);
    checkSame({net.forward("scale.1")}, {number(6)});

    net.setInput(randomMat({1, 13}));
    CHECK_THROWS_AS(net.forward(), cv::Exception);
    net.setParam("scale", 0, number(-1));
    net.setInput(number(2));
    checkSame({net.forward()}, {number(5)});
}

TEST_CASE("A user's layer serves an ONNX operator that gyre lacks", "[user]") {
    ModelBuilder model;
    const std::string x = model.node("Neg", {model.input("x")});
    model.namedNode("scale", "example::Scaling", {x, model.constant(floats({1}, {0.5}))}, {"y"}, {{"factor", 3.0}});
    model.output(model.node("Relu", {"y"}));
    CHECK_REFUSED(model.load(), UnsupportedError, "example::Scaling");

    const Registration registration(GENERATE("example.Scaling", "Scaling"));
    const Registration ignored("Relu");
    Net net = model.load();
    CHECK_THAT(run(net, {floats({3}, {-1, 0, 1})})[0], IsEqualTo(floats({3}, {3.5, 0.5, 0})));
    CHECK(net.getLayer("scale").dynamicCast<Scaling>());
    net.setParam("scale", 0, number(4));
    CHECK_THAT(run(net, {scalar(1.0F)})[0], IsEqualTo(scalar(1.0F)));
}

TEST_CASE("Clones on several threads take turns at a user's layer", "[user]") {
    const Registration registration("Scaling");
    Net net;
    LayerParams none;
    net.addLayerToPrev("scale", "Scaling", none);
    std::vector<int> mistakes(3);
    std::vector<std::thread> threads;
    for (int rows = 1; rows <= 3; ++rows) {
        threads.emplace_back([&mistakes, rows, clone = net.clone()]() mutable {
            for (int round = 0; round < 200; ++round) {
                clone.setInput(cv::Mat(rows, 1, CV_32F, cv::Scalar(0)));
                mistakes[rows - 1] += clone.forward("scale.1").at<float>(0) == static_cast<float>(rows) ? 0 : 1;
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
    CHECK(mistakes == std::vector{0, 0, 0});
}

TEST_CASE("A registration hides the earlier one until it is removed", "[user]") {
    LayerParams none;
    CHECK_FALSE(LayerFactory::createLayerInstance("Scaling", none));
    GYRE_REGISTER_LAYER_CLASS(LSTM, Scaling);
    CHECK(LayerFactory::createLayerInstance("LSTM", none).dynamicCast<Scaling>());
    LayerFactory::unregisterLayer("LSTM");
    CHECK(LayerFactory::isLayerRegistered("LSTM"));
    CHECK(LayerFactory::createLayerInstance("LSTM", none).dynamicCast<LSTMLayer>());
}

TEST_CASE("Parameters convert where nothing is lost", "[params]") {
    LayerParams params;
    params.set("whole", 3.0);
    params.set("half", 0.5F);
    params.set("numeral", "12");
    params.set("sizes", integers({300, 2}));
    CHECK(params.get<int>("whole") == 3);
    CHECK(params.get<size_t>("numeral") == 12);
    CHECK(params.get<cv::String>("numeral") == "12");
    CHECK(params.get("sizes").get<double>(1) == 2);
    CHECK(params.get<bool>("absent", true));
    CHECK_REFUSED(params.get<int>("half"), ModelError, "0.5 is not an integer");
    CHECK_REFUSED(params.get<int>("sizes"), ModelError, "2 values");
    CHECK_REFUSED(params.get("sizes").get<unsigned char>(0), ModelError, "300 is outside 0 to 255");
    params.erase("whole");
    CHECK_REFUSED(params.get("whole"), ModelError, "whole is missing");
}

}  // namespace
}  // namespace gyre::test
