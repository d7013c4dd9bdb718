// How the back end gets on with the program around it: with its other threads, and with its contexts.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/emulation/contexts.hpp"
#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/gpus.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <gyre/cuda.hpp>

#include <chrono>
#include <future>
#include <thread>

namespace gyre::test {
namespace {

using emulation::counts;

/// Time for another thread to make a call that it should be holding back.
constexpr std::chrono::milliseconds kHeadStart(30);

/// It needs both cuDNN and cuBLAS. Its convolution is fused, if cuDNN's first algorithm is timed.
struct Model {
    /// Models with the same number of filters share their winners.
    explicit Model(int64_t filters = 4) {
        const std::string y =
            builder.node("Conv", {builder.input("x"), builder.constant(randomTensor({filters, 32, 3, 3}))});
        builder.output(builder.node("MatMul", {builder.node("Relu", {y}), builder.constant(randomTensor({2, 3}))}));
    }

    Net onGpu(int gpu = 0) const {
        Net net = builder.load();
        net.setCudaDevice(gpu);
        net.setPreferableBackend(DNN_BACKEND_CUDA);
        return net;
    }

    /// Returns whether a graph was replayed.
    bool check(Net& net) const {
        const Tensor x = randomTensor({1, 32, 4, 4});
        const size_t before = replaysOn(0);
        CHECK_THAT(run(net, {x})[0], IsCloseTo(builder.run({x})[0], 1e-4));
        return replaysOn(0) > before;
    }

    std::string convolutionOfNewNet() const {
        Net net = onGpu();
        check(net);
        for (const LayerProfile& step : net.profile()) {
            if (step.type.starts_with("Conv+")) return step.kernel;
        }
        return {};
    }

    ModelBuilder builder;
};

/// A machine on which another thread waits for all of GPU 0 during each of the next captures.
emulation::Machine spoiling(int captures) {
    return {.onCapture = [captures]() mutable {
        if (captures-- > 0)
            CHECK(std::async(std::launch::async, cudaDeviceSynchronize).get() == cudaErrorStreamCaptureUnsupported);
    }};
}

TEST_CASE("A capture that another thread spoils changes no result, and is tried again", "[cuda][host]") {
    const WithoutTuning untuned;
    const Model model;
    Net net = model.onGpu();
    const emulation::UseMachine use(spoiling(2));
    std::vector<bool> replayed;
    for (int call = 0; call < 6; ++call) replayed.push_back(model.check(net));
    CHECK(replayed == std::vector{false, false, false, false, true, true});
    for (const LayerProfile& step : net.profile()) CHECK(step.kernel.find("direct") == std::string::npos);
}

TEST_CASE("A method whose timing was spoilt is timed again", "[cuda][host]") {
    SECTION("at once") {
        const emulation::UseMachine use(spoiling(2));
        CHECK(Model(5).convolutionOfNewNet() == "cuDNN 1 fused");
    }
    SECTION("for the next plan, if that fails too") {
        const Model model(6);
        const emulation::UseMachine use(spoiling(3));
        CHECK(model.convolutionOfNewNet() == "cuDNN 0 fused");
        CHECK(model.convolutionOfNewNet() == "cuDNN 1 fused");
    }
    SECTION("but not for ever") {
        const Model model(7);
        const emulation::UseMachine use(spoiling(1000));
        for (int plan = 0; plan < 3; ++plan) CHECK(model.convolutionOfNewNet() == "cuDNN 1 fused");
        const size_t captures = counts().captures;
        model.convolutionOfNewNet();
        CHECK(counts().captures == captures);
    }
}

TEST_CASE("A Net that another thread starts or destroys spoils no capture", "[cuda][host]") {
    const WithoutTuning untuned;
    const Model model;
    Net net = model.onGpu();
    model.check(net);
    Net other = model.onGpu();
    const bool destroys = GENERATE(false, true);
    if (destroys) model.check(other);

    const Tensor x = randomTensor({1, 32, 4, 4});
    std::future<void> meddler;
    const emulation::UseMachine use({.onCapture = [&] {
        meddler = std::async(std::launch::async, [&] { destroys ? void(other = Net()) : void(run(other, {x})); });
        meddler.wait_for(kHeadStart);
    }});
    CHECK(model.check(net));
    meddler.get();
}

TEST_CASE("While the program forbids captures there are none, and graphs are still replayed", "[cuda][host]") {
    const Model model(8);
    Net warm = Model().onGpu();
    for (int call = 0; call < 2; ++call) run(warm, {randomTensor({1, 32, 4, 4})});

    enableCudaCapture(false);
    const size_t captures = counts().captures, replays = replaysOn(0);
    Net cold = model.onGpu();
    for (int call = 0; call < 4; ++call) CHECK(!model.check(cold));
    run(warm, {randomTensor({1, 32, 4, 4})});
    CHECK(replaysOn(0) == replays + 1);
    CHECK(counts().captures == captures);

    enableCudaCapture(true);
    CHECK(!model.check(cold));
    CHECK(model.check(cold));
}

TEST_CASE("A thread that has forbidden captures can wait for the whole GPU", "[cuda][host]") {
    const WithoutTuning untuned;
    const Model model;
    Net net = model.onGpu();
    model.check(net);
    std::future<cudaError_t> waiter;
    const emulation::UseMachine use({.onCapture = [&] {
        waiter = std::async(std::launch::async, [] {
            enableCudaCapture(false);
            const cudaError_t status = cudaDeviceSynchronize();
            enableCudaCapture(true);
            return status;
        });
        waiter.wait_for(kHeadStart);
    }});
    CHECK(model.check(net));
    CHECK(waiter.get() == cudaSuccess);
}

TEST_CASE("A Net uses only its GPU's primary context, and leaves the thread's as it was", "[cuda][host]") {
    const Model model;
    const Tensor x = randomTensor({1, 32, 4, 4});
    // As FFmpeg makes one, on the Net's GPU.
    emulation::Context foreign{.device = 1};
    emulation::Context* const callers = GENERATE(false, true) ? &foreign : nullptr;
    const size_t usesOfFirstGpu = emulation::primaryContext(0).uses, usesOfOwn = emulation::primaryContext(1).uses;
    const auto contextAfterwards = [&] {
        if (callers != nullptr) emulation::pushContext(*callers);
        {
            Net net = model.onGpu(1);
            for (int call = 0; call < 3; ++call) run(net, {x});
            net.forwardOnDevice();
        }
        return emulation::currentContext();
    };
    CHECK(std::async(std::launch::async, contextAfterwards).get() == callers);
    CHECK(foreign.uses == 0);
    CHECK(emulation::primaryContext(0).uses == usesOfFirstGpu);
    CHECK(emulation::primaryContext(1).uses > usesOfOwn);
}

TEST_CASE("A stream of another context is refused", "[cuda][host]") {
    const Model model;
    Net net = model.onGpu(1);
    cudaStream_t ofFirstGpu = nullptr;
    REQUIRE(cudaStreamCreateWithFlags(&ofFirstGpu, cudaStreamNonBlocking) == cudaSuccess);
    net.setCudaStream(ofFirstGpu);
    net.setInput(randomTensor({1, 32, 4, 4}));
    CHECK_REFUSED(net.forwardOnDevice(), InputError, "primary context of GPU 1");
    cudaStreamDestroy(ofFirstGpu);
    model.check(net);
}

}  // namespace
}  // namespace gyre::test
