#include <gyre/blob.hpp>
#include <gyre/model.hpp>

#include "core/fail.hpp"
#include "dnn/mats/mats.hpp"
#include "dnn/models/outputs.hpp"
#include "dnn/net/net_impl.hpp"

namespace gyre {

using engine::failInput;

namespace {

/// The shape that a Net declares for its first input, if that has the rank of a blob.
std::optional<Shape> declaredBlobShape(const Net& net) {
    if (net.inputs().empty()) return std::nullopt;
    const std::optional<Shape>& shape = net.inputs()[0].shape;
    return shape && shape->size() == 4 ? shape : std::nullopt;
}

/// A blob that differs in its batch or channels is left for setInput to refuse.
void allowSizeOf(const cv::Mat& blob, Net& net) {
    std::optional<Shape> shape = declaredBlobShape(net);
    const auto fits = [&](int axis) { return (*shape)[axis] < 0 || (*shape)[axis] == blob.size[axis]; };
    if (!shape || !fits(0) || !fits(1) || (fits(2) && fits(3))) return;
    (*shape)[2] = (*shape)[3] = -1;
    net.setInputShape("", toMatShape(*shape));
}

}  // namespace

struct Model::Input {
    Net net;
    Image2BlobParams blob{};
    std::vector<std::string> outputNames{};
    /// Kept from the start, as the Net's height and width may be freed later.
    cv::Size declaredSize{};
};

Model::Model() : Model(Net()) {}
Model::Model(const std::string& model, const std::string& config) : Model(readNet(model, config)) {}

Model::Model(const Net& network) : input_(std::make_shared<Input>(Input{network})) {
    if (const std::optional<Shape> shape = declaredBlobShape(network)) {
        const MatShape sizes = toMatShape(*shape);
        input_->declaredSize = {sizes[3], sizes[2]};
    }
}

Model& Model::setInputSize(const cv::Size& size) {
    if (size != cv::Size() && size.empty()) {
        failInput("the input's size is {} x {}, expected both positive or both 0", size.width, size.height);
    }
    input_->blob.size = size;
    return *this;
}

Model& Model::setInputSize(int width, int height) { return setInputSize({width, height}); }

Model& Model::setInputMean(const cv::Scalar& mean) {
    input_->blob.mean = mean;
    return *this;
}

Model& Model::setInputScale(const cv::Scalar& scale) {
    input_->blob.scalefactor = scale;
    return *this;
}

Model& Model::setInputCrop(bool crop) {
    input_->blob.paddingmode = crop ? DNN_PMODE_CROP_CENTER : DNN_PMODE_NULL;
    return *this;
}

Model& Model::setInputSwapRB(bool swapRB) {
    input_->blob.swapRB = swapRB;
    return *this;
}

void Model::setInputParams(double scale, const cv::Size& size, const cv::Scalar& mean, bool swapRB, bool crop) {
    setInputSize(size).setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop);
}

Model& Model::setOutputNames(const std::vector<std::string>& outNames) {
    input_->outputNames = outNames;
    return *this;
}

Model& Model::setPreferableBackend(Backend backendId) {
    input_->net.setPreferableBackend(backendId);
    return *this;
}

Model& Model::setPreferableTarget(Target targetId) {
    input_->net.setPreferableTarget(targetId);
    return *this;
}

Model& Model::enableWinograd(bool useWinograd) {
    input_->net.enableWinograd(useWinograd);
    return *this;
}

Net& Model::getNetwork_() const { return input_->net; }

cv::Size Model::inputSize() const { return input_->blob.size.empty() ? input_->declaredSize : input_->blob.size; }

void Model::predict(cv::InputArray frame, cv::OutputArrayOfArrays outs) const {
    Net& net = input_->net;
    if (net.empty()) failInput("the Model is empty: make it from a file or a Net");
    Image2BlobParams params = input_->blob;
    params.size = inputSize();
    if (params.size.empty()) failInput("the model doesn't fix the size of its input: call setInputSize");
    const cv::Mat blob = blobFromImageWithParams(frame, params);

    // So that another thread's picture can't come between this one and its forward.
    const engine::Network::Claim use = NetAccess::impl(net).claim();
    allowSizeOf(blob, net);
    net.setInput(blob);
    if (takesImageInfo(net)) {
        // Faster R-CNN's height, width and scale. cv::dnn gives this scale for every picture.
        constexpr float kScale = 1.6F;
        const cv::Size2f size = params.size;
        net.setInput(cv::Matx13f(size.height, size.width, kScale), kImageInfo);
    }
    net.forward(outs, input_->outputNames);
}

std::vector<cv::Mat> Model::predictFloats(cv::InputArray frame) const {
    std::vector<cv::Mat> outputs;
    predict(frame, outputs);
    for (cv::Mat& output : outputs) {
        if (output.depth() != CV_32F) output.convertTo(output, CV_32F);
    }
    return outputs;
}

}  // namespace gyre
