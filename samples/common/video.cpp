#include "common/video.hpp"

#include "common/files.hpp"

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>
#include <opencv2/videoio.hpp>

#include <strings.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <filesystem>
#include <optional>

namespace samples {
namespace {

/// A file's frame count is often worked out from its duration, and may be this much too high with nothing amiss.
constexpr double kFrameCountSlack = 1.05;

volatile std::sig_atomic_t interrupted = 0;

double now() { return static_cast<double>(cv::getTickCount()) / cv::getTickFrequency(); }

/// Writes the frames as a picture or a video, according to the file's extension.
class Recorder {
public:
    Recorder(const std::string& path, const Source& source)
        : path_(path), codec_(codecFor(path)), rate_(source.framesPerSecond), file_(path) {
        if (std::error_code absent; std::filesystem::equivalent(source.name, path, absent)) {
            fail("{}: is also the input, which would be lost; name another file for the output", path);
        }
        if (source.kind == Source::Picture && !cv::haveImageWriter(path)) {
            fail("{}: the input is a picture, so name one for the output, such as a .png or .jpg", path);
        }
        if (source.kind != Source::Picture && codec_ == 0) {
            fail("{}: the input is a video, so name an .mp4, .mkv, .mov or .avi for the output", path);
        }
    }

    void write(const cv::Mat& frame) {
        if (codec_ == 0) {
            std::vector<unsigned char> bytes;
            if (!cv::imencode(file_.draft(), frame, bytes)) fail("{}: the picture can't be encoded", path_);
            file_.write({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
            return;
        }
        if (frames_++ == 0 && !video_.open(file_.draft(), cv::CAP_FFMPEG, codec_, rate_, frame.size())) {
            fail("{}: OpenCV can't encode this kind of video at {} x {}", path_, frame.cols, frame.rows);
        }
        video_.write(frame);
    }

    void finish() {
        if (codec_ != 0) {
            // VideoWriter reports no failure, not even a full disk, so count what arrived.
            video_.release();
            cv::VideoCapture written(file_.draft(), cv::CAP_FFMPEG);
            written.set(cv::CAP_PROP_FORMAT, -1);  // Without decoding.
            int found = 0;
            while (written.grab()) ++found;
            if (found < frames_)
                fail("{}: only {} of {} frames were written; is the disk full?", path_, found, frames_);
        }
        file_.commit();
    }

private:
    /// 0 if the path is not a video's.
    static int codecFor(const std::string& path) {
        const std::string extension = path.substr(path.rfind('.') + 1);
        const auto is = [&](const char* name) { return strcasecmp(extension.c_str(), name) == 0; };
        return is("mp4") || is("mkv") || is("mov") || is("avi") ? cv::VideoWriter::fourcc('m', 'p', '4', 'v') : 0;
    }

    std::string path_;
    int codec_;
    double rate_;
    PendingFile file_;
    cv::VideoWriter video_;
    int frames_ = 0;
};

/// The foot of the terminal, which is redrawn for each frame. It does nothing unless standard error is a terminal.
class Screen {
public:
    ~Screen() { rewind(true); }

    /// Draws `frame`, unless it is empty, two pixels to a character, and then the status.
    void draw(const cv::Mat& frame, const std::string& status) {
        winsize window{};
        if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return;
        rewind(false);
        std::string text;
        if (!frame.empty() && window.ws_row > 2) {
            const double scale = std::min(1.0 * window.ws_col / frame.cols, 2.0 * (window.ws_row - 2) / frame.rows);
            rows_ = std::max(1, cvFloor(frame.rows * scale / 2));
            cv::Mat3b small;
            cv::resize(frame, small, {std::max(1, cvFloor(frame.cols * scale)), 2 * rows_}, 0, 0, cv::INTER_AREA);
            for (int y = 0; y < small.rows; y += 2) {
                for (int x = 0; x < small.cols; ++x) {
                    const cv::Vec3b& upper = small(y, x);
                    const cv::Vec3b& lower = small(y + 1, x);
                    text += fmt::format("\033[38;2;{};{};{};48;2;{};{};{}m\u2580", upper[2], upper[1], upper[0],
                                        lower[2], lower[1], lower[0]);
                }
                text += "\033[0m\n";
            }
        }
        std::fputs((text + status + "\033[K").c_str(), stderr);
        drawn_ = true;
    }

    /// Returns to where the drawing began.
    void rewind(bool erase) {
        if (!drawn_) return;
        if (rows_ > 0) std::fprintf(stderr, "\033[%dA", rows_);
        std::fputs(erase ? "\r\033[J" : "\r", stderr);
        rows_ = 0;
        drawn_ = false;
    }

    /// Leaves the picture for good, and removes the status.
    void keep() {
        rows_ = 0;
        rewind(true);
    }

private:
    int rows_ = 0;
    bool drawn_ = false;
};

}  // namespace

Player::Player(CommandLine& commandLine) {
    commandLine.add("-o,--output", output_, "Write the annotated picture or video to this file");
    commandLine.add("--show", show_, "Play the annotated frames in the terminal");
    commandLine.add("--frames", frameLimit_, 0, INT_MAX, "Stop after this many frames; 0 is all");
}

void Player::play(const Source& source, const FrameHandler& handle) const {
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE}) {
        std::signal(signal, [](int) { interrupted = 1; });
    }
    std::optional<Recorder> recorder;
    if (!output_.empty()) recorder.emplace(output_, source);
    const int limit = frameLimit_ > 0 ? frameLimit_ : INT_MAX;
    const int expected = std::min(limit, source.frameCount);
    const bool show = show_ && isatty(STDERR_FILENO) != 0;

    Screen screen;
    const double start = now();
    double busy = 0;
    int count = 0;
    while (count < limit && !interrupted) {
        const double frameStart = now();
        cv::Mat frame = source.read();
        if (frame.empty()) break;
        const std::string text = handle(frame, count++);
        if (recorder) recorder->write(frame);
        busy += now() - frameStart;

        if (!text.empty()) {
            if (isatty(STDOUT_FILENO) != 0) screen.rewind(true);
            print(text);
        }
        const std::string total = expected > 0 ? fmt::format(" of {}", expected) : "";
        screen.draw(show ? frame : cv::Mat(), fmt::format("frame {}{}, {:.1f} a second", count, total, count / busy));
        if (const double early = start + count / source.framesPerSecond - now(); show && early > 0) {
            usleep(static_cast<useconds_t>(std::min(early, 1.0) * 1e6));
        }
    }
    screen.keep();

    if (interrupted && source.kind != Source::Camera) fail("interrupted after {} frames", count);
    if (count == 0) fail("{}: has no frame that can be decoded", source.name);
    if (recorder) recorder->finish();
    if (count * kFrameCountSlack + 1 < expected) {
        fmt::print(stderr, "warning: {} ends after {} of its {} frames, and may be damaged or cut short\n", source.name,
                   count, source.frameCount);
    }
    fmt::print(stderr, "{} frame{}, {:.1f} a second\n", count, count == 1 ? "" : "s", count / busy);
}

std::string toJson(const cv::Rect& box) { return fmt::format("[{},{},{},{}]", box.x, box.y, box.width, box.height); }

}  // namespace samples
