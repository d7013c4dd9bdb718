#include <gyre/dnn.hpp>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/hook_layer.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <thread>

namespace gyre::test {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kEndless = int64_t{1} << 60;

/// y = next_total = total + trips, counted up by a Loop. Without `counts` the body has no node.
Net counter(bool counts = true, bool hasConstantTrips = false) {
    ModelBuilder body;
    body.input("i", DataType::Int64);
    body.output(body.input("going", DataType::Bool));
    const std::string sum = body.input("sum");
    body.output(counts ? body.node("Add", {sum, body.constant(scalar(1.0F))}) : sum);

    ModelBuilder model;
    hasConstantTrips ? model.constant(scalar(kEndless), "trips") : model.input("trips", DataType::Int64, Shape());
    hasConstantTrips ? model.constant(floats({1}, {0}), "total") : model.input("total", DataType::Float32, Shape{1});
    model.namedNode("count", "Loop", {"trips", "", "total"}, {"next_total"}, {{"body", body}});
    model.namedNode("copy", "Relu", {"next_total"}, {"y"});
    model.output("y");
    model.output("next_total");
    return model.load();
}

Tensor count(Net& net, int64_t trips) { return run(net, {scalar(trips), floats({1}, {0})})[0]; }

const StreamOptions kPaired{.state = {{"total", "next_total"}}};

}  // namespace

TEST_CASE("A time limit stops a Loop, and leaves the Net as it was", "[cancel]") {
    const bool counts = GENERATE(true, false);
    Net net = counter(counts);
    net.setTimeLimit(10ms);
    CHECK_REFUSED(count(net, kEndless), CancelledError, "time limit of 0.01 s");
    Net clone = net.clone();
    CHECK_REFUSED(count(clone, kEndless), CancelledError, "time limit");

    net.setTimeLimit(0s);
    CHECK_THAT(count(net, 5), IsEqualTo(floats({1}, {counts ? 5.0F : 0.0F})));
    CHECK_REFUSED(net.setTimeLimit(-1s), InputError, "the time limit is -1 s");
}

TEST_CASE("A time limit stops a Loop over constants", "[cancel]") {
    Net net = counter(true, true);
    net.setTimeLimit(10ms);
    CHECK_REFUSED(net.forward(), CancelledError, "time limit");
}

TEST_CASE("Another thread can cancel a run, and the token holds until it is reset", "[cancel]") {
    Net net = counter();
    const CancelToken token;
    net.setCancelToken(token);
    CHECK_THAT(count(net, 2), IsEqualTo(floats({1}, {2})));

    std::thread canceller([token] {
        std::this_thread::sleep_for(10ms);
        token.cancel();
    });
    CHECK_REFUSED(count(net, kEndless), CancelledError, "cancelled");
    canceller.join();
    CHECK(token.isCancelled());
    CHECK_THROWS_AS(count(net, 1), cv::Exception);

    token.reset();
    CHECK_THAT(count(net, 3), IsEqualTo(floats({1}, {3})));
    token.cancelAfter(10ms);
    CHECK_REFUSED(count(net, kEndless), CancelledError, "time limit of 0.01 s");
    CHECK(token.isCancelled());
}

TEST_CASE("A cancelled run stops before its next step", "[cancel]") {
    Hook hook;
    ModelBuilder model;
    model.output(model.node("Hook", {model.node("Hook", {model.input("x")})}));
    Net net = model.load();
    const CancelToken token;
    net.setCancelToken(token);
    int calls = 0;
    hook.action = [&] {
        ++calls;
        token.cancel();
    };
    CHECK_REFUSED(run(net, {floats({1, 1}, {1})}), CancelledError, "cancelled");
    CHECK(calls == 1);
}

TEST_CASE("A time limit stops a recurrent layer in mid-sequence", "[cancel]") {
    const int threads = GENERATE(1, 2);
    constexpr int64_t kHidden = 512;
    ModelBuilder model;
    const Names inputs = {model.input("x"), model.constant(randomTensor({2, 4 * kHidden, 1})),
                          model.constant(randomTensor({2, 4 * kHidden, kHidden}, DataType::Float32, -0.02, 0.02))};
    model.namedNode("lstm", "LSTM", inputs, {"", "h"}, {{"hidden_size", kHidden}, {"direction", "bidirectional"}});
    model.output("h");
    Net net = model.load();
    net.setNumThreads(threads);
    const Tensor shortSequence = randomTensor({3, 1, 1});
    const Tensor before = run(net, {shortSequence})[0];

    // The layer is the only step, so nothing after it would see the limit. It would take minutes.
    net.setTimeLimit(50ms);
    CHECK_REFUSED(run(net, {Tensor(DataType::Float32, {2'000'000, 1, 1})}), CancelledError, "time limit");
    net.setTimeLimit(0s);
    CHECK_THAT(run(net, {shortSequence})[0], IsCloseTo(before, 1e-6));
}

TEST_CASE("A stopped step leaves the stream as it was", "[cancel]") {
    const int64_t earlierSteps = GENERATE(0, 1, 2);
    Net net = counter();
    net.setTimeLimit(10ms);
    Stream stream = net.openStream(kPaired);
    CHECK_REFUSED(stream.fork().step(scalar(kEndless)), CancelledError, "time limit");
    stream.setTimeLimit(0s);
    for (int64_t step = 0; step < earlierSteps; ++step) stream.step(scalar<int64_t>(1));

    const CancelToken token;
    stream.setCancelToken(token);
    for (int attempt = 0; attempt < 3; ++attempt) {
        token.cancelAfter(5ms);
        CHECK_REFUSED(stream.step(scalar(kEndless)), CancelledError, "time limit");
    }
    token.reset();
    CHECK(stream.steps() == static_cast<uint64_t>(earlierSteps));
    CHECK_THAT(stream.step(scalar<int64_t>(4)), IsEqualTo(floats({1}, {static_cast<float>(earlierSteps + 4)})));
}

TEST_CASE("One stream's token stops all that step together, on any thread", "[cancel]") {
    Net net = counter();
    net.setNumThreads(2);
    net.setCancelToken(CancelToken());
    Stream first = net.openStream(kPaired);
    Stream second = net.openStream(kPaired);
    const CancelToken token;
    second.setCancelToken(token);
    token.cancelAfter(20ms);
    CHECK_REFUSED(Stream::stepTogether({&first, &second}, {scalar(kEndless), scalar(kEndless)}), CancelledError,
                  "time");
    token.reset();
    const std::vector<Tensor> sums = Stream::stepTogether({&first, &second}, {scalar<int64_t>(2), scalar<int64_t>(3)});
    CHECK_THAT(sums[0], IsEqualTo(floats({1}, {2})));
    CHECK_THAT(sums[1], IsEqualTo(floats({1}, {3})));
}

TEST_CASE("A token and a time limit cost a forward no allocation", "[cancel]") {
    ModelBuilder model;
    model.output(model.node("Relu", {model.input("x")}));
    Net net = model.load();
    net.setCancelToken(CancelToken());
    net.setTimeLimit(1h);
    net.setInput(counting({8}));
    std::vector<Tensor> outputs;
    for (int call = 0; call < 3; ++call) net.forward(outputs);
    CHECK(countAllocations([&] { net.forward(outputs); }) == 0);
}

}  // namespace gyre::test
