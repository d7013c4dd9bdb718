#include "ball_clip.hpp"

#include <opencv2/imgproc.hpp>

#include <cmath>
#include <random>

namespace {

constexpr int kSide = 384;

}  // namespace

BallClip::BallClip(int seed) {
    std::mt19937 random(seed);
    const auto uniform = [&](double low, double high) {
        return std::lerp(low, high, std::generate_canonical<double, 32>(random));
    };
    const auto colour = [&](const cv::Scalar& low, const cv::Scalar& high) {
        return 255 * cv::Scalar{uniform(low[0], high[0]), uniform(low[1], high[1]), uniform(low[2], high[2])};
    };
    radius_ = uniform(0.05, 0.07);
    start_ = {uniform(0.1, 0.9), uniform(0.1, 0.9)};
    const double angle = uniform(0, 2 * CV_PI);
    velocity_ = uniform(0.015, 0.035) * cv::Point2d(std::cos(angle), std::sin(angle));
    const cv::Point2d crossing{uniform(0.3, 0.7), uniform(0.3, 0.7)};
    const cv::Size2d widths{uniform(0.18, 0.34), uniform(0.18, 0.34)};
    uprightBar_ = {crossing.x - widths.width / 2, 0, widths.width, 1};
    levelBar_ = {0, crossing.y - widths.height / 2, 1, widths.height};
    ballColour_ = colour({0, 0.35, 0.85}, {0.25, 0.65, 1});
    floorColour_ = colour({0, 0, 0}, {0.45, 0.45, 0.45});
    barColour_ = colour({0.4, 0.3, 0.2}, {0.9, 0.8, 0.6});
}

cv::Point2d BallClip::centre(int index) const {
    // A straight line, folded at the walls.
    const auto fold = [&](double position) {
        return radius_ + std::abs(std::remainder(position - radius_, 2 * (1 - 2 * radius_)));
    };
    const cv::Point2d unfolded = start_ + index * velocity_;
    return {fold(unfolded.x), fold(unfolded.y)};
}

cv::Mat BallClip::frame(int index) const {
    cv::Mat picture(kSide, kSide, CV_8UC3, floorColour_);
    cv::circle(picture, centre(index) * kSide, cvRound(radius_ * kSide), ballColour_, cv::FILLED, cv::LINE_AA);
    for (const cv::Rect2d& bar : {uprightBar_, levelBar_}) {
        cv::rectangle(picture, bar.tl() * kSide, bar.br() * kSide, barColour_, cv::FILLED);
    }
    return picture;
}
