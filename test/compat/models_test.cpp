// Model, and its subclasses for classes, masks, keypoints and boxes, beside cv::dnn's.

#include "compat/models.hpp"

namespace gyre::test {
namespace {

constexpr DataType kFloat = DataType::Float32;

using Classifiers = ModelPair<ClassificationModel, cv::dnn::ClassificationModel>;
using Detectors = ModelPair<DetectionModel, cv::dnn::DetectionModel>;

/// [1, 3, 16, 24] to six maps, or with `pools` to six scores.
std::string convolutionalModel(bool pools = false) {
    ModelBuilder model(11);
    model.namedNode("conv", "Conv",
                    {model.input("x", kFloat, Shape{1, 3, 16, 24}), model.constant(randomTensor({6, 3, 3, 3}))},
                    {"maps"}, {{"kernel_shape", Ints{3, 3}}});
    if (pools) model.namedNode("pool", "GlobalMaxPool", {"maps"}, {"scores"});
    model.output(pools ? "scores" : "maps", kFloat, pools ? Shape{1, 6, 1, 1} : Shape{1, 6, 14, 22});
    return model.bytes();
}

void checkClassification(Classifiers& models, const cv::Mat& picture) {
    for (const bool softmax : {false, true}) {
        models.set([&](auto& model) { model.setEnableSoftmaxPostProcessing(softmax); });
        const auto [classId, confidence] = models.theirs.classify(picture);
        std::pair<int, float> ours;
        models.ours.classify(picture, ours.first, ours.second);
        CHECK(ours.first == classId);
        CHECK(ours.second == Approx(confidence).epsilon(1e-4));
    }
}

void checkMasksAndKeypoints(const std::string& bytes, const cv::Mat& picture, float threshold) {
    ModelPair<SegmentationModel, cv::dnn::SegmentationModel> segmenters(bytes);
    segmenters.set([](auto& model) { model.setInputScale(1 / 255.0); });
    cv::Mat ours, theirs;
    segmenters.ours.segment(picture, ours);
    segmenters.theirs.segment(picture, theirs);
    checkSame({ours}, {theirs}, 0);
    CHECK(cv::countNonZero(ours != ours.at<uchar>(0)) > 0);

    ModelPair<KeypointsModel, cv::dnn::KeypointsModel> estimators(bytes);
    estimators.set([](auto& model) { model.setInputScale(1 / 255.0); });
    const std::vector<cv::Point2f> points = estimators.ours.estimate(picture, threshold);
    CHECK(points == estimators.theirs.estimate(picture, threshold));
    const auto hidden = std::count(points.begin(), points.end(), cv::Point2f(-1, -1));
    CHECK((0 < hidden && hidden < std::ssize(points)));
}

TEST_CASE("Model prepares a picture as OpenCV's does, at the declared size or another", "[model]") {
    ModelPair<Model, cv::dnn::Model> models(convolutionalModel());
    const cv::Mat picture = randomPicture(37, 41, CV_8UC3);
    const auto check = [&](int outputWidth) {
        Mats ours, theirs;
        Model(models.ours).predict(picture, ours);
        models.theirs.predict(picture, theirs);
        checkSame(ours, theirs, 1e-3);
        CHECK(ours[0].size[3] == outputWidth);
    };
    check(22);
    models.set([](auto& model) { model.setInputMean({100, 110, 120}).setInputScale(0.02).setInputSwapRB(true); });
    check(22);
    models.set([](auto& model) { model.setInputSize(32, 20).setInputCrop(true).setPreferableTarget({}); });
    check(30);
    models.setInputParams(0.01, {24, 16}, {1, 2, 3});
    check(22);
#if GYRE_PEER_HAS_BLOB_PARAMS
    models.set([](auto& model) { model.setInputScale({0.01, 0.02, 0.03}).setInputSwapRB(true); });
    check(22);
#endif
}

TEST_CASE("ClassificationModel gives OpenCV's class and confidence", "[model]") {
    Classifiers models(convolutionalModel(true));
    models.setInputParams(1 / 255.0, {24, 16}, cv::Scalar::all(128));
    for (int round = 0; round < 5; ++round) checkClassification(models, randomPicture(16, 24, CV_8UC3));

    ClassificationModel copy = models.ours;
    copy.setEnableSoftmaxPostProcessing(false);
    CHECK_FALSE(models.ours.getEnableSoftmaxPostProcessing());
    CHECK(copy.setOutputNames({"maps"}).getNetwork_().getLayerId("conv") == 1);
    Mats maps;
    copy.predict(randomPicture(16, 24, CV_8UC3), maps);
    CHECK(toTensor(maps.at(0)).shape() == Shape{1, 6, 14, 22});
}

TEST_CASE("ClassificationModel reads a digit as OpenCV's does", "[model][shared]") {
    const RealCase real("mnist_int8", "page.png");
    if (real.isMissing()) return;
    const Net net = loadInGyre(real.bytes);
    Classifiers models(net, BorrowedEngine::wrap(net, {1, 1, 28, 28}, {1, 10}));
    cv::Mat digit = cv::Mat::zeros(56, 56, CV_8U);
    cv::ellipse(digit, {28, 28}, {12, 18}, 0, 0, 360, 255, 5);
    checkClassification(models, digit);
    CHECK(models.ours.classify(digit).first == 0);
}

TEST_CASE("SegmentationModel and KeypointsModel give OpenCV's masks and points", "[model]") {
    ModelBuilder maps(11);
    const Tensor biases = floats({6}, {0, -9, 0, 0, -9, 0});
    maps.namedNode("conv", "Conv",
                   {maps.input("x", kFloat, Shape{1, 3, 16, 24}),
                    maps.constant(randomTensor({6, 3, 3, 3}, kFloat, -0.3, 0.3)), maps.constant(biases)},
                   {"y"}, {{"kernel_shape", Ints{3, 3}}});
    maps.output("y", kFloat, Shape{1, 6, 14, 22});
    checkMasksAndKeypoints(maps.bytes(), randomPicture(37, 41, CV_8UC3), -4);

    ModelPair<KeypointsModel, cv::dnn::KeypointsModel> coordinates(passThrough({1, 1, 5, 2}, {1, 5, 2}));
    const cv::Mat table = randomPicture(5, 2, CV_32F);
    CHECK(coordinates.ours.estimate(table) == coordinates.theirs.estimate(table));
    CHECK(coordinates.ours.estimate(table).at(4) == table.at<cv::Point2f>(4));
}

TEST_CASE("A real model's maps give OpenCV's masks and points", "[model][shared]") {
    const RealCase real("fastestdet", "cat.jpg");
    if (!real.isMissing()) checkMasksAndKeypoints(real.bytes, real.picture, 0.5F);
}

/// cv::dnn tells the layouts apart by the type of the last layer, which no ONNX model has. So the peer gets one.
cv::dnn::Net endingIn(const std::string& type, cv::dnn::Net peer) {
    cv::dnn::LayerFactory::registerLayer(type, [](cv::dnn::LayerParams& params) -> cv::Ptr<cv::dnn::Layer> {
        return cv::dnn::BlankLayer::create(params);
    });
    cv::dnn::LayerParams params;
    peer.getLayer(peer.addLayerToPrev("last", type, params));
    cv::dnn::LayerFactory::unregisterLayer(type);
    return peer;
}

/// Returns the number of boxes.
size_t checkDetection(Detectors& models, const cv::Mat& picture, float threshold, float overlap) {
    std::vector<int> classIds[2];
    std::vector<float> scores[2];
    std::vector<cv::Rect> boxes[2];
    models.ours.detect(picture, classIds[0], scores[0], boxes[0], threshold, overlap);
    models.theirs.detect(picture, classIds[1], scores[1], boxes[1], threshold, overlap);
    CHECK(classIds[0] == classIds[1]);
    CHECK(scores[0] == scores[1]);
    CHECK(boxes[0] == boxes[1]);
    return boxes[0].size();
}

/// A larger picture that becomes `table` again when it is resized.
cv::Mat enlarged(const cv::Mat& table) {
    cv::Mat picture;
    cv::resize(table, picture, {}, 41, 3, cv::INTER_NEAREST);
    return picture;
}

TEST_CASE("DetectionModel gives OpenCV's boxes for SSD's layout, relative or in pixels", "[model]") {
    const float unit = GENERATE(1.0F, 200.0F);
    cv::Mat_<float> table(60, 7);
    for (int k = 0; k < table.rows; ++k) {
        const auto left = static_cast<float>(randomReal(-0.1, 1.1));
        const auto top = static_cast<float>(randomReal(-0.1, 1.1));
        const auto side = static_cast<float>(randomReal(0, 0.5));
        cv::Mat(cv::Matx<float, 1, 7>(0, static_cast<float>(k % 5), static_cast<float>(randomReal(0, 1)), left * unit,
                                      top * unit, (left + side) * unit, (top + side) * unit))
            .copyTo(table.row(k));
    }
    const std::string bytes = passThrough({1, 1, 60, 7}, {1, 1, 60, 7});
    Detectors models(loadInGyre(bytes), endingIn("DetectionOutput", loadInOpenCV(bytes)));
    CHECK(checkDetection(models, enlarged(table), 0.4F, 0.3F) > 20);
    CHECK(checkDetection(models, enlarged(table), 2, 0) == 0);
}

TEST_CASE("DetectionModel feeds a Faster R-CNN's im_info as OpenCV's does", "[model]") {
    // The one box is (0, 0) to (10 * scale, width / 2), with the height as its score.
    cv::Mat_<float> weights = cv::Mat::zeros(3, 7, CV_32F);
    weights(0, 2) = 1;
    weights(2, 5) = 10;
    weights(1, 6) = 0.5F;
    ModelBuilder model(11);
    model.namedNode("unused", "Relu", {model.input("data", kFloat, Shape{1, 3, 30, 40})}, {"positive"});
    model.namedNode("product", "MatMul",
                    {model.input("im_info", kFloat, Shape{1, 3}), model.constant(toTensor(weights))}, {"row"});
    model.namedNode("reshape", "Reshape", {"row", model.constant(ints({1, 1, 1, 7}))}, {"y"});
    model.output("y", kFloat, Shape{1, 1, 1, 7});
    Detectors models(loadInGyre(model.bytes()), endingIn("DetectionOutput", loadInOpenCV(model.bytes())));
    CHECK(checkDetection(models, randomPicture(9, 9, CV_8UC3), 0.5F, 0) == 1);
}

TEST_CASE("DetectionModel gives OpenCV's boxes for Darknet's layout, with each kind of suppression", "[model]") {
    const std::string bytes = passThrough({1, 1, 80, 8}, {80, 8});
    Detectors models(loadInGyre(bytes), endingIn("Region", loadInOpenCV(bytes)));
    const cv::Mat picture = enlarged(toMat(randomTensor({80, 8}, kFloat, 0, 1)));
    const size_t all = checkDetection(models, picture, 0.6F, 0);
    const size_t byClass = checkDetection(models, picture, 0.6F, 0.3F);
    models.set([](auto& model) { model.setNmsAcrossClasses(true); });
    CHECK(models.ours.getNmsAcrossClasses());
    CHECK(checkDetection(models, picture, 0.6F, 0.3F) < byClass);
    CHECK(byClass < all);
}

TEST_CASE("The Model classes say what they lack, and what outputs they need", "[model]") {
    const cv::Mat picture = randomPicture(4, 6, CV_8U);
    const Net flat = loadInGyre(passThrough({1, 1, 4, 6}, {2, 3, 4}));
    Mats outputs;
    cv::Mat mask;
    std::vector<int> classIds;
    std::vector<float> scores;
    std::vector<cv::Rect> boxes;
    CHECK_REFUSED(ClassificationModel().classify(picture), InputError, "Model is empty");
    CHECK_REFUSED(Model("missing.onnx"), ModelError, "missing.onnx");
    CHECK_REFUSED(Model(flat).setInputSize(-1, 4), InputError, "-1 x 4");
    CHECK_REFUSED(Model(flat).predict(cv::Mat(), outputs), InputError, "picture 0 is empty");
    CHECK_REFUSED(Model(flat).predict(randomPicture(4, 6, CV_8UC3), outputs), InputError, "[1, 3, 4, 6]");
    CHECK_REFUSED(Model(loadInGyre(passThrough({1, 1, -1, -1}, {-1}))).predict(picture, outputs), InputError,
                  "setInputSize");
    CHECK_REFUSED(SegmentationModel(flat).segment(picture, mask), InputError, "[1, classes, height, width]",
                  "[2, 3, 4]");
    CHECK_REFUSED(KeypointsModel(flat).estimate(picture), InputError, "[1, points, 2]", "[2, 3, 4]");
    CHECK_REFUSED(DetectionModel(flat).detect(picture, classIds, scores, boxes), InputError, "SSD", "[2, 3, 4]");
    ClassificationModel twoOutputs(flat);
    twoOutputs.setOutputNames({"x", "y"});
    CHECK_REFUSED(twoOutputs.classify(picture), InputError, "one output", "setOutputNames");

    const cv::Mat wild = toMat(floats({2, 7}, {0, 1, 1, NAN, -1e30F, INFINITY, 1e30F, 0, 1, NAN, 0, 0, 1, 1}));
    DetectionModel(loadInGyre(passThrough({1, 1, 2, 7}, {1, 1, 2, 7}))).detect(wild, classIds, scores, boxes);
    CHECK(boxes == std::vector{cv::Rect(0, 0, 7, 2)});
}

}  // namespace
}  // namespace gyre::test
