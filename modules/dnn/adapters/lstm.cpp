// OpenCV's LSTM, as the ai.gyre domain's LSTM.

#include <gyre/all_layers.hpp>
#include <gyre/tensor_io.hpp>

#include "core/memory.hpp"
#include "dnn/adapters/recurrent.hpp"
#include "dnn/mats/mats.hpp"

#include <algorithm>
#include <cstring>

namespace gyre {

using engine::Attributes;
using engine::failInput;
using engine::failModel;
using engine::kGyreDomain;
using engine::TensorStorage;

namespace {

/// Turns the gates i f o g into i f g o, or back, in a tensor [directions, 4 * hidden, ...] that nobody else reads.
Tensor swapLastGates(Tensor weights) {
    const int64_t directions = weights.shape()[0];
    const auto gateBytes = static_cast<int64_t>(weights.byteSize()) / (4 * directions);
    for (int64_t direction = 0; direction < directions; ++direction) {
        char* const third = static_cast<char*>(weights.data()) + (4 * direction + 2) * gateBytes;
        // Whole copies are several times quicker than swap_ranges, which goes byte by byte.
        const std::vector<char> kept(third, third + gateBytes);
        std::ranges::copy(kept, std::copy_n(third + gateBytes, gateBytes, third));
    }
    return weights;
}

/// OpenCV's [directions * 4 * hidden, depth], with the gates i f o g, as the engine's constant
/// [directions, depth, 4 * hidden], with i f g o. A bias has no depth.
ValueId gatesFromBlob(GraphBuilder& graph, size_t index, const Tensor& matrix, int64_t directions,
                      bool isBias = false) {
    constexpr int kOpenCvGate[] = {0, 1, 3, 2};
    const cv::Mat openCv = toMat(matrix);
    const int depth = openCv.cols;
    const int64_t columns = openCv.rows / directions;
    const auto hidden = static_cast<int>(columns / 4);
    const Tensor ours = TensorStorage::uninitialized(matrix.type(), {directions * depth, columns});
    for (int direction = 0; direction < directions; ++direction) {
        for (int gate = 0; gate < 4; ++gate) {
            const int firstRow = (direction * 4 + kOpenCvGate[gate]) * hidden;
            cv::transpose(openCv.rowRange(firstRow, firstRow + hidden),
                          toMat(ours)(cv::Rect(gate * hidden, direction * depth, hidden, depth)));
        }
    }
    if (isBias) return graph.fromBlob(index, graph.constant(ours), swapLastGates);
    return graph.fromBlob(index, graph.constant(ours.reshaped({directions, depth, columns})), swapLastGates, {0, 2, 1});
}

/// Three matrices [directions * hidden, hidden] as [directions, 3, hidden, hidden].
Tensor stackPeepholes(const std::vector<Tensor>& matrices, int64_t directions, int64_t hidden) {
    if (matrices.empty()) return {};
    Tensor stacked(matrices[0].type(), {directions, 3, hidden, hidden});
    const size_t bytes = matrices[0].byteSize() / static_cast<size_t>(directions);
    auto* target = static_cast<char*>(stacked.data());
    for (int64_t direction = 0; direction < directions; ++direction) {
        for (const Tensor& matrix : matrices) {
            std::memcpy(target, static_cast<const char*>(matrix.data()) + direction * bytes, bytes);
            target += bytes;
        }
    }
    return stacked;
}

ValueId peepholesFromBlobs(GraphBuilder& graph, size_t firstIndex, const Tensor& stacked) {
    const ValueId value = graph.constant(stacked);
    for (int gate = 0; gate < 3; ++gate) {
        graph.fromBlob(firstIndex + gate, value, [gate](const Tensor& gradient) {
            const int64_t directions = gradient.shape()[0];
            const cv::Mat rows = toMat(gradient.reshaped({directions, gradient.total() / directions}));
            return toTensor(rows.colRange(rows.cols / 3 * gate, rows.cols / 3 * (gate + 1)));
        });
    }
    return value;
}

class LstmAdapter final : public AdapterOf<LSTMLayer> {
public:
    LstmAdapter(const LayerParams& params, ParamReader& reader)
        : AdapterOf(params),
          traversal_(reader),
          hiddenSize_(reader.find<int64_t>("hidden_size")),
          activations_(reader.list<std::string>("activations")),
          forgetBias_(reader.number("forget_bias", 0)),
          usesPeepholes_(reader.flag("use_peephole")),
          hasStepAxis_(reader.flag("use_timestamp_dim", true)),
          producesCell_(reader.flag("produce_cell_output")),
          isOnnx_(reader.flag("is_onnx")) {
        readKeepTape(reader);
        const float clip = reader.number("cell_clip", 0);
        if (reader.flag("use_cell_clip")) cellClip_ = clip;
        if (cellClip_ && !(clip >= 0)) failModel("cell_clip is {}, expected 0 or more", clip);
        const size_t count = activations_.size();
        if (count != 0 && count != 3 && count != 3 * static_cast<size_t>(traversal_.directions)) {
            failModel("activations has {} names, expected 3{}", count, traversal_.directions == 2 ? " or 6" : "");
        }
        if (blobs.empty()) return;
        if (isOnnx_ && blobs.size() < 6) failModel("it has {} blobs, expected at least 6 with is_onnx", blobs.size());
        if (isOnnx_) blobs.erase(blobs.begin(), blobs.begin() + 3);
        readWeights(blobs);
    }

