// What a user is told where the machine can't run the back end.

#include "cuda4dnn/emulation/contexts.hpp"
#include "cuda4dnn/emulation/emulation.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <gyre/net.hpp>

namespace gyre::test {
namespace {

ModelBuilder softmax() {
    ModelBuilder model;
    model.output(model.node("Softmax", {model.input("x")}));
    return model;
}

TEST_CASE("A driver, GPU, library or build that won't do is an error that says which, and the Net stays on the CPU",
          "[cuda]") {
    // A GPU that has been opened stays open, so this asks for a number that no other test uses.
    constexpr int kGpu = 99;
    const ModelBuilder model = softmax();
    Net net = model.load();
    const auto refusalOn = [&](const emulation::Machine& machine) {
        const emulation::UseMachine use(machine);
        return outcomeOf([&] { net.setCudaDevice(kGpu); });
    };
    const auto says = [](const std::string& phrase) { return IsRefusal("UnsupportedError", {phrase}); };
    CHECK_THAT(refusalOn({.driverVersion = 0}), says("no NVIDIA driver"));
    CHECK_THAT(refusalOn({.driverVersion = 11040}), says("driver is too old: it supports CUDA 11.4"));
    CHECK_THAT(refusalOn({.devices = {}}), says("finds no GPU"));
    CHECK_THAT(refusalOn({}), says("there is no GPU 99"));
    CHECK_THAT(refusalOn({.devices = std::vector(kGpu + 1, emulation::propertiesOf(6, 1, 4))}),
               says("6.1, expected 7.5"));

    const std::vector gpus(kGpu + 1, emulation::propertiesOf(8, 6, 4));
    CHECK_THAT(refusalOn({.devices = gpus, .dnnCudaVersion = 11080}),
               says("libcudnn.so.9 that was found is for CUDA 11"));
    CHECK_THAT(refusalOn({.devices = gpus, .dnnPartsMatch = false}), says("the parts of cuDNN don't belong together"));
    CHECK_THAT(refusalOn({.devices = gpus, .isTaken = true}), says("GPU 99 doesn't start: it is busy"));
    CHECK(emulation::primaryContext(kGpu).uses == 0);
    CHECK_THAT(refusalOn({.devices = gpus, .kernelLoading = cudaErrorUnsupportedPtxVersion}),
               says("driver is too old to compile its PTX"));
    CHECK_THAT(refusalOn({.devices = gpus, .kernelLoading = cudaErrorNoKernelImageForDevice}),
               says("CMAKE_CUDA_ARCHITECTURES=86"));
    CHECK(emulation::primaryContext(kGpu).retained == 0);

    const Tensor x = randomTensor({2, 4});
    CHECK_THAT(run(net, {x})[0], IsEqualTo(model.run({x})[0]));
    CHECK(net.profile()[0].device == "cpu");
}

TEST_CASE("Too little memory on the GPU is an error, after which the Net works on either side", "[cuda]") {
    const ModelBuilder model = softmax();
    Net net = model.load();
    net.setPreferableBackend(DNN_BACKEND_CUDA);
    const Tensor small = randomTensor({2, 4});
    const Tensor large = randomTensor({1000, 1000});
    // The emulation counts pinned memory too, so this leaves room for the output to be staged.
    net.setInput(large);
    const emulation::UseMachine use({.memoryBytes = emulation::counts().deviceBytes + large.byteSize() * 3 / 2});
    CHECK_REFUSED(net.forward(), ResourceError, "GPU 0 has too little memory");
    CHECK_THAT(run(net, {small})[0], IsCloseTo(model.run({small})[0], 1e-6));
    CHECK(net.profile()[0].device == "cuda:0");
    net.setPreferableBackend(DNN_BACKEND_DEFAULT);
    CHECK_THAT(run(net, {large})[0], IsEqualTo(model.run({large})[0]));
}

}  // namespace
}  // namespace gyre::test
