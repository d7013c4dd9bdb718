#pragma once

// Turns pictures into a network's input, and back. The signatures and the results are those of cv::dnn.

#include <gyre/export.hpp>

#include <opencv2/core.hpp>

#include <vector>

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

#if CV_VERSION_MAJOR >= 5
using cv::DataLayout;
using cv::DNN_LAYOUT_NCHW;
using cv::DNN_LAYOUT_NHWC;
#else
/// Numbered as in cv::dnn.
enum DataLayout { DNN_LAYOUT_NCHW = 2, DNN_LAYOUT_NHWC = 4 };
#endif

/// How a picture is fitted to a blob of other proportions.
enum ImagePaddingMode {
    /// It is stretched.
    DNN_PMODE_NULL = 0,
    /// It covers the blob, and its middle is taken.
    DNN_PMODE_CROP_CENTER = 1,
    /// It lies whole in the middle of the blob, between two borders.
    DNN_PMODE_LETTERBOX = 2,
};

/// The arguments of blobFromImage, and a few more.
struct GYRE_API Image2BlobParams {
    Image2BlobParams() = default;
    Image2BlobParams(const cv::Scalar& scale, const cv::Size& blobSize = cv::Size(),
                     const cv::Scalar& channelMeans = cv::Scalar(), bool swapsRB = false, int depth = CV_32F,
                     DataLayout layout = DNN_LAYOUT_NCHW, ImagePaddingMode mode = DNN_PMODE_NULL,
                     const cv::Scalar& border = cv::Scalar());

    /// Takes boxes in the blob's pixels back to those of a picture of `imageSize`. They are not cut to the picture.
    /// The two vectors may be the same.
    cv::Rect blobRectToImageRect(const cv::Rect& blobRect, const cv::Size& imageSize) const;
    void blobRectsToImageRects(const std::vector<cv::Rect>& blobRects, std::vector<cv::Rect>& imageRects,
                               const cv::Size& imageSize) const;

    /// One factor for each of the blob's channels, or a single number for all of them.
    cv::Scalar scalefactor = cv::Scalar::all(1);
    cv::Size size;
    /// For each of the blob's channels, so in their order after `swapRB`.
    cv::Scalar mean;
    bool swapRB = false;
    int ddepth = CV_32F;
    /// DNN_LAYOUT_NHWC gives [pictures, height, width, channels].
    DataLayout datalayout = DNN_LAYOUT_NCHW;
    ImagePaddingMode paddingmode = DNN_PMODE_NULL;
    /// The colour of a letterbox's borders, as a pixel of the picture: use cv::Scalar::all for a grey.
    cv::Scalar borderValue;
};

GYRE_API cv::Mat blobFromImageWithParams(cv::InputArray image, const Image2BlobParams& params = Image2BlobParams());
GYRE_API void blobFromImageWithParams(cv::InputArray image, cv::OutputArray blob,
                                      const Image2BlobParams& params = Image2BlobParams());
GYRE_API cv::Mat blobFromImagesWithParams(cv::InputArrayOfArrays images,
                                          const Image2BlobParams& params = Image2BlobParams());
GYRE_API void blobFromImagesWithParams(cv::InputArrayOfArrays images, cv::OutputArray blob,
                                       const Image2BlobParams& params = Image2BlobParams());

/// Splits [pictures, channels, height, width] into a vector of pictures of the same depth.
GYRE_API void imagesFromBlob(const cv::Mat& blob, cv::OutputArrayOfArrays images);

}  // namespace gyre
