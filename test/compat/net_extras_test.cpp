// setInputShape, registerOutput, forwardAsync, dump and readTensorFromONNX beside cv::dnn's.

#include "compat/peer.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/wire.hpp"

namespace gyre::test {
namespace {

constexpr DataType kFloat = DataType::Float32;

/// x -> conv -> relu -> pool -> flatten -> y, exported for one picture of 8 x 8.
std::string classifier() {
    ModelBuilder model(11);
    model.input("x", kFloat, Shape{1, 3, 8, 8});
    model.namedNode("conv", "Conv", {"x", model.constant(randomTensor({4, 3, 3, 3}), "filters")}, {"sums"},
                    {{"kernel_shape", Ints{3, 3}}});
    model.namedNode("relu", "Relu", {"sums"}, {"positive"});
    model.namedNode("pool", "GlobalAveragePool", {"positive"}, {"means"});
    model.namedNode("flatten", "Flatten", {"means"}, {"y"});
    model.output("y", kFloat, Shape{1, 4});
    return model.bytes();
}

template <typename AnyNet>
cv::Mat forwardOn(AnyNet& net, const cv::Mat& input) {
    net.setInput(input);
    return net.forward().clone();
}

TEST_CASE("After setInputShape a larger picture or batch gives what OpenCV gives", "[shape]") {
    const std::string bytes = classifier();
    const cv::Mat input = randomMat(GENERATE(Shape{1, 3, 11, 10}, Shape{2, 3, 8, 8}));
    Net net = loadInGyre(bytes);
    net.setInputShape("x", shape(input));
    // cv::dnn tries any shape unasked.
    cv::dnn::Net peer = loadInOpenCV(bytes);
    checkSame({forwardOn(net, input)}, {forwardOn(peer, input)});
}

TEST_CASE("A real model with its sizes in the graph fails as in OpenCV, and names the node", "[shape][shared]") {
    const auto path = sharedPath("cases/real/fastestdet/model.onnx");
    if (!path) return;
    Net net = readNet(*path);
    net.setInputShape("", {1, 3, 256, 256});
    cv::dnn::Net peer = loadInOpenCV(readFile(*path));
    const cv::Mat input = randomMat({1, 3, 256, 256});
    CHECK_THROWS(forwardOn(peer, input));
    CHECK_REFUSED(forwardOn(net, input), InputError, "Reshape", "setInputShape");
}

TEST_CASE("registerOutput numbers, lists and computes outputs as OpenCV does", "[build]") {
    const cv::Mat input = randomMat({2, 5});
    const auto run = [&](auto net, auto params) {
        const int first = net.addLayerToPrev("a_tanh", "TanH", params);
        const int second = net.addLayerToPrev("relu", "ReLU", params);
        net.addLayerToPrev("unlisted", "Sigmoid", params);
        const std::vector ids{net.registerOutput("a_tanh", first, 0), net.registerOutput("b_positive", second, 0)};
        CHECK_THROWS_AS(net.registerOutput("relu", first, 0), cv::Exception);
        net.setInput(input);
        Mats outputs;
        net.forward(outputs, net.getUnconnectedOutLayersNames());
        return std::tuple(ids, net.getUnconnectedOutLayersNames(), outputs);
    };
    const auto [ids, names, outputs] = run(Net(), LayerParams());
    const auto [peersIds, peersNames, peersOutputs] = run(cv::dnn::Net(), cv::dnn::LayerParams());
    CHECK(ids == peersIds);
    CHECK(names == peersNames);
    checkSame(outputs, peersOutputs);
}

TEST_CASE("registerOutput adds to an imported model's outputs", "[build]") {
    Net net = loadInGyre(classifier());
    net.setInput(randomMat({1, 3, 8, 8}));
    const Mats expected{net.forward("y"), net.forward("sums"), net.forward("positive"), net.forward("y"),
                        net.forward("means")};
    CHECK_REFUSED(net.registerOutput("bad", 99, 0), InputError, "no layer 99");
    CHECK_REFUSED(net.registerOutput("bad", 1, 1), InputError, "'conv' has 1 outputs");
    CHECK_REFUSED(net.registerOutput("means", 1, 0), InputError, "already has", "'means'");
    net.registerOutput("features", net.getLayerId("conv"), 0);
    net.registerOutput("positive", net.getLayerId("relu"), 0);
    net.registerOutput("again", net.getLayerId("flatten"), 0);
    for (int time = 0; time < 2; ++time) net.registerOutput("pool", net.getLayerId("pool"), 0);
    CHECK(net.getUnconnectedOutLayersNames() == Names{"y", "features", "positive", "again", "pool"});
    Mats byName, all;
    net.forward(byName, net.getUnconnectedOutLayersNames());
    checkSame(byName, expected);
    net.forward(all, Names());
    checkSame(all, expected);
}

TEST_CASE("Layer 0 knows the inputs by name, as in OpenCV", "[layers]") {
    const std::string bytes = classifier();
    for (const char* name : {"x", "im_info"}) {
        CHECK(loadInGyre(bytes).getLayer(0)->outputNameToIndex(name) ==
              loadInOpenCV(bytes).getLayer(0)->outputNameToIndex(name));
    }
}

// cv::dnn has forwardAsync only with OpenVINO, so its forward is the judge.
TEST_CASE("Requests of forwardAsync give what OpenCV's forward gives for each", "[forward]") {
    const std::string bytes = classifier();
    Net net = loadInGyre(bytes);
    cv::dnn::Net peer = loadInOpenCV(bytes);
    std::vector<cv::AsyncArray> requests;
    Mats expected;
    for (int k = 0; k < 6; ++k) {
        const cv::Mat input = randomMat({1, 3, 8, 8});
        net.setInput(input);
        requests.push_back(net.forwardAsync());
        expected.push_back(forwardOn(peer, input));
    }
    Mats results(requests.size());
    for (size_t k = 0; k < requests.size(); ++k) requests[k].get(results[k]);
    checkSame(results, expected);
}

TEST_CASE("dump is a Graphviz graph of the layers, as OpenCV's is", "[dump]") {
    const std::string bytes = classifier();
    const cv::Mat input = randomMat({1, 3, 8, 8});
    const ScratchFolder folder;
    const auto dump = [&](auto net) {
        forwardOn(net, input);
        net.dumpToFile(folder / "net.dot");
        CHECK(readFile(folder / "net.dot") == net.dump());
        return net.dump();
    };
    for (const std::string& text : {dump(loadInGyre(bytes)), dump(loadInOpenCV(bytes))}) {
        CHECK(text.starts_with("digraph"));
        for (const char* word : {"conv", "relu", "pool", "flatten", "->"}) CHECK(text.find(word) != std::string::npos);
    }
}

TEST_CASE("readTensorFromONNX reads what OpenCV reads, whatever the file is called", "[read]") {
    const ScratchFolder folder;
    const std::string path = folder / "tensor.bin";
    for (const Tensor& tensor :
         {randomTensor({2, 3, 4}), counting({3, 2}, DataType::Int32), counting({2, 2}, DataType::Int64)}) {
        writeFile(path, wire::tensor(tensor));
        checkSame({readTensorFromONNX(path)}, {cv::dnn::readTensorFromONNX(path)}, 0);
    }
    writeFile(path, wire::tensorHeader(kFloat, {2, 3}));
    CHECK_REFUSED(readTensorFromONNX(path), InputError, "tensor.bin");
    CHECK_REFUSED(readTensorFromONNX(folder / "missing.pb"), InputError, "missing.pb");
}

TEST_CASE("readTensorFromONNX reads a real test case as OpenCV does", "[read][shared]") {
    const auto path = sharedPath("cases/real/fastestdet/test_data_set_0/output_0.pb");
    if (path) checkSame({readTensorFromONNX(*path)}, {cv::dnn::readTensorFromONNX(*path)}, 0);
}

}  // namespace
}  // namespace gyre::test
