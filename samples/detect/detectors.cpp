#include "detectors.hpp"

#include "common/files.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>

#include <algorithm>
#include <array>
#include <cmath>

namespace {

/// YuNet knows faces of about 10 to 300 pixels, so a larger frame is shrunk to this.
constexpr double kLongestSide = 640;
constexpr int kLargestStride = 32;
constexpr int kLandmarks = 5;

// clang-format off
constexpr std::array<const char*, 80> kCocoClasses{
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat", "traffic light",
    "fire hydrant", "stop sign", "parking meter", "bench", "bird", "cat", "dog", "horse", "sheep", "cow",
    "elephant", "bear", "zebra", "giraffe", "backpack", "umbrella", "handbag", "tie", "suitcase", "frisbee",
    "skis", "snowboard", "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple",
    "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair", "couch",
    "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse", "remote", "keyboard", "cell phone",
    "microwave", "oven", "toaster", "sink", "refrigerator", "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush"};
// clang-format on

cv::Rect2d boxAround(const cv::Point2d& centre, const cv::Size2d& size) {
    return {centre - cv::Point2d(size) / 2, size};
}

/// One of YuNet's outputs, with a row for each cell of the grid.
cv::Mat1f rowsOf(const gyre::Tensor& output, int cells, int columns) {
    return gyre::toMat(output.reshaped({cells, columns}));
}

std::vector<Detection> findFaces(gyre::Net& net, const cv::Mat& frame, float threshold) {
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
            faces.push_back({"face", 0, scores(cell), boxAround(at(boxes[cell]), size), {}});
            for (int k = 0; k < kLandmarks; ++k) faces.back().landmarks.push_back(at(&points(cell, 2 * k)));
        }
    }
    return faces;
}

std::vector<Detection> findObjects(gyre::Net& net, const cv::Mat& frame, float threshold) {
    const gyre::Shape& inputShape = *net.inputs()[0].shape;
    cv::Mat input;
    cv::resize(frame, input, cv::Size2l(inputShape[3], inputShape[2]), 0, 0, cv::INTER_AREA);
    net.setInput(gyre::blobFromImage(input, 1 / 255.0));
    const cv::Mat output = net.forward();  // [1, 5 + classes, rows, columns]
    if (output.dims != 4 || output.size[1] <= 5) samples::fail("--model doesn't give the shape that it declares");
    const cv::Size grid(output.size[3], output.size[2]);
    const cv::Mat1f cells = output.reshape(1, output.size[1]).t();  // Objectness, x, y, width, height, classes.

    std::vector<Detection> objects;
    const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
    for (int cell = 0; cell < cells.rows; ++cell) {
        const float* y = cells[cell];
        const int classId = static_cast<int>(std::max_element(y + 5, y + cells.cols) - (y + 5));
        const float score = std::pow(y[0], 0.6F) * std::pow(y[5 + classId], 0.4F);
        if (!(score > threshold)) continue;
        const cv::Point corner(cell % grid.width, cell / grid.width);
        const cv::Point2d centre((corner.x + std::tanh(y[1])) / grid.width * frame.cols,
                                 (corner.y + std::tanh(y[2])) / grid.height * frame.rows);
        const cv::Size2d size(sigmoid(y[3]) * frame.cols, sigmoid(y[4]) * frame.rows);
        const bool coco = cells.cols == 5 + std::ssize(kCocoClasses);
        const std::string label = coco ? kCocoClasses[classId] : fmt::format("class {}", classId);
        objects.push_back({label, classId, score, boxAround(centre, size), {}});
    }
    return objects;
}

}  // namespace

Detector detectorFor(const gyre::Net& net) {
    if (net.inputs().size() != 1) return nullptr;
    const auto& outputs = net.outputs();
    if (outputs.size() == 12 && outputs[0].name == "cls_8") return findFaces;
    const auto isFixedMap = [](const gyre::TensorInfo& info, int leastChannels) {
        const gyre::Shape shape = info.shape.value_or(gyre::Shape());
        return shape.size() == 4 && shape[1] >= leastChannels && shape[2] > 1 && shape[3] > 1;
    };
    return outputs.size() == 1 && isFixedMap(net.inputs()[0], 3) && isFixedMap(outputs[0], 6) ? findObjects : nullptr;
}
