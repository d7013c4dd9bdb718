#pragma once

#include <opencv2/core.hpp>

#include <string>
#include <vector>

/// Positions are in the frame's pixels.
struct Detection {
    int classId = 0;
    float score = 0;
    cv::Rect2d box;
    /// A face's eyes, nose and corners of the mouth.
    std::vector<cv::Point> landmarks{};
};

/// Everything in a frame that scores above the threshold.
struct Candidates {
    std::vector<Detection> detections{};
    /// How many classes the model has, or 0 if its output doesn't show that.
    int classes = 0;
    /// The classes' names, for a kind of model that always has the same.
    std::vector<std::string> names{};
    /// False if the model has already kept only one box for each thing.
    bool needsSuppression = true;
};

inline cv::Rect2d boxAround(const cv::Point2d& centre, const cv::Size2d& size) {
    return {centre - cv::Point2d(size) / 2, size};
}
