// The plugin gyre-media.so. OpenCV's codecs and FFmpeg load hundreds of libraries.

#include "command/plugins/decoder.hpp"
#include "common/picture.hpp"

extern "C" {
#include <libavutil/display.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
#include <libswscale/swscale.h>
}

#include <cmath>
#include <utility>

namespace gyre::command {
namespace {

/// The clockwise quarter turns that set a video upright, as a phone records them.
int quarterTurns(const AVStream& stream) {
#if LIBAVFORMAT_VERSION_INT >= AV_VERSION_INT(60, 15, 100)
    const AVCodecParameters& codec = *stream.codecpar;
    const AVPacketSideData* entry =
        av_packet_side_data_get(codec.coded_side_data, codec.nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
    const std::uint8_t* matrix = entry != nullptr ? entry->data : nullptr;
#else
    const std::uint8_t* matrix = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
#endif
    if (matrix == nullptr) return 0;
    const double anticlockwise = av_display_rotation_get(reinterpret_cast<const std::int32_t*>(matrix));
    return std::isnan(anticlockwise) ? 0 : static_cast<int>(std::lround(-anticlockwise / 90) + 4) % 4;
}

class VideoReader {
public:
    explicit VideoReader(Decoder decoder) : decoder_(std::move(decoder)), turns_(quarterTurns(decoder_.stream())) {}

    cv::Mat read() {
        const AVFrame* frame = decoder_.next();
        if (frame == nullptr) return {};
        const int width = frame->width;
        const int height = frame->height;
        scaler_.reset(sws_getCachedContext(scaler_.release(), width, height, static_cast<AVPixelFormat>(frame->format),
                                           width, height, AV_PIX_FMT_BGR24, SWS_BICUBIC, nullptr, nullptr, nullptr));
        if (!scaler_) decoder_.check(AVERROR(EINVAL));
        const int* matrix = sws_getCoefficients(frame->colorspace);
        sws_setColorspaceDetails(scaler_.get(), matrix, frame->color_range == AVCOL_RANGE_JPEG ? 1 : 0, matrix, 1,
                                 /*brightness=*/0, /*contrast=*/1 << 16, /*saturation=*/1 << 16);
        // The scaler writes whole vectors, which may reach past the end of a row.
        cv::Mat padded(height + 1, static_cast<int>(cv::alignSize(width + 16, 64)), CV_8UC3);
        std::uint8_t* const planes[4] = {padded.data};
        const int strides[4] = {static_cast<int>(padded.step)};
        decoder_.check(sws_scale(scaler_.get(), frame->data, frame->linesize, 0, height, planes, strides));

        cv::Mat picture = padded(cv::Rect(0, 0, width, height));
        if (turns_ == 0) return picture;
        cv::Mat upright;
        cv::rotate(picture, upright, cv::ROTATE_90_CLOCKWISE + turns_ - 1);
        return upright;
    }

private:
    Decoder decoder_;
    int turns_;
    std::unique_ptr<SwsContext, void (*)(SwsContext*)> scaler_{nullptr, sws_freeContext};
};

class SoundReader {
public:
    SoundReader(Decoder decoder, int rate) : decoder_(std::move(decoder)), rate_(rate) {
        // Without this, float samples of two equal channels would mix to 1.41 times their level.
        decoder_.check(av_opt_set_double(resampler_.get(), "rematrix_maxval", 1, 0));
    }

    cv::Mat read() {
        const Owned<AVFrame, av_frame_free> mono(allocated(av_frame_alloc()));
        while (mono->nb_samples == 0 && !hasEnded_) {
            AVFrame* const frame = decoder_.next();
            hasEnded_ = frame == nullptr;
            if (frame != nullptr && frame->ch_layout.order == AV_CHANNEL_ORDER_UNSPEC) {
                av_channel_layout_default(&frame->ch_layout, frame->ch_layout.nb_channels);
            }
            av_frame_unref(mono.get());
            av_channel_layout_default(&mono->ch_layout, 1);
            mono->format = AV_SAMPLE_FMT_FLT;
            mono->sample_rate = rate_;
            // With no frame, the resampler gives what it has held back.
            decoder_.check(swr_convert_frame(resampler_.get(), mono.get(), frame));
        }
        return mono->nb_samples == 0 ? cv::Mat() : cv::Mat(1, mono->nb_samples, CV_32F, mono->data[0]).clone();
    }

private:
    Decoder decoder_;
    int rate_;
    Owned<SwrContext, swr_free> resampler_{allocated(swr_alloc())};
    bool hasEnded_ = false;
};

template <typename Reader, typename... Args>
std::function<cv::Mat()> readWith(Args&&... args) {
    return [reader = std::make_shared<Reader>(std::forward<Args>(args)...)] { return reader->read(); };
}

}  // namespace

void gyreOpenMedia(const MediaRequest& request, Media& media) {
    media.name = request.name;
    if (samples::isPicture(request.path)) {
        media.kind = Media::Kind::Picture;
        media.read = [picture = samples::readPicture(request.path, request.name)]() mutable {
            return std::exchange(picture, cv::Mat());
        };
        return;
    }
    Decoder decoder(request);
    media.rate = decoder.rate();
    if (decoder.isVideo()) {
        media.kind = Media::Kind::Video;
        media.read = readWith<VideoReader>(std::move(decoder));
    } else {
        media.kind = Media::Kind::Sound;
        const int rate = request.sampleRate > 0 ? request.sampleRate : static_cast<int>(media.rate);
        media.read = readWith<SoundReader>(std::move(decoder), rate);
    }
}

}  // namespace gyre::command
