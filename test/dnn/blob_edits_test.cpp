#include <gyre/dnn.hpp>

#include "dnn/layers/blobs.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

/// Both Nets give the sum of the weights of their layer "sum", which are four ones.
Net importedSum() {
    ModelBuilder model;
    const std::string weights = model.constant(floats({1, 1, 2, 2}, {1, 1, 1, 1}), "w");
    model.namedNode("sum", "Conv", {model.input("x"), weights}, {"y"});
    model.output("y");
    return model.load();
}

cv::Mat ones() { return {std::vector{1, 1, 2, 2}, CV_32F, cv::Scalar(1)}; }

Net addedSum(const cv::Mat& weights = ones()) {
    LayerParams params;
    params.set("kernel_size", 2);
    params.set("num_output", 1);
    params.blobs = {weights};
    Net net;
    net.addLayerToPrev("sum", "Convolution", params);
    return net;
}

float sumOf(Net& net) {
    net.setInput(ones());
    return *net.forward().ptr<float>();
}

/// Sets the first weight again and again, with and without an idle forward in between.
void checkEditsCount(Net& net, const std::function<float&()>& firstWeight) {
    for (const int value : {2, 5, -1, 7}) {
        firstWeight() = static_cast<float>(value);
        for (int call = 0; call < (value > 0 ? 3 : 1); ++call) CHECK(sumOf(net) == static_cast<float>(value + 3));
    }
}

}  // namespace

TEST_CASE("Every edit to a held blob counts from the next forward", "[blobs]") {
    const bool isImported = GENERATE(true, false);
    CAPTURE(isImported);
    Net net = isImported ? importedSum() : addedSum();
    REQUIRE(sumOf(net) == 4);

    SECTION("through the layer") {
        const cv::Ptr<Layer> layer = net.getLayer("sum");
        checkEditsCount(net, [&]() -> float& { return *layer->blobs[0].ptr<float>(); });
    }
    SECTION("through a Mat from getParam") {
        cv::Mat blob = net.getParam("sum");
        checkEditsCount(net, [&]() -> float& { return *blob.ptr<float>(); });
    }
    SECTION("through a Mat that setParam was given") {
        cv::Mat blob = ones();
        net.setParam("sum", 0, blob);
        checkEditsCount(net, [&]() -> float& { return *blob.ptr<float>(); });
    }
    SECTION("through the caller's own memory") {
        std::vector<float> memory(4, 1);
        net.setParam("sum", 0, cv::Mat(std::vector{1, 1, 2, 2}, CV_32F, memory.data()));
        checkEditsCount(net, [&]() -> float& { return memory[0]; });
    }
    SECTION("when the caller lets go between the edit and the forward") {
        cv::Mat blob = net.getParam("sum");
        for (int call = 0; call < 3; ++call) sumOf(net);
        *blob.ptr<float>() = 9;
        blob.release();
        CHECK(sumOf(net) == 12);
    }
}

TEST_CASE("Edits to the Mats that addLayer was given count in that Net, and a clone keeps its weights", "[blobs]") {
    cv::Mat weights = ones();
    Net net = addedSum(weights);
    Net clone = net.clone();
    checkEditsCount(net, [&]() -> float& { return *weights.ptr<float>(); });
    CHECK(sumOf(clone) == 4);

    cv::Mat throughClone = clone.getParam("sum");
    checkEditsCount(clone, [&]() -> float& { return *throughClone.ptr<float>(); });
}

TEST_CASE("A Net doesn't read the blobs that nobody holds", "[blobs]") {
    Net net = GENERATE(true, false) ? importedSum() : addedSum();
    const Net clone = net.clone();
    auto* const unheld = net.getParam("sum").ptr<float>();
    for (int call = 0; call < 2; ++call) sumOf(net);

    // A write that the Net can't know of shows whether it reads the elements.
    *unheld = 9;
    CHECK(sumOf(net) == 4);
    net.getLayer("sum");
    CHECK(sumOf(net) == 12);
}

TEST_CASE("A snapshot notices a change to any byte of a blob, and to no other", "[blobs]") {
    for (const int columns : {1, 7, 8, 63, 64, 65, 200}) {
        cv::Mat whole(3, columns + 1, CV_8U, cv::Scalar(0));
        for (const cv::Mat& blob : {whole, whole.colRange(0, columns)}) {
            const BlobSnapshot snapshot(std::vector{blob});
            for (int index = 0; index < static_cast<int>(whole.total()); ++index) {
                CAPTURE(columns, index, blob.isContinuous());
                whole.data[index] = static_cast<uchar>(1 << randomInt(0, 7));
                const bool isInside = index % whole.cols < blob.cols;
                REQUIRE(snapshot.matches({blob}, BlobSnapshot::Depth::Elements) != isInside);
                whole.data[index] = 0;
            }
        }
    }
}

TEST_CASE("A blob that overflows its weight's type is refused", "[blobs]") {
    Net net = importedSum();
    net.setParam("sum", 0, cv::Mat(std::vector{1, 1, 2, 2}, CV_64F, cv::Scalar(1e300)));
    CHECK_REFUSED(sumOf(net), InputError, "Conv 'sum'", "the weight 'w' holds 1e+300", "float32");
    net.setParam("sum", 0, cv::Mat(std::vector{1, 1, 2, 2}, CV_64F, cv::Scalar(2)));
    CHECK(sumOf(net) == 8);
}

}  // namespace gyre::test
