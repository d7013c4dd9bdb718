#include <gyre/decoding.hpp>
#include <gyre/model.hpp>

#include "core/fail.hpp"
#include "dnn/models/outputs.hpp"

#include <cfloat>
#include <cmath>

namespace gyre {

using engine::failInput;

namespace {

constexpr std::string_view kGreedy = "CTC-greedy";
constexpr std::string_view kBeamSearch = "CTC-prefix-beam-search";

/// Whether the model ends in a softmax. Logits would hardly be positive with a sum of 1 at every step.
bool areProbabilities(const cv::Mat& scores) {
    // Wide enough for float16 and 8-bit outputs.
    constexpr double kSumTolerance = 0.1;
    cv::Mat sums;
    cv::reduce(scores, sums, 1, cv::REDUCE_SUM);
    return cv::countNonZero(scores < 0) == 0 && cv::norm(sums - 1, cv::NORM_INF) < kSumTolerance;
}

/// Makes all but the `count` best classes of each step impossible.
void prune(cv::Mat_<float> logits, int count) {
    cv::Mat_<int> ranking;
    cv::sortIdx(logits, ranking, cv::SORT_EVERY_ROW | cv::SORT_DESCENDING);
    for (int step = 0; step < logits.rows; ++step) {
        for (int rank = count; rank < logits.cols; ++rank) logits(step, ranking(step, rank)) = -INFINITY;
    }
}

/// The first `classes` columns of [steps, classes or more], as logits.
cv::Mat toLogits(const cv::Mat& scores, int classes) {
    cv::Mat logits = scores.colRange(0, classes).clone();
    // The floor keeps a step readable when all its probability is on a class beyond the vocabulary.
    if (areProbabilities(scores)) cv::log(cv::max(logits, FLT_MIN), logits);
    return logits;
}

}  // namespace

TextRecognitionModel& TextRecognitionModel::setDecodeType(const std::string& decodeType) {
    if (decodeType != kGreedy && decodeType != kBeamSearch) {
        failInput("the decode type is '{}', expected '{}' or '{}'", decodeType, kGreedy, kBeamSearch);
    }
    decoding_->type = decodeType;
    return *this;
}

const std::string& TextRecognitionModel::getDecodeType() const { return decoding_->type; }

TextRecognitionModel& TextRecognitionModel::setDecodeOptsCTCPrefixBeamSearch(int beamSize, int vocPruneSize) {
    if (beamSize < 1) failInput("the beam's width is {}, expected 1 or more", beamSize);
    decoding_->beamWidth = beamSize;
    decoding_->classesKept = vocPruneSize;
    return *this;
}

TextRecognitionModel& TextRecognitionModel::setVocabulary(const std::vector<std::string>& vocabulary) {
    decoding_->vocabulary = vocabulary;
    return *this;
}

const std::vector<std::string>& TextRecognitionModel::getVocabulary() const { return decoding_->vocabulary; }

std::string TextRecognitionModel::recognize(cv::InputArray frame) const {
    const std::vector<std::string>& vocabulary = decoding_->vocabulary;
    if (vocabulary.empty()) failInput("TextRecognitionModel has no vocabulary: call setVocabulary");
    const std::vector<cv::Mat> outputs = predictFloats(frame);
    const cv::Mat output = outputs.size() == 1 ? outputs[0] : cv::Mat();
    if (output.empty() || output.dims != 3 || (output.size[0] != 1 && output.size[1] != 1)) {
        refuseOutputs("TextRecognitionModel", "one output, [steps, 1, classes] or [1, steps, classes]", outputs);
    }
    if (std::ssize(vocabulary) >= output.size[2]) {
        failInput("the vocabulary has {} entries, but the model has only {} classes besides the blank",
                  vocabulary.size(), output.size[2] - 1);
    }
    const cv::Mat scores = output.reshape(1, {output.size[0] * output.size[1], output.size[2]});
    const cv::Mat logits = toLogits(scores, static_cast<int>(vocabulary.size()) + 1);

    const bool isGreedy = decoding_->type == kGreedy;
    if (!isGreedy && decoding_->classesKept > 0) prune(logits, decoding_->classesKept);
    const CTCResult best = isGreedy ? decodeCTCGreedy(logits) : decodeCTCBeam(logits, decoding_->beamWidth).front();
    std::string text;
    for (const int label : best.labels) text += vocabulary[label - 1];
    return text;
}

void TextRecognitionModel::recognize(cv::InputArray frame, cv::InputArrayOfArrays roiRects,
                                     std::vector<std::string>& results) const {
    if (roiRects.empty()) {
        results = {recognize(frame)};
        return;
    }
    const cv::Mat table = roiRects.isMatVector() ? cv::Mat() : roiRects.getMat().clone();
    const int count = table.empty() ? -1 : table.checkVector(4, CV_32S);
    if (count < 0) failInput("the regions to read must be a vector of cv::Rect");
    const cv::Mat picture = frame.getMat();
    std::vector<std::string> texts;
    for (int k = 0; k < count; ++k) {
        const cv::Rect region = table.ptr<cv::Rect>()[k];
        if (region.empty() || region.x < 0 || region.y < 0 || region.width > picture.cols - region.x ||
            region.height > picture.rows - region.y) {
            failInput("region {} is {} x {} at ({}, {}), which is empty or leaves the picture of {} x {}", k,
                      region.width, region.height, region.x, region.y, picture.cols, picture.rows);
        }
        texts.push_back(recognize(picture(region)));
    }
    results = std::move(texts);
}

}  // namespace gyre
