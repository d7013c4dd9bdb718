// Streams of models with a Loop, judged by the Loop itself on the whole sequence.

#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/loop_model.hpp"

namespace gyre::test {
namespace {

constexpr int64_t kFeatures = LoopStep::kFeatures;

/// Between any two chunks the state goes through its saved form.
Tensor streamed(const Net& net, const Tensor& sequence, size_t axis, const StreamOptions& options = {}) {
    std::vector<Tensor> parts;
    Stream stream = net.openStream(options);
    for (const Tensor& chunk : cutAlong(sequence, axis, 4)) {
        parts.push_back(stream.step(chunk));
        const std::vector<unsigned char> saved = stream.save();
        stream = net.openStream(options);
        stream.restore(saved);
    }
    return joinAlong(parts, axis);
}

void checkEqualsWhole(const ModelBuilder& model) {
    const Tensor sequence = randomTensor({19, 2, kFeatures});
    Net plain = model.load();
    plain.enableFusion(false);
    const Tensor whole = run(plain, {sequence})[0];
    CHECK_THAT(streamed(model.load(), sequence, 0), IsCloseTo(whole, 1e-5));
    CHECK_THAT(streamed(plain, sequence, 0), IsCloseTo(whole, 1e-5));
}

}  // namespace

TEST_CASE("A Loop over time streams, with the passes and without", "[streams][loops]") {
    checkEqualsWhole(LoopModel{rnnStep}.build());
    checkEqualsWhole(LoopModel{gruStep}.build());
    checkEqualsWhole(LoopModel{lstmStep, 2}.build());
    checkEqualsWhole(LoopModel{leakyStep}.build());
}

TEST_CASE("In a stream the iteration of a Loop counts from the start of the sequence", "[streams][loops]") {
    checkEqualsWhole(LoopModel{[](LoopStep& s) -> Names {
                         return {s.node("Sin", {s.add(s.gateSums(1), s.node("Cast", {s.i}, {{"to", 1}}))})};
                     }}.build());
    checkEqualsWhole(LoopModel{[](LoopStep& s) -> Names {
                         return {s.add(rnnStep(s)[0], s.node("Gather", {s.weight({2000, LoopStep::kUnits}), s.i}))};
                     }}.build());
}

TEST_CASE("A Loop over layers streams, with a state for each layer", "[streams][loops]") {
    checkEqualsWhole(loopOverLayers(3));
    CHECK(loopOverLayers(2).load().openStream().describe().carriedLayers == Names{"gru[0]", "gru[1]"});
}

TEST_CASE("A Loop that sees more than its own position is refused", "[streams][loops]") {
    const auto firstStep = [](const LoopModel& model) {
        return model.build().load().openStream({.timeAxes = {{"x", 0}}}).step(randomTensor({3, 2, kFeatures}));
    };
    const auto readBackwards = [](LoopStep& s) { return s.node("Gather", {"x", s.sub(s.integer(-1), s.i)}); };
    CHECK_REFUSED(firstStep({.read = readBackwards}), UnsupportedError, "Loop 'loop'");
    const auto subtractMean = [](LoopStep& s) {
        return s.sub(s.node("Gather", {"x", s.i}), s.node("ReduceMean", {"x"}, {{"axes", Ints{0}}, {"keepdims", 0}}));
    };
    CHECK_REFUSED(firstStep({.read = subtractMean}), UnsupportedError, "'loop' mixes values across time");
    const auto grow = [](LoopStep& s) -> Names {
        return {s.node("ReduceSum", {s.states[1], s.list({0})}),
                s.node("Concat", {s.states[1], s.dense(s.x, kFeatures, LoopStep::kUnits)}, {{"axis", 0}})};
    };
    CHECK_REFUSED(firstStep({grow, 2}), UnsupportedError, "'loop' has shapes that change from step to step");
}

TEST_CASE("Streams of a lifted cell share a batch", "[streams][loops]") {
    const Net net = LoopModel{lstmStep, 2}.build().load();
    std::vector<Stream> together, alone;
    for (int k = 0; k < 3; ++k) {
        together.push_back(net.openStream());
        alone.push_back(net.openStream());
    }
    for (int round = 0; round < 3; ++round) {
        std::vector<Tensor> frames;
        while (frames.size() < together.size()) frames.push_back(randomTensor({2, 1, kFeatures}));
        const std::vector<Tensor> results = Stream::stepTogether(addressesOf(together), frames);
        for (size_t k = 0; k < frames.size(); ++k) CHECK_THAT(results[k], IsCloseTo(alone[k].step(frames[k]), 1e-5));
    }
    CHECK(together[0].batchObstacle() == "");
}

TEST_CASE("Keras's exports, fed in chunks, give ONNX Runtime's result for the whole sequence", "[streams][loops]") {
    const std::string name = GENERATE("loop_stack", "loop_cells", "masked_gru");
    CAPTURE(name);
    const std::string folder = sourcePath("test/exports/cases/" + name + "_keras");
    CHECK_THAT(streamed(readNetFromONNX(folder + "/model.onnx"), readTensor(folder + "/test_data_set_1/input_0.pb"), 1),
               IsCloseTo(readTensor(folder + "/test_data_set_1/output_0.pb"), 1e-5));
}

// Users keep such files. If this fails, a change has broken them: mend the change, and leave the files as they are.
TEST_CASE("A state that was saved before Loops were lifted still restores", "[streams][loops]") {
    const std::string folder = sourcePath("test/streams/format_1/");
    Stream stream = readNetFromONNX(folder + "loop.onnx").openStream();
    stream.restore(folder + "loop_after_one_step.state");
    // The frame was 8 and 4, with h' = relu(x + h / 2) from 0.
    CHECK_THAT(stream.step(floats({1, 1, 1}, {1})), IsEqualTo(floats({1, 1, 1}, {5})));
}

}  // namespace gyre::test
