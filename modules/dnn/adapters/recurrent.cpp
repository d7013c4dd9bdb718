// The GRU, RNN and SRU adapters, and what they share with the LSTM's.

#include "dnn/adapters/recurrent.hpp"

#include <gyre/all_layers.hpp>
#include <gyre/tensor_io.hpp>

#include <cctype>
#include <cstring>

namespace gyre {

using engine::Attributes;
using engine::failInput;
using engine::failModel;
using engine::kGyreDomain;

Traversal::Traversal(ParamReader& params)
    : directions(params.flag("bidirectional") ? 2 : 1), reverses(params.flag("reverse")) {
    if (directions == 2 && reverses) failModel("bidirectional and reverse are both set");
    const int64_t layout = params.integer("layout", 0);
    if (layout != 0 && layout != 1) failModel("layout is {}, expected 0 or 1", layout);
    isBatchFirst = layout == 1;
}

Attributes Traversal::attributes() const {
    const char* direction = reverses ? "reverse" : "forward";
    return {{"direction", directions == 2 ? "concat" : direction}, {"data_format", isBatchFirst ? "NTC" : "TNC"}};
}

ValueId asSequence(GraphBuilder& graph, ValueId x, int64_t features, size_t firstFeatureAxis) {
    return graph.reshape(x, [=](const Shape& shape) {
        if (shape.size() < firstFeatureAxis || engine::totalOf(shape, firstFeatureAxis, shape.size()) != features) {
            failInput("X is {}, expected {} and then the {} input features that the weights have", shape,
                      firstFeatureAxis == 1 ? "the batch" : "the steps, the batch", features);
        }
        return firstFeatureAxis == 1 ? Shape{1, shape[0], features} : Shape{shape[0], shape[1], features};
    });
}

ValueId initialState(GraphBuilder& graph, const std::vector<ValueId>& inputs, size_t position, const std::string& name,
                     int64_t directions, int64_t hidden, const Tensor& blob) {
    if (position >= inputs.size() || inputs[position] == kNoValue) return graph.constant(blob);
    return graph.reshape(inputs[position], [=](const Shape& shape) {
        if (shape.size() == 3 && shape[0] == directions && shape[2] == hidden) return shape;
        if (shape.size() != 2 || shape[0] % directions != 0 || shape[1] != hidden) {
            failInput("{} is {}, expected [directions, batch, hidden] = [{}, batch, {}]", name, shape, directions,
                      hidden);
        }
        return Shape{directions, shape[0] / directions, hidden};
    });
}

void checkHiddenSize(std::optional<int64_t> stated, int64_t hidden) {
    if (stated && *stated != hidden) failModel("hidden_size is {}, but Wh has {} columns", *stated, hidden);
}

int letterToIndex(const std::string& name, std::string_view letters) {
    if (name.size() != 1) return -1;
    const size_t position = letters.find(static_cast<char>(std::tolower(static_cast<unsigned char>(name[0]))));
    return position == std::string_view::npos ? -1 : static_cast<int>(position);
}

namespace {

/// [steps, a, b, c] as [steps, a, b * c], or with `dropsSecond` as [steps, b, c].
ValueId withThreeAxes(GraphBuilder& graph, ValueId y, bool dropsSecond) {
    return graph.reshape(y, [=](const Shape& shape) {
        return dropsSecond ? Shape{shape[0], shape[2], shape[3]} : Shape{shape[0], shape[1], shape[2] * shape[3]};
    });
}

Tensor transposed(const Tensor& matrix) { return toTensor(toMat(matrix).t()); }
Tensor firstHalf(const Tensor& row) { return toTensor(toMat(row).colRange(0, static_cast<int>(row.total() / 2))); }

class GruAdapter final : public AdapterOf<GRULayer> {
public:
    GruAdapter(const LayerParams& params, ParamReader& reader)
        : AdapterOf(params),
          directions_(reader.flag("bidirectional") ? 2 : 1),
          hiddenSize_(reader.find<int64_t>("hidden_size")) {
        readKeepTape(reader);
        // OpenCV 5 has this in the place of bidirectional.
        const std::string direction = reader.find<std::string>("direction").value_or("forward");
        if (direction != "forward" && direction != "bidirectional") {
            failModel("direction is '{}', expected forward or bidirectional", direction);
        }
        if (direction == "bidirectional") directions_ = 2;
        if (!reader.flag("linear_before_reset", true)) failModel("linear_before_reset is 0, but this class has only 1");
        if (!blobs.empty()) readWeights();
    }

private:
    /// In ONNX's shapes.
    struct Weights {
        Tensor w, r, b, h0;
    };

