#include "dnn/models/text_detection.hpp"

namespace gyre {

Corners cornersOf(const cv::RotatedRect& rectangle) {
    Corners corners;
    rectangle.points(corners.data());
    return corners;
}

TextDetectionModel::TextDetectionModel(const Net& network, std::shared_ptr<Decoder> decoder)
    : Model(network), decoder_(std::move(decoder)) {}

void TextDetectionModel::detect(cv::InputArray frame, std::vector<std::vector<cv::Point>>& detections,
                                std::vector<float>& confidences) const {
    const std::vector<TextRegion> regions = decoder_->decode(predictFloats(frame), frame.size(), inputSize());
    detections.clear();
    confidences.clear();
    for (const TextRegion& region : regions) {
        detections.emplace_back(region.corners.begin(), region.corners.end());
        confidences.push_back(region.confidence);
    }
}

void TextDetectionModel::detect(cv::InputArray frame, std::vector<std::vector<cv::Point>>& detections) const {
    std::vector<float> confidences;
    detect(frame, detections, confidences);
}

void TextDetectionModel::detectTextRectangles(cv::InputArray frame, std::vector<cv::RotatedRect>& detections,
                                              std::vector<float>& confidences) const {
    const std::vector<TextRegion> regions = decoder_->decode(predictFloats(frame), frame.size(), inputSize());
    detections.clear();
    confidences.clear();
    for (const TextRegion& region : regions) {
        detections.push_back(region.rectangle);
        confidences.push_back(region.confidence);
    }
}

void TextDetectionModel::detectTextRectangles(cv::InputArray frame, std::vector<cv::RotatedRect>& detections) const {
    std::vector<float> confidences;
    detectTextRectangles(frame, detections, confidences);
}

}  // namespace gyre
