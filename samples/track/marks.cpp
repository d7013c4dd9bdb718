#include "marks.hpp"

#include <opencv2/imgproc.hpp>

#include <algorithm>

namespace {

void drawRing(cv::Mat& picture, const cv::Point& centre, int radius, int thickness) {
    cv::circle(picture, centre, radius, {60, 255, 60}, thickness, cv::LINE_AA);
}

void drawCross(cv::Mat& picture, const cv::Point& centre, int size, int thickness) {
    cv::drawMarker(picture, centre, {60, 60, 255}, cv::MARKER_TILTED_CROSS, size, thickness);
}

}  // namespace

void drawMarks(cv::Mat& frame, const cv::Point& withState, const cv::Point& without) {
    const int size = frame.rows / 11;
    const int thickness = 1 + frame.rows / 80;
    drawCross(frame, without, size, thickness);
    drawRing(frame, withState, size, thickness);
}

void addLegend(cv::Mat& frame) {
    // The strip is 24 units wide and 2 high. Its height is even, because video codecs drop an odd row.
    const double unit = frame.cols / 24.0;
    cv::Mat strip(2 * std::max(1, cvRound(unit)), frame.cols, frame.type(), cv::Scalar::all(0));
    const auto at = [&](double x, double y) { return cv::Point(cv::Point2d(x, y) * unit); };
    const int thickness = std::max(1, cvRound(unit / 8));
    const auto write = [&](const char* text, double x) {
        cv::putText(strip, text, at(x, 1.35), cv::FONT_HERSHEY_SIMPLEX, unit / 28, cv::Scalar::all(255),
                    std::max(1, thickness / 2), cv::LINE_AA);
    };
    drawRing(strip, at(1.1, 1), cvRound(unit / 2), thickness);
    write("with state", 2.1);
    drawCross(strip, at(9.6, 1), cvRound(0.8 * unit), thickness);
    write("reset at each frame", 10.6);
    cv::vconcat(frame, strip, frame);
}
