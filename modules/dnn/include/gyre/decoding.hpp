#pragma once

// Turns a network's raw output into boxes and text.

#include <gyre/export.hpp>

#include <opencv2/core.hpp>

#include <vector>

namespace gyre {

/// Non-maximum suppression, as in cv::dnn. Of the boxes that score above `scoreThreshold`, the best `topK` (0: all) are
/// taken in order, and each is kept unless its intersection over union with a kept box exceeds `nmsThreshold`. While
/// that threshold is above 0.5, each kept box multiplies it by `eta`. `indices` gets the kept boxes, best first.
GYRE_API void NMSBoxes(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores, float scoreThreshold,
                       float nmsThreshold, std::vector<int>& indices, float eta = 1, int topK = 0);
GYRE_API void NMSBoxes(const std::vector<cv::Rect2d>& boxes, const std::vector<float>& scores, float scoreThreshold,
                       float nmsThreshold, std::vector<int>& indices, float eta = 1, int topK = 0);
/// Here a box that lies inside another overlaps it fully.
GYRE_API void NMSBoxes(const std::vector<cv::RotatedRect>& boxes, const std::vector<float>& scores,
                       float scoreThreshold, float nmsThreshold, std::vector<int>& indices, float eta = 1,
                       int topK = 0);

/// The same, but a box suppresses only those of its own class.
GYRE_API void NMSBoxesBatched(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores,
                              const std::vector<int>& classIds, float scoreThreshold, float nmsThreshold,
                              std::vector<int>& indices, float eta = 1, int topK = 0);
GYRE_API void NMSBoxesBatched(const std::vector<cv::Rect2d>& boxes, const std::vector<float>& scores,
                              const std::vector<int>& classIds, float scoreThreshold, float nmsThreshold,
                              std::vector<int>& indices, float eta = 1, int topK = 0);

enum class SoftNMSMethod {
    /// A score is multiplied by 1 - overlap, where the overlap exceeds `nmsThreshold`.
    SOFTNMS_LINEAR = 1,
    /// A score is multiplied by exp(-overlap^2 / sigma).
    SOFTNMS_GAUSSIAN = 2,
};

/// Soft suppression, for crowds: the best box is kept and lowers the scores of those that it overlaps, again and again,
/// until no score is at least `scoreThreshold` or `topK` boxes are kept (0: no limit). `indices` gets the kept boxes,
/// best first, and `updatedScores` their lowered scores.
GYRE_API void softNMSBoxes(const std::vector<cv::Rect>& boxes, const std::vector<float>& scores,
                           std::vector<float>& updatedScores, float scoreThreshold, float nmsThreshold,
                           std::vector<int>& indices, std::size_t topK = 0, float sigma = 0.5F,
                           SoftNMSMethod method = SoftNMSMethod::SOFTNMS_GAUSSIAN);

/// What a CTC network gives for each class at each step.
enum class CTCScores {
    /// Logits or log-probabilities: they go through a softmax.
    Logits,
    Probabilities,
};

struct CTCResult {
    /// Class numbers, without blanks, and with repeats merged.
    std::vector<int> labels;
    /// The natural logarithm of the probability of the paths that the decoder counted for these labels.
    double logProbability = 0;
};

/// Takes the best class at each step. `scores` is floating-point [steps, classes], or has a batch axis of size 1 before
/// the classes too. A negative `blank` counts from the last class.
GYRE_API CTCResult decodeCTCGreedy(cv::InputArray scores, CTCScores kind = CTCScores::Logits, int blank = 0);

/// Prefix beam search, which adds up the paths that spell the same labels. It gives up to `beamWidth` readings, best
/// first.
GYRE_API std::vector<CTCResult> decodeCTCBeam(cv::InputArray scores, int beamWidth, CTCScores kind = CTCScores::Logits,
                                              int blank = 0);

}  // namespace gyre
