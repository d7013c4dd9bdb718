#include "labels.hpp"

#include "common/files.hpp"

#include <array>
#include <sstream>

namespace {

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

std::vector<std::string> readNames(const std::string& path) {
    std::istringstream text(samples::readText(path));
    std::vector<std::string> names;
    for (std::string line; std::getline(text, line);) names.push_back(line.erase(line.find_last_not_of(" \t") + 1));
    while (!names.empty() && names.back().empty()) names.pop_back();
    if (names.empty()) samples::fail("{}: has no labels", path);
    return names;
}

}  // namespace

Labels::Labels(std::string source) : source_(std::move(source)) {
    if (source_ == "coco") {
        names_.assign(kCocoClasses.begin(), kCocoClasses.end());
    } else if (!source_.empty()) {
        names_ = readNames(source_);
    }
}

std::string Labels::nameOf(int classId, const Candidates& candidates) const {
    if (!source_.empty()) {
        if (classId >= std::ssize(names_)) {
            samples::fail("{}: has {} labels, and the model gives class {}", source_, names_.size(), classId);
        }
        return names_[classId];
    }
    if (!candidates.names.empty()) return candidates.names[classId];
    return candidates.classes == std::ssize(kCocoClasses) ? kCocoClasses[classId] : fmt::format("class {}", classId);
}

void Labels::checkCount(const Candidates& candidates) const {
    if (!source_.empty() && candidates.classes > 0 && candidates.classes != std::ssize(names_)) {
        samples::fail("{}: has {} labels, and the model has {} classes", source_, names_.size(), candidates.classes);
    }
}
