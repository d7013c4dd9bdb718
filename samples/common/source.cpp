#include "common/files.hpp"
#include "common/video.hpp"

#include <opencv2/core/utils/logger.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/videoio.hpp>

#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <memory>
#include <utility>

namespace samples {
namespace {

bool isCameraNumber(const std::string& input) {
    return !input.empty() && input.size() <= 2 && input.find_first_not_of("0123456789") == std::string::npos &&
           access(input.c_str(), F_OK) != 0;
}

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

Source fromPicture(const std::string& path) {
    std::string bytes = readBytes(path, INT_MAX);
    // The decoder makes up whatever a JPEG lacks, so look for the marker that ends its last scan.
    if (bytes.starts_with("\xFF\xD8") && bytes.find("\xFF\xD9", bytes.rfind("\xFF\xDA")) == std::string::npos) {
        fail("{}: the picture is cut short", path);
    }
    cv::Mat picture;
    try {
        picture = decode(cv::Mat(1, static_cast<int>(bytes.size()), CV_8U, bytes.data()));
    } catch (const cv::Exception& error) {
        fail("{}: the picture can't be decoded: {}", path, error.err);
    }
    if (picture.empty()) fail("{}: the picture is damaged or cut short, or of a kind that OpenCV can't decode", path);
    return {.name = path, .kind = Source::Picture, .frameCount = 1, .read = [picture]() mutable {
                return std::exchange(picture, cv::Mat());
            }};
}

Source fromCapture(const std::shared_ptr<cv::VideoCapture>& capture, const std::string& name, Source::Kind kind) {
    Source source{.name = name, .kind = kind, .read = [capture] {
                      cv::Mat frame;
                      capture->read(frame);
                      return frame;
                  }};
    const double rate = capture->get(cv::CAP_PROP_FPS);
    const double count = capture->get(cv::CAP_PROP_FRAME_COUNT);
    if (rate > 0 && rate <= 1000) source.framesPerSecond = rate;
    if (count > 0 && count < INT_MAX) source.frameCount = static_cast<int>(count);
    return source;
}

}  // namespace

Source openSource(const std::string& input) {
    // Each back end that OpenCV tries would add its own complaint to the one message.
    cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
    setenv("OPENCV_FFMPEG_LOGLEVEL", "-8", 0);

    if (isCameraNumber(input)) {
        const auto camera = std::make_shared<cv::VideoCapture>(std::stoi(input));
        if (!camera->isOpened()) fail("camera {}: can't be opened: it is absent, in use or not permitted", input);
        return fromCapture(camera, "camera " + input, Source::Camera);
    }
    readBytes(input, 1);  // Says why, if the file is unreadable or empty.
    if (cv::haveImageReader(input)) return fromPicture(input);

    // FFmpeg takes a name with a colon for an address, and plays any .txt file as a film of a terminal.
    const auto video = std::make_shared<cv::VideoCapture>("file:" + input, cv::CAP_FFMPEG);
    if (!video->isOpened() || video->get(cv::CAP_PROP_FOURCC) == cv::VideoWriter::fourcc('a', 'n', 's', 'i')) {
        fail("{}: not a picture or video that OpenCV can decode", input);
    }
    return fromCapture(video, input, Source::Video);
}

}  // namespace samples
