#include <gyre/net.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random_graph.hpp"

#include <fmt/format.h>

namespace gyre::test {
namespace {

/// More sizes than the cache has room for.
constexpr int kManySizes = 24;

std::string stepsOf(const Net& net) {
    std::string text;
    for (const LayerProfile& step : net.profile()) {
        text += fmt::format("{} {} {} {}\n", step.name, step.type, step.kernel, toString(step.outputShape));
    }
    return text;
}

/// A clone has no plans.
void requireSameAsNewPlan(Net& net, const std::vector<Tensor>& inputs) {
    CAPTURE(inputs[0].shape());
    Net fresh = net.clone();
    const std::vector<Tensor> expected = run(fresh, inputs);
    const std::vector<Tensor> outputs = run(net, inputs);
    REQUIRE(stepsOf(net) == stepsOf(fresh));
    for (size_t k = 0; k < outputs.size(); ++k) REQUIRE_THAT(outputs[k], IsEqualTo(expected[k]));
}

/// Blocks of 1x1, depthwise and 1x1 convolutions on x [batch, 16, height, width], then a pooled one. They join at some
/// sizes only.
ModelBuilder invertedResiduals() {
    ModelBuilder model;
    const auto convolve = [&](const std::string& x, const Shape& shape, const Attributes& attributes = {}) {
        const std::string weights = model.constant(randomTensor(shape, DataType::Float32, -.2, .2));
        return model.node("Conv", {x, weights, model.constant(randomTensor({shape[0]}))}, attributes);
    };
    std::string x = model.input("x");
    for (int block = 0; block < 6; ++block) {
        std::string y = model.node("HardSwish", {convolve(x, {64, 16, 1, 1})});
        y = model.node("Relu", {convolve(y, {64, 1, 3, 3}, {{"group", 64}, {"pads", Ints(4, 1)}})});
        x = model.node("Add", {convolve(y, {16, 64, 1, 1}), x});
    }
    const std::string wide = convolve(x, {256, 16, 3, 3});
    model.output(model.node("MaxPool", {wide}, {{"kernel_shape", Ints{2, 2}}, {"pads", Ints(4, 1)}}));
    return model;
}

size_t allocationsFor(Net& net, int64_t width) {
    const Tensor x = randomTensor({1, 16, 8, width});
    return countAllocations([&] { run(net, {x}); });
}

TEST_CASE("Random graphs give the steps and results of a new plan, whatever sizes came before", "[plans]") {
    for (int round = 0; round < 60; ++round) {
        CAPTURE(round);
        const int64_t channels = randomChoice<int64_t>({2, 6, 16, 34});
        Net net = RandomGraph(channels, randomFlag()).model().load();
        net.setNumThreads(static_cast<int>(randomInt(1, 2)));
        for (int call = 0; call < kManySizes; ++call) {
            const int64_t side = randomInt(1, 16);
            requireSameAsNewPlan(net, {randomTensor({randomInt(1, 3), channels, side, side})});
        }
    }
}

TEST_CASE("Convolutions change their kernels and joins with the size, as in a new plan", "[plans]") {
    Net net = invertedResiduals().load();
    net.setNumThreads(GENERATE(1, 2));
    for (int call = 0; call < 3 * kManySizes; ++call) {
        const int64_t most = randomChoice<int64_t>({6, 20, 80});
        requireSameAsNewPlan(net, {randomTensor({randomInt(1, 2), 16, randomInt(3, most), randomInt(3, most)})});
    }
}

TEST_CASE("An output is copied only at the sizes where its kernel doesn't write it densely", "[plans]") {
    const int64_t channels = GENERATE(2, 3, 6);
    const int64_t kernel = GENERATE(1, 3);
    ModelBuilder model;
    const std::string weights = model.constant(randomTensor({channels, channels, kernel, kernel}));
    model.output(model.node("Conv", {model.input("x"), weights}, {{"pads", Ints(4, kernel / 2)}}));
    Net net = model.load();
    for (int call = 0; call < 3 * kManySizes; ++call) {
        requireSameAsNewPlan(net, {randomTensor({1, channels, randomInt(2, 40), randomInt(2, 40)})});
    }
}

TEST_CASE("Sizes that recur among many others keep their plans", "[plans]") {
    Net net = invertedResiduals().load();
    net.setNumThreads(1);
    for (int64_t width = 200; width < 200 + kManySizes; ++width) allocationsFor(net, width);
    for (int call = 0; call < 8; ++call) allocationsFor(net, 100 + call % 2);
    // Only the input's copy and the result are made anew.
    for (const int64_t width : {100, 101}) CHECK(allocationsFor(net, width) < 10);
}

TEST_CASE("A size that is refused among others gets the planner's error, and the Net stays right", "[plans]") {
    Net net = invertedResiduals().load();
    net.setMemoryLimit(16 << 20);
    for (int64_t width = 10; width < 10 + kManySizes; ++width) {
        requireSameAsNewPlan(net, {randomTensor({1, 16, 8, width})});
        if (width % 3 == 0) CHECK_REFUSED(run(net, {randomTensor({1, 15, 8, width})}), InputError, "Conv", "15");
        if (width % 8 == 0) CHECK_REFUSED(run(net, {Tensor(DataType::Float32, {1, 16, 8, 25'000})}), ResourceError);
    }
}

TEST_CASE("A real text recogniser gives what a new plan does on lines of many widths", "[plans][shared]") {
    const auto path = sharedPath("cases/real/ppocr_rec_en/model.onnx");
    if (!path) return;
    Net net = readNetFromONNX(*path);
    for (int call = 0; call < kManySizes; ++call) {
        requireSameAsNewPlan(net, {randomTensor({1, 3, 32, randomInt(16, 400)})});
    }
}

}  // namespace
}  // namespace gyre::test
