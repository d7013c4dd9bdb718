// YuNet finds faces, each with five landmarks, on three grids over a picture of any size.

#include "detectors.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>

#include <algorithm>
#include <cmath>

namespace {

/// YuNet knows faces of about 10 to 300 pixels, so a larger frame is shrunk to this.
constexpr double kLongestSide = 640;
constexpr int kLargestStride = 32;
constexpr int kLandmarks = 5;

/// One of YuNet's outputs, with a row for each cell of the grid.
cv::Mat1f rowsOf(const gyre::Tensor& output, int cells, int columns) {
    return gyre::toMat(output.reshaped({cells, columns}));
}

}  // namespace

Candidates detectWithYuNet(gyre::Net& net, const cv::Mat& frame, float threshold) {
    const double scale = std::min(1.0, kLongestSide / std::max(frame.cols, frame.rows));
    cv::Mat input;
    cv::resize(frame, input, {cvCeil(frame.cols * scale), cvCeil(frame.rows * scale)}, 0, 0, cv::INTER_AREA);
    const auto padding = [](int size) { return (kLargestStride - size % kLargestStride) % kLargestStride; };
    cv::copyMakeBorder(input, input, 0, padding(input.rows), 0, padding(input.cols), cv::BORDER_CONSTANT);
    net.setInput(gyre::blobFromImage(input));
    std::vector<gyre::Tensor> outputs;  // cls, obj, bbox and kps, each at strides 8, 16 and 32.
    net.forward(outputs);

    std::vector<Detection> faces;
    for (int level = 0; level < 3; ++level) {
        const int stride = 8 << level;
        const cv::Size grid = input.size() / stride;
        const cv::Mat1f scores = rowsOf(outputs[level], grid.area(), 1).mul(rowsOf(outputs[3 + level], grid.area(), 1));
        const cv::Mat1f boxes = rowsOf(outputs[6 + level], grid.area(), 4);
        const cv::Mat1f points = rowsOf(outputs[9 + level], grid.area(), 2 * kLandmarks);
        const double pixels = stride / scale;
        for (int cell = 0; cell < grid.area(); ++cell) {
            if (!(scores(cell) > threshold)) continue;
            const cv::Point corner(cell % grid.width, cell / grid.width);
            const auto at = [&](const float* offset) {
                return cv::Point2d(corner.x + offset[0], corner.y + offset[1]) * pixels;
            };
            const cv::Size2d size(std::exp(boxes(cell, 2)) * pixels, std::exp(boxes(cell, 3)) * pixels);
            faces.push_back({0, scores(cell), boxAround(at(boxes[cell]), size)});
            for (int k = 0; k < kLandmarks; ++k) faces.back().landmarks.push_back(at(&points(cell, 2 * k)));
        }
    }
    return {.detections = faces, .classes = 1, .names = {"face"}};
}
