// DB marks a shrunken core of each line of text. Decoding finds the cores, and grows each back to the whole line.

#include "core/fail.hpp"
#include "dnn/mats/pixels.hpp"
#include "dnn/models/outputs.hpp"
#include "dnn/models/text_detection.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace gyre {
namespace {

using Contour = std::vector<cv::Point>;

/// A core that is thinner than this, in the output's pixels, is noise.
constexpr float kThinnestCore = 3;

float meanInside(const cv::Mat& probabilities, const Contour& contour) {
    const cv::Rect bounds = cv::boundingRect(contour);
    cv::Mat mask = cv::Mat::zeros(bounds.size(), CV_8U);
    cv::fillPoly(mask, std::vector{contour}, 1, cv::LINE_8, 0, -bounds.tl());
    return static_cast<float>(cv::mean(probabilities(bounds), mask)[0]);
}

/// The smallest rectangle around the points, described so that its width runs along the text.
cv::RotatedRect textRectangle(cv::InputArray points) {
    // Text is taken to be wider than high, and to slope by less than this.
    constexpr float kSteepestDegrees = 60;
    cv::RotatedRect rectangle = cv::minAreaRect(points);
    if (rectangle.size.width >= rectangle.size.height && std::abs(rectangle.angle) < kSteepestDegrees) return rectangle;
    std::swap(rectangle.size.width, rectangle.size.height);
    rectangle.angle += rectangle.angle > 0 ? -90 : 90;
    return rectangle;
}

/// Moves each side outwards by `distance`, from corners that are rounded to pixels. Nothing if the rounding leaves a
/// corner without an angle.
std::optional<Corners> grow(const Corners& corners, double distance) {
    const Contour rounded(corners.begin(), corners.end());
    Corners grown;
    for (size_t k = 0; k < rounded.size(); ++k) {
        const cv::Point2d arriving = rounded[k] - rounded[(k + 3) % 4];
        const cv::Point2d leaving = rounded[(k + 1) % 4] - rounded[k];
        const double turn = std::abs(arriving.cross(leaving));
        if (turn == 0) return std::nullopt;
        // The moved sides meet at distance / sin(angle) along each of the two sides, away from the shape.
        const cv::Point2d shift = (arriving * cv::norm(leaving) - leaving * cv::norm(arriving)) * (distance / turn);
        grown[k] = cv::Point2d(rounded[k]) + shift;
    }
    return grown;
}

class DbDecoder final : public TextDetectionModel::Decoder {
public:
    std::vector<TextRegion> decode(const std::vector<cv::Mat>& outputs, cv::Size picture,
                                   cv::Size /*blob*/) const override {
        const cv::Mat probabilities = probabilityMap(outputs);
        const float scaleX = static_cast<float>(picture.width) / static_cast<float>(probabilities.cols);
        const float scaleY = static_cast<float>(picture.height) / static_cast<float>(probabilities.rows);
        std::vector<Contour> cores;
        cv::findContours(probabilities > binaryThreshold, cores, cv::RETR_LIST, cv::CHAIN_APPROX_SIMPLE);
        if (maxCandidates > 0 && std::ssize(cores) > maxCandidates) cores.resize(maxCandidates);

        std::vector<TextRegion> regions;
        for (Contour& core : cores) {
            const float confidence = meanInside(probabilities, core);
            if (!(confidence >= polygonThreshold)) continue;
            for (cv::Point& point : core) {
                point = {toPixel(static_cast<float>(point.x) * scaleX), toPixel(static_cast<float>(point.y) * scaleY)};
            }
            const cv::RotatedRect box = textRectangle(core);
            if (std::min(box.size.width / scaleX, box.size.height / scaleY) < kThinnestCore) continue;
            const double perimeter = 2.0 * (box.size.width + box.size.height);
            const std::optional<Corners> line = grow(cornersOf(box), box.size.area() * unclipRatio / perimeter);
            if (line) regions.push_back({textRectangle(*line), *line, confidence});
        }
        return regions;
    }

    float binaryThreshold = 0.3F;
    float polygonThreshold = 0.5F;
    double unclipRatio = 2;
    int maxCandidates = 0;

private:
    static cv::Mat probabilityMap(const std::vector<cv::Mat>& outputs) {
        if (outputs.size() == 1 && outputs[0].dims >= 2 && !outputs[0].empty()) {
            const cv::Mat& output = outputs[0];
            const int height = output.size[output.dims - 2];
            const int width = output.size[output.dims - 1];
            if (output.total() == static_cast<size_t>(height) * width) return output.reshape(1, {height, width});
        }
        refuseOutputs("TextDetectionModel_DB", "one output, [1, 1, height, width]", outputs);
    }
};

DbDecoder& db(TextDetectionModel::Decoder& decoder) { return static_cast<DbDecoder&>(decoder); }

}  // namespace

TextDetectionModel_DB::TextDetectionModel_DB() : TextDetectionModel_DB(Net()) {}

TextDetectionModel_DB::TextDetectionModel_DB(const std::string& model, const std::string& config)
    : TextDetectionModel_DB(readNet(model, config)) {}

TextDetectionModel_DB::TextDetectionModel_DB(const Net& network)
    : TextDetectionModel(network, std::make_shared<DbDecoder>()) {}

TextDetectionModel_DB& TextDetectionModel_DB::setBinaryThreshold(float binaryThreshold) {
    db(decoder()).binaryThreshold = binaryThreshold;
    return *this;
}

TextDetectionModel_DB& TextDetectionModel_DB::setPolygonThreshold(float polygonThreshold) {
    db(decoder()).polygonThreshold = polygonThreshold;
    return *this;
}

TextDetectionModel_DB& TextDetectionModel_DB::setUnclipRatio(double unclipRatio) {
    // Far above any useful ratio, and low enough that the grown corners fit an int.
    constexpr double kLargestRatio = 1000;
    if (!(unclipRatio >= 0 && unclipRatio <= kLargestRatio)) {
        engine::failInput("the unclip ratio is {}, expected 0 to {}", unclipRatio, kLargestRatio);
    }
    db(decoder()).unclipRatio = unclipRatio;
    return *this;
}

TextDetectionModel_DB& TextDetectionModel_DB::setMaxCandidates(int maxCandidates) {
    db(decoder()).maxCandidates = maxCandidates;
    return *this;
}

float TextDetectionModel_DB::getBinaryThreshold() const { return db(decoder()).binaryThreshold; }
float TextDetectionModel_DB::getPolygonThreshold() const { return db(decoder()).polygonThreshold; }
double TextDetectionModel_DB::getUnclipRatio() const { return db(decoder()).unclipRatio; }
int TextDetectionModel_DB::getMaxCandidates() const { return db(decoder()).maxCandidates; }

}  // namespace gyre
