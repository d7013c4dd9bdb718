#pragma once

#include <algorithm>
#include <cmath>

namespace gyre {

/// Drops a coordinate's fraction, as cv::dnn does. Any value is safe, and the sum of two results still fits an int.
inline int toPixel(double coordinate) {
    constexpr double kFarthest = 1 << 29;
    return std::isnan(coordinate) ? 0 : static_cast<int>(std::clamp(coordinate, -kFarthest, kFarthest));
}

}  // namespace gyre
