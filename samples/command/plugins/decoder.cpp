#include "command/plugins/decoder.hpp"

#include "common/files.hpp"

#include <algorithm>
#include <array>

namespace gyre::command {
namespace {

using samples::fail;

/// The duration that a file states may be this much longer than its packets, with nothing amiss.
constexpr double kDurationSlack = 1.05;
constexpr double kDurationSlackSeconds = 0.5;

/// FFmpeg also offers an album's cover as video, and plays text files as films of a terminal.
bool isFilm(const AVStream& stream) {
    const AVCodecID codec = stream.codecpar->codec_id;
    return (stream.disposition & AV_DISPOSITION_ATTACHED_PIC) == 0 && stream.codecpar->width > 0 &&
           codec != AV_CODEC_ID_ANSI && codec != AV_CODEC_ID_BINTEXT;
}

AVStream* chooseStream(AVFormatContext& file) {
    const int video = av_find_best_stream(&file, AVMEDIA_TYPE_VIDEO, -1, -1, nullptr, 0);
    if (video >= 0 && isFilm(*file.streams[video])) return file.streams[video];
    const int sound = av_find_best_stream(&file, AVMEDIA_TYPE_AUDIO, -1, -1, nullptr, 0);
    return sound >= 0 ? file.streams[sound] : nullptr;
}

}  // namespace

Decoder::Decoder(const MediaRequest& request) : name_(request.name) {
    av_log_set_level(AV_LOG_QUIET);
    // A name with a colon is a file's, and a playlist may lead to nothing but files.
    AVDictionary* options = nullptr;
    av_dict_set(&options, "protocol_whitelist", "file", 0);
    AVFormatContext* file = nullptr;
    avformat_open_input(&file, ("file:" + request.path).c_str(), nullptr, &options);
    av_dict_free(&options);
    file_.reset(file);
    if (file != nullptr && avformat_find_stream_info(file, nullptr) >= 0) stream_ = chooseStream(*file);
    if (stream_ == nullptr) {
        fail("{}: not a .npy, .npz or .pb file, nor a picture, video or sound that can be decoded; is it cut short?",
             name_);
    }

    const AVCodecID id = stream_->codecpar->codec_id;
    const AVCodec* codec = avcodec_find_decoder(id);
    if (codec == nullptr) fail("{}: this system's FFmpeg has no decoder for {}", name_, avcodec_get_name(id));
    codec_.reset(allocated(avcodec_alloc_context3(codec)));
    check(avcodec_parameters_to_context(codec_.get(), stream_->codecpar));
    codec_->pkt_timebase = stream_->time_base;
    check(avcodec_open2(codec_.get(), codec, nullptr));
}

double Decoder::rate() const {
    if (!isVideo()) return codec_->sample_rate;
    const AVRational rate = av_guess_frame_rate(file_.get(), stream_, nullptr);
    return rate.den > 0 ? av_q2d(rate) : 0;
}

AVFrame* Decoder::next() {
    int status = 0;
    while ((status = avcodec_receive_frame(codec_.get(), frame_.get())) == AVERROR(EAGAIN)) sendPacket();
    if (status == AVERROR_EOF) {
        if (!hasFrame_) fail("{}: has no {}", name_, isVideo() ? "frames" : "samples");
        return nullptr;
    }
    check(status);
    hasFrame_ = true;
    return frame_.get();
}

void Decoder::check(int status) const {
    if (status >= 0) return;
    std::array<char, AV_ERROR_MAX_STRING_SIZE> cause{};
    av_strerror(status, cause.data(), cause.size());
    fail("{}: can't be decoded after {:.1f} s, and may be damaged or cut short: {}", name_, end_, cause.data());
}

void Decoder::sendPacket() {
    av_packet_unref(packet_.get());
    const int status = av_read_frame(file_.get(), packet_.get());
    if (status == AVERROR_EOF) {
        checkLength();
        return check(avcodec_send_packet(codec_.get(), nullptr));
    }
    check(status);
    const AVStream& owner = *file_->streams[packet_->stream_index];
    if (const std::int64_t time = std::max(packet_->pts, packet_->dts); time != AV_NOPTS_VALUE) {
        const double ticks = static_cast<double>(time) + static_cast<double>(packet_->duration);
        end_ = std::max(end_, ticks * av_q2d(owner.time_base));
    }
    // An empty packet would end the decoding.
    if (&owner == stream_ && packet_->size > 0) check(avcodec_send_packet(codec_.get(), packet_.get()));
}

void Decoder::checkLength() const {
    if (file_->duration_estimation_method != AVFMT_DURATION_FROM_STREAM) return;
    double stated = static_cast<double>(file_->duration) / AV_TIME_BASE;
    // FFmpeg shortens the duration of an AVI file that is cut, but not its count of frames, which last a tick or more.
    if (isVideo()) stated = std::max(stated, static_cast<double>(stream_->nb_frames) * av_q2d(stream_->time_base));
    if (end_ * kDurationSlack + kDurationSlackSeconds < stated) {
        fail("{}: the file is cut short: it ends after {:.1f} of its {:.1f} s", name_, end_, stated);
    }
}

}  // namespace gyre::command
