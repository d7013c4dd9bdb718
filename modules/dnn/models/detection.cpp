#include <gyre/decoding.hpp>
#include <gyre/model.hpp>

#include "dnn/mats/pixels.hpp"
#include "dnn/models/outputs.hpp"

#include <algorithm>
#include <span>

namespace gyre {
namespace {

constexpr int kSsdColumns = 7;
/// The box and the objectness, which come before the scores.
constexpr int kDarknetBoxColumns = 5;

struct Detections {
    void add(int classId, float score, const cv::Rect& box) {
        classIds.push_back(classId);
        scores.push_back(score);
        boxes.push_back(box);
    }

    std::vector<int> classIds;
    std::vector<float> scores;
    std::vector<cv::Rect> boxes;
};

bool isSsdLayout(const cv::Mat& output) {
    return output.dims == 4 && output.size[0] == 1 && output.size[1] == 1 && output.size[3] == kSsdColumns;
}

bool isDarknetLayout(const cv::Mat& output) { return output.dims == 2 && output.cols > kDarknetBoxColumns; }

/// Moves the box's corner into the picture, and then shortens its sides to fit, leaving at least one pixel.
cv::Rect fitInto(cv::Size picture, const cv::Rect& box) {
    const int left = std::clamp(box.x, 0, picture.width - 1);
    const int top = std::clamp(box.y, 0, picture.height - 1);
    return {left, top, std::clamp(box.width, 1, picture.width - left), std::clamp(box.height, 1, picture.height - top)};
}

/// `corners` is left, top, right and bottom; the last two are inside the box.
cv::Rect boxOfCorners(const float* corners, cv::Size2f unit) {
    const int left = toPixel(corners[0] * unit.width);
    const int top = toPixel(corners[1] * unit.height);
    return {left, top, toPixel(corners[2] * unit.width) - left + 1, toPixel(corners[3] * unit.height) - top + 1};
}

void readSsd(const cv::Mat& output, cv::Size picture, float threshold, Detections& found) {
    enum Column { Class = 1, Score, Corners };
    for (int k = 0; k < output.size[2]; ++k) {
        const auto* const row = output.ptr<float>(0, 0, k);
        if (!(row[Score] >= threshold)) continue;
        // Nothing says which unit a model uses, so a box that would be only two pixels across is taken as relative.
        cv::Rect box = boxOfCorners(row + Corners, {1, 1});
        if (box.width <= 2 || box.height <= 2) box = boxOfCorners(row + Corners, picture);
        found.add(toPixel(row[Class]), row[Score], fitInto(picture, box));
    }
}

void readDarknet(const cv::Mat& output, cv::Size picture, float threshold, Detections& found) {
    const cv::Size2f unit = picture;
    for (int k = 0; k < output.rows; ++k) {
        const std::span row(output.ptr<float>(k), output.cols);
        const auto scores = row.subspan(kDarknetBoxColumns);
        const auto best = std::ranges::max_element(scores);
        if (!(*best >= threshold)) continue;
        const cv::Point centre(toPixel(row[0] * unit.width), toPixel(row[1] * unit.height));
        const cv::Size size(toPixel(row[2] * unit.width), toPixel(row[3] * unit.height));
        const cv::Rect box(centre.x - size.width / 2, centre.y - size.height / 2, size.width, size.height);
        found.add(static_cast<int>(best - scores.begin()), *best, fitInto(picture, box));
    }
}

/// The survivors come best first, or class by class if classes are kept apart.
Detections suppress(const Detections& all, float scoreThreshold, float nmsThreshold, bool acrossClasses) {
    std::vector<int> kept;
    if (acrossClasses) {
        NMSBoxes(all.boxes, all.scores, scoreThreshold, nmsThreshold, kept);
    } else {
        NMSBoxesBatched(all.boxes, all.scores, all.classIds, scoreThreshold, nmsThreshold, kept);
        std::ranges::stable_sort(kept, {}, [&](int index) { return all.classIds[index]; });
    }
    Detections survivors;
    for (const int index : kept) survivors.add(all.classIds[index], all.scores[index], all.boxes[index]);
    return survivors;
}

}  // namespace

DetectionModel& DetectionModel::setNmsAcrossClasses(bool value) {
    *suppressesAcrossClasses_ = value;
    return *this;
}

bool DetectionModel::getNmsAcrossClasses() const { return *suppressesAcrossClasses_; }

void DetectionModel::detect(cv::InputArray frame, std::vector<int>& classIds, std::vector<float>& confidences,
                            std::vector<cv::Rect>& boxes, float confThreshold, float nmsThreshold) {
    const std::vector<cv::Mat> outputs = predictFloats(frame);
    const cv::Size picture = takesImageInfo(getNetwork_()) ? inputSize() : frame.size();
    Detections found;
    if (std::ranges::all_of(outputs, isSsdLayout)) {
        for (const cv::Mat& output : outputs) readSsd(output, picture, confThreshold, found);
    } else if (std::ranges::all_of(outputs, isDarknetLayout)) {
        for (const cv::Mat& output : outputs) readDarknet(output, picture, confThreshold, found);
        if (nmsThreshold != 0) found = suppress(found, confThreshold, nmsThreshold, *suppressesAcrossClasses_);
    } else {
        refuseOutputs("DetectionModel", "SSD's [1, 1, boxes, 7] or Darknet's [boxes, 5 + classes]", outputs);
    }
    classIds = std::move(found.classIds);
    confidences = std::move(found.scores);
    boxes = std::move(found.boxes);
}

}  // namespace gyre
