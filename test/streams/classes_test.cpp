// Streams of Nets that are built with addLayer.

#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

constexpr int64_t kFeatures = 3;

LayerParams withBlobs(const std::vector<Shape>& shapes) {
    LayerParams params;
    for (const Shape& shape : shapes) params.blobs.push_back(toMat(randomTensor(shape, DataType::Float32, -0.5, 0.5)));
    return params;
}

/// For a layer from kFeatures to as many units.
LayerParams paramsOf(const std::string& type) {
    constexpr int64_t k = kFeatures;
    if (type == "LSTM") return withBlobs({{4 * k, k}, {4 * k, k}, {1, 4 * k}});
    if (type == "GRU") return withBlobs({{3 * k, k}, {3 * k, k}, {1, 6 * k}});
    if (type == "RNN") return withBlobs({{k, k}, {k, 1}, {k, k}, {k, k}, {k, 1}});
    return withBlobs({{k, 3 * k}, {1, 2 * k}});
}

void checkEqualsWhole(Net& net, const Shape& shape, size_t axis) {
    const Tensor sequence = randomTensor(shape);
    net.setInput(sequence);
    const Tensor whole = toTensor(net.forward());
    Stream stream = net.openStream();
    std::vector<Tensor> parts = feed(stream, cutAlong(sequence, axis, 3));
    parts.push_back(stream.flush());
    CHECK_THAT(joinAlong(parts, axis), IsCloseTo(whole, 1e-5));
}

class Doubling final : public Layer {
public:
    static cv::Ptr<Layer> create(const LayerParams& params) {
        const auto layer = cv::makePtr<Doubling>();
        layer->describes_ = params.get<bool>("describes");
        return layer;
    }

    bool keepsAxis(const std::vector<MatShape>& /*inputs*/, int /*axis*/) const override { return describes_; }
    void forward(std::vector<cv::Mat*>& inputs, std::vector<cv::Mat>& outputs,
                 std::vector<cv::Mat>& /*internals*/) override {
        inputs[0]->convertTo(outputs[0], -1, 2);
    }
    using Layer::forward;

private:
    bool describes_ = false;
};

}  // namespace

TEST_CASE("Each recurrent layer class streams and batches", "[streams]") {
    const std::string type = GENERATE("LSTM", "GRU", "RNN", "SRU");
    CAPTURE(type);
    Net net;
    for (const char* name : {"first", "second"}) {
        LayerParams params = paramsOf(type);
        net.addLayerToPrev(name, type, params);
    }
    checkEqualsWhole(net, {9, 2, kFeatures}, 0);
    Stream stream = net.openStream();
    stream.step(randomTensor({1, 1, kFeatures}));
    CHECK(stream.describe().carriedLayers == Names{"first", "second"});
    CHECK(stream.batchObstacle() == "");
}

TEST_CASE("An LSTM layer without an axis of steps takes one step for each frame", "[streams]") {
    LayerParams params = paramsOf("LSTM");
    Net whole;
    whole.addLayerToPrev("cell", "LSTM", params);
    params.set("use_timestamp_dim", false);
    Net single;
    single.addLayerToPrev("cell", "LSTM", params);
    const Tensor sequence = randomTensor({3, 2, kFeatures});
    whole.setInput(sequence);
    const Tensor expected = toTensor(whole.forward());
    Stream stream = single.openStream();
    for (int64_t step = 0; step < 3; ++step) {
        const auto frameOf = [&](const Tensor& all) { return sliceAlong(all, 0, step, 1).reshaped({2, kFeatures}); };
        CHECK_THAT(stream.step(frameOf(sequence)), IsCloseTo(frameOf(expected), 1e-5));
    }
}

TEST_CASE("A convolution layer streams along its only spatial axis", "[streams]") {
    LayerParams params = withBlobs({{2, kFeatures, 3}});
    const int one[] = {1};
    params.set("pad", DictValue::arrayInt(one, 1));
    Net net;
    net.addLayerToPrev("conv", "Convolution", params);
    checkEqualsWhole(net, {2, kFeatures, 9}, 2);
}

TEST_CASE("A user's layer streams if it says that it keeps the axis", "[streams]") {
    GYRE_REGISTER_LAYER_CLASS(Doubling, Doubling);
    for (const bool describes : {true, false}) {
        LayerParams cell = paramsOf("GRU");
        LayerParams own;
        own.set("describes", describes);
        Net net;
        net.addLayerToPrev("cell", "GRU", cell);
        net.addLayerToPrev("twice", "Doubling", own);
        if (describes) {
            checkEqualsWhole(net, {6, 1, kFeatures}, 0);
        } else {
            CHECK_REFUSED(net.openStream().step(randomTensor({1, 1, kFeatures})), UnsupportedError, "Doubling 'twice'",
                          "doesn't describe its axes");
        }
    }
    LayerFactory::unregisterLayer("Doubling");
}

}  // namespace gyre::test
