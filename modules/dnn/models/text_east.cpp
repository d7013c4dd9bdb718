// EAST predicts a rotated box from each cell of 4 x 4 pixels: the distances to its four sides, and its angle.

#include <gyre/decoding.hpp>

#include "dnn/models/outputs.hpp"
#include "dnn/models/text_detection.hpp"

#include <cmath>
#include <numbers>

namespace gyre {
namespace {

constexpr int kCellSize = 4;
enum Channel { Top, Right, Bottom, Left, Angle, ChannelCount };

/// In the blob's pixels. The model's angle is in radians, and anticlockwise.
cv::RotatedRect boxOfCell(const cv::Mat& geometry, int row, int column) {
    const auto read = [&](Channel channel) { return geometry.ptr<float>(0, channel, row)[column]; };
    const float angle = read(Angle);
    const cv::Point2f rightwards(std::cos(angle), -std::sin(angle));
    const cv::Point2f downwards(std::sin(angle), std::cos(angle));
    const cv::Point2f cell = cv::Point(column, row) * kCellSize;
    const cv::Point2f centre =
        cell + (rightwards * (read(Right) - read(Left)) + downwards * (read(Bottom) - read(Top))) / 2;
    return {centre, cv::Size2f(read(Left) + read(Right), read(Top) + read(Bottom)),
            -angle * 180 / std::numbers::pi_v<float>};
}

/// Stretching makes a parallelogram of a sloping box, so the result is then the rectangle around that.
cv::RotatedRect scaled(const cv::RotatedRect& box, float scaleX, float scaleY) {
    constexpr float kNegligibleStretch = 0.01F;
    const auto scale = [&](cv::Point2f point) { return cv::Point2f(point.x * scaleX, point.y * scaleY); };
    if (std::abs(scaleX - scaleY) <= kNegligibleStretch) {
        return {scale(box.center), cv::Size2f(scale(box.size)), box.angle};
    }
    Corners corners = cornersOf(box);
    for (cv::Point2f& corner : corners) corner = scale(corner);
    // Of the four ways to describe that rectangle, this takes the one whose angle is nearest to the box's.
    cv::RotatedRect around = cv::minAreaRect(corners);
    const float quarterTurns = std::round((box.angle - around.angle) / 90);
    around.angle += quarterTurns * 90;
    if (std::fmod(quarterTurns, 2) != 0) std::swap(around.size.width, around.size.height);
    return around;
}

class EastDecoder final : public TextDetectionModel::Decoder {
public:
    std::vector<TextRegion> decode(const std::vector<cv::Mat>& outputs, cv::Size picture,
                                   cv::Size blob) const override {
        const auto [scores, geometry] = scoresAndGeometry(outputs);
        std::vector<cv::RotatedRect> boxes;
        std::vector<float> confidences;
        for (int row = 0; row < scores.rows; ++row) {
            for (int column = 0; column < scores.cols; ++column) {
                if (!(scores(row, column) >= confidenceThreshold)) continue;
                const cv::RotatedRect box = boxOfCell(geometry, row, column);
                if (!std::isfinite(box.center.x + box.center.y + box.size.area())) continue;
                boxes.push_back(box);
                confidences.push_back(scores(row, column));
            }
        }
        std::vector<int> kept;
        NMSBoxes(boxes, confidences, confidenceThreshold, nmsThreshold, kept);

        const float scaleX = static_cast<float>(picture.width) / static_cast<float>(blob.width);
        const float scaleY = static_cast<float>(picture.height) / static_cast<float>(blob.height);
        std::vector<TextRegion> regions;
        for (const int index : kept) {
            const cv::RotatedRect box = scaled(boxes[index], scaleX, scaleY);
            regions.push_back({box, cornersOf(box), confidences[index]});
        }
        return regions;
    }

    float confidenceThreshold = 0.5F;
    float nmsThreshold = 0;

private:
    /// The two may come in either order.
    static std::pair<cv::Mat_<float>, cv::Mat> scoresAndGeometry(const std::vector<cv::Mat>& outputs) {
        if (outputs.size() == 2 && isOnePicture(outputs[0]) && isOnePicture(outputs[1])) {
            const size_t position = outputs[0].size[1] == 1 ? 0 : 1;
            const cv::Mat& scores = outputs[position];
            const cv::Mat& geometry = outputs[1 - position];
            if (scores.size[1] == 1 && geometry.size[1] == ChannelCount &&
                planeOf(scores, 0).size() == planeOf(geometry, 0).size()) {
                return {planeOf(scores, 0), geometry};
            }
        }
        refuseOutputs("TextDetectionModel_EAST", "scores [1, 1, height, width] and geometry [1, 5, height, width]",
                      outputs);
    }
};

EastDecoder& east(TextDetectionModel::Decoder& decoder) { return static_cast<EastDecoder&>(decoder); }

}  // namespace

TextDetectionModel_EAST::TextDetectionModel_EAST() : TextDetectionModel_EAST(Net()) {}

TextDetectionModel_EAST::TextDetectionModel_EAST(const std::string& model, const std::string& config)
    : TextDetectionModel_EAST(readNet(model, config)) {}

TextDetectionModel_EAST::TextDetectionModel_EAST(const Net& network)
    : TextDetectionModel(network, std::make_shared<EastDecoder>()) {}

TextDetectionModel_EAST& TextDetectionModel_EAST::setConfidenceThreshold(float confThreshold) {
    east(decoder()).confidenceThreshold = confThreshold;
    return *this;
}

TextDetectionModel_EAST& TextDetectionModel_EAST::setNMSThreshold(float nmsThreshold) {
    east(decoder()).nmsThreshold = nmsThreshold;
    return *this;
}

float TextDetectionModel_EAST::getConfidenceThreshold() const { return east(decoder()).confidenceThreshold; }
float TextDetectionModel_EAST::getNMSThreshold() const { return east(decoder()).nmsThreshold; }

}  // namespace gyre
