#include <gyre/decoding.hpp>

#include "core/fail.hpp"

#if CV_VERSION_MAJOR >= 5
#include <opencv2/geometry.hpp>
#else
#include <opencv2/imgproc.hpp>
#endif

#include <algorithm>
#include <cmath>
#include <functional>

namespace gyre {

using engine::failInput;

namespace {

float overlap(const cv::Rect2d& first, const cv::Rect2d& second) {
    // Between two boxes without area it is 1, as in cv::dnn.
    return 1 - static_cast<float>(cv::jaccardDistance(first, second));
}

float overlap(const cv::RotatedRect& first, const cv::RotatedRect& second) {
    std::vector<cv::Point2f> corners;
    const int contact = cv::rotatedRectangleIntersection(first, second, corners);
    if (contact == cv::INTERSECT_NONE || corners.empty()) return 0;
    if (contact == cv::INTERSECT_FULL) return 1;
    const auto shared = static_cast<float>(cv::contourArea(corners));
    return shared / (first.size.area() + second.size.area() - shared);
}

struct Limits {
    float score;
    float overlap;
    float eta;
    int topK;
};

void checkArguments(size_t boxCount, const std::vector<float>& scores, float overlapThreshold) {
    if (scores.size() != boxCount) failInput("there are {} boxes but {} scores", boxCount, scores.size());
    if (!(overlapThreshold >= 0)) failInput("the overlap threshold is {}, expected 0 or more", overlapThreshold);
}

std::vector<int> suppress(size_t boxCount, const std::vector<float>& scores, Limits limits,
                          const std::function<float(int, int)>& overlapOf) {
    checkArguments(boxCount, scores, limits.overlap);
    if (!(limits.eta > 0)) failInput("eta is {}, expected more than 0", limits.eta);

    std::vector<int> candidates;
    for (size_t k = 0; k < scores.size(); ++k) {
        if (scores[k] > limits.score) candidates.push_back(static_cast<int>(k));
    }
    std::stable_sort(candidates.begin(), candidates.end(), [&](int a, int b) { return scores[a] > scores[b]; });
    if (limits.topK > 0 && candidates.size() > static_cast<size_t>(limits.topK)) candidates.resize(limits.topK);

    std::vector<int> kept;
    for (const int candidate : candidates) {
        const auto suppresses = [&](int other) { return overlapOf(candidate, other) > limits.overlap; };
        if (std::any_of(kept.begin(), kept.end(), suppresses)) continue;
        kept.push_back(candidate);
        if (limits.eta < 1 && limits.overlap > 0.5F) limits.overlap *= limits.eta;
    }
    return kept;
}

template <typename Box>
std::vector<int> suppressAll(const std::vector<Box>& boxes, const std::vector<float>& scores, const Limits& limits) {
    return suppress(boxes.size(), scores, limits, [&](int a, int b) { return overlap(boxes[a], boxes[b]); });
}

template <typename Box>
std::vector<int> suppressByClass(const std::vector<Box>& boxes, const std::vector<float>& scores,
                                 const std::vector<int>& classIds, const Limits& limits) {
    if (classIds.size() != boxes.size()) failInput("there are {} boxes but {} classes", boxes.size(), classIds.size());
    return suppress(boxes.size(), scores, limits,
                    [&](int a, int b) { return classIds[a] == classIds[b] ? overlap(boxes[a], boxes[b]) : 0; });
}

}  // namespace

void NMSBoxes(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores, float scoreThreshold,
              float nmsThreshold, std::vector<int>& indices, float eta, int topK) {
    indices = suppressAll(boxes, scores, {scoreThreshold, nmsThreshold, eta, topK});
}

void NMSBoxes(const std::vector<cv::Rect2d>& boxes, const std::vector<float>& scores, float scoreThreshold,
              float nmsThreshold, std::vector<int>& indices, float eta, int topK) {
    indices = suppressAll(boxes, scores, {scoreThreshold, nmsThreshold, eta, topK});
}

void NMSBoxes(const std::vector<cv::RotatedRect>& boxes, const std::vector<float>& scores, float scoreThreshold,
              float nmsThreshold, std::vector<int>& indices, float eta, int topK) {
    indices = suppressAll(boxes, scores, {scoreThreshold, nmsThreshold, eta, topK});
}

void NMSBoxesBatched(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores,
                     const std::vector<int>& classIds, float scoreThreshold, float nmsThreshold,
                     std::vector<int>& indices, float eta, int topK) {
    indices = suppressByClass(boxes, scores, classIds, {scoreThreshold, nmsThreshold, eta, topK});
}

void NMSBoxesBatched(const std::vector<cv::Rect2d>& boxes, const std::vector<float>& scores,
                     const std::vector<int>& classIds, float scoreThreshold, float nmsThreshold,
                     std::vector<int>& indices, float eta, int topK) {
    indices = suppressByClass(boxes, scores, classIds, {scoreThreshold, nmsThreshold, eta, topK});
}

void softNMSBoxes(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores,
                  std::vector<float>& updatedScores, float scoreThreshold, float nmsThreshold,
                  std::vector<int>& indices, size_t topK, float sigma, SoftNMSMethod method) {
    checkArguments(boxes.size(), scores, nmsThreshold);
    const bool isLinear = method == SoftNMSMethod::SOFTNMS_LINEAR;
    if (!isLinear && method != SoftNMSMethod::SOFTNMS_GAUSSIAN) {
        failInput("the method is {}, expected SOFTNMS_LINEAR or SOFTNMS_GAUSSIAN", static_cast<int>(method));
    }
    if (!isLinear && !(sigma > 0)) failInput("sigma is {}, expected more than 0", sigma);
    const auto decay = [&](float shared) {
        if (isLinear) return shared > nmsThreshold ? 1 - shared : 1;
        return std::exp(-shared * shared / sigma);
    };

    struct Candidate {
        int index;
        float score;
    };
    std::vector<Candidate> candidates;
    for (size_t k = 0; k < scores.size(); ++k) candidates.push_back({static_cast<int>(k), scores[k]});
    indices.clear();
    updatedScores.clear();
    while (topK == 0 || indices.size() < topK) {
        std::erase_if(candidates, [&](const Candidate& candidate) { return !(candidate.score >= scoreThreshold); });
        if (candidates.empty()) break;
        const auto best = std::ranges::max_element(candidates, {}, &Candidate::score);
        indices.push_back(best->index);
        updatedScores.push_back(best->score);
        candidates.erase(best);
        for (Candidate& other : candidates) other.score *= decay(overlap(boxes[indices.back()], boxes[other.index]));
    }
}

}  // namespace gyre
