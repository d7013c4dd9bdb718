#pragma once

#include <gyre/model.hpp>

#include <opencv2/core.hpp>
#include <opencv2/imgproc.hpp>
#if CV_VERSION_MAJOR >= 5
#include <opencv2/geometry.hpp>
#endif

#include <array>
#include <vector>

namespace gyre {

/// Bottom left, top left, top right and bottom right.
using Corners = std::array<cv::Point2f, 4>;

/// One piece of text, in both the forms that callers can ask for.
struct TextRegion {
    cv::RotatedRect rectangle;
    Corners corners;
    float confidence;
};

class TextDetectionModel::Decoder {
public:
    virtual ~Decoder() = default;

    /// Finds the text in float32 outputs, in the pixels of a picture that was resized to `blob`.
    virtual std::vector<TextRegion> decode(const std::vector<cv::Mat>& outputs, cv::Size picture,
                                           cv::Size blob) const = 0;
};

Corners cornersOf(const cv::RotatedRect& rectangle);

}  // namespace gyre
