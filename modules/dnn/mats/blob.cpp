#include <gyre/blob.hpp>
#include <gyre/tensor_io.hpp>

#include "core/fail.hpp"
#include "core/sizes.hpp"
#include "dnn/mats/mats.hpp"
#include "inference/conform_input.hpp"

#include <opencv2/imgproc.hpp>

#include <algorithm>

namespace gyre {

using engine::failInput;

namespace {

constexpr int kMaxChannels = 4;

struct Conversion {
    double scale;
    cv::Size size;
    cv::Scalar mean;
    bool swapRB;
    bool crop;
    int depth;
};

void checkConversion(const Conversion& conversion) {
    const cv::Size& size = conversion.size;
    if (size != cv::Size() && size.empty()) {
        failInput("a blob's size is {} x {}, expected both positive or both 0", size.width, size.height);
    }
    if (conversion.depth != CV_32F && conversion.depth != CV_8U) {
        failInput("a blob's depth is {}, expected CV_32F or CV_8U", conversion.depth);
    }
    if (conversion.depth == CV_8U && (conversion.scale != 1 || conversion.mean != cv::Scalar())) {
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

cv::Mat resized(const cv::Mat& picture, cv::Size size, bool crop) {
    if (picture.size() == size) return picture;
    cv::Mat result;
    if (!crop) {
        cv::resize(picture, result, size, 0, 0, cv::INTER_LINEAR);
        return result;
    }
    // In single precision, so that the pixels are sampled just where cv::dnn samples them.
    const float factor = std::max(static_cast<float>(size.width) / static_cast<float>(picture.cols),
                                  static_cast<float>(size.height) / static_cast<float>(picture.rows));
    cv::resize(picture, result, cv::Size(), factor, factor, cv::INTER_LINEAR);
    return result(cv::Rect({(result.cols - size.width) / 2, (result.rows - size.height) / 2}, size));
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

void writePlanes(cv::Mat picture, const Conversion& conversion, cv::Mat& blob, int index) {
    // cv::resize takes only some depths.
    if (picture.depth() != CV_8U && picture.depth() != CV_32F) picture = toFloat32(picture, index);
    picture = resized(picture, conversion.size, conversion.crop);

    std::vector<cv::Mat> planes;
    cv::split(picture, planes);
    if (conversion.swapRB && planes.size() >= 3) std::swap(planes[0], planes[2]);
    for (int channel = 0; channel < picture.channels(); ++channel) {
        cv::Mat target(conversion.size, conversion.depth, blob.ptr(index, channel));
        if (conversion.mean[channel] == 0) {
            planes[channel].convertTo(target, conversion.depth, conversion.scale);
        } else {
            // Two passes: as value * scale - mean * scale, a value at the mean would not give exactly 0.
            planes[channel].convertTo(target, conversion.depth, 1, -conversion.mean[channel]);
            if (conversion.scale != 1) target.convertTo(target, conversion.depth, conversion.scale);
        }
    }
}

/// Any other Mat that doesn't fit is replaced. If a Net's buffer were, the Net would go on reading the old one.
void checkInputBlob(const cv::Mat& blob, const Shape& shape, int depth) {
    if (!isInputBlob(blob)) return;
    const Tensor buffer = toTensor(blob);
    if (buffer.shape() == shape && buffer.type() == toDataType(depth)) return;
    failInput("the blob would be {}{}, but the Net's input buffer is {}", toDataType(depth), shape, toString(buffer));
}

void makeBlob(const std::vector<cv::Mat>& pictures, cv::OutputArray blob, Conversion conversion) {
    checkConversion(conversion);
    if (pictures.empty()) failInput("a blob needs at least one picture");
    const int channels = pictures[0].channels();
    for (size_t k = 0; k < pictures.size(); ++k) checkPicture(pictures[k], k, channels, conversion.depth);
    if (conversion.size == cv::Size()) conversion.size = pictures[0].size();

    const int sizes[] = {static_cast<int>(pictures.size()), channels, conversion.size.height, conversion.size.width};
    const Shape shape{sizes[0], sizes[1], sizes[2], sizes[3]};
    engine::checkedTotal(shape);
    if (blob.isMat()) checkInputBlob(blob.getMat(), shape, conversion.depth);
    blob.create(4, sizes, conversion.depth);
    cv::Mat target = blob.getMat();
    cv::Mat dense = target.isContinuous() ? target : cv::Mat(4, sizes, conversion.depth);
    for (int k = 0; k < sizes[0]; ++k) writePlanes(pictures[k], conversion, dense, k);
    if (dense.data != target.data) dense.copyTo(target);
}

}  // namespace

cv::Mat blobFromImage(cv::InputArray image, double scalefactor, const cv::Size& size, const cv::Scalar& mean,
                      bool swapRB, bool crop, int ddepth) {
    cv::Mat blob;
    blobFromImage(image, blob, scalefactor, size, mean, swapRB, crop, ddepth);
    return blob;
}

void blobFromImage(cv::InputArray image, cv::OutputArray blob, double scalefactor, const cv::Size& size,
                   const cv::Scalar& mean, bool swapRB, bool crop, int ddepth) {
    makeBlob({image.getMat()}, blob, {scalefactor, size, mean, swapRB, crop, ddepth});
}

cv::Mat blobFromImages(cv::InputArrayOfArrays images, double scalefactor, cv::Size size, const cv::Scalar& mean,
                       bool swapRB, bool crop, int ddepth) {
    cv::Mat blob;
    blobFromImages(images, blob, scalefactor, size, mean, swapRB, crop, ddepth);
    return blob;
}

void blobFromImages(cv::InputArrayOfArrays images, cv::OutputArray blob, double scalefactor, cv::Size size,
                    const cv::Scalar& mean, bool swapRB, bool crop, int ddepth) {
    makeBlob(matsOf(images), blob, {scalefactor, size, mean, swapRB, crop, ddepth});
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