    void setWeights(const cv::Mat& Wh, const cv::Mat& Wx, const cv::Mat& b) override {
        changeSettings([&] {
            std::vector<cv::Mat> copies{Wh.clone(), Wx.clone(), b.clone()};
            if (usesPeepholes_ && blobs.size() == kBlobsWithPeepholes) {
                copies.insert(copies.end(), {cv::Mat(), cv::Mat(), blobs[5], blobs[6], blobs[7]});
            }
            readWeights(copies);
            blobs = std::move(copies);
        });
    }

    void setOutShape(const MatShape& outTailShape) override {
        changeSettings([&] {
            const Shape tail = toShape(outTailShape);
            if (isFinalized()) checkTail(tail, readWeights(blobs).hidden);
            tail_ = tail;
        });
    }

    void setUseTimstampsDim(bool use) override {
        changeSettings([&] {
            refuseOnceFinalized("setUseTimstampsDim");
            hasStepAxis_ = use;
        });
    }

    void setProduceCellOutput(bool produce) override {
        changeSettings([&] {
            refuseOnceFinalized("setProduceCellOutput");
            producesCell_ = produce;
        });
    }

private:
    static constexpr size_t kBlobsWithPeepholes = 8;

    /// As the blobs have them, but for the states.
    struct Weights {
        int64_t hidden;
        Tensor wh, wx, bias, h0, c0;
        std::vector<Tensor> peepholes{};
    };

    Weights readWeights(const std::vector<cv::Mat>& mats) const {
        const BlobList list =
            usesPeepholes_ ? BlobList(mats, kBlobsWithPeepholes, kBlobsWithPeepholes,
                                      "Wh, Wx, the bias, h0, c0 and three peephole matrices")
                           : BlobList(mats, 3, 5, "Wh, Wx, the bias, and optionally h0 and c0 (no use_peephole)");
        constexpr std::string_view kShapeOfWh = "[directions * 4 * hidden, hidden]";
        const int64_t hidden = list.matrix(0, "Wh", -1, -1, kShapeOfWh).shape()[1];
        checkHiddenSize(hiddenSize_, hidden);
        const int64_t directions = traversal_.directions;
        const int64_t rows = directions * 4 * hidden;
        Weights weights{hidden,
                        list.matrix(0, "Wh", rows, hidden, kShapeOfWh),
                        list.matrix(1, "Wx", rows, -1, "[directions * 4 * hidden, input]"),
                        list.values(2, "the bias", rows, "directions * 4 * hidden").reshaped({rows, 1}),
                        list.state(3, "h0", directions, hidden),
                        list.state(4, "c0", directions, hidden)};
        for (size_t k = 5; k < mats.size(); ++k) {
            weights.peepholes.push_back(
                list.matrix(k, "a peephole matrix", directions * hidden, hidden, "[directions * hidden, hidden]"));
        }
        return weights;
    }

