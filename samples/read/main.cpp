// Reads text in a picture or a video with a CRNN. Given a detector, lines.cpp first finds the lines of a page.

#include "common/files.hpp"
#include "common/video.hpp"
#include "lines.hpp"

#include <gyre/dnn.hpp>

#include <fmt/format.h>
#include <opencv2/imgproc.hpp>

#include <algorithm>
#include <optional>

namespace {

/// Widths are padded to a multiple of this, so that lines share a few plans.
constexpr int kWidthMultiple = 16;
constexpr int kDefaultHeight = 32;
constexpr int kLeastLegibleHeight = 4;
/// CRNNs are trained on lines of up to this many pixels, and drop letters from much longer ones. So a long line is read
/// in equal pieces of about this width, each with some context on both sides.
constexpr double kPieceWidth = 320;
constexpr int kContextWidth = 64;

int roundUp(int width) { return (width + kWidthMultiple - 1) / kWidthMultiple * kWidthMultiple; }

/// Reads one line of text, with a model that maps [1, 3, height, width] to probabilities [1, steps, classes].
class Reader {
public:
    Reader(gyre::Net net, const std::string& charsetPath)
        : net_(std::move(net)), charsetPath_(charsetPath), charset_(samples::readCharset(charsetPath)) {
        const gyre::Shape shape = net_.inputs().at(0).shape.value_or(gyre::Shape());
        if (shape.size() == 4 && shape[2] > 0) height_ = static_cast<int>(shape[2]);
    }

    std::string read(const cv::Mat& line) {
        if (line.rows < kLeastLegibleHeight) return "";
        const int width = std::max(1, cvRound(1.0 * line.cols * height_ / line.rows));
        cv::Mat input;
        cv::resize(line, input, {width, height_}, 0, 0, line.rows > height_ ? cv::INTER_AREA : cv::INTER_LINEAR);
        input.convertTo(input, CV_32F, 1 / 127.5, -1);
        cv::copyMakeBorder(input, input, 0, 0, 0, roundUp(width) - width, cv::BORDER_CONSTANT);

        cv::Mat probabilities;
        const cv::Range whole(0, input.cols);
        const int pieces = std::max(1, cvRound(input.cols / kPieceWidth));
        const int pieceWidth = roundUp((input.cols + pieces - 1) / pieces);
        for (int start = 0; start < input.cols; start += pieceWidth) {
            const cv::Range piece = cv::Range(start, start + pieceWidth) & whole;
            const cv::Range seen = cv::Range(piece.start - kContextWidth, piece.end + kContextWidth) & whole;
            const cv::Mat steps = classify(input.colRange(seen));
            const auto stepAt = [&](int column) { return (column - seen.start) * steps.rows / seen.size(); };
            probabilities.push_back(steps.rowRange(stepAt(piece.start), stepAt(piece.end)));
        }
        return decode(probabilities);
    }

private:
    /// [steps, classes]
    cv::Mat classify(const cv::Mat& picture) {
        net_.setInput(gyre::blobFromImage(picture));
        const cv::Mat output = net_.forward();
        if (output.dims != 3 || output.size[0] != 1) {
            samples::fail("--model gives {}, and a reader gives [1, steps, classes]", toString(gyre::toTensor(output)));
        }
        return output.reshape(1, {output.size[1], output.size[2]});
    }

    /// Class 0 is the blank, then comes the charset, and then in most models a space.
    std::string decode(const cv::Mat& probabilities) const {
        const int characters = static_cast<int>(charset_.size());
        if (probabilities.cols != characters + 1 && probabilities.cols != characters + 2) {
            samples::fail("{}: has {} characters, and the model's {} classes need {}, besides the blank and the space",
                          charsetPath_, characters, probabilities.cols, probabilities.cols - 2);
        }
        std::string text;
        for (const int label : gyre::decodeCTCGreedy(probabilities, gyre::CTCScores::Probabilities).labels) {
            text += label <= characters ? charset_[label - 1] : " ";
        }
        text.erase(text.find_last_not_of(' ') + 1);
        return text.erase(0, text.find_first_not_of(' '));
    }

