// The Model classes that find and read text, beside cv::dnn's.

#include "compat/models.hpp"

#include <sstream>

namespace gyre::test {
namespace {

constexpr DataType kFloat = DataType::Float32;
constexpr const char* kBeamSearch = "CTC-prefix-beam-search";

using Readers = ModelPair<TextRecognitionModel, cv::dnn::TextRecognitionModel>;
using DbDetectors = ModelPair<TextDetectionModel_DB, cv::dnn::TextDetectionModel_DB>;

TEST_CASE("TextRecognitionModel reads what OpenCV's reads, greedily and with a beam", "[model][text]") {
    Readers models(passThrough({1, 1, 12, 5}, {12, 1, 5}));
    models.set([](auto& model) { model.setVocabulary({"a", "b", "ch", "é"}); });
    int differences = 0;
    for (int round = 0; round < 10; ++round) {
        const cv::Mat logits = toMat(randomTensor({12, 5}, kFloat, -4, -1));
        models.set([](auto& model) { model.setDecodeType("CTC-greedy"); });
        const std::string greedy = models.ours.recognize(logits);
        CHECK(greedy == models.theirs.recognize(logits));
        for (const int classesKept : {0, 2}) {
            models.set([&](auto& model) {
                model.setDecodeType(kBeamSearch).setDecodeOptsCTCPrefixBeamSearch(6, classesKept);
            });
            CHECK(models.ours.recognize(logits) == models.theirs.recognize(logits));
            differences += models.ours.recognize(logits) != greedy ? 1 : 0;
        }

        // gyre also takes the batch first, and probabilities.
        cv::Mat probabilities;
        cv::exp(logits, probabilities);
        for (int step = 0; step < logits.rows; ++step) probabilities.row(step) /= cv::sum(probabilities.row(step))[0];
        TextRecognitionModel batchFirst(loadInGyre(passThrough({1, 1, 12, 5}, {1, 12, 5})));
        batchFirst.setVocabulary(models.ours.getVocabulary())
            .setDecodeType(kBeamSearch)
            .setDecodeOptsCTCPrefixBeamSearch(6, 2);
        CHECK(batchFirst.recognize(probabilities) == models.theirs.recognize(logits));
    }
    CHECK(differences > 0);

    const cv::Mat page = toMat(randomTensor({30, 9}, kFloat, -4, -1));
    models.set([](auto& model) { model.setDecodeType("CTC-greedy").setVocabulary({"a", "b", "c"}); });
    for (const std::vector<cv::Rect>& regions : {std::vector<cv::Rect>{{0, 0, 5, 12}, {3, 7, 6, 20}}, {}}) {
        Names ours{"stale"}, theirs;
        models.ours.recognize(page, regions, ours);
        models.theirs.recognize(page, regions, theirs);
        CHECK(ours == theirs);
    }
}

TEST_CASE("TextRecognitionModel reads real words as OpenCV's does", "[model][text][shared]") {
    const RealCase real("ppocr_rec_en", "word_segmentation.png");
    if (real.isMissing()) return;
    Names vocabulary;
    std::istringstream lines(readFile(*sharedPath("cases/real/ppocr_rec_en/charset.txt")));
    for (std::string line; std::getline(lines, line);) vocabulary.push_back(line);
    const Net net = loadInGyre(real.bytes);
    Readers models(net, BorrowedEngine::wrap(net, {1, 3, 32, 176}, {44, 1, 97}));
    models.setInputParams(1 / 127.5, {176, 32}, cv::Scalar::all(127.5));
    models.set([&](auto& model) { model.setVocabulary(vocabulary).setDecodeType("CTC-greedy"); });
    CHECK(models.ours.recognize(real.picture) == "segmentation");
    CHECK(models.theirs.recognize(real.picture) == "segmentation");
    CHECK(models.ours.setDecodeType(kBeamSearch).recognize(real.picture) == "segmentation");
}

void checkSameRectangle(const cv::RotatedRect& ours, const cv::RotatedRect& theirs) {
    const auto numbers = [](const cv::RotatedRect& box) {
        return floats({5}, {box.center.x, box.center.y, box.size.width, box.size.height, box.angle});
    };
    // Four corners can have two smallest rectangles, along opposite sides that are nearly parallel. Rounding picks one.
    const float turn = std::abs(ours.angle - theirs.angle);
    if (turn < 0.01F) {
        CHECK_THAT(numbers(ours), IsCloseTo(numbers(theirs), 1e-4));
    } else {
        CHECK(ours.size.area() == Approx(theirs.size.area()).epsilon(1e-5));
        CHECK((turn < 1 && cv::norm(ours.center - theirs.center) < 0.5));
    }
}

/// Returns gyre's confidences.
std::vector<float> checkSameText(const TextDetectionModel& ours, const cv::dnn::TextDetectionModel& theirs,
                                 const cv::Mat& picture, bool comparesConfidences) {
    std::vector<std::vector<cv::Point>> corners[2];
    std::vector<float> confidences[2];
    ours.detect(picture, corners[0], confidences[0]);
    theirs.detect(picture, corners[1], confidences[1]);
    CHECK(corners[0] == corners[1]);
    if (comparesConfidences) checkSame({cv::Mat(confidences[0])}, {cv::Mat(confidences[1])}, 1e-4);

    std::vector<cv::RotatedRect> boxes[2];
    ours.detectTextRectangles(picture, boxes[0]);
    theirs.detectTextRectangles(picture, boxes[1]);
    REQUIRE(boxes[0].size() == boxes[1].size());
    for (size_t k = 0; k < boxes[0].size(); ++k) checkSameRectangle(boxes[0][k], boxes[1][k]);
    return confidences[0];
}

TEST_CASE("TextDetectionModel_EAST finds what OpenCV's finds", "[model][text]") {
    ModelBuilder model(11);
    model.input("x", kFloat, Shape{1, 3, 64, 96});
    const auto addHead = [&](const std::string& name, const Floats& biases, double spread) {
        const auto channels = std::ssize(biases);
        const std::string weights = model.constant(randomTensor({channels, 3, 4, 4}, kFloat, -spread, spread));
        model.namedNode(name + "_conv", "Conv", {"x", weights, model.constant(floats({channels}, biases))}, {name},
                        {{"kernel_shape", Ints{4, 4}}, {"strides", Ints{4, 4}}});
        model.output(name, kFloat, Shape{1, channels, 16, 24});
    };
    addHead("geometry", {3, 9, 4, 7, 0}, 0.3);
    addHead("scores", {0.2F}, 0.2);
    ModelPair<TextDetectionModel_EAST, cv::dnn::TextDetectionModel_EAST> models(model.bytes());
    CHECK(models.ours.getConfidenceThreshold() == models.theirs.getConfidenceThreshold());
    CHECK(models.ours.getNMSThreshold() == models.theirs.getNMSThreshold());
    models.setInputParams(1 / 255.0, {96, 64}, cv::Scalar::all(128));
    for (const cv::Size size : {cv::Size(96, 64), cv::Size(97, 65), cv::Size(145, 96), cv::Size(100, 150)}) {
        CAPTURE(size);
        CHECK(checkSameText(models.ours, models.theirs, randomPicture(size.height, size.width, CV_8UC3), true).size() >
              3);
        models.set([](auto& detector) { detector.setConfidenceThreshold(0.35F).setNMSThreshold(0.3F); });
    }
}

/// OpenCV 4.6 gives a confidence of 1 for every core, even for those that it drops.
constexpr bool kPeerScoresCores = CV_VERSION_MAJOR >= 5;

TEST_CASE("TextDetectionModel_DB finds what OpenCV's finds", "[model][text]") {
    DbDetectors models(passThrough({1, 1, 160, 240}, {160, 240}));
    CHECK(models.ours.getBinaryThreshold() == models.theirs.getBinaryThreshold());
    CHECK(models.ours.getPolygonThreshold() == models.theirs.getPolygonThreshold());
    CHECK(models.ours.getUnclipRatio() == models.theirs.getUnclipRatio());
    CHECK(models.ours.getMaxCandidates() == models.theirs.getMaxCandidates());

    // Six lines at any slope, of which one is too faint at first.
    const cv::Size size = GENERATE(cv::Size(240, 160), cv::Size(500, 290));
    cv::Mat picture = cv::Mat::zeros(size, CV_32F);
    for (int k = 0; k < 6; ++k) {
        const cv::Point centre((k % 3 * 2 + 1) * size.width / 6, (k / 3 * 2 + 1) * size.height / 4);
        const double slope = k == 0 ? 0 : randomReal(-90, 90);
        cv::ellipse(picture, centre, {size.width / 9, size.height / 20}, slope, 0, 360, k == 4 ? 0.4 : 0.9, cv::FILLED);
    }
    const std::vector<float> confidences = checkSameText(models.ours, models.theirs, picture, kPeerScoresCores);
    CHECK(confidences.size() == 5);
    for (const float confidence : confidences) CHECK(confidence == Approx(0.9).margin(0.05));
    models.set([](auto& model) { model.setBinaryThreshold(0.2F).setPolygonThreshold(0.3F).setUnclipRatio(1.5); });
    CHECK(checkSameText(models.ours, models.theirs, picture, kPeerScoresCores).size() == 6);
    models.set([](auto& model) { model.setMaxCandidates(2); });
    CHECK(checkSameText(models.ours, models.theirs, picture, kPeerScoresCores).size() == 2);
}

TEST_CASE("TextDetectionModel_DB finds the lines of a real page as OpenCV's does", "[model][text][shared]") {
    const RealCase real("ppocr_det_en", "printed_text.png");
    if (real.isMissing()) return;
    const Net net = loadInGyre(real.bytes);
    DbDetectors models(net, BorrowedEngine::wrap(net, {1, 3, 320, 512}, {320, 512}));
    models.setInputParams(1 / 57.6, {512, 320}, {123.7, 116.3, 103.5});
    CHECK(checkSameText(models.ours, models.theirs, real.picture, kPeerScoresCores).size() == 10);
}

TEST_CASE("The text models refuse wrong settings and outputs, and drop specks", "[model][text]") {
    const Net net = loadInGyre(passThrough({1, 1, 4, 6}, {8, 1, 3}));
    const cv::Mat picture = randomPicture(4, 6, CV_8U);
    TextRecognitionModel reader(net);
    Names texts;
    CHECK_REFUSED(reader.recognize(picture), InputError, "setVocabulary");
    CHECK_REFUSED(reader.setDecodeType("beam"), InputError, "'beam'", "CTC-greedy");
    CHECK_REFUSED(reader.setDecodeOptsCTCPrefixBeamSearch(0), InputError, "width is 0");
    CHECK_REFUSED(reader.setVocabulary({"a", "b", "c"}).recognize(picture), InputError, "3 entries", "only 2 classes");
    CHECK_REFUSED(reader.recognize(picture, std::vector{cv::Rect(2, 0, 5, 4)}, texts), InputError, "region 0", "6 x 4");
    CHECK_REFUSED(reader.recognize(picture, std::vector{1.5F}, texts), InputError, "vector of cv::Rect");

    std::vector<std::vector<cv::Point>> corners;
    CHECK_REFUSED(TextDetectionModel_DB(net).detect(picture, corners), InputError, "[1, 1, height, width]",
                  "[8, 1, 3]");
    CHECK_REFUSED(TextDetectionModel_DB(net).setUnclipRatio(-1), InputError, "ratio is -1");
    CHECK_REFUSED(TextDetectionModel_EAST(net).detect(picture, corners), InputError, "geometry", "[8, 1, 3]");

    cv::Mat specks = cv::Mat::zeros(20, 20, CV_32F);
    specks.at<float>(2, 2) = 1;
    specks.row(6) = 1;
    specks.rowRange(10, 15) = 1;
    const TextDetectionModel sliced = TextDetectionModel_DB(loadInGyre(passThrough({1, 1, 20, 20}, {1, 1, 20, 20})));
    sliced.detect(specks, corners);
    CHECK(corners.size() == 1);
    if (kPeerScoresCores) {
        const DbDetectors models(passThrough({1, 1, 20, 20}, {20, 20}));
        checkSameText(models.ours, models.theirs, specks, true);
    }
}

}  // namespace
}  // namespace gyre::test
