#pragma once

#include <opencv2/core.hpp>

/// An endless clip of an orange ball that bounces round a square and passes behind two bars. The tracker was trained
/// on the same kind, from data/training/ball_clips.py. Lengths are fractions of the side.
class BallClip {
public:
    explicit BallClip(int seed);

    cv::Point2d centre(int index) const;
    cv::Mat frame(int index) const;

private:
    double radius_;
    cv::Point2d start_;
    cv::Point2d velocity_;
    cv::Rect2d uprightBar_;
    cv::Rect2d levelBar_;
    cv::Scalar ballColour_;
    cv::Scalar floorColour_;
    cv::Scalar barColour_;
};
