#pragma once

#include "common/command_line.hpp"

#include <opencv2/core.hpp>

#include <functional>
#include <string>

namespace samples {

inline constexpr const char* kInputHelp = "A picture, a video file or a camera's number";

/// Where frames come from. They are 8-bit BGR.
struct Source {
    enum Kind { Picture, Video, Camera };

    std::string name;
    Kind kind = Video;
    double framesPerSecond = 30;
    /// As the file declares it; 0 if unknown.
    int frameCount = 0;
    /// Gives the next frame, or an empty Mat after the last.
    std::function<cv::Mat()> read;
};

/// Opens a picture, a video file, or a camera by its number.
Source openSource(const std::string& input);

/// Works on a frame, given its number from 0. It may annotate the frame, and returns what to print.
using FrameHandler = std::function<std::string(cv::Mat& frame, int index)>;

/// The loop over frames, with its options --output, --show and --frames.
class Player {
public:
    explicit Player(CommandLine& commandLine);

    /// Reports progress and speed on standard error. Ctrl-C ends a camera's run; a file's it cancels, with no output.
    void play(const Source& source, const FrameHandler& handle) const;

private:
    std::string output_;
    bool show_ = false;
    int frameLimit_ = 0;
};

/// [x, y, width, height]
std::string toJson(const cv::Rect& box);

}  // namespace samples
