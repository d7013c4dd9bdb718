// YOLO's exports take a letterboxed RGB picture, and give boxes in that picture's pixels, in one of three layouts:
//
//     v5, v7       [1, 3 * cells, 5 + classes]   centre x and y, width, height, objectness, a score for each class
//     v8, v11      [1, 4 + classes, cells]       the same without objectness, and with a column for each box
//     end to end   [1, boxes, 6]                 left, top, right, bottom, score, class; overlaps are already gone
//
// The number of cells follows from the input's size. That tells the layouts apart, even where a v5 model of one class
// has six columns.

#include "common/files.hpp"
#include "detectors.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>

#include <algorithm>
#include <climits>
#include <cmath>

namespace {

/// The size that YOLO is usually trained at, for a model that leaves its input's size free.
constexpr int kUsualSide = 640;
/// The grey that YOLO is trained to see around a picture.
constexpr double kBorderGrey = 114;
constexpr int kAnchorsPerCell = 3;
constexpr int kEndToEndColumns = 6;
/// What exporters give by default. At a few small sizes it is also the number of a v5 model's boxes.
constexpr int kUsualEndToEndBoxes = 300;

/// Fits a frame into the middle of the model's input, keeping its proportions.
class Letterbox {
public:
    Letterbox(const cv::Size& frame, const cv::Size& input) : frame_(frame), input_(input) {
        const double scale = std::min(1.0 * input.width / frame.width, 1.0 * input.height / frame.height);
        const cv::Size size(std::max(1, cvRound(frame.width * scale)), std::max(1, cvRound(frame.height * scale)));
        place_ = {cv::Point((input - size) / 2), size};
    }

    cv::Mat blobOf(const cv::Mat& frame) const {
        cv::Mat picture(input_, frame.type(), cv::Scalar::all(kBorderGrey));
        cv::resize(frame, picture(place_), place_.size());
        return gyre::blobFromImage(picture, 1 / 255.0, {}, {}, /*swapRB=*/true);
    }

    cv::Rect2d toFrame(const cv::Rect2d& box) const {
        const double across = 1.0 * frame_.width / place_.width;
        const double down = 1.0 * frame_.height / place_.height;
        return {(box.x - place_.x) * across, (box.y - place_.y) * down, box.width * across, box.height * down};
    }

private:
    cv::Size frame_;
    cv::Size input_;
    cv::Rect place_;
};

cv::Size inputSizeOf(const gyre::Net& net) {
    const gyre::Shape& shape = *net.inputs()[0].shape;
    const auto side = [](std::int64_t size) { return size > 0 ? cv::saturate_cast<int>(size) : kUsualSide; };
    return {side(shape[3]), side(shape[2])};
}

/// Whether a model's grids over the input could have this many boxes between them. The grids' strides double from the
/// finest to the coarsest, and in most models are 8, 16 and 32.
bool fitsGrids(int boxes, int boxesPerCell, const cv::Size& input) {
    for (const int finest : {4, 8, 16}) {
        int cells = 0;
        for (int stride = finest; stride <= 128; stride *= 2) {
            cells += ((input.width + stride - 1) / stride) * ((input.height + stride - 1) / stride);
            if (stride >= 32 && cells * boxesPerCell == boxes) return true;
        }
    }
    return false;
}

/// Models of poses and of rotated boxes have a detector's shape, with pixels or angles in the place of some scores.
void checkScores(const cv::Mat1f& scores) {
    // A fast sigmoid may pass its limits by a rounding error.
    constexpr float kSlack = 1e-3F;
    if (cv::countNonZero(scores < -kSlack) + cv::countNonZero(scores > 1 + kSlack) > 0) {
        samples::fail("--model gives scores outside 0 to 1, so it is not a YOLO detector of plain boxes");
    }
}

/// `rows` has a row for each box: its centre and size, perhaps its objectness, and a score for each class.
Candidates decodeGrids(const cv::Mat1f& rows, bool hasObjectness, float threshold) {
    checkScores(rows.colRange(4, rows.cols));
    const int firstClass = hasObjectness ? 5 : 4;
    Candidates found{.classes = rows.cols - firstClass};
    for (int k = 0; k < rows.rows; ++k) {
        const float* row = rows[k];
        const float* best = std::max_element(row + firstClass, row + rows.cols);
        // With one class, v5 and v7 train only the objectness.
        const float score = !hasObjectness ? *best : found.classes == 1 ? row[4] : row[4] * *best;
        if (!(score > threshold)) continue;
        const int classId = static_cast<int>(best - row) - firstClass;
        found.detections.push_back({classId, score, boxAround({row[0], row[1]}, {row[2], row[3]})});
    }
    return found;
}

Candidates decodeEndToEnd(const cv::Mat1f& rows, float threshold) {
    checkScores(rows.col(4));
    Candidates found{.needsSuppression = false};
    for (int k = 0; k < rows.rows; ++k) {
        const float* row = rows[k];
        if (!(row[4] > threshold)) continue;
        if (!(row[5] >= 0 && row[5] <= SHRT_MAX && row[5] == std::floor(row[5]))) {
            samples::fail("--model gives {} in its sixth column, where an end-to-end YOLO has a class's number",
                          row[5]);
        }
        const cv::Rect2d box(cv::Point2d(row[0], row[1]), cv::Point2d(row[2], row[3]));
        found.detections.push_back({static_cast<int>(row[5]), row[4], box});
    }
    return found;
}

Candidates decode(const gyre::Tensor& output, const cv::Size& input, float threshold) {
    const gyre::Shape& shape = output.shape();
    if (shape.size() == 3 && shape[0] == 1) {
        // A model that suppresses overlaps itself may have no boxes left.
        if (shape[1] == 0 && shape[2] == kEndToEndColumns) return {};
        const cv::Mat1f matrix = gyre::toMat(output.reshaped({shape[1], shape[2]}));
        const bool hasAnchorRows = matrix.cols > 5 && fitsGrids(matrix.rows, kAnchorsPerCell, input);
        if (matrix.cols == kEndToEndColumns && (!hasAnchorRows || matrix.rows == kUsualEndToEndBoxes)) {
            return decodeEndToEnd(matrix, threshold);
        }
        if (hasAnchorRows) return decodeGrids(matrix, /*hasObjectness=*/true, threshold);
        if (matrix.rows > 4 && fitsGrids(matrix.cols, 1, input)) {
            return decodeGrids(matrix.t(), /*hasObjectness=*/false, threshold);
        }
    }
    samples::fail(
        "--model gives {} for a picture of {} x {}, and YOLO gives [1, 3 * cells, 5 + classes], "
        "[1, 4 + classes, cells] or [1, boxes, 6]",
        toString(output), input.width, input.height);
}

}  // namespace

Candidates detectWithYolo(gyre::Net& net, const cv::Mat& frame, float threshold) {
    const cv::Size input = inputSizeOf(net);
    const Letterbox letterbox(frame.size(), input);
    net.setInput(letterbox.blobOf(frame));
    std::vector<gyre::Tensor> outputs;
    net.forward(outputs);
    Candidates found = decode(outputs[0], input, threshold);
    for (Detection& detection : found.detections) detection.box = letterbox.toFrame(detection.box);
    return found;
}
