#pragma once

// Pairs of Model objects, one of gyre's and one of cv::dnn's, on the same network.

#include "compat/peer.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

namespace gyre::test {

template <typename Ours, typename Theirs>
struct ModelPair {
    explicit ModelPair(const std::string& bytes) : ModelPair(loadInGyre(bytes), loadInOpenCV(bytes)) {}
    ModelPair(const Net& net, const cv::dnn::Net& peer) : ours(net), theirs(peer) {
        // cv::dnn doesn't take the size from an ONNX model, as gyre does.
        const Shape& declared = *net.inputs()[0].shape;
        theirs.setInputSize(static_cast<int>(declared[3]), static_cast<int>(declared[2]));
    }

    template <typename Change>
    void set(Change change) {
        change(ours);
        change(theirs);
    }

    void setInputParams(double scale, cv::Size size, const cv::Scalar& mean = {}, bool swapRB = false,
                        bool crop = false) {
        set([&](auto& model) { model.setInputParams(scale, size, mean, swapRB, crop); });
    }

    Ours ours;
    Theirs theirs;
};

/// A cv::dnn::Net of one layer, which runs a clone of a gyre::Net and reshapes its result. It lets cv::dnn's Model
/// classes prepare and decode for the real models that cv::dnn can't load, or whose outputs have other axes than they
/// take.
class BorrowedEngine final : public cv::dnn::Layer {
public:
    static cv::dnn::Net wrap(const Net& net, const std::vector<int>& input, const std::vector<int>& output) {
        cv::dnn::LayerFactory::registerLayer("Borrowed", [](cv::dnn::LayerParams& params) -> cv::Ptr<cv::dnn::Layer> {
            return cv::makePtr<BorrowedEngine>(params);
        });
        cv::dnn::Net peer;
        peer.setInputsNames({"x"});
        peer.setInputShape("x", MatShape(input));
        cv::dnn::LayerParams params;
        const auto layer = peer.getLayer(peer.addLayerToPrev("gyre", "Borrowed", params)).dynamicCast<BorrowedEngine>();
        cv::dnn::LayerFactory::unregisterLayer("Borrowed");
        layer->net_ = net.clone();
        layer->output_ = MatShape(output);
        return peer;
    }

    explicit BorrowedEngine(const cv::dnn::LayerParams& params) : Layer(params) {}

    bool getMemoryShapes(const std::vector<MatShape>& /*inputs*/, int /*requiredOutputs*/,
                         std::vector<MatShape>& shapes, std::vector<MatShape>& /*internals*/) const override {
        shapes.assign(1, output_);
        return false;
    }

    void forward(cv::InputArrayOfArrays sources, cv::OutputArrayOfArrays results, cv::OutputArrayOfArrays) override {
        net_.setInput(sources.getMat(0));
        net_.forward().reshape(1, output_).copyTo(results.getMatRef(0));
    }

private:
    Net net_;
    MatShape output_;
};

/// The bytes of a model of ../shared/cases/real, and a picture of ../shared/media. Without them the test is skipped.
struct RealCase {
    RealCase(const std::string& modelName, const std::string& pictureName) {
        const auto modelPath = sharedPath("cases/real/" + modelName + "/model.onnx");
        const auto picturePath = sharedPath("media/" + pictureName);
        if (!modelPath || !picturePath) return;
        bytes = readFile(*modelPath);
        picture = cv::imread(*picturePath);
    }

    bool isMissing() const { return bytes.empty(); }

    std::string bytes;
    cv::Mat picture;
};

/// A model whose output is its grey input, so that a test can draw what the Model classes decode.
inline std::string passThrough(const Shape& input, const Ints& output) {
    ModelBuilder model(11);
    model.namedNode("reshape", "Reshape", {model.input("x", DataType::Float32, input), model.constant(ints(output))},
                    {"y"});
    model.output("y", DataType::Float32, Shape(output));
    return model.bytes();
}

}  // namespace gyre::test
