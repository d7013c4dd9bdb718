// Finds faces or objects in a picture or a video. detectors.cpp prepares each model's input and decodes its output.

#include "common/files.hpp"
#include "common/video.hpp"
#include "detectors.hpp"

#include <gyre/dnn.hpp>

#include <fmt/format.h>
#include <opencv2/imgproc.hpp>

namespace {

/// Two boxes of a class are one thing if their intersection is more than this share of their union.
constexpr float kMostOverlap = 0.4F;

/// The best detection of each thing, best first, cut to the frame.
std::vector<Detection> suppressOverlaps(const std::vector<Detection>& candidates, const cv::Size& frameSize) {
    std::vector<cv::Rect2d> boxes;
    std::vector<float> scores;
    std::vector<int> classIds;
    for (const Detection& candidate : candidates) {
        boxes.push_back(candidate.box);
        scores.push_back(candidate.score);
        classIds.push_back(candidate.classId);
    }
    std::vector<int> kept;
    gyre::NMSBoxesBatched(boxes, scores, classIds, 0, kMostOverlap, kept);
    std::vector<Detection> detections;
    for (const int index : kept) {
        detections.push_back(candidates[index]);
        detections.back().box &= cv::Rect2d({}, frameSize);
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

std::string toJson(const Detection& detection) {
    std::vector<std::string> points;
    for (const cv::Point& point : detection.landmarks) points.push_back(fmt::format("[{},{}]", point.x, point.y));
    return fmt::format(R"({{"label":{},"class":{},"score":{:.3f},"box":{}{}}})", samples::toJson(detection.label),
                       detection.classId, detection.score, samples::toJson(pixelsOf(detection)),
                       points.empty() ? "" : fmt::format(R"(,"landmarks":[{}])", fmt::join(points, ",")));
}

}  // namespace

int main(int argc, char** argv) {
    std::string input;
    std::string model;
    float threshold = 0.6F;
    bool json = false;

    samples::CommandLine commandLine("Finds faces with YuNet, or objects with FastestDet.");
    commandLine.require("INPUT", input, samples::kInputHelp);
    commandLine.require("--model", model, "The ONNX file of YuNet or FastestDet");
    commandLine.add("--threshold", threshold, 0, 1, "Report what scores more than this");
    commandLine.add("--json", json, "Print a line of JSON for each frame");
    const samples::Player player(commandLine);
    return commandLine.run(argc, argv, [&] {
        const samples::Source source = samples::openSource(input);
        gyre::Net net = commandLine.load(model);
        const Detector detect = detectorFor(net);
        if (!detect) samples::fail("{}: its inputs and outputs are neither YuNet's nor FastestDet's", model);

        player.play(source, [&](cv::Mat& frame, int index) {
            std::vector<std::string> items;
            for (const Detection& found : suppressOverlaps(detect(net, frame, threshold), frame.size())) {
                const std::string caption = fmt::format("{} {:.2f}", found.label, found.score);
                drawBox(frame, pixelsOf(found), caption);
                for (const cv::Point& point : found.landmarks) cv::circle(frame, point, 2, {60, 60, 255}, cv::FILLED);
                items.push_back(json ? toJson(found) : caption + " at " + samples::toJson(pixelsOf(found)));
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
