#pragma once

// What the Model classes share in reading a Net's outputs.

#include <gyre/net.hpp>

#include <opencv2/core.hpp>

#include <string_view>
#include <vector>

namespace gyre {

/// The second input of a Faster R-CNN.
inline constexpr const char* kImageInfo = "im_info";
bool takesImageInfo(const Net& net);

/// An InputError, as in "DetectionModel needs ..., but the model gives float32[1, 10]".
[[noreturn]] void refuseOutputs(std::string_view className, std::string_view needs,
                                const std::vector<cv::Mat>& outputs);

/// Whether a Mat is [1, channels, height, width], and not empty.
bool isOnePicture(const cv::Mat& output);
/// One channel of such a float32 Mat, which must outlive the result.
cv::Mat_<float> planeOf(const cv::Mat& output, int channel);

}  // namespace gyre
