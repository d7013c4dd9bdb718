#include "common/video.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/mp4.hpp"

#include <opencv2/videoio.hpp>

namespace gyre::test {

TEST_CASE("A video from a phone that was held upright is turned upright", "[samples]") {
    const ScratchFolder folder;
    cv::Mat frame(32, 64, CV_8UC3, cv::Scalar::all(0));
    frame.colRange(0, 32).setTo(cv::Scalar::all(255));
    cv::VideoWriter(folder / "clip.mp4", cv::CAP_FFMPEG, cv::VideoWriter::fourcc('m', 'p', '4', 'v'), 25, frame.size())
        .write(frame);
    writeFile(folder / "clip.mp4", withQuarterTurn(readFile(folder / "clip.mp4")));

    const cv::Mat upright = samples::openSource(folder / "clip.mp4").read();
    REQUIRE(upright.size() == cv::Size(32, 64));
    CHECK(cv::mean(upright.rowRange(0, 32))[0] > 200);
}

}  // namespace gyre::test
