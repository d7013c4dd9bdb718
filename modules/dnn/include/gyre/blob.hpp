#pragma once

// Turns pictures into a network's input, and back. The signatures and the results are those of cv::dnn.

#include <gyre/export.hpp>

#include <opencv2/core.hpp>

namespace gyre {

/// Makes [1, channels, height, width] from a picture of 1 to 4 channels and any depth. The picture is resized to `size`
/// unless that is empty; with `crop` it keeps its proportions and its middle is taken. `swapRB` then exchanges channels
/// 0 and 2, and each value becomes (value - mean) * scalefactor. `ddepth` is CV_32F, or CV_8U for an 8-bit picture with
/// no mean or scale.
GYRE_API cv::Mat blobFromImage(cv::InputArray image, double scalefactor = 1.0, const cv::Size& size = cv::Size(),
                               const cv::Scalar& mean = cv::Scalar(), bool swapRB = false, bool crop = false,
                               int ddepth = CV_32F);
GYRE_API void blobFromImage(cv::InputArray image, cv::OutputArray blob, double scalefactor = 1.0,
                            const cv::Size& size = cv::Size(), const cv::Scalar& mean = cv::Scalar(),
                            bool swapRB = false, bool crop = false, int ddepth = CV_32F);

/// The same for a batch. An empty `size` means that of the first picture.
GYRE_API cv::Mat blobFromImages(cv::InputArrayOfArrays images, double scalefactor = 1.0, cv::Size size = cv::Size(),
                                const cv::Scalar& mean = cv::Scalar(), bool swapRB = false, bool crop = false,
                                int ddepth = CV_32F);
GYRE_API void blobFromImages(cv::InputArrayOfArrays images, cv::OutputArray blob, double scalefactor = 1.0,
                             cv::Size size = cv::Size(), const cv::Scalar& mean = cv::Scalar(), bool swapRB = false,
                             bool crop = false, int ddepth = CV_32F);

/// Splits [pictures, channels, height, width] into a vector of pictures of the same depth.
GYRE_API void imagesFromBlob(const cv::Mat& blob, cv::OutputArrayOfArrays images);

}  // namespace gyre