    Weights readWeights() const {
        const BlobList list(blobs, 3, 4, "Wh, Wx, the bias and optionally h0");
        constexpr std::string_view kShapeOfWh = "[directions * 3 * hidden, hidden]";
        const int64_t hidden = list.matrix(0, "Wh", -1, -1, kShapeOfWh).shape()[1];
        checkHiddenSize(hiddenSize_, hidden);
        const int64_t rows = directions_ * 3 * hidden;
        const Tensor& wh = list.matrix(0, "Wh", rows, hidden, kShapeOfWh);
        const Tensor& wx = list.matrix(1, "Wx", rows, -1, "[directions * 3 * hidden, input]");
        return {wx.reshaped({directions_, 3 * hidden, wx.shape()[1]}), wh.reshaped({directions_, 3 * hidden, hidden}),
                list.values(2, "the bias", 2 * rows, "directions * 6 * hidden").reshaped({directions_, 6 * hidden}),
                list.state(3, "h0", directions_, hidden)};
    }

    std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const override {
        expectInputs(inputs, 1, "only X");
        const Weights weights = readWeights();
        const ValueId y = graph.node(
            {"GRU",
             {asSequence(graph, inputs[0], weights.w.shape()[2]), graph.blob(1, weights.w), graph.blob(0, weights.r),
              graph.blob(2, weights.b), kNoValue, graph.blob(3, weights.h0)},
             {{"direction", directions_ == 2 ? "bidirectional" : "forward"}, {"linear_before_reset", int64_t{1}}}});
        const ValueId bySample = graph.node({"Transpose", {y}, {{"perm", std::vector<int64_t>{0, 2, 1, 3}}}});
        return {withThreeAxes(graph, bySample, false)};
    }

    int64_t directions_;
    std::optional<int64_t> hiddenSize_;
};

class RnnAdapter final : public AdapterOf<RNNLayer> {
public:
    RnnAdapter(const LayerParams& params, ParamReader& reader) : AdapterOf(params) {
        readKeepTape(reader);
        if (!blobs.empty()) readWeights(blobs);
    }

    void setWeights(const cv::Mat& Wxh, const cv::Mat& bh, const cv::Mat& Whh, const cv::Mat& Who,
                    const cv::Mat& bo) override {
        changeSettings([&] {
            std::vector<cv::Mat> copies{Wxh.clone(), bh.clone(), Whh.clone(), Who.clone(), bo.clone()};
            readWeights(copies);
            blobs = std::move(copies);
        });
    }

    void setProduceHiddenOutput(bool produce) override {
        changeSettings([&] { producesHidden_ = produce; });
    }

private:
    struct Weights {
        Tensor wxh, bh, whh, who, bo;
    };

    static Weights readWeights(const std::vector<cv::Mat>& mats) {
        const BlobList list(mats, 5, 5, "Wxh, bh, Whh, Who and bo");
        const Tensor& wxh = list.matrix(0, "Wxh", -1, -1, "[hidden, input]");
        const int64_t hidden = wxh.shape()[0];
        const Tensor& who = list.matrix(3, "Who", -1, hidden, "[output, hidden]");
        return {wxh, list.values(1, "bh", hidden, "hidden"), list.matrix(2, "Whh", hidden, hidden, "[hidden, hidden]"),
                who, list.values(4, "bo", who.shape()[0], "output")};
    }

    std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const override {
        expectInputs(inputs, 2, "X and optionally h0");
        const Weights weights = readWeights(blobs);
        const int64_t hidden = weights.wxh.shape()[0];
        const int64_t features = weights.wxh.shape()[1];
        // ONNX has a second bias, for the recurrent product.
        Tensor biases(weights.bh.type(), {1, 2 * hidden});
        std::memcpy(biases.data(), weights.bh.data(), weights.bh.byteSize());
        const ValueId y = graph.node(
            {"RNN",
             {asSequence(graph, inputs[0], features), graph.blob(0, weights.wxh.reshaped({1, hidden, features})),
              graph.blob(2, weights.whh.reshaped({1, hidden, hidden})),
              graph.fromBlob(1, graph.constant(biases), firstHalf), kNoValue,
              initialState(graph, inputs, 1, "h0", 1, hidden)}});
        const ValueId h = withThreeAxes(graph, y, true);
        const ValueId product =
            graph.node({"MatMul", {h, graph.fromBlob(3, graph.constant(transposed(weights.who)), transposed)}});
        const ValueId o = graph.node({"Tanh", {graph.node({"Add", {product, graph.blob(4, weights.bo)}})}});
        return producesHidden_ ? std::vector{o, h} : std::vector{o};
    }

