// The Model classes that look for the highest score: of a picture's classes, of each pixel's, or of each heat map.

#include <gyre/model.hpp>

#include "dnn/models/outputs.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>

namespace gyre {

ClassificationModel& ClassificationModel::setEnableSoftmaxPostProcessing(bool enable) {
    *appliesSoftmax_ = enable;
    return *this;
}

bool ClassificationModel::getEnableSoftmaxPostProcessing() const { return *appliesSoftmax_; }

std::pair<int, float> ClassificationModel::classify(cv::InputArray frame) {
    const std::vector<cv::Mat> outputs = predictFloats(frame);
    if (outputs.size() != 1 || outputs[0].empty()) {
        refuseOutputs("ClassificationModel", "one output, with a score for each class", outputs);
    }
    const std::span scores(outputs[0].ptr<float>(), outputs[0].total());
    const auto best = std::ranges::max_element(scores);
    const auto classId = static_cast<int>(best - scores.begin());
    if (!*appliesSoftmax_) return {classId, *best};
    double sum = 0;
    for (const float score : scores) sum += std::exp(score - *best);
    return {classId, static_cast<float>(1 / sum)};
}

void ClassificationModel::classify(cv::InputArray frame, int& classId, float& conf) {
    std::tie(classId, conf) = classify(frame);
}

void SegmentationModel::segment(cv::InputArray frame, cv::OutputArray mask) {
    constexpr int kMostClasses = 256;
    const std::vector<cv::Mat> outputs = predictFloats(frame);
    if (outputs.empty() || !isOnePicture(outputs[0]) || outputs[0].size[1] > kMostClasses) {
        refuseOutputs("SegmentationModel", "a first output [1, classes, height, width] of up to 256 classes", outputs);
    }
    cv::Mat best = planeOf(outputs[0], 0).clone();
    cv::Mat classes = cv::Mat::zeros(best.size(), CV_8U);
    for (int classId = 1; classId < outputs[0].size[1]; ++classId) {
        const cv::Mat scores = planeOf(outputs[0], classId);
        const cv::Mat isBetter = scores > best;
        classes.setTo(classId, isBetter);
        scores.copyTo(best, isBetter);
    }
    classes.copyTo(mask);
}

std::vector<cv::Point2f> KeypointsModel::estimate(cv::InputArray frame, float thresh) {
    const std::vector<cv::Mat> outputs = predictFloats(frame);
    const cv::Mat output = outputs.size() == 1 ? outputs[0] : cv::Mat();
    std::vector<cv::Point2f> points;
    if (output.dims == 3 && output.size[0] == 1 && output.size[2] >= 2) {
        for (int k = 0; k < output.size[1]; ++k)
            points.emplace_back(output.at<float>(0, k, 0), output.at<float>(0, k, 1));
        return points;
    }
    if (!isOnePicture(output)) {
        refuseOutputs("KeypointsModel", "one output, [1, points + 1, height, width] or [1, points, 2]", outputs);
    }
    const cv::Size2f picture = frame.size();
    const float scaleX = picture.width / static_cast<float>(output.size[3]);
    const float scaleY = picture.height / static_cast<float>(output.size[2]);
    for (int k = 0; k < output.size[1] - 1; ++k) {
        double height = 0;
        cv::Point peak;
        cv::minMaxLoc(planeOf(output, k), nullptr, &height, nullptr, &peak);
        const cv::Point2f cell = peak;
        points.push_back(height > thresh ? cv::Point2f(cell.x * scaleX, cell.y * scaleY) : cv::Point2f(-1, -1));
    }
    return points;
}

}  // namespace gyre
