#pragma once

// The geometry of Image2BlobParams: how a picture is fitted to a blob's size, and how boxes get back.

#include <gyre/blob.hpp>

namespace gyre {

/// Refuses a wrong `size` or `paddingmode`.
void checkFitting(const Image2BlobParams& params);

/// The picture at `params.size`, which must not be empty. It may share the picture's pixels.
cv::Mat fitPicture(const cv::Mat& picture, const Image2BlobParams& params);

}  // namespace gyre