    bool producesHidden_ = false;
};

class SruAdapter final : public AdapterOf<SRULayer> {
public:
    SruAdapter(const LayerParams& params, ParamReader& reader)
        : AdapterOf(params),
          traversal_(reader),
          attributes_(traversal_.attributes()),
          isInBlocks_(reader.find<std::string>("weight_layout") == "blocks"),
          producesCell_(reader.flag("produce_cell_output")) {
        readKeepTape(reader);
        reader.passList<std::string>("activations", attributes_);
        reader.pass<float>("highway_scale", attributes_);
        reader.pass<std::string>("weight_layout", attributes_);
        if (!blobs.empty()) readWeights(blobs);
    }

    void setWeights(const cv::Mat& W, const cv::Mat& b, const cv::Mat& V) override {
        changeSettings([&] {
            std::vector<cv::Mat> copies{W.clone(), b.clone()};
            if (!V.empty()) copies.insert(copies.end(), {cv::Mat(), V.clone()});
            readWeights(copies);
            blobs = std::move(copies);
        });
    }

    void setProduceCellOutput(bool produce) override {
        changeSettings([&] {
            refuseOnceFinalized("setProduceCellOutput");
            producesCell_ = produce;
        });
    }

private:
    struct Weights {
        int64_t hidden;
        Tensor w, b, c0, v;
    };

    Weights readWeights(const std::vector<cv::Mat>& mats) const {
        constexpr std::string_view kBiasCount = "2 * directions * hidden";
        const BlobList list(mats, 2, 4, "W, the bias, and optionally c0 and V");
        const int64_t directions = traversal_.directions;
        const int64_t hidden = engine::ceilDiv(list.get(1, "the bias").total(), 2 * directions);
        const int64_t count = 2 * directions * hidden;
        return {hidden, list.matrix(0, "W", -1, -1, "a matrix"), list.values(1, "the bias", count, kBiasCount),
                list.state(2, "c0", directions, hidden),
                list.has(3) ? list.values(3, "V", count, kBiasCount) : Tensor()};
    }

    std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const override {
        expectInputs(inputs, 4, "X and optionally c0, input_mask and cell_mask");
        const Weights weights = readWeights(blobs);
        const int64_t directions = traversal_.directions;
        const std::vector<ValueId> results = graph.node(
            producesCell_ ? 3 : 1,
            {"SRU",
             {asSequence(graph, inputs[0], weights.w.shape()[isInBlocks_ ? 1 : 0]), graph.blob(0, weights.w),
              graph.blob(1, weights.b), kNoValue,
              graph.fromBlob(2, initialState(graph, inputs, 1, "c0", directions, weights.hidden, weights.c0)),
              graph.blob(3, weights.v), inputs.size() > 2 ? inputs[2] : kNoValue,
              initialState(graph, inputs, 3, "cell_mask", directions, weights.hidden)},
             attributes_,
             kGyreDomain});
        return producesCell_ ? std::vector{results[0], results[2]} : results;
    }

    Traversal traversal_;
    Attributes attributes_;
    bool isInBlocks_;
    bool producesCell_;
};

}  // namespace

cv::Ptr<GRULayer> GRULayer::create(const LayerParams& params) { return createAdapter<GruAdapter>("GRU", params); }
cv::Ptr<RNNLayer> RNNLayer::create(const LayerParams& params) { return createAdapter<RnnAdapter>("RNN", params); }
cv::Ptr<SRULayer> SRULayer::create(const LayerParams& params) { return createAdapter<SruAdapter>("SRU", params); }

int SRULayer::inputNameToIndex(std::string inputName) { return letterToIndex(inputName, "x"); }
int SRULayer::outputNameToIndex(const std::string& outputName) { return letterToIndex(outputName, "hc"); }

}  // namespace gyre
