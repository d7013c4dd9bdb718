// The programs of tutorials/ print the same with gyre as with cv::dnn.

#include "compat/models.hpp"

namespace gyre::test {
namespace {

/// Returns what was printed.
std::string runBoth(const std::string& name, const std::string& model, const std::string& picture, int side) {
    const std::string arguments = " '" + model + "' '" + picture + "' " + std::to_string(side);
    const std::string start = GYRE_EMULATOR " '" GYRE_TUTORIALS_DIR "/tutorial_" + name;
    const CommandResult ours = runCommand(start + "_gyre'" + arguments);
    CAPTURE(ours.err);
    CHECK(ours.status == 0);
    // OpenCV 5.0 throws on the detection program with either of its engines, so only OpenCV 4 can judge that one.
    if (CV_VERSION_MAJOR >= 5 && name == "detect") return ours.out;
    const CommandResult theirs = runCommand(start + "_opencv'" + arguments);
    CAPTURE(theirs.err);
    CHECK(ours.out == theirs.out);
    return ours.out;
}

TEST_CASE("The tutorial programs print the same with both libraries", "[tutorials]") {
    ModelBuilder model(11);
    model.input("x", DataType::Float32, Shape{1, 3, 32, 32});
    model.namedNode("conv", "Conv", {"x", model.constant(randomTensor({8, 3, 4, 4}, DataType::Float32, -0.1, 0.12))},
                    {"sums"}, {{"kernel_shape", Ints{4, 4}}, {"strides", Ints{4, 4}}});
    model.namedNode("sigmoid", "Sigmoid", {"sums"}, {"y"});
    model.output("y", DataType::Float32, Shape{1, 8, 8, 8});
    const ScratchFolder folder;
    writeFile(folder / "model.onnx", model.bytes());
    cv::imwrite(folder / "picture.png", randomPicture(40, 50, CV_8UC3));
    CHECK(runBoth("classify", folder / "model.onnx", folder / "picture.png", 32).starts_with("Net: class"));
    CHECK(runBoth("detect", folder / "model.onnx", folder / "picture.png", 32).starts_with("class"));
}

TEST_CASE("The detection tutorial finds the cat with both libraries", "[tutorials][shared]") {
    const auto model = sharedPath("cases/real/fastestdet/model.onnx");
    const auto picture = sharedPath("media/cat.jpg");
    if (model && picture) CHECK(runBoth("detect", *model, *picture, 352).starts_with("class 15,"));
}

}  // namespace
}  // namespace gyre::test
