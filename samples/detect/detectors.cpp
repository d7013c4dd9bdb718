#include "detectors.hpp"

#include <algorithm>

namespace {

gyre::Shape shapeOf(const gyre::TensorInfo& info) { return info.shape.value_or(gyre::Shape()); }

bool isFixedMap(const gyre::TensorInfo& info, int leastChannels) {
    const gyre::Shape shape = shapeOf(info);
    return shape.size() == 4 && shape[1] >= leastChannels && shape[2] > 1 && shape[3] > 1;
}

/// Some exports of v5 and v7 also give their raw grids, of rank 5, after the boxes.
bool isYolo(const gyre::TensorInfo& input, const std::vector<gyre::TensorInfo>& outputs) {
    const gyre::Shape picture = shapeOf(input);
    const auto isRawGrid = [](const gyre::TensorInfo& output) { return shapeOf(output).size() == 5; };
    return picture.size() == 4 && picture[1] == 3 && shapeOf(outputs[0]).size() == 3 &&
           std::all_of(outputs.begin() + 1, outputs.end(), isRawGrid);
}

}  // namespace

Detector detectorFor(const gyre::Net& net) {
    const auto& outputs = net.outputs();
    if (net.inputs().size() != 1 || outputs.empty()) return nullptr;
    const gyre::TensorInfo& input = net.inputs()[0];
    if (outputs.size() == 12 && outputs[0].name == "cls_8") return detectWithYuNet;
    if (outputs.size() == 1 && isFixedMap(input, 3) && isFixedMap(outputs[0], 6)) return detectWithFastestDet;
    return isYolo(input, outputs) ? detectWithYolo : nullptr;
}
