// Clones and streams that run at once. Each test starts from cold caches, so that the threads race to fill them.

#include <gyre/stream.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "threads/models.hpp"

#include <atomic>

namespace gyre::test {
namespace {

constexpr int kCallers = 4;
constexpr double kTolerance = 1e-5;

/// Step `step` of a sequence [steps, 1, units].
Tensor stepOf(const Tensor& sequence, int64_t step) {
    const int64_t units = sequence.shape()[2];
    const float* const first = sequence.data<float>() + step * units;
    return floats({1, 1, units}, {first, first + units});
}

TEST_CASE("Clones that plan, pack and run at once give what one Net gives", "[threads]") {
    const bool isPicture = GENERATE(true, false);
    const int threads = GENERATE(1, 3);
    Net net = isPicture ? pictureNet(threads) : sequenceNet(threads);
    std::vector<Tensor> inputs;
    for (const int64_t size : {4, 7, 16}) inputs.push_back(isPicture ? randomPicture(size) : randomSequence(size));
    std::vector<Net> clones;
    for (int k = 0; k < kCallers; ++k) clones.push_back(net.clone());

    std::vector<std::vector<Tensor>> results(kCallers, std::vector<Tensor>(inputs.size()));
    onThreads(kCallers, [&](int caller) {
        if (caller == 0) clones[caller].setNumThreads(2);
        for (size_t turn = 0; turn < 2 * inputs.size(); ++turn) {
            const size_t k = (turn + caller / 2) % inputs.size();
            results[caller][k] = run(clones[caller], {inputs[k]})[0];
        }
        clones[caller] = Net();
    });
    for (size_t k = 0; k < inputs.size(); ++k) {
        const Tensor expected = run(net, {inputs[k]})[0];
        for (const std::vector<Tensor>& own : results) CHECK_THAT(own[k], IsCloseTo(expected, kTolerance));
    }
}

TEST_CASE("Streams that open, step, fork and save at once give the whole sequence", "[threads]") {
    constexpr int64_t kSteps = 8;
    Net net = sequenceNet(GENERATE(1, 3));
    const Tensor sequence = randomSequence(kSteps);
    std::vector<Tensor> lasts(kCallers);
    onThreads(kCallers, [&](int caller) {
        Stream stream = net.openStream();
        for (int64_t step = 0; step < kSteps; ++step) {
            if (step == 2) stream = stream.fork();
            if (step == 4) stream.restore(stream.save());
            lasts[caller] = stream.step(stepOf(sequence, step));
        }
    });
    const Tensor expected = stepOf(run(net, {sequence})[0], kSteps - 1);
    for (const Tensor& last : lasts) CHECK_THAT(last, IsCloseTo(expected, kTolerance));
}

TEST_CASE("Streams through convolutions run, describe themselves and flush at once", "[threads]") {
    constexpr int64_t kChannels = 16;
    ModelBuilder model;
    std::string value = model.input("x", DataType::Float32, Shape{1, kChannels, -1});
    for (int layer = 0; layer < 2; ++layer) {
        const std::string w = model.constant(randomTensor({kChannels, kChannels, 3}, DataType::Float32, -0.2, 0.2));
        value = model.node("Add", {value, model.node("Conv", {value, w}, {{"pads", Ints{1, 1}}})});
    }
    model.output(value);
    Net net = model.load();
    net.setNumThreads(3);
    std::vector<Tensor> chunks;
    for (const int64_t steps : {5, 1, 40, 5}) chunks.push_back(randomTensor({1, kChannels, steps}));
    const auto streamed = [&] {
        Stream stream = net.openStream();
        std::vector<Tensor> outputs;
        for (const Tensor& chunk : chunks) {
            outputs.push_back(stream.step(chunk));
            stream.describe();
        }
        outputs.push_back(stream.flush());
        return outputs;
    };

    std::vector<std::vector<Tensor>> results(kCallers);
    onThreads(kCallers, [&](int caller) { results[caller] = streamed(); });
    const std::vector<Tensor> expected = streamed();
    for (const std::vector<Tensor>& own : results) {
        for (size_t k = 0; k < expected.size(); ++k) CHECK_THAT(own[k], IsCloseTo(expected[k], kTolerance));
    }
}

TEST_CASE("Forks of one stream step together on several threads at once", "[threads]") {
    // Frames of one shape are joined into a batch, and frames of different shapes run side by side.
    const int64_t otherSteps = GENERATE(1, 2);
    const Net net = sequenceNet(3);
    Stream origin = net.openStream();
    origin.step(randomSequence(3));
    const std::vector<Tensor> frames{randomSequence(1), randomSequence(otherSteps)};
    std::vector<std::vector<Tensor>> results(kCallers);
    onThreads(kCallers, [&](int caller) {
        Stream first = origin.fork();
        Stream second = origin.fork();
        for (int turn = 0; turn < 3; ++turn) results[caller] = Stream::stepTogether({&first, &second}, frames);
    });
    for (size_t k = 0; k < frames.size(); ++k) {
        Stream alone = origin.fork();
        Tensor expected;
        for (int turn = 0; turn < 3; ++turn) expected = alone.step(frames[k]);
        for (const std::vector<Tensor>& own : results) CHECK_THAT(own[k], IsCloseTo(expected, kTolerance));
    }
}

TEST_CASE("Threads that wrongly share a stream or a Net get errors, and corrupt nothing", "[threads]") {
    Net net = sequenceNet(2);
    Stream stream = net.openStream();
    const Tensor frame = randomSequence(1);
    const Tensor expected = run(net, {frame})[0];
    std::atomic<uint64_t> steps = 0;
    onThreads(kCallers, [&](int caller) {
        for (int turn = 0; turn < 30; ++turn) {
            try {
                if (caller % 2 == 0) {
                    run(net, {frame});
                } else {
                    stream.step(frame);
                    ++steps;
                }
            } catch (const InputError&) {
                continue;
            }
        }
    });
    CHECK(stream.steps() == steps);
    CHECK_THAT(run(net, {frame})[0], IsEqualTo(expected));
}

}  // namespace
}  // namespace gyre::test
