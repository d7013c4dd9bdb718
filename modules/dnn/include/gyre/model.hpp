#pragma once

// cv::dnn's classes for whole tasks. Each prepares a picture, runs a Net, and decodes the outputs.

#include <gyre/net.hpp>

#include <opencv2/core.hpp>

#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace gyre {

/// A Net, with the settings of blobFromImage for its first input. Copies share the Net and all the settings, so they
/// serve one thread at a time between them; for another thread, make a new Model of a clone of the Net.
class GYRE_API Model {
public:
    /// Has an empty Net, until another Model is assigned to it.
    Model();
    Model(const std::string& model, const std::string& config = "");
    Model(const Net& network);

    /// By default, and for an empty size, it is the size that the model declares. If the model declares another, the
    /// next picture frees its height and width with Net::setInputShape.
    Model& setInputSize(const cv::Size& size);
    Model& setInputSize(int width, int height);
    Model& setInputMean(const cv::Scalar& mean);
    /// One factor for all channels, or one for each.
    Model& setInputScale(const cv::Scalar& scale);
    Model& setInputCrop(bool crop);
    Model& setInputSwapRB(bool swapRB);
    void setInputParams(double scale = 1.0, const cv::Size& size = cv::Size(), const cv::Scalar& mean = cv::Scalar(),
                        bool swapRB = false, bool crop = false);
    /// The tensors that predict gives and that the subclasses decode. By default they are the Net's outputs.
    Model& setOutputNames(const std::vector<std::string>& outNames);

    /// Runs the Net on a picture. A Faster R-CNN's input "im_info" is filled in; set any other input on the Net.
    void predict(cv::InputArray frame, cv::OutputArrayOfArrays outs) const;

    Model& setPreferableBackend(Backend backendId);
    Model& setPreferableTarget(Target targetId);
    Model& enableWinograd(bool useWinograd);

    Net& getNetwork_() const;
    operator Net&() const { return getNetwork_(); }

protected:
    /// The size of the blob.
    cv::Size inputSize() const;
    /// As predict, with the outputs as float32.
    std::vector<cv::Mat> predictFloats(cv::InputArray frame) const;

private:
    struct Input;

    std::shared_ptr<Input> input_;
};

/// For a model with one output, which has a score for each class.
class GYRE_API ClassificationModel : public Model {
public:
    ClassificationModel() = default;
    ClassificationModel(const std::string& model, const std::string& config = "") : Model(model, config) {}
    ClassificationModel(const Net& network) : Model(network) {}

    /// Makes the confidence a probability, for a model that gives logits. It is off by default.
    ClassificationModel& setEnableSoftmaxPostProcessing(bool enable);
    bool getEnableSoftmaxPostProcessing() const;

    /// The best class, and its score.
    std::pair<int, float> classify(cv::InputArray frame);
    void classify(cv::InputArray frame, int& classId, float& conf);

private:
    std::shared_ptr<bool> appliesSoftmax_ = std::make_shared<bool>(false);
};

/// For a model with one output: heat maps [1, points + 1, height, width], of which the last is the background, or
/// coordinates [1, points, 2 or more].
class GYRE_API KeypointsModel : public Model {
public:
    KeypointsModel(const std::string& model, const std::string& config = "") : Model(model, config) {}
    KeypointsModel(const Net& network) : Model(network) {}

    /// The peak of each heat map in the picture's pixels, or (-1, -1) if it is not above `thresh`. Coordinates are
    /// returned as the model gives them.
    std::vector<cv::Point2f> estimate(cv::InputArray frame, float thresh = 0.5F);
};

/// For a model whose first output is scores [1, classes, height, width], with up to 256 classes.
class GYRE_API SegmentationModel : public Model {
public:
    SegmentationModel(const std::string& model, const std::string& config = "") : Model(model, config) {}
    SegmentationModel(const Net& network) : Model(network) {}

    /// `mask` gets the best class of each pixel, as CV_8U of the output's height and width.
    void segment(cv::InputArray frame, cv::OutputArray mask);
};

/// For a model whose outputs are all in one of two layouts:
/// - SSD's [1, 1, boxes, 7], with rows (picture, class, score, left, top, right, bottom), in pixels or from 0 to 1;
/// - Darknet's [boxes, 5 + classes], with rows (centre x, centre y, width, height, objectness, scores ...), from 0
/// to 1.
class GYRE_API DetectionModel : public Model {
public:
    DetectionModel() = default;
    DetectionModel(const std::string& model, const std::string& config = "") : Model(model, config) {}
    DetectionModel(const Net& network) : Model(network) {}

    /// By default a box suppresses only those of its own class.
    DetectionModel& setNmsAcrossClasses(bool value);
    bool getNmsAcrossClasses() const;

