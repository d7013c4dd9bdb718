#include "lines.hpp"

#include "common/files.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>
#if CV_VERSION_MAJOR >= 5
#include <opencv2/geometry.hpp>
#endif

#include <algorithm>
#include <cmath>

namespace {

/// A frame is scaled towards this size. Enlarging a small one gives tighter boxes round lines that are close together.
constexpr double kLongestSide = 960;
constexpr double kMostEnlargement = 2;
constexpr int kSideMultiple = 32;
/// A pixel above the first is text, and a region whose mean is above the second is a line.
constexpr double kPixelThreshold = 0.3;
constexpr double kLineThreshold = 0.6;
/// The detector marks a line's core, which is grown on every side by this times its area over its perimeter.
constexpr float kGrowth = 1.6F;

/// For each pixel of the frame, the probability that it is in the core of a line.
cv::Mat1f textMap(gyre::Net& detector, const cv::Mat& frame) {
    const double scale = std::min(kMostEnlargement, kLongestSide / std::max(frame.cols, frame.rows));
    const auto side = [&](int size) { return kSideMultiple * std::max(1, cvRound(size * scale / kSideMultiple)); };
    cv::Mat input;
    cv::resize(frame, input, {side(frame.cols), side(frame.rows)}, 0, 0, scale < 1 ? cv::INTER_AREA : cv::INTER_LINEAR);
    input.convertTo(input, CV_32F, 1 / 255.0);
    cv::divide(input - cv::Scalar(0.485, 0.456, 0.406), cv::Scalar(0.229, 0.224, 0.225), input);
    detector.setInput(gyre::blobFromImage(input));
    const cv::Mat output = detector.forward();
    if (output.total() != input.total()) {
        samples::fail("--detector gives {}, and a text detector gives [1, 1, {}, {}]", toString(gyre::toTensor(output)),
                      input.rows, input.cols);
    }
    cv::Mat1f map;
    cv::resize(output.reshape(1, {input.rows, input.cols}), map, frame.size());
    return map;
}

/// The same rectangle, described by an angle of at most 45 degrees.
cv::RotatedRect levelled(cv::RotatedRect box) {
    const int quarterTurns = cvRound(box.angle / 90);
    box.angle -= static_cast<float>(90 * quarterTurns);
    if (quarterTurns % 2 != 0) std::swap(box.size.width, box.size.height);
    return box;
}

/// Top to bottom, and left to right within a row, along the slope of the longest line.
void sortForReading(std::vector<cv::RotatedRect>& lines) {
    if (lines.empty()) return;
    const auto narrower = [](const auto& a, const auto& b) { return a.size.width < b.size.width; };
    const double slope = std::tan(std::max_element(lines.begin(), lines.end(), narrower)->angle * CV_PI / 180);
    const auto depth = [&](const cv::RotatedRect& line) { return line.center.y - slope * line.center.x; };
    std::sort(lines.begin(), lines.end(), [&](const auto& a, const auto& b) { return depth(a) < depth(b); });
    for (auto row = lines.begin(); row != lines.end();) {
        const double limit = depth(*row) + row->size.height / 2;
        const auto next = std::find_if(row + 1, lines.end(), [&](const auto& line) { return depth(line) > limit; });
        std::sort(row, next, [](const auto& a, const auto& b) { return a.center.x < b.center.x; });
        row = next;
    }
}

}  // namespace

std::vector<cv::RotatedRect> findLines(gyre::Net& detector, const cv::Mat& frame) {
    const cv::Mat1f map = textMap(detector, frame);
    const cv::Mat mask = map > kPixelThreshold;
    std::vector<std::vector<cv::Point>> regions;
    cv::findContours(mask, regions, cv::RETR_EXTERNAL, cv::CHAIN_APPROX_SIMPLE);

    std::vector<cv::RotatedRect> lines;
    for (const std::vector<cv::Point>& region : regions) {
        cv::RotatedRect line = levelled(cv::minAreaRect(region));
        const cv::Rect bounds = cv::boundingRect(region);
        if (std::min(line.size.width, line.size.height) < 2) continue;
        if (cv::mean(map(bounds), mask(bounds))[0] < kLineThreshold) continue;
        const float growth = kGrowth * line.size.area() / (line.size.width + line.size.height);
        line.size += cv::Size2f(growth, growth);
        lines.push_back(line);
    }
    sortForReading(lines);
    return lines;
}

cv::Mat cutOut(const cv::Mat& frame, const cv::RotatedRect& line) {
    const cv::Size size = line.size;
    cv::Mat1d transform = cv::getRotationMatrix2D(line.center, line.angle, 1);
    transform(0, 2) += (size.width - 1) / 2.0 - line.center.x;
    transform(1, 2) += (size.height - 1) / 2.0 - line.center.y;
    cv::Mat picture;
    cv::warpAffine(frame, picture, transform, size, cv::INTER_CUBIC, cv::BORDER_REPLICATE);
    return picture;
}
