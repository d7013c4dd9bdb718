// What docs/from-opencv.md lists as changing a ported program's results.

#include "compat/peer.hpp"
#include "support/model_builder.hpp"

#include <cmath>

namespace gyre::test {
namespace {

constexpr DataType kFloat = DataType::Float32;
constexpr bool kPeerIs46 = CV_VERSION_MAJOR == 4 && CV_VERSION_MINOR == 6;

/// The outputs of a model of one input, by gyre and by cv::dnn, in the order that each lists them.
std::pair<Mats, Mats> outputsOfBoth(const ModelBuilder& model, const cv::Mat& input) {
    const auto run = [&](auto net) {
        net.setInput(input);
        Mats outputs;
        net.forward(outputs, net.getUnconnectedOutLayersNames());
        return outputs;
    };
    return {run(loadInGyre(model.bytes())), run(loadInOpenCV(model.bytes()))};
}

TEST_CASE("Outputs come in the model's order and types, where OpenCV 4.6 sorts them and gives floats",
          "[differences]") {
    ModelBuilder model(11);
    model.input("x", kFloat, Shape{1, 3});
    model.namedNode("argmax", "ArgMax", {"x"}, {"z_best"}, {{"axis", 1}});
    model.namedNode("cast", "Cast", {"x"}, {"a_whole"}, {{"to", 6}});
    model.output("z_best", DataType::Int64, Shape{1, 1});
    model.output("a_whole", DataType::Int32, Shape{1, 3});
    const auto [ours, theirs] = outputsOfBoth(model, toMat(floats({1, 3}, {0.5F, 2.5F, 1})));
    checkSame(ours, {toMat(Tensor({1, 1}, std::vector<int64_t>{1})), toMat(Tensor({1, 3}, std::vector{0, 2, 1}))}, 0);
    if (kPeerIs46) checkSame(theirs, {toMat(floats({1, 3}, {0.5F, 2.5F, 1})), toMat(floats({1, 1}, {1}))}, 0);
}

TEST_CASE("Softmax has ONNX's default axis, where OpenCV 4.6 takes axis 1", "[differences]") {
    ModelBuilder model(13);
    model.output(model.node("Softmax", {model.input("x", kFloat, Shape{1, 2, 4})}), kFloat, Shape{1, 2, 4});
    const auto [ours, theirs] = outputsOfBoth(model, toMat(Tensor(kFloat, {1, 2, 4})));
    CHECK(ours[0].at<float>(0, 0, 0) == Approx(0.25));
    if (kPeerIs46) CHECK(theirs[0].at<float>(0, 0, 0) == Approx(0.5));
}

TEST_CASE("A grey picture takes the first mean despite swapRB, where OpenCV 4.6 takes the third", "[differences]") {
    const cv::Mat grey(1, 1, CV_8U, cv::Scalar(10));
    CHECK(*blobFromImage(grey, 1, {}, {1, 2, 3}, true).ptr<float>() == 9);
    if (kPeerIs46) CHECK(*cv::dnn::blobFromImage(grey, 1, {}, {1, 2, 3}, true).ptr<float>() == 7);
}

TEST_CASE("setInput's scale counts once, where OpenCV 4.6 applies it again on each forward", "[differences]") {
    ModelBuilder model(11);
    model.output(model.node("Tanh", {model.input("x", kFloat, Shape{1, 1, 1, 1})}), kFloat, Shape{1, 1, 1, 1});
    const auto secondResult = [](auto net) {
        net.setInput(toMat(floats({1, 1, 1, 1}, {1})), "", 0.5);
        net.forward();
        return cv::sum(net.forward())[0];
    };
    CHECK(secondResult(loadInGyre(model.bytes())) == Approx(std::tanh(0.5)));
    if (kPeerIs46) CHECK(secondResult(loadInOpenCV(model.bytes())) == Approx(std::tanh(0.25)));
}

}  // namespace
}  // namespace gyre::test