    /// The boxes that score at least `confThreshold`, cut to the picture. Those in Darknet's layout go through
    /// NMSBoxes, unless `nmsThreshold` is 0; an SSD has suppressed its own.
    void detect(cv::InputArray frame, std::vector<int>& classIds, std::vector<float>& confidences,
                std::vector<cv::Rect>& boxes, float confThreshold = 0.5F, float nmsThreshold = 0);

private:
    std::shared_ptr<bool> suppressesAcrossClasses_ = std::make_shared<bool>(false);
};

/// For a CTC model with one output, [steps, 1, classes] or [1, steps, classes], of logits or probabilities. Class 0 is
/// the blank, and class k is entry k - 1 of the vocabulary. Any classes beyond the vocabulary are ignored.
class GYRE_API TextRecognitionModel : public Model {
public:
    TextRecognitionModel() = default;
    TextRecognitionModel(const std::string& model, const std::string& config = "") : Model(model, config) {}
    TextRecognitionModel(const Net& network) : Model(network) {}

    /// "CTC-greedy", which is the default, or "CTC-prefix-beam-search".
    TextRecognitionModel& setDecodeType(const std::string& decodeType);
    const std::string& getDecodeType() const;
    /// The beam's width is 10 by default. A positive `vocPruneSize` keeps only that many classes at each step.
    TextRecognitionModel& setDecodeOptsCTCPrefixBeamSearch(int beamSize, int vocPruneSize = 0);
    TextRecognitionModel& setVocabulary(const std::vector<std::string>& vocabulary);
    const std::vector<std::string>& getVocabulary() const;

    std::string recognize(cv::InputArray frame) const;
    /// Reads each of a vector of cv::Rect, or the whole picture if the vector is empty.
    void recognize(cv::InputArray frame, cv::InputArrayOfArrays roiRects, std::vector<std::string>& results) const;

private:
    struct Decoding {
        std::string type = "CTC-greedy";
        int beamWidth = 10;
        int classesKept = 0;
        std::vector<std::string> vocabulary;
    };

    std::shared_ptr<Decoding> decoding_ = std::make_shared<Decoding>();
};

/// What the two text detectors share. A copy of either as this class still detects as the original does.
class GYRE_API TextDetectionModel : public Model {
public:
    /// Four corners for each piece of text, in the picture's pixels: bottom left, top left, top right, bottom right.
    void detect(cv::InputArray frame, std::vector<std::vector<cv::Point>>& detections,
                std::vector<float>& confidences) const;
    void detect(cv::InputArray frame, std::vector<std::vector<cv::Point>>& detections) const;
    void detectTextRectangles(cv::InputArray frame, std::vector<cv::RotatedRect>& detections,
                              std::vector<float>& confidences) const;
    void detectTextRectangles(cv::InputArray frame, std::vector<cv::RotatedRect>& detections) const;

    /// Turns a model's outputs into pieces of text. It is defined inside the library.
    class Decoder;

protected:
    TextDetectionModel(const Net& network, std::shared_ptr<Decoder> decoder);
    Decoder& decoder() const { return *decoder_; }

private:
    std::shared_ptr<Decoder> decoder_;
};

/// For EAST, whose two outputs are scores [1, 1, height / 4, width / 4] and geometry [1, 5, height / 4, width / 4].
class GYRE_API TextDetectionModel_EAST : public TextDetectionModel {  // NOLINT(readability-identifier-naming)
public:
    TextDetectionModel_EAST();
    TextDetectionModel_EAST(const std::string& model, const std::string& config = "");
    TextDetectionModel_EAST(const Net& network);

    /// The thresholds of NMSBoxes: 0.5 and 0 by default.
    TextDetectionModel_EAST& setConfidenceThreshold(float confThreshold);
    float getConfidenceThreshold() const;
    TextDetectionModel_EAST& setNMSThreshold(float nmsThreshold);
    float getNMSThreshold() const;
};

/// For DB (differentiable binarization), as in PaddleOCR. Its one output has the probability that each pixel lies in
/// the core of a line of text. The confidence of a line is the mean probability of its core.
class GYRE_API TextDetectionModel_DB : public TextDetectionModel {  // NOLINT(readability-identifier-naming)
public:
    TextDetectionModel_DB();
    TextDetectionModel_DB(const std::string& model, const std::string& config = "");
    TextDetectionModel_DB(const Net& network);

    /// A pixel above this probability is in a core. The default is 0.3.
    TextDetectionModel_DB& setBinaryThreshold(float binaryThreshold);
    float getBinaryThreshold() const;
    /// A line below this confidence is dropped. The default is 0.5.
    TextDetectionModel_DB& setPolygonThreshold(float polygonThreshold);
    float getPolygonThreshold() const;
    /// Each side of a core moves outwards by area * ratio / perimeter. The default is 2.
    TextDetectionModel_DB& setUnclipRatio(double unclipRatio);
    double getUnclipRatio() const;
    /// Looks at no more than this many cores. 0, the default, is all of them.
    TextDetectionModel_DB& setMaxCandidates(int maxCandidates);
    int getMaxCandidates() const;
};

}  // namespace gyre
