// Follows a ball through occlusion. One stream carries the model's state from frame to frame; a second, on the same
// weights, is reset before each frame, to show what the state is worth.

#include "ball_clip.hpp"
#include "common/files.hpp"
#include "common/video.hpp"
#include "marks.hpp"

#include <gyre/dnn.hpp>

#include <opencv2/imgproc.hpp>

#include <climits>

namespace {

const cv::Size kModelSize(32, 32);
constexpr int kClipFrames = 240;

/// The ball's centre, as fractions of the frame's width and height.
cv::Point2d locate(gyre::Stream& stream, const cv::Mat& frame) {
    cv::Mat small;
    cv::resize(frame, small, kModelSize, 0, 0, cv::INTER_AREA);
    const gyre::Tensor centre = stream.step(gyre::toTensor(gyre::blobFromImage(small, 1 / 255.0)));
    if (centre.total() != 2) samples::fail("the model gives {}, and a tracker gives [1, 2]", toString(centre));
    return {centre.data<float>()[0], centre.data<float>()[1]};
}

cv::Point toPixels(const cv::Point2d& point, const cv::Mat& frame) {
    return cv::Point2d(point.x * frame.cols, point.y * frame.rows);
}

samples::Source asSource(const BallClip& clip) {
    return {.name = "the clip", .frameCount = kClipFrames, .read = [clip, index = 0]() mutable {
                return index < kClipFrames ? clip.frame(index++) : cv::Mat();
            }};
}

}  // namespace

int main(int argc, char** argv) {
    std::string input;
    std::string model;
    int seed = 1;
    bool json = false;
    bool plain = false;

    samples::CommandLine commandLine(
        "Follows an orange ball that passes behind bars. The green ring is the model with its state, and the red "
        "cross is the same model reset at each frame.");
    commandLine.add("INPUT", input, "A video file or a camera's number; without one, the program makes a clip");
    commandLine.add("--model", model, "An ONNX file to use instead of the default model");
    commandLine.add("--seed", seed, 0, INT_MAX, "Which clip to make");
    commandLine.add("--json", json, "Print a line of JSON for each frame");
    commandLine.add("--plain", plain, "Draw no marks or legend, so that --output gets the clip itself");
    const samples::Player player(commandLine);
    return commandLine.run(argc, argv, [&] {
        const BallClip clip(seed);
        const samples::Source source = input.empty() ? asSource(clip) : samples::openSource(input);
        gyre::Net net = commandLine.load(model.empty() ? samples::bundledFile("tracker.onnx") : model);
        gyre::Stream remembering = net.openStream();
        gyre::Stream forgetting = net.openStream();

        std::vector<double> errorsWithState;
        std::vector<double> errorsWithout;
        player.play(source, [&](cv::Mat& frame, int index) -> std::string {
            const cv::Point2d withState = locate(remembering, frame);
            forgetting.reset();
            const cv::Point2d without = locate(forgetting, frame);

            const cv::Point ball = toPixels(withState, frame);
            if (!plain) {
                drawMarks(frame, ball, toPixels(without, frame));
                addLegend(frame);
            }
            if (input.empty()) {
                errorsWithState.push_back(cv::norm(withState - clip.centre(index)));
                errorsWithout.push_back(cv::norm(without - clip.centre(index)));
            }
            if (input.empty() && !json) return "";
            return json ? fmt::format(R"({{"frame":{},"x":{},"y":{}}})"
                                      "\n",
                                      index, ball.x, ball.y)
                        : fmt::format("frame {}: ball at {}, {}\n", index, ball.x, ball.y);
        });
        if (input.empty() && !json) {
            samples::print(fmt::format("mean error: {:.1f}% of the side with state, {:.1f}% reset at each frame\n",
                                       100 * cv::mean(errorsWithState)[0], 100 * cv::mean(errorsWithout)[0]));
        }
    });
}
