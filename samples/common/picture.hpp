#pragma once

#include <opencv2/core.hpp>

#include <string>

namespace samples {

/// Whether the file begins as a picture that OpenCV can decode.
bool isPicture(const std::string& path);

/// An upright picture in 8-bit BGR, with anything transparent laid on white. `name` stands for the file in messages.
cv::Mat readPicture(const std::string& path, const std::string& name);

}  // namespace samples
