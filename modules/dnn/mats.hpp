#pragma once

#include <opencv2/core.hpp>

#include <vector>

namespace gyre {

/// Hands over Mats that nothing else holds, to a vector of Mat or UMat or, if there is just one, to any array.
void deliverMats(std::vector<cv::Mat> mats, cv::OutputArrayOfArrays target);

}  // namespace gyre
