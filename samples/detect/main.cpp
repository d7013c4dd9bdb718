// Finds faces or objects in a picture or a video. yolo.cpp, yunet.cpp and fastestdet.cpp each prepare one kind of
// model's input, and decode its output.

#include "common/files.hpp"
#include "common/video.hpp"
#include "detectors.hpp"
#include "labels.hpp"

#include <gyre/dnn.hpp>

#include <fmt/format.h>
#include <opencv2/imgproc.hpp>

namespace {

/// Two boxes of a class are one thing if their intersection is more than this share of their union.
constexpr float kMostOverlap = 0.4F;

/// The best detection of each thing, best first, cut to the frame. A box that lies outside the frame is dropped.
std::vector<Detection> suppressOverlaps(const Candidates& candidates, const cv::Size& frameSize) {
    std::vector<cv::Rect2d> boxes;
    std::vector<float> scores;
    std::vector<int> classIds;
    for (const Detection& candidate : candidates.detections) {
        boxes.push_back(candidate.box);
        scores.push_back(candidate.score);
        classIds.push_back(candidate.classId);
    }
    std::vector<int> kept;
    // No overlap is more than 1, so that limit only sorts.
    gyre::NMSBoxesBatched(boxes, scores, classIds, 0, candidates.needsSuppression ? kMostOverlap : 1, kept);
    std::vector<Detection> detections;
    for (const int index : kept) {
        Detection detection = candidates.detections[index];
        detection.box &= cv::Rect2d({}, frameSize);
        if (detection.box.area() > 0) detections.push_back(detection);
    }
    return detections;
}

cv::Rect pixelsOf(const Detection& detection) { return {cv::Point(detection.box.tl()), cv::Point(detection.box.br())}; }

void drawBox(cv::Mat& frame, const cv::Rect& box, const std::string& label) {
    const cv::Scalar green(60, 220, 60);
    const double scale = std::max(0.35, std::max(frame.cols, frame.rows) / 1400.0);
    const int thickness = std::max(1, cvRound(1.5 * scale));
    cv::rectangle(frame, box, green, thickness);
    int descent = 0;
    const cv::Size size = cv::getTextSize(label, cv::FONT_HERSHEY_SIMPLEX, scale, thickness, &descent);
    const cv::Rect plate(box.x, std::max(0, box.y - size.height - descent), size.width + 2, size.height + descent);
    cv::rectangle(frame, plate, green, cv::FILLED);
    cv::putText(frame, label, plate.tl() + cv::Point(1, size.height), cv::FONT_HERSHEY_SIMPLEX, scale,
                cv::Scalar::all(0), thickness, cv::LINE_AA);
}

std::string toJson(const Detection& detection, const std::string& label) {
    std::vector<std::string> points;
    for (const cv::Point& point : detection.landmarks) points.push_back(fmt::format("[{},{}]", point.x, point.y));
    return fmt::format(R"({{"label":{},"class":{},"score":{:.3f},"box":{}{}}})", samples::toJson(label),
                       detection.classId, detection.score, samples::toJson(pixelsOf(detection)),
                       points.empty() ? "" : fmt::format(R"(,"landmarks":[{}])", fmt::join(points, ",")));
}

}  // namespace

int main(int argc, char** argv) {
    std::string input;
    std::string model;
    std::string labelSource;
    float threshold = 0.6F;
    bool json = false;

    samples::CommandLine commandLine("Finds objects with YOLO or FastestDet, or faces with YuNet.");
    commandLine.require("INPUT", input, samples::kInputHelp);
    commandLine.require("--model", model, "The ONNX file of YOLO, FastestDet or YuNet");
    commandLine.add("--labels", labelSource, "A file of the classes' names, one a line; or coco");
    commandLine.add("--threshold", threshold, 0, 1, "Report what scores more than this");
    commandLine.add("--json", json, "Print a line of JSON for each frame");
    const samples::Player player(commandLine);
    return commandLine.run(argc, argv, [&] {
        const samples::Source source = samples::openSource(input);
        gyre::Net net = commandLine.load(model);
        const Detector detect = detectorFor(net);
        if (!detect) {
            samples::fail("{}: its inputs and outputs are neither YuNet's nor FastestDet's nor a YOLO detector's",
                          model);
        }
        const Labels labels(labelSource);

        player.play(source, [&](cv::Mat& frame, int index) {
            const Candidates candidates = detect(net, frame, threshold);
            labels.checkCount(candidates);
            std::vector<std::string> items;
            for (const Detection& found : suppressOverlaps(candidates, frame.size())) {
                const std::string label = labels.nameOf(found.classId, candidates);
                const std::string caption = fmt::format("{} {:.2f}", label, found.score);
                drawBox(frame, pixelsOf(found), caption);
                for (const cv::Point& point : found.landmarks) cv::circle(frame, point, 2, {60, 60, 255}, cv::FILLED);
                items.push_back(json ? toJson(found, label) : caption + " at " + samples::toJson(pixelsOf(found)));
            }
            if (json)
                return fmt::format(R"({{"frame":{},"detections":[{}]}})"
                                   "\n",
                                   index, fmt::join(items, ","));
            if (items.empty()) items.emplace_back("nothing");
            return fmt::format("frame {}: {}\n", index, fmt::join(items, ", "));
        });
    });
}
