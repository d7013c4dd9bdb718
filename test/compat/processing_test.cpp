// What comes before and after a network: blobs, boxes and CTC.

#include "compat/peer.hpp"

#include <opencv2/imgproc.hpp>

#include <cmath>
#include <map>

namespace gyre::test {
namespace {

TEST_CASE("blobFromImages gives what OpenCV gives", "[blob]") {
    const int type = GENERATE(CV_8UC1, CV_8UC3, CV_8UC4, CV_32FC3);
    const bool crop = GENERATE(false, true);
    const cv::Size size = GENERATE(cv::Size(), cv::Size(20, 12), cv::Size(33, 70));
    CAPTURE(type, crop, size.width);
    const bool swapRB = CV_MAT_CN(type) > 1 && randomFlag();
    const cv::Scalar mean(104, 117, 123, 9);
    const Mats pictures{randomPicture(31, 47, type), randomPicture(50, 23, type)};

    // OpenCV 4.6 subtracts the mean from the caller's own float picture, so it goes last.
    const cv::Mat blob = blobFromImages(Mats{withGaps(pictures[0]), pictures[1]}, 0.02, size, mean, swapRB, crop);
    checkSame({blob}, {cv::dnn::blobFromImages(pictures, 0.02, size, mean, swapRB, crop)}, 1e-4);
}

TEST_CASE("A blob leaves its picture alone, and splits back into it", "[blob]") {
    const int depth = GENERATE(CV_8U, CV_32F);
    const cv::Mat picture = randomPicture(5, 7, CV_MAKETYPE(depth, 3));
    const cv::Mat original = picture.clone();
    blobFromImage(picture, 0.5, {}, {1, 2, 3}, true);
    Mats pictures;
    imagesFromBlob(withGaps(blobFromImage(picture, 1, {}, {}, false, false, depth)), pictures);
    checkSame(pictures, {original}, 0);
}

TEST_CASE("Bad pictures and blobs are refused", "[blob]") {
    const cv::Mat colour = randomPicture(4, 4, CV_8UC3);
    Mats pictures;
    CHECK_REFUSED(blobFromImage(cv::Mat()), InputError, "picture 0 is empty");
    CHECK_REFUSED(blobFromImages(Mats{}), InputError, "at least one picture");
    CHECK_REFUSED(blobFromImages(Mats{colour, randomPicture(4, 4, CV_8U)}), InputError, "picture 1 has 1 channels");
    CHECK_REFUSED(blobFromImage(colour, 1, {-2, 4}), InputError, "-2 x 4");
    CHECK_REFUSED(blobFromImage(colour, 0.5, {}, {}, false, false, CV_8U), InputError, "can't be scaled");
    CHECK_REFUSED(imagesFromBlob(colour, pictures), InputError, "[pictures, channels, height, width]");
}

TEST_CASE("A letterbox is OpenCV's blob of the resized picture between borders, in either layout", "[blob]") {
    const cv::Mat picture = randomPicture(30, 80, CV_8UC3);
    Image2BlobParams params(0.5, {40, 32}, {1, 2, 3}, true, CV_32F, DNN_LAYOUT_NCHW, DNN_PMODE_LETTERBOX, {7, 8, 9});
    cv::Mat boxed;
    cv::resize(picture, boxed, {40, 15});
    cv::copyMakeBorder(boxed, boxed, 8, 9, 0, 0, cv::BORDER_CONSTANT, params.borderValue);
    const cv::Mat expected = cv::dnn::blobFromImage(boxed, 0.5, {}, params.mean, true);
    checkSame({blobFromImageWithParams(picture, params)}, {expected}, 0);

    params.datalayout = DNN_LAYOUT_NHWC;
    params.scalefactor = {1, 2, 4};
    Mats interleaved;
    cv::dnn::imagesFromBlob(expected, interleaved);
    cv::multiply(interleaved[0], cv::Scalar(2, 4, 8), interleaved[0]);
    checkSame({blobFromImageWithParams(picture, params)}, {interleaved[0].reshape(1, std::vector{1, 32, 40, 3})}, 0);
}

TEST_CASE("A box in a blob leads back to the same place in the picture", "[blob]") {
    Image2BlobParams params(1, {64, 48});
    params.paddingmode = GENERATE(DNN_PMODE_NULL, DNN_PMODE_CROP_CENTER, DNN_PMODE_LETTERBOX);
    const cv::Size size = GENERATE(cv::Size(256, 96), cv::Size(128, 192));
    const cv::Rect box(size.width / 2 - 24, size.height / 2 - 8, 32, 16);
    cv::Mat picture = cv::Mat::zeros(size, CV_8U);
    picture(box) = 255;
    const cv::Mat inBlob = blobFromImageWithParams(picture, params).reshape(1, std::vector{48, 64}) > 128;
    std::vector<cv::Point> pixels;
    cv::findNonZero(inBlob, pixels);
    std::vector boxes{cv::Rect(pixels.front(), pixels.back() + cv::Point(1, 1))};
    params.blobRectsToImageRects(boxes, boxes, size);
    CHECK(boxes == std::vector{box});
}

#if GYRE_PEER_HAS_BLOB_PARAMS
TEST_CASE("Image2BlobParams gives OpenCV's blobs and boxes", "[blob]") {
    const int type = GENERATE(CV_8UC1, CV_8UC3, CV_8UC4, CV_32FC3);
    const int mode = GENERATE(0, 1, 2);
    const int layout = GENERATE(2, 4);
    // OpenCV throws for a batch with four channels last.
    if (type == CV_8UC4 && layout == DNN_LAYOUT_NHWC) return;
    const cv::Size size(static_cast<int>(randomInt(16, 70)), static_cast<int>(randomInt(16, 70)));
    const bool swapRB = CV_MAT_CN(type) > 1 && randomFlag();
    CAPTURE(type, mode, layout, size, swapRB);
    const auto fill = [&](auto params) {
        params.scalefactor = {0.01, 0.02, 0.03, 0.04};
        params.size = size;
        params.mean = {104, 117, 123, 9};
        params.swapRB = swapRB;
        params.datalayout = static_cast<decltype(params.datalayout)>(layout);
        params.paddingmode = static_cast<decltype(params.paddingmode)>(mode);
        params.borderValue = {114, 100, 90, 80};
        return params;
    };
    const Image2BlobParams ours = fill(Image2BlobParams());
    cv::dnn::Image2BlobParams theirs = fill(cv::dnn::Image2BlobParams());
    const Mats pictures{randomPicture(31, 47, type), randomPicture(150, 83, type)};
    const cv::Mat blob = blobFromImagesWithParams(pictures, ours);
    checkSame({blob}, {cv::dnn::blobFromImagesWithParams(pictures, theirs)}, 1e-4);
    for (int round = 0; round < 50; ++round) {
        const cv::Rect box = cv::Rect2d(randomReal(-9, 70), randomReal(-9, 70), randomReal(0, 70), randomReal(0, 70));
        const cv::Size picture = cv::Size2d(randomReal(100, 900), randomReal(100, 900));
        CHECK(ours.blobRectToImageRect(box, picture) == theirs.blobRectToImageRect(box, picture));
    }
}
#endif

TEST_CASE("Wrong Image2BlobParams are refused, and a sliver still gets a row", "[blob]") {
    const cv::Mat sliver(1, 500, CV_8U, cv::Scalar(1));
    Image2BlobParams params(1, {8, 8}, {}, false, CV_8U, DNN_LAYOUT_NHWC, DNN_PMODE_LETTERBOX);
    CHECK(cv::sum(blobFromImagesWithParams(Mats{sliver, sliver}, params))[0] == 16);
    CHECK_REFUSED(params.blobRectToImageRect({}, {0, 4}), InputError, "0 x 4");
    params.datalayout = static_cast<DataLayout>(3);
    CHECK_REFUSED(blobFromImageWithParams(sliver, params), InputError, "layout is 3");
    params.paddingmode = static_cast<ImagePaddingMode>(3);
    CHECK_REFUSED(blobFromImageWithParams(sliver, params), InputError, "padding mode is 3");
}

TEST_CASE("softNMSBoxes keeps the boxes that OpenCV keeps, with its scores", "[nms]") {
    const int method = GENERATE(1, 2);
    const size_t topK = GENERATE(0, 7);
    std::vector<cv::Rect> boxes;
    std::vector<float> scores;
    for (int k = 0; k < 60; ++k) {
        boxes.push_back(cv::Rect2d(randomReal(0, 60), randomReal(0, 60), randomReal(1, 30), randomReal(1, 30)));
        scores.push_back(static_cast<float>(randomInt(0, 10)) / 10);
    }
    std::vector<int> ours, theirs;
    std::vector<float> ourScores, theirScores;
    softNMSBoxes(boxes, scores, ourScores, 0.2F, 0.3F, ours, topK, 0.4F, static_cast<SoftNMSMethod>(method));
    cv::dnn::softNMSBoxes(boxes, scores, theirScores, 0.2F, 0.3F, theirs, topK, 0.4F,
                          static_cast<cv::dnn::SoftNMSMethod>(method));
    CHECK(ours == theirs);
    checkSame({cv::Mat(ourScores)}, {cv::Mat(theirScores)});
    CHECK_REFUSED(softNMSBoxes(boxes, {}, ourScores, 0, 0, ours), InputError, "60 boxes but 0 scores");
    CHECK_REFUSED(softNMSBoxes(boxes, scores, ourScores, 0, 0, ours, 0, 0), InputError, "sigma is 0");
}

template <typename Box>
void checkSuppression(const std::vector<Box>& boxes, const std::vector<float>& scores) {
    const float eta = randomChoice({1.0F, 0.9F});
    const float overlap = randomChoice({0.1F, 0.4F, 0.7F});
    const int topK = randomChoice({0, 20});
    std::vector<int> ours, theirs;
    NMSBoxes(boxes, scores, 0.2F, overlap, ours, eta, topK);
    cv::dnn::NMSBoxes(boxes, scores, 0.2F, overlap, theirs, eta, topK);
    CHECK(ours == theirs);
}

TEST_CASE("NMSBoxes keeps the boxes that OpenCV keeps", "[nms]") {
    for (int round = 0; round < 20; ++round) {
        std::vector<cv::Rect> whole;
        std::vector<cv::Rect2d> real;
        std::vector<cv::RotatedRect> rotated;
        std::vector<float> scores;
        for (int k = 0; k < 60; ++k) {
            real.emplace_back(randomReal(0, 40), randomReal(0, 40), randomReal(1, 30), randomReal(1, 30));
            whole.push_back(real.back());
            rotated.emplace_back(real.back().tl(), real.back().size(), static_cast<float>(randomReal(0, 180)));
            scores.push_back(static_cast<float>(randomInt(0, 10)) / 10);
        }
        checkSuppression(whole, scores);
        checkSuppression(real, scores);
        checkSuppression(rotated, scores);
    }
}

TEST_CASE("Boxes of different classes don't suppress each other, and NaN scores are dropped", "[nms]") {
    const std::vector<cv::Rect> boxes(4, {0, 0, 10, 10});
    std::vector<int> kept;
    NMSBoxesBatched(boxes, {0.6F, 0.9F, 0.7F, NAN}, {1, 1, 2, 3}, 0.5F, 0.4F, kept);
    CHECK(kept == std::vector{1, 2});
    CHECK_REFUSED(NMSBoxes(boxes, {0.5F}, 0, 0.5F, kept), InputError, "4 boxes but 1 scores");
}

/// The probability of every reading, by listing all the paths.
std::map<std::vector<int>, double> allReadings(const cv::Mat_<float>& probabilities, int blank) {
    std::map<std::vector<int>, double> readings;
    for (int path = 0; path < std::pow(probabilities.cols, probabilities.rows); ++path) {
        std::vector<int> labels;
        double probability = 1;
        for (int step = 0, rest = path, previous = blank; step < probabilities.rows; ++step) {
            const int label = rest % probabilities.cols;
            if (label != blank && label != previous) labels.push_back(label);
            probability *= probabilities(step, label);
            previous = label;
            rest /= probabilities.cols;
        }
        readings[labels] += probability;
    }
    return readings;
}

TEST_CASE("A wide beam finds every reading with its exact probability", "[ctc]") {
    const int blank = GENERATE(0, 2, 3);
    const cv::Mat logits = toMat(randomTensor({5, 4}, DataType::Float32, -2, 2));
    cv::Mat probabilities;
    cv::exp(logits, probabilities);
    for (int step = 0; step < logits.rows; ++step) probabilities.row(step) /= cv::sum(probabilities.row(step))[0];
    const auto expected = allReadings(probabilities, blank);

    for (const std::vector<CTCResult>& beam :
         {decodeCTCBeam(logits, 1000, CTCScores::Logits, blank),
          decodeCTCBeam(probabilities, 1000, CTCScores::Probabilities, blank - 4)}) {
        REQUIRE(beam.size() == expected.size());
        for (size_t k = 0; k < beam.size(); ++k) {
            CHECK(std::exp(beam[k].logProbability) == Approx(expected.at(beam[k].labels)).epsilon(1e-5));
            if (k > 0) CHECK(beam[k].logProbability <= beam[k - 1].logProbability);
        }
    }
}

TEST_CASE("Greedy decoding follows the best path, and a beam the best reading", "[ctc]") {
    const cv::Mat unsure = toMat(floats({2, 2}, {0.6F, 0.4F, 0.6F, 0.4F}));
    CHECK(decodeCTCGreedy(unsure, CTCScores::Probabilities).labels.empty());
    CHECK(decodeCTCGreedy(unsure, CTCScores::Probabilities).logProbability == Approx(std::log(0.36)));
    CHECK(decodeCTCBeam(unsure, 2, CTCScores::Probabilities)[0].labels == std::vector{1});

    const Tensor repeats = floats({5, 1, 3}, {0, 9, 0, 0, 9, 0, 9, 0, 0, 0, 9, 0, 0, 0, 9});
    CHECK(decodeCTCGreedy(toMat(repeats)).labels == std::vector{1, 1, 2});
    CHECK(decodeCTCBeam(toMat(repeats), 1)[0].labels == std::vector{1, 1, 2});
}

TEST_CASE("Bad CTC scores are refused", "[ctc]") {
    const cv::Mat scores = toMat(floats({1, 2}, {-1, 2}));
    CHECK_REFUSED(decodeCTCGreedy(randomMat({2, 3, 4})), InputError, "[2, 3, 4]", "[steps, classes]");
    CHECK_REFUSED(decodeCTCGreedy(scores, CTCScores::Logits, 2), InputError, "class 2", "2 classes");
    CHECK_REFUSED(decodeCTCGreedy(scores, CTCScores::Probabilities), InputError, "no probability");
    CHECK_REFUSED(decodeCTCBeam(toMat(floats({1, 2}, {0, NAN})), 3), InputError, "class 1 at step 0");
    CHECK_REFUSED(decodeCTCBeam(scores, 0), InputError, "width is 0");
}

}  // namespace
}  // namespace gyre::test
