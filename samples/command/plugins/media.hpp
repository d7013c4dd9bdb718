#pragma once

// What the plugin gyre-media.so offers.

#include <opencv2/core.hpp>

#include <functional>
#include <string>

namespace gyre::command {

struct MediaRequest {
    std::string path;
    /// Stands for the file in messages.
    std::string name;
    /// The samples a second to which sound is converted, or 0 for its own.
    int sampleRate = 0;
};

/// A picture, a video or a sound, which is decoded a piece at a time.
struct Media {
    enum class Kind { Picture, Video, Sound };

    std::string name;
    Kind kind = Kind::Picture;
    /// The file's own frames or samples a second, or 0.
    double rate = 0;
    /// Gives the next 8-bit BGR frame, or the next row of float32 mono samples, and after the last an empty Mat.
    std::function<cv::Mat()> read;
};

extern "C" [[gnu::visibility("default")]] void gyreOpenMedia(const MediaRequest& request, Media& media);

}  // namespace gyre::command
