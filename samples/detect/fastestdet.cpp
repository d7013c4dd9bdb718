// FastestDet finds objects on one grid, over a picture that is stretched to its input's size.

#include "common/files.hpp"
#include "detectors.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>

#include <algorithm>
#include <cmath>

Candidates detectWithFastestDet(gyre::Net& net, const cv::Mat& frame, float threshold) {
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
        objects.push_back({classId, score, boxAround(centre, size)});
    }
    return {.detections = objects, .classes = cells.cols - 5};
}
