#include "samples/json_output.hpp"
#include "samples/run_sample.hpp"
#include "support/model_builder.hpp"

#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include <cmath>
#include <cstdio>

namespace gyre::test {
namespace {

/// In OpenCV's own font, on which the reader was not trained.
std::string writeWord(const std::string& path, const std::string& word) {
    int descent = 0;
    const cv::Size size = cv::getTextSize(word, cv::FONT_HERSHEY_SIMPLEX, 1, 2, &descent);
    cv::Mat picture(size + cv::Size(12, 8 + descent), CV_8UC3, cv::Scalar::all(230));
    cv::putText(picture, word, {6, size.height + 4}, cv::FONT_HERSHEY_SIMPLEX, 1, cv::Scalar::all(20), 2, cv::LINE_AA);
    cv::imwrite(path, picture);
    return path;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
        text.replace(at, from.size(), to);
    return text;
}

std::string listing(const ScratchFolder& folder) { return runCommand("ls -A '" + folder / "'").out; }

TEST_CASE("gyre-read reads a phrase, and writes the annotated picture", "[samples]") {
    const ScratchFolder folder;
    const std::string picture = writeWord(folder / "in.png", "Spring water 42");
    CHECK(outputOf("read", {picture, "--output", folder / "out.png"}) == "Spring water 42\n");
    CHECK(cv::imread(folder / "out.png").cols == 2 * cv::imread(picture).cols);
    CHECK(listing(folder) == "in.png\nout.png\n");
}

TEST_CASE("gyre-read reads letters whose tails a tight box has cut off", "[samples]") {
    const std::string word = GENERATE("Region", "begging", "grand hedge", "quiet jungle");
    const ScratchFolder folder;
    const cv::Mat picture = cv::imread(writeWord(folder / "in.png", word), cv::IMREAD_GRAYSCALE);
    cv::Rect box = cv::boundingRect(picture < 128);
    box.height -= 3;
    cv::imwrite(folder / "in.png", picture(box));
    CHECK(outputOf("read", {folder / "in.png"}) == word + "\n");
}

TEST_CASE("Black text on a transparent ground is read", "[samples]") {
    const ScratchFolder folder;
    const cv::Mat ink = 230 - cv::imread(writeWord(folder / "in.png", "water"), cv::IMREAD_GRAYSCALE);
    cv::Mat picture(ink.size(), CV_8UC4, cv::Scalar());
    cv::insertChannel(ink, picture, 3);
    cv::imwrite(folder / "in.png", picture);
    CHECK(outputOf("read", {folder / "in.png"}) == "water\n");
}

TEST_CASE("A charset may have CRLF, trailing spaces and a byte-order mark, and JSON escapes its characters",
          "[samples]") {
    const ScratchFolder folder;
    const std::string charset = readFile(sourcePath("data/charset.txt"));
    const std::string changed = replaced(replaced(replaced(charset, "w", "\""), "t", "\\"), "e", "\u00E9");
    writeFile(folder / "charset", "\xEF\xBB\xBF" + replaced(changed, "\n", " \r\n") + "\r\n");
    const auto frames = jsonOf("read", {writeWord(folder / "in.png", "water"), "--charset", folder / "charset"});
    CHECK(frames.at(0)["lines"].at(0)["text"].get<std::string>() == "\"a\\\u00E9r");
}

TEST_CASE("A charset that doesn't fit is refused, and leaves the output as it was", "[samples]") {
    const ScratchFolder folder;
    const Arguments arguments{writeWord(folder / "in.png", "water"), "--charset", folder / "charset", "-o",
                              folder / "out.png"};
    writeFile(folder / "out.png", "before");
    writeFile(folder / "charset", "a\nbc\n");
    checkFails("read", arguments, folder / "charset: line 2 has 2 characters");
    writeFile(folder / "charset", "a\nb\n");
    checkFails("read", arguments, folder / "charset: has 2 characters, and the model's 96 classes need 94");
    CHECK(readFile(folder / "out.png") == "before");
    CHECK(listing(folder) == "charset\nin.png\nout.png\n");
}

TEST_CASE("An input that can't be decoded is named, with the cause", "[samples]") {
    const ScratchFolder folder;
    const auto cut = [](const std::string& bytes) { return bytes.substr(0, bytes.size() / 2); };
    writeFile(folder / "empty.png", "");
    writeFile(folder / "cut.png", cut(readFile(writeWord(folder / "cut.png", "water"))));
    writeFile(folder / "cut.jpg", cut(readFile(writeWord(folder / "cut.jpg", "water"))));
    writeFile(folder / "noise.mp4", "This is no video.");
    writeFile(folder / "notes.txt", std::string(4000, 'a'));
    for (const std::string message :
         {"absent.png: No such file", "empty.png: the file is empty", "cut.png: the picture is damaged or cut short",
          "cut.jpg: the picture is cut short", "noise.mp4: not a picture or video",
          "notes.txt: not a picture or video"}) {
        checkFails("read", {folder / message.substr(0, message.find(':'))}, folder / message);
    }
}

TEST_CASE("Pictures of floating-point, signed and 16-bit samples are read", "[samples]") {
    const auto [name, mode, depth, scale, shift] = GENERATE(table<std::string, int, int, double, double>({
        {"unit.tiff", cv::IMREAD_GRAYSCALE, CV_32F, 1 / 255.0, 0},
        {"colour.tiff", cv::IMREAD_COLOR, CV_32F, 1, 0},
        {"heights.tiff", cv::IMREAD_GRAYSCALE, CV_64F, 30, -2000},
        {"signed.tiff", cv::IMREAD_GRAYSCALE, CV_16S, 4, -500},
        {"deep.png", cv::IMREAD_COLOR, CV_16U, 257, 0},
        {"unit.pfm", cv::IMREAD_COLOR, CV_32F, 1 / 255.0, 0},
    }));
    CAPTURE(name);
    const ScratchFolder folder;
    cv::Mat picture;
    cv::imread(writeWord(folder / "word.png", "water"), mode).convertTo(picture, depth, scale, shift);
    if (picture.type() == CV_32FC1) {
        picture.at<float>(0, 0) = NAN;
        picture.at<float>(0, 1) = -3.4e38F;
    }
    REQUIRE(cv::imwrite(folder / name, picture));
    CHECK(outputOf("read", {folder / name}) == "water\n");
}

TEST_CASE("A sample refuses to write over its input, under any name", "[samples]") {
    const ScratchFolder folder;
    outputOf("track", {"--frames", "3", "-o", folder / "clip.avi"});
    const std::string before = readFile(folder / "clip.avi");
    REQUIRE(runCommand("ln -s clip.avi '" + folder / "link.avi'").status == 0);
    for (const char* input : {"clip.avi", "./clip.avi", "link.avi"}) {
        checkFails("track", {folder / input, "-o", folder / "clip.avi"}, "clip.avi: is also the input");
    }
    checkFails("read", {writeWord(folder / "in.png", "water"), "-o", folder / "in.png"}, "in.png: is also the input");
    CHECK(readFile(folder / "clip.avi") == before);
    CHECK(listing(folder) == "clip.avi\nin.png\nlink.avi\n");
}

TEST_CASE("An output that can't be written is named, and nothing is left of it", "[samples]") {
    const ScratchFolder folder;
    checkFails("track", {"-o", folder / "absent/out.mp4"}, folder / "absent/out.mp4: can't be written: No such file");
    checkFails("track", {"-o", folder / "out.png"}, folder / "out.png: the input is a video");
    const CommandResult full = runCommand("ulimit -f 16; " + sampleLine("track", {"-o", folder / "out.mkv"}));
    CHECK(full.status == 1);
    CHECK(full.err.find("frames were written") != std::string::npos);
    CHECK(listing(folder).empty());
}

TEST_CASE("The tracker's state makes its error several times smaller", "[samples]") {
    const std::string seed = GENERATE("1", "2", "3");
    const std::string report = outputOf("track", {"--seed", seed});
    CAPTURE(seed, report);
    double withState = 0;
    double without = 0;
    REQUIRE(std::sscanf(report.c_str(), "mean error: %lf%% of the side with state, %lf%%", &withState, &without) == 2);
    CHECK(withState < 4);
    CHECK(without > 2.5 * withState);
}

TEST_CASE("gyre-track follows its clip from a file as it does directly, and warns if the file is cut", "[samples]") {
    const ScratchFolder folder;
    const auto direct = jsonOf("track", {"--frames", "90", "--plain", "-o", folder / "clip.avi"});
    const auto fromFile = jsonOf("track", {folder / "clip.avi"});
    REQUIRE(direct.size() == 90);
    REQUIRE(fromFile.size() == 90);
    const auto ball = [](const Json& frame) { return cv::Point(frame["x"], frame["y"]); };
    double distance = 0;
    for (size_t k = 0; k < direct.size(); ++k) distance += cv::norm(ball(direct[k]) - ball(fromFile[k]));
    CHECK(distance / 90 < 5);

    const std::string bytes = readFile(folder / "clip.avi");
    writeFile(folder / "cut.avi", bytes.substr(0, bytes.size() / 2));
    CHECK(runCommand(sampleLine("track", {folder / "cut.avi"})).err.find("of its 90 frames") != std::string::npos);
}

TEST_CASE("The tracker's legend lies below the frame, and has both marks with words after each", "[samples]") {
    const int side = GENERATE(384, 960);
    CAPTURE(side);
    const ScratchFolder folder;
    cv::imwrite(folder / "in.png", cv::Mat(side / 2, side, CV_8UC3, cv::Scalar::all(90)));
    const auto marked = jsonOf("track", {folder / "in.png", "-o", folder / "marked.png"});
    CHECK(marked == jsonOf("track", {folder / "in.png", "--plain", "-o", folder / "plain.png"}));
    CHECK(cv::norm(cv::imread(folder / "plain.png"), cv::imread(folder / "in.png")) == 0);

    const cv::Mat picture = cv::imread(folder / "marked.png");
    REQUIRE(picture.size() == cv::Size(side, side / 2 + side / 12));
    const auto find = [&](const cv::Scalar& colour, int from, int to) {
        cv::Mat mask;
        const cv::Scalar margin = cv::Scalar::all(50);
        cv::inRange(picture(cv::Range(side / 2, picture.rows), cv::Range(from, to)), colour - margin, colour + margin,
                    mask);
        REQUIRE(cv::countNonZero(mask) > 20);
        return cv::boundingRect(mask) + cv::Point(from, 0);
    };
    const cv::Rect ring = find({60, 255, 60}, 0, side);
    const cv::Rect cross = find({60, 60, 255}, 0, side);
    CHECK(find(cv::Scalar::all(230), ring.br().x, cross.x).br().x < cross.x - 4);
    CHECK(find(cv::Scalar::all(230), cross.br().x, side).br().x < side - 4);
}

TEST_CASE("gyre-detect decodes a grid of boxes, and drops the weaker of two that overlap in a class", "[samples]") {
    // A 2 x 2 grid. The upper cells and the lower left one all point at the middle, with boxes of half the frame.
    const float far = 20;
    const Floats grid{1,   1,     1,   0,   // Objectness.
                      far, 0,     far, 0,   // x
                      far, far,   0,   0,   // y
                      0,   0,     0,   0,   // Width.
                      0,   0,     0,   0,   // Height.
                      1,   0.75F, 0,   0,   // Class 0.
                      0,   0,     0.5, 0};  // Class 1.
    ModelBuilder model;
    const std::string mean = model.node("ReduceMean", {model.input("frame", DataType::Float32, Shape{1, 3, 8, 8})});
    model.output(model.node("Add", {model.constant(Tensor({1, 7, 2, 2}, grid)), mean}), DataType::Float32,
                 Shape{1, 7, 2, 2});
    const ScratchFolder folder;
    writeFile(folder / "model.onnx", model.bytes());
    cv::imwrite(folder / "black.png", cv::Mat(40, 80, CV_8UC3, cv::Scalar()));

    CHECK(outputOf("detect", {folder / "black.png", "--model", folder / "model.onnx", "--json"}) ==
          R"({"frame":0,"detections":[{"label":"class 0","class":0,"score":1.000,"box":[20,10,40,20]},)"
          R"({"label":"class 1","class":1,"score":0.758,"box":[20,10,40,20]}]})"
          "\n");
    checkFails("detect", {folder / "black.png", "--model", sourcePath("data/tracker.onnx")}, "neither YuNet's nor");
}

TEST_CASE("The default reader reads photographed words", "[samples][shared]") {
    const std::string word = GENERATE("segmentation", "markers", "background.");
    const auto picture = sharedPath("media/word_" + replaced(word, ".", "") + ".png");
    if (!picture) return;
    CHECK(outputOf("read", {*picture}) == word + "\n");
}

TEST_CASE("The default reader tells g from q, and i from j, in a detector's tight boxes", "[samples][shared]") {
    const auto media = sharedPath("media");
    const auto detector = sharedPath("cases/real/ppocr_det_en/model.onnx");
    if (!media || !detector) return;
    const std::string page = outputOf("read", {*media + "/page.png", "--detector", *detector});
    CAPTURE(page);
    CHECK(
        page.starts_with("Region-based segmentation\n"
                         "Let us first determine markers of the coins and the\n"
                         "background. These markers are pixels that we can "));
    CHECK(page.find("\nunambiguously as either object or background. Here,\n"
                    "the markers are found at the two extreme parts of the\n"
                    "histogram of grey values:\n") != std::string::npos);

    CHECK(outputOf("read", {*media + "/printed_text.png", "--detector", *detector}) ==
          "Men may seem detestable as joint\n"
          "stock-companies and nations; knaves,\n"
          "fools, and murderers there may be;\n"
          "men may have mean and meagre\n"
          "faces; but, man, in the ideal, is so\n"
          "noble and so sparkling, such a grand\n"
          "and glowing creature, that over any\n"
          "ignominious blemish in him all his\n"
          "fellows should run to throw their\n"
          "costliest robes.\n");
}

TEST_CASE("With PP-OCR, gyre-read finds and reads the lines of a page in order", "[samples][shared]") {
    const auto page = sharedPath("media/page.png");
    const auto models = sharedPath("cases/real");
    if (!page || !models) return;
    const std::string text = outputOf("read", {*page, "--detector", *models + "/ppocr_det_en/model.onnx", "--model",
                                               *models + "/ppocr_rec_en/model.onnx"});
    CAPTURE(text);
    CHECK(text.starts_with("Region-based segmentation\n"));
    size_t at = 0;
    for (const char* word : {"determine", "pixels", "either", "extreme", "histogram", "coins"}) {
        at = text.find(word, text.find('\n', at));
        CAPTURE(word);
        REQUIRE(at != std::string::npos);
    }
}

TEST_CASE("gyre-detect finds the one face in every frame of a video", "[samples][shared]") {
    const auto video = sharedPath("media/signer.mkv");
    const auto model = sharedPath("cases/real/yunet/model.onnx");
    if (!video || !model) return;
    const auto frames = jsonOf("detect", {*video, "--model", *model});
    REQUIRE(frames.size() == 109);
    for (const Json& frame : frames) {
        CAPTURE(frame.dump());
        REQUIRE(frame["detections"].size() == 1);
        const Json& face = frame["detections"][0];
        CHECK(face["score"].get<double>() > 0.8);
        CHECK(boxOf(face).contains(cv::Point(300, 130)));
        CHECK(boxOf(face).contains(cv::Point(face["landmarks"][2][0], face["landmarks"][2][1])));
    }
}

TEST_CASE("gyre-detect finds a walking person", "[samples][shared]") {
    const auto video = sharedPath("media/walker.mp4");
    const auto model = sharedPath("cases/real/fastestdet/model.onnx");
    if (!video || !model) return;
    const Json best = jsonOf("detect", {*video, "--model", *model, "--frames", "61"}).at(60)["detections"].at(0);
    CHECK(best["label"].get<std::string>() == "person");
    CHECK(best["score"].get<double>() == Approx(0.89).margin(0.02));
}

}  // namespace
}  // namespace gyre::test
