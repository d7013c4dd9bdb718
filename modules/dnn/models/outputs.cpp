#include "dnn/models/outputs.hpp"

#include <gyre/tensor_io.hpp>

#include "core/fail.hpp"

#include <algorithm>

namespace gyre {

bool takesImageInfo(const Net& net) {
    return std::ranges::find(net.inputs(), kImageInfo, &TensorInfo::name) != net.inputs().end();
}

void refuseOutputs(std::string_view className, std::string_view needs, const std::vector<cv::Mat>& outputs) {
    std::string shapes;
    for (const cv::Mat& output : outputs) shapes += (shapes.empty() ? "" : ", ") + toString(toTensor(output).shape());
    engine::failInput("{} needs {}, but the model gives {}{}", className, needs, shapes.empty() ? "nothing" : shapes,
                      outputs.size() > 1 ? "; setOutputNames chooses among them" : "");
}

bool isOnePicture(const cv::Mat& output) { return output.dims == 4 && output.size[0] == 1 && !output.empty(); }

cv::Mat_<float> planeOf(const cv::Mat& output, int channel) {
    return {output.size[2], output.size[3], const_cast<float*>(output.ptr<float>(0, channel))};
}

}  // namespace gyre