    static void checkTail(const Shape& tail, int64_t hidden) {
        if (!tail.empty() && engine::checkedTotal(tail) != hidden) {
            failInput("setOutShape gave {}, expected sizes that multiply to the {} hidden units", tail, hidden);
        }
    }

    Attributes attributes() const {
        Traversal traversal = traversal_;
        traversal.isBatchFirst = traversal.isBatchFirst && hasStepAxis_;
        Attributes attributes = traversal.attributes();
        attributes.push_back({"forget_bias", forgetBias_});
        if (cellClip_ > 0.0F) attributes.push_back({"cell_clip", *cellClip_});
        if (cellClip_ == 0.0F) attributes.push_back({"zero_cell", int64_t{1}});
        if (!activations_.empty()) attributes.push_back({"activations", activations_});
        return attributes;
    }

    ValueId shapeOutput(GraphBuilder& graph, ValueId sequence, int64_t hidden) const {
        checkTail(tail_, hidden);
        Shape tail = tail_.empty() ? Shape{hidden} : tail_;
        tail[tail.size() - 1] *= traversal_.directions;
        return graph.reshape(sequence, [tail, hasStepAxis = hasStepAxis_](const Shape& shape) {
            Shape result(shape.begin() + (hasStepAxis ? 0 : 1), shape.begin() + 2);
            for (const int64_t size : tail) result.push_back(size);
            return result;
        });
    }

    std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const override {
        if (inputs.size() != 3) expectInputs(inputs, 1, "X alone, or X, h0 and c0");
        const Weights weights = readWeights(blobs);
        const int64_t hidden = weights.hidden;
        const int64_t directions = traversal_.directions;
        const std::string_view domain = cellClip_ == 0.0F ? engine::kInternalDomain : kGyreDomain;
        const std::vector<ValueId> results = graph.node(
            4, {"LSTM",
                {asSequence(graph, inputs[0], weights.wx.shape()[1], hasStepAxis_ ? 2 : 1),
                 gatesFromBlob(graph, 1, weights.wx, directions), gatesFromBlob(graph, 0, weights.wh, directions),
                 gatesFromBlob(graph, 2, weights.bias, directions, true), kNoValue,
                 graph.fromBlob(3, initialState(graph, inputs, 1, "h0", directions, hidden, weights.h0)),
                 graph.fromBlob(4, initialState(graph, inputs, 2, "c0", directions, hidden, weights.c0)),
                 peepholesFromBlobs(graph, 5, stackPeepholes(weights.peepholes, directions, hidden))},
                attributes(),
                domain});
        std::vector<ValueId> outputs{shapeOutput(graph, results[0], hidden)};
        if (producesCell_) outputs.push_back(isOnnx_ ? results[2] : shapeOutput(graph, results[3], hidden));
        return outputs;
    }

    Traversal traversal_;
    std::optional<int64_t> hiddenSize_;
    std::vector<std::string> activations_;
    float forgetBias_;
    std::optional<float> cellClip_;
    bool usesPeepholes_;
    bool hasStepAxis_;
    bool producesCell_;
    bool isOnnx_;
    Shape tail_;
};

}  // namespace

cv::Ptr<LSTMLayer> LSTMLayer::create(const LayerParams& params) { return createAdapter<LstmAdapter>("LSTM", params); }

int LSTMLayer::inputNameToIndex(std::string inputName) { return letterToIndex(inputName, "x"); }
int LSTMLayer::outputNameToIndex(const std::string& outputName) { return letterToIndex(outputName, "hc"); }

}  // namespace gyre
