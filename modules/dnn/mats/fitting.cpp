#include "dnn/mats/fitting.hpp"

#include "core/fail.hpp"
#include "dnn/mats/pixels.hpp"

#include <opencv2/imgproc.hpp>

#include <algorithm>

namespace gyre {

using engine::failInput;

namespace {

/// The factor that makes the picture cover the blob when it is cropped, or fit inside a letterbox. It is in single
/// precision, so that the pixels are sampled just where cv::dnn samples them.
float zoomOf(cv::Size2f picture, const Image2BlobParams& params) {
    const cv::Size2f blob = params.size;
    const float across = blob.width / picture.width;
    const float down = blob.height / picture.height;
    return params.paddingmode == DNN_PMODE_CROP_CENTER ? std::max(across, down) : std::min(across, down);
}

/// The part of the blob that a letterboxed picture takes.
cv::Rect letterboxWindow(cv::Size2f picture, const Image2BlobParams& params) {
    const cv::Size2f zoomed = picture * zoomOf(picture, params);
    const cv::Size size(std::clamp(toPixel(zoomed.width), 1, params.size.width),
                        std::clamp(toPixel(zoomed.height), 1, params.size.height));
    return {{(params.size.width - size.width) / 2, (params.size.height - size.height) / 2}, size};
}

}  // namespace

void checkFitting(const Image2BlobParams& params) {
    if (params.size != cv::Size() && params.size.empty()) {
        failInput("a blob's size is {} x {}, expected both positive or both 0", params.size.width, params.size.height);
    }
    if (const int mode = params.paddingmode; mode < DNN_PMODE_NULL || mode > DNN_PMODE_LETTERBOX) {
        failInput("the padding mode is {}, expected DNN_PMODE_NULL, DNN_PMODE_CROP_CENTER or DNN_PMODE_LETTERBOX",
                  mode);
    }
}

cv::Mat fitPicture(const cv::Mat& picture, const Image2BlobParams& params) {
    const cv::Size& size = params.size;
    if (picture.size() == size) return picture;
    cv::Mat result;
    if (params.paddingmode == DNN_PMODE_CROP_CENTER) {
        const float zoom = zoomOf(picture.size(), params);
        cv::resize(picture, result, cv::Size(), zoom, zoom, cv::INTER_LINEAR);
        return result(cv::Rect({(result.cols - size.width) / 2, (result.rows - size.height) / 2}, size));
    }
    if (params.paddingmode == DNN_PMODE_LETTERBOX) {
        const cv::Rect window = letterboxWindow(picture.size(), params);
        result = cv::Mat(size, picture.type(), params.borderValue);
        cv::resize(picture, result(window), window.size(), 0, 0, cv::INTER_LINEAR);
        return result;
    }
    cv::resize(picture, result, size, 0, 0, cv::INTER_LINEAR);
    return result;
}

cv::Rect Image2BlobParams::blobRectToImageRect(const cv::Rect& blobRect, const cv::Size& imageSize) const {
    checkFitting(*this);
    if (imageSize.empty())
        failInput("the picture's size is {} x {}, expected both positive", imageSize.width, imageSize.height);
    if (size.empty() || size == imageSize) return blobRect;
    const cv::Rect2f box = blobRect;
    const cv::Size2f picture = imageSize;
    const cv::Size2f blob = size;
    if (paddingmode == DNN_PMODE_NULL) {
        return {toPixel(box.x * picture.width / blob.width), toPixel(box.y * picture.height / blob.height),
                toPixel(box.width * picture.width / blob.width), toPixel(box.height * picture.height / blob.height)};
    }
    const float zoom = zoomOf(picture, *this);
    const cv::Size sides(toPixel(box.width / zoom), toPixel(box.height / zoom));
    if (paddingmode == DNN_PMODE_LETTERBOX) {
        const cv::Point2f inWindow = box.tl() - cv::Point2f(letterboxWindow(picture, *this).tl());
        return {{toPixel(inWindow.x / zoom), toPixel(inWindow.y / zoom)}, sides};
    }
    const cv::Size2d cropped = picture * zoom - blob;
    return {{toPixel((box.x + cropped.width / 2) / zoom), toPixel((box.y + cropped.height / 2) / zoom)}, sides};
}

void Image2BlobParams::blobRectsToImageRects(const std::vector<cv::Rect>& blobRects, std::vector<cv::Rect>& imageRects,
                                             const cv::Size& imageSize) const {
    std::vector<cv::Rect> boxes;
    for (const cv::Rect& box : blobRects) boxes.push_back(blobRectToImageRect(box, imageSize));
    imageRects = std::move(boxes);
}

}  // namespace gyre
