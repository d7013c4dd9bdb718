#include "common/files.hpp"
#include "common/picture.hpp"
#include "common/video.hpp"

#include <opencv2/core/utils/logger.hpp>
#include <opencv2/videoio.hpp>

#include <unistd.h>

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

Source fromPicture(const std::string& path) {
    return {
        .name = path, .kind = Source::Picture, .frameCount = 1, .read = [picture = readPicture(path, path)]() mutable {
            return std::exchange(picture, cv::Mat());
        }};
}

Source fromCapture(const std::shared_ptr<cv::VideoCapture>& capture, const std::string& name, Source::Kind kind) {
    // OpenCV 4.6 gives a phone's upright video its quarter turn in the wrong direction.
    const bool isUpsideDown = CV_VERSION_MAJOR == 4 && CV_VERSION_MINOR == 6 &&
                              cvRound(capture->get(cv::CAP_PROP_ORIENTATION_META)) % 180 == 90;
    Source source{.name = name, .kind = kind, .read = [capture, isUpsideDown] {
                      cv::Mat frame;
                      if (capture->read(frame) && isUpsideDown) cv::flip(frame, frame, -1);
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
    if (isPicture(input)) return fromPicture(input);

    // FFmpeg takes a name with a colon for an address, and plays any .txt file as a film of a terminal.
    const auto video = std::make_shared<cv::VideoCapture>("file:" + input, cv::CAP_FFMPEG);
    if (!video->isOpened() || video->get(cv::CAP_PROP_FOURCC) == cv::VideoWriter::fourcc('a', 'n', 's', 'i')) {
        fail("{}: not a picture or video that OpenCV can decode", input);
    }
    return fromCapture(video, input, Source::Video);
}

}  // namespace samples
