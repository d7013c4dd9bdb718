#pragma once

#include <gyre/net.hpp>

#include <string>
#include <vector>

/// Positions are in the frame's pixels.
struct Detection {
    std::string label;
    int classId = 0;
    float score = 0;
    cv::Rect2d box;
    /// A face's eyes, nose and corners of the mouth.
    std::vector<cv::Point> landmarks;
};

/// Gives everything in a frame that scores above the threshold, overlapping or not.
using Detector = std::vector<Detection> (*)(gyre::Net& net, const cv::Mat& frame, float threshold);

/// Tells YuNet from FastestDet by the model's outputs. Null if it is neither.
Detector detectorFor(const gyre::Net& net);
