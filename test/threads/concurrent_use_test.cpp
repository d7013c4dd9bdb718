#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/hook_layer.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <atomic>
#include <future>
#include <thread>

namespace gyre::test {
namespace {

/// y = next_total = total + x, after a Hook on request.
Net accumulator(bool hasHook) {
    ModelBuilder model;
    const std::string x = model.input("x", DataType::Float32, Shape{1, -1});
    model.input("total", DataType::Float32, Shape{1, -1});
    model.namedNode("add", "Add", {"total", hasHook ? model.node("Hook", {x}) : x}, {"next_total"});
    model.namedNode("copy", "Relu", {"next_total"}, {"y"});
    model.output("y");
    model.output("next_total");
    return model.load();
}

Tensor row(float value) { return floats({1, 2}, {value, value}); }

StreamOptions fromZeros() { return {.inputs = {{"total", row(0)}}, .state = {{"total", "next_total"}}}; }

/// Runs `meanwhile` on this thread while another thread's `call` waits inside the Hook, and gives that call's result.
Tensor duringCall(Hook& hook, const std::function<Tensor()>& call, const std::function<void()>& meanwhile) {
    std::promise<void> entered;
    std::promise<void> released;
    const std::future<void> hasEntered = entered.get_future();
    const std::future<void> isReleased = released.get_future();
    hook.action = [&] {
        entered.set_value();
        isReleased.wait();
    };
    std::future<Tensor> result = std::async(std::launch::async, call);
    hasEntered.wait();
    meanwhile();
    released.set_value();
    result.wait();
    hook.action = [] {};
    return result.get();
}

/// Has four threads make the call many times, and counts the calls that failed for any reason but `refusal`.
int countOtherFailures(const std::string& refusal, const std::function<void(int call)>& act) {
    std::atomic<int> failures = 0;
    std::vector<std::thread> threads;
    for (int thread = 0; thread < 4; ++thread) {
        threads.emplace_back([&] {
            for (int call = 0; call < 500; ++call) {
                const Outcome outcome = outcomeOf([&] { act(call); });
                if (!outcome.error.empty() && outcome.message.find(refusal) == std::string::npos) ++failures;
            }
        });
    }
    for (std::thread& thread : threads) thread.join();
    return failures;
}

}  // namespace

TEST_CASE("A Net that another thread is running refuses to run or change, but can be cloned", "[threads]") {
    Hook hook;
    Net net = accumulator(true);
    Net clone;
    Stream stream;
    const auto meanwhile = [&] {
        Net copy = net;
        LayerParams params;
        CHECK_REFUSED(copy.forward(), InputError, "in use on another thread", "clone()");
        CHECK_REFUSED(net.setInput(row(9)), InputError, "clone()");
        CHECK_REFUSED(net.setInput(toMat(row(9))), InputError, "clone()");
        CHECK_REFUSED(net.setNumThreads(1), InputError, "clone()");
        CHECK_REFUSED(net.addLayerToPrev("more", "ReLU", params), InputError, "clone()");
        CHECK_REFUSED(net.getFLOPS(MatShape()), InputError, "clone()");
        CHECK_REFUSED(net.profile(), InputError, "clone()");

        CHECK(net.outputs().size() == 2);
        CHECK(net.getLayerId("add") > 0);
        clone = net.clone();
        stream = net.openStream(fromZeros());
    };
    CHECK_THAT(duringCall(
                   hook,
                   [&] {
                       return run(net, {row(1), row(2)})[0];
                   },
                   meanwhile),
               IsEqualTo(row(3)));
    CHECK_THAT(toTensor(net.forward()), IsEqualTo(row(3)));
    CHECK_THAT(run(clone, {row(4), row(5)})[0], IsEqualTo(row(9)));
}

TEST_CASE("A layer can't run the Net that is running it", "[threads]") {
    Hook hook;
    Net net = accumulator(true);
    hook.action = [&] { net.setInput(floats({1, 1}, {0})); };
    CHECK_REFUSED(run(net, {row(1), row(2)}), InputError, "the Net that is running it", "clone()");
    hook.action = [] {};
    CHECK_THAT(run(net, {row(1), row(2)})[0], IsEqualTo(row(3)));
}

TEST_CASE("A stream that another thread is stepping refuses every call", "[threads]") {
    Hook hook;
    const Net net = accumulator(true);
    Stream stream = net.openStream(fromZeros());
    Stream other = net.openStream(fromZeros());
    stream.step(row(1));
    const std::vector<unsigned char> saved = stream.save();
    const auto meanwhile = [&] {
        CHECK_REFUSED(stream.step(row(9)), InputError, "in use on another thread", "fork()", "clone()");
        CHECK_REFUSED(stream.step(toMat(row(9))), InputError, "fork()");
        CHECK_REFUSED(Stream::stepTogether({&other, &stream}, {row(9), row(9)}), InputError, "fork()");
        CHECK_REFUSED(stream.reset(), InputError, "fork()");
        CHECK_REFUSED(stream.restore(saved), InputError, "fork()");
        CHECK_REFUSED(stream.save(), InputError, "fork()");
        CHECK_REFUSED(stream.fork(), InputError, "fork()");
    };
    CHECK_THAT(duringCall(
                   hook, [&] { return stream.step(row(2)); }, meanwhile),
               IsEqualTo(row(3)));
    CHECK_THAT(stream.step(row(1)), IsEqualTo(row(4)));
    CHECK_THAT(other.step(row(1)), IsEqualTo(row(1)));
}

TEST_CASE("Threads that race for one object get a result or the refusal", "[threads]") {
    Net net = accumulator(false);

    SECTION("a Net") {
        net.setInput(floats({1, 1}, {0}), "total");
        const auto act = [&](int call) {
            net.setInput(Tensor(DataType::Float32, {1, 1 + call % 40}));
            net.forward();
            if (call % 50 == 0) net.clone().getLayerNames();
        };
        CHECK(countOtherFailures("clone()", act) == 0);
    }
    SECTION("a stream, whose refused steps don't count") {
        Stream stream = net.openStream(fromZeros());
        std::atomic<int> steps = 0;
        const auto act = [&](int /*call*/) {
            stream.step(row(1));
            ++steps;
        };
        CHECK(countOtherFailures("fork()", act) == 0);
        CHECK_THAT(stream.step(row(0)), IsEqualTo(row(static_cast<float>(steps))));
    }
    SECTION("an idle stream, which any number may fork") {
        const Stream stream = net.openStream(fromZeros());
        CHECK(countOtherFailures("no call may fail", [&](int /*call*/) { stream.fork().step(row(1)); }) == 0);
    }
    SECTION("a layer or a cell that is used alone") {
        LayerParams params;
        params.blobs = {cv::Mat::zeros(8, 2, CV_32F), cv::Mat::zeros(8, 2, CV_32F), cv::Mat::zeros(1, 8, CV_32F)};
        const cv::Ptr<Layer> layer = LSTMLayer::create(params);
        LSTMCell cell({Tensor(DataType::Float32, {2, 8}), Tensor(DataType::Float32, {2, 8})});
        const auto act = [&](int call) {
            std::vector<cv::Mat> outputs, internals;
            layer->forward(toMat(Tensor(DataType::Float32, {1 + call % 40, 1, 2})), outputs, internals);
            cell.step(Tensor(DataType::Float32, {1 + call % 40, 2}), {});
        };
        CHECK(countOtherFailures("in use on another thread", act) == 0);
    }
}

}  // namespace gyre::test