    gyre::Net net_;
    std::string charsetPath_;
    std::vector<std::string> charset_;
    int height_ = kDefaultHeight;
};

struct Line {
    cv::Rect box;
    std::string text;
};

/// Tall, and not much wider: too square for a line of text.
bool looksLikePage(const cv::Mat& frame) { return frame.rows > 4 * kDefaultHeight && frame.cols < 3 * frame.rows; }

std::vector<Line> readFrame(const cv::Mat& frame, Reader& reader, std::optional<gyre::Net>& detector) {
    const cv::Rect whole({}, frame.size());
    std::vector<Line> lines;
    if (detector) {
        for (const cv::RotatedRect& line : findLines(*detector, frame)) {
            lines.push_back({line.boundingRect() & whole, reader.read(cutOut(frame, line))});
        }
    } else {
        lines.push_back({whole, reader.read(frame)});
    }
    std::erase_if(lines, [](const Line& line) { return line.text.empty(); });
    return lines;
}

/// Boxes the lines, and widens the frame by a panel that has their text in the same places.
void annotate(cv::Mat& frame, const std::vector<Line>& lines) {
    cv::Mat panel(frame.size(), frame.type(), cv::Scalar::all(255));
    for (const auto& [box, text] : lines) {
        cv::rectangle(frame, box, {60, 200, 60});
        int descent = 0;
        const cv::Size2d natural = cv::getTextSize(text, cv::FONT_HERSHEY_SIMPLEX, 1, 1, &descent);
        const double scale = std::min(box.width / natural.width, 0.6 * box.height / natural.height);
        const cv::Point origin(box.x, box.y + cvRound((box.height + scale * natural.height) / 2));
        cv::putText(panel, text, origin, cv::FONT_HERSHEY_SIMPLEX, scale, cv::Scalar::all(0), 1, cv::LINE_AA);
    }
    cv::hconcat(frame, panel, frame);
}

std::string toJson(const std::vector<Line>& lines, int index) {
    std::vector<std::string> items;
    for (const auto& [box, text] : lines) {
        items.push_back(fmt::format(R"({{"text":{},"box":{}}})", samples::toJson(text), samples::toJson(box)));
    }
    return fmt::format(R"({{"frame":{},"lines":[{}]}})", index, fmt::join(items, ","));
}

}  // namespace

int main(int argc, char** argv) {
    std::string input;
    std::string model;
    std::string charset;
    std::string detectorPath;
    bool json = false;

    samples::CommandLine commandLine("Reads text. Without --detector, each frame is taken for one word or line.");
    commandLine.require("INPUT", input, samples::kInputHelp);
    commandLine.add("--detector", detectorPath, "The ONNX file of a PP-OCR detector, to find the lines of a page");
    commandLine.add("--model", model, "The ONNX file of a CRNN, such as PP-OCR's, instead of the default");
    commandLine.add("--charset", charset, "The model's characters, one a line; by default charset.txt beside it");
    commandLine.add("--json", json, "Print a line of JSON for each frame");
    const samples::Player player(commandLine);
    return commandLine.run(argc, argv, [&] {
        const samples::Source source = samples::openSource(input);
        if (model.empty()) model = samples::bundledFile("reader.onnx");
        if (charset.empty()) charset = model.substr(0, model.rfind('/') + 1) + "charset.txt";
        Reader reader(commandLine.load(model), charset);
        std::optional<gyre::Net> detector;
        if (!detectorPath.empty()) detector = commandLine.load(detectorPath);

        player.play(source, [&](cv::Mat& frame, int index) {
            if (index == 0 && !detector && looksLikePage(frame)) {
                fmt::print(stderr, "warning: {} is read as one line; --detector finds the lines of a page\n",
                           source.name);
            }
            const std::vector<Line> lines = readFrame(frame, reader, detector);
            annotate(frame, lines);
            std::string report;
            for (const Line& line : lines) {
                if (source.kind != samples::Source::Picture) report += fmt::format("frame {}: ", index);
                report += line.text + "\n";
            }
            return json ? toJson(lines, index) + "\n" : report;
        });
    });
}
