#pragma once

#include "command/plugins/media.hpp"

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
}

#include <memory>
#include <new>

namespace gyre::command {

/// Owns one of FFmpeg's objects, which are freed through the address of their pointer.
template <typename T, void (*kFree)(T**)>
struct Free {
    void operator()(T* object) const { kFree(&object); }
};
template <typename T, void (*kFree)(T**)>
using Owned = std::unique_ptr<T, Free<T, kFree>>;

template <typename T>
T* allocated(T* object) {
    if (object == nullptr) throw std::bad_alloc();
    return object;
}

/// Decodes a file's video or, if it has none, its sound.
class Decoder {
public:
    explicit Decoder(const MediaRequest& request);

    AVStream& stream() const { return *stream_; }
    bool isVideo() const { return codec_->codec_type == AVMEDIA_TYPE_VIDEO; }
    /// The frames or samples a second, or 0.
    double rate() const;

    /// The next frame, which lasts until the next call, or null after the last. A file that is damaged, cut short or
    /// without a frame is an error.
    AVFrame* next();
    /// Throws if `status` is one of FFmpeg's errors.
    void check(int status) const;

private:
    void sendPacket();
    void checkLength() const;

    std::string name_;
    Owned<AVFormatContext, avformat_close_input> file_;
    AVStream* stream_ = nullptr;
    Owned<AVCodecContext, avcodec_free_context> codec_;
    Owned<AVPacket, av_packet_free> packet_{allocated(av_packet_alloc())};
    Owned<AVFrame, av_frame_free> frame_{allocated(av_frame_alloc())};
    bool hasFrame_ = false;
    /// The latest time that a packet of any stream has reached, in seconds.
    double end_ = 0;
};

}  // namespace gyre::command
