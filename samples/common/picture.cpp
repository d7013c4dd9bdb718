#include "common/picture.hpp"

#include "common/files.hpp"

#include <opencv2/imgcodecs.hpp>

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <memory>

namespace samples {
namespace {

/// The codecs write their complaints to the standard error. This holds them back, so that a failure has one message.
class HeldMessages {
public:
    /// With `showsWarnings`, what the codec wrote is passed on after all, unless the decoding fails.
    explicit HeldMessages(bool showsWarnings) : showsWarnings_(showsWarnings) {
        if (file_ && original_ >= 0) dup2(fileno(file_.get()), STDERR_FILENO);
    }
    HeldMessages(const HeldMessages&) = delete;
    HeldMessages& operator=(const HeldMessages&) = delete;

    ~HeldMessages() {
        dup2(original_, STDERR_FILENO);
        close(original_);
        if (!file_ || !showsWarnings_ || std::uncaught_exceptions() > 0) return;
        std::rewind(file_.get());
        for (int byte = 0; (byte = std::fgetc(file_.get())) != EOF;) std::fputc(byte, stderr);
    }

private:
    bool showsWarnings_;
    int original_ = dup(STDERR_FILENO);
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
};

/// Floating-point and signed samples have no fixed range. 0 is black and 1 is white, unless the picture goes beyond
/// them. A missing value, marked as NaN, an infinity or a huge number, is black.
cv::Mat stretchToBytes(const cv::Mat& picture) {
    constexpr double kLargestValue = 1e30;
    cv::Mat values;
    picture.reshape(1).convertTo(values, CV_32F);
    cv::patchNaNs(values, 2 * kLargestValue);
    const cv::Mat isMissing = cv::abs(values) > kLargestValue;
    values.setTo(0, isMissing);
    double black = 0;
    double white = 0;
    cv::minMaxLoc(values, &black, &white);
    black = std::min(black, 0.0);
    white = std::max(white, 1.0);
    cv::Mat bytes;
    values.convertTo(bytes, CV_8U, 255 / (white - black), -255 * black / (white - black));
    return bytes.setTo(0, isMissing).reshape(picture.channels());
}

/// 8-bit BGR, or an empty Mat.
cv::Mat decode(const cv::Mat& bytes) {
    const cv::Mat whole = cv::imdecode(bytes, cv::IMREAD_UNCHANGED);
    if (whole.empty()) return whole;
    cv::Mat colour;
    if (whole.depth() == CV_8U || whole.depth() == CV_16U) {
        colour = cv::imdecode(bytes, cv::IMREAD_COLOR);  // This also turns a photograph upright.
    } else {
        std::vector<cv::Mat> planes;
        cv::split(whole, planes);
        cv::merge(planes.size() < 3 ? std::vector(3, planes[0]) : std::vector(planes.begin(), planes.begin() + 3),
                  colour);
        colour = stretchToBytes(colour);
    }
    if (whole.channels() != 4 || whole.size() != colour.size()) return colour;
    // With its alpha just dropped, black text on a transparent ground would be all black: lay it on white.
    cv::Mat alpha;
    cv::extractChannel(whole, alpha, 3);
    if (alpha.depth() == CV_16U) alpha.convertTo(alpha, CV_8U, 1 / 257.0);
    if (alpha.depth() != CV_8U) alpha = stretchToBytes(alpha);
    cv::merge(std::vector<cv::Mat>(3, alpha), alpha);
    return colour.mul(alpha, 1 / 255.0) + ~alpha;
}

}  // namespace

bool isPicture(const std::string& path) { return cv::haveImageReader(path); }

cv::Mat readPicture(const std::string& path, const std::string& name) {
    std::string bytes = readBytes(path, INT_MAX);
    const bool isJpeg = bytes.starts_with("\xFF\xD8");
    // The decoder makes up whatever a JPEG lacks, so look for the marker that ends its last scan.
    if (isJpeg && bytes.find("\xFF\xD9", bytes.rfind("\xFF\xDA")) == std::string::npos) {
        fail("{}: the picture is cut short", name);
    }
    // A warning may be the only sign that a JPEG is damaged.
    const HeldMessages messages(isJpeg);
    cv::Mat picture;
    try {
        picture = decode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()));
    } catch (const cv::Exception& error) {
        fail("{}: the picture can't be decoded: {}", name, error.err);
    }
    if (picture.empty()) fail("{}: the picture is damaged or cut short, or of a kind that OpenCV can't decode", name);
    return picture;
}

}  // namespace samples
