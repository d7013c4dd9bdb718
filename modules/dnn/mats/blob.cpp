#include <gyre/blob.hpp>
#include <gyre/tensor_io.hpp>

#include "core/fail.hpp"
#include "core/sizes.hpp"
#include "dnn/mats/fitting.hpp"
#include "dnn/mats/mats.hpp"
#include "inference/conform_input.hpp"

#include <algorithm>

namespace gyre {

using engine::failInput;

namespace {

constexpr int kMaxChannels = 4;

/// A single number, as cv::Scalar holds it, is the factor of every channel.
cv::Scalar factorsOf(const cv::Scalar& scale) { return scale.isReal() ? cv::Scalar::all(scale[0]) : scale; }

void checkParams(const Image2BlobParams& params, int channels) {
    checkFitting(params);
    if (params.datalayout != DNN_LAYOUT_NCHW && params.datalayout != DNN_LAYOUT_NHWC) {
        failInput("a blob's layout is {}, expected DNN_LAYOUT_NCHW or DNN_LAYOUT_NHWC",
                  static_cast<int>(params.datalayout));
    }
    if (params.ddepth != CV_32F && params.ddepth != CV_8U) {
        failInput("a blob's depth is {}, expected CV_32F or CV_8U", params.ddepth);
    }
    const cv::Scalar factors = factorsOf(params.scalefactor);
    const bool isScaled = std::count(factors.val, factors.val + channels, 1.0) != channels;
    if (params.ddepth == CV_8U && (isScaled || params.mean != cv::Scalar())) {
        failInput("a blob of depth CV_8U can't be scaled or have a mean subtracted: use CV_32F");
    }
}

void checkPicture(const cv::Mat& picture, size_t index, int channels, int depth) {
    if (picture.empty()) failInput("picture {} is empty", index);
    if (picture.dims != 2) failInput("picture {} has {} dimensions, expected 2", index, picture.dims);
    if (picture.channels() > kMaxChannels) {
        failInput("picture {} has {} channels, expected 1 to {}", index, picture.channels(), kMaxChannels);
    }
    if (picture.channels() != channels) {
        failInput("picture {} has {} channels, but the first has {}", index, picture.channels(), channels);
    }
    if (depth == CV_8U && picture.depth() != CV_8U) {
        failInput("picture {} is {}, but a blob of depth CV_8U needs 8-bit pictures", index,
                  cv::typeToString(picture.type()));
    }
}

cv::Mat toFloat32(const cv::Mat& picture, int index) {
    cv::Mat result;
    picture.convertTo(result, CV_32F);
    if (picture.depth() != CV_64F) return result;
    if (const std::optional<double> value = engine::findOverflow(toTensor(picture), toTensor(result))) {
        failInput("picture {} holds {}, which doesn't fit a blob's type, float32", index, *value);
    }
    return result;
}

void normalize(const cv::Mat& plane, double mean, double scale, int depth, cv::Mat& target) {
    if (mean == 0) return plane.convertTo(target, depth, scale);
    // Two passes: as value * scale - mean * scale, a value at the mean would not give exactly 0.
    plane.convertTo(target, depth, 1, -mean);
    if (scale != 1) target.convertTo(target, depth, scale);
}

void writePicture(cv::Mat picture, const Image2BlobParams& params, cv::Mat& blob, int index) {
    // cv::resize takes only some depths.
    if (picture.depth() != CV_8U && picture.depth() != CV_32F) picture = toFloat32(picture, index);
    picture = fitPicture(picture, params);

    std::vector<cv::Mat> planes;
    cv::split(picture, planes);
    if (params.swapRB && planes.size() >= 3) std::swap(planes[0], planes[2]);
    const bool isPlanar = params.datalayout == DNN_LAYOUT_NCHW;
    const cv::Scalar factors = factorsOf(params.scalefactor);
    for (int channel = 0; channel < picture.channels(); ++channel) {
        cv::Mat target = isPlanar ? cv::Mat(params.size, params.ddepth, blob.ptr(index, channel)) : cv::Mat();
        normalize(planes[channel], params.mean[channel], factors[channel], params.ddepth, target);
        planes[channel] = target;
    }
    if (!isPlanar)
        cv::merge(planes, cv::Mat(params.size, CV_MAKETYPE(params.ddepth, picture.channels()), blob.ptr(index)));
}

/// Any other Mat that doesn't fit is replaced. If a Net's buffer were, the Net would go on reading the old one.
void checkInputBlob(const cv::Mat& blob, const Shape& shape, int depth) {
    if (!isInputBlob(blob)) return;
    const Tensor buffer = toTensor(blob);
    if (buffer.shape() == shape && buffer.type() == toDataType(depth)) return;
    failInput("the blob would be {}{}, but the Net's input buffer is {}", toDataType(depth), shape, toString(buffer));
}

void makeBlob(const std::vector<cv::Mat>& pictures, cv::OutputArray blob, Image2BlobParams params) {
    if (pictures.empty()) failInput("a blob needs at least one picture");
    const int channels = pictures[0].channels();
    checkParams(params, std::min(channels, kMaxChannels));
    for (size_t k = 0; k < pictures.size(); ++k) checkPicture(pictures[k], k, channels, params.ddepth);
    if (params.size == cv::Size()) params.size = pictures[0].size();

    int sizes[] = {static_cast<int>(pictures.size()), channels, params.size.height, params.size.width};
    if (params.datalayout == DNN_LAYOUT_NHWC) std::rotate(sizes + 1, sizes + 2, sizes + 4);
    const Shape shape{sizes[0], sizes[1], sizes[2], sizes[3]};
    engine::checkedTotal(shape);
    if (blob.isMat()) checkInputBlob(blob.getMat(), shape, params.ddepth);
    blob.create(4, sizes, params.ddepth);
    cv::Mat target = blob.getMat();
    cv::Mat dense = target.isContinuous() ? target : cv::Mat(4, sizes, params.ddepth);
    for (int k = 0; k < sizes[0]; ++k) writePicture(pictures[k], params, dense, k);
    if (dense.data != target.data) dense.copyTo(target);
}

ImagePaddingMode modeOf(bool crop) { return crop ? DNN_PMODE_CROP_CENTER : DNN_PMODE_NULL; }

}  // namespace

cv::Mat blobFromImage(cv::InputArray image, double scalefactor, const cv::Size& size, const cv::Scalar& mean,
                      bool swapRB, bool crop, int ddepth) {
    cv::Mat blob;
    blobFromImage(image, blob, scalefactor, size, mean, swapRB, crop, ddepth);
    return blob;
}

void blobFromImage(cv::InputArray image, cv::OutputArray blob, double scalefactor, const cv::Size& size,
                   const cv::Scalar& mean, bool swapRB, bool crop, int ddepth) {
    makeBlob({image.getMat()}, blob, {scalefactor, size, mean, swapRB, ddepth, DNN_LAYOUT_NCHW, modeOf(crop)});
}

cv::Mat blobFromImages(cv::InputArrayOfArrays images, double scalefactor, cv::Size size, const cv::Scalar& mean,
                       bool swapRB, bool crop, int ddepth) {
    cv::Mat blob;
    blobFromImages(images, blob, scalefactor, size, mean, swapRB, crop, ddepth);
    return blob;
}

void blobFromImages(cv::InputArrayOfArrays images, cv::OutputArray blob, double scalefactor, cv::Size size,
                    const cv::Scalar& mean, bool swapRB, bool crop, int ddepth) {
    makeBlob(matsOf(images), blob, {scalefactor, size, mean, swapRB, ddepth, DNN_LAYOUT_NCHW, modeOf(crop)});
}

Image2BlobParams::Image2BlobParams(const cv::Scalar& scale, const cv::Size& blobSize, const cv::Scalar& channelMeans,
                                   bool swapsRB, int depth, DataLayout layout, ImagePaddingMode mode,
                                   const cv::Scalar& border)
    : scalefactor(scale),
      size(blobSize),
      mean(channelMeans),
      swapRB(swapsRB),
      ddepth(depth),
      datalayout(layout),
      paddingmode(mode),
      borderValue(border) {}

cv::Mat blobFromImageWithParams(cv::InputArray image, const Image2BlobParams& params) {
    cv::Mat blob;
    blobFromImageWithParams(image, blob, params);
    return blob;
}

void blobFromImageWithParams(cv::InputArray image, cv::OutputArray blob, const Image2BlobParams& params) {
    makeBlob({image.getMat()}, blob, params);
}

cv::Mat blobFromImagesWithParams(cv::InputArrayOfArrays images, const Image2BlobParams& params) {
    cv::Mat blob;
    blobFromImagesWithParams(images, blob, params);
    return blob;
}

void blobFromImagesWithParams(cv::InputArrayOfArrays images, cv::OutputArray blob, const Image2BlobParams& params) {
    makeBlob(matsOf(images), blob, params);
}

void imagesFromBlob(const cv::Mat& blob, cv::OutputArrayOfArrays images) {
    if (blob.dims != 4 || blob.channels() != 1 || blob.empty() || blob.size[1] > CV_CN_MAX) {
        failInput("imagesFromBlob needs a blob [pictures, channels, height, width] with 1 to {} channels", CV_CN_MAX);
    }
    if (!images.isMatVector() && !images.isUMatVector()) failInput("imagesFromBlob needs a vector of Mat to fill");
    cv::Mat dense = blob.isContinuous() ? blob : blob.clone();
    std::vector<cv::Mat> pictures(dense.size[0]);
    std::vector<cv::Mat> planes(dense.size[1]);
    for (int index = 0; index < dense.size[0]; ++index) {
        for (int channel = 0; channel < dense.size[1]; ++channel) {
            planes[channel] = cv::Mat(dense.size[2], dense.size[3], dense.type(), dense.ptr(index, channel));
        }
        cv::merge(planes, pictures[index]);
    }
    deliverMats(std::move(pictures), images);
}

}  // namespace gyre
