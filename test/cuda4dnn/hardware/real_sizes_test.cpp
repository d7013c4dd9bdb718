// Layers as large as those of real models, which would take the emulation minutes.

#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/gpus.hpp"
#include "cuda4dnn/recurrent_runs.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <cuda_runtime_api.h>

#include <cmath>
#include <future>

namespace gyre::test {
namespace {

struct Layer {
    Shape image;
    Shape weights;
    int64_t stride;
    /// What it takes without tuning.
    std::string path;
};

/// With a bias and Relu, and one NaN in the image.
std::string kernelsOf(const Layer& layer, Target target) {
    CAPTURE(layer.image, layer.weights, layer.stride);
    Tensor image = randomTensor(layer.image);
    image.data<float>()[image.total() / 3] = NAN;
    const double bound =
        std::sqrt(3.0 * static_cast<double>(layer.weights[0]) / static_cast<double>(layer.weights.total()));
    const int64_t pad = layer.weights[2] / 2;
    Comparison model;
    const std::string y = model.node(
        "Conv",
        {model.fed(image), model.constant(randomTensor(layer.weights, DataType::Float32, -bound, bound)),
         model.constant(randomTensor({layer.weights[0]}))},
        {{"strides", Ints(2, layer.stride)}, {"pads", Ints(4, pad)}, {"group", layer.image[1] / layer.weights[1]}});
    return model.check(model.readOut(model.node("Relu", {y})), 1e-4, target);
}

TEST_CASE("The convolutions of ResNet-50 and MobileNet match the CPU", "[cuda][conv][large]") {
    if (gpusToTest().empty()) return;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    const Layer layers[] = {
        {{1, 3, 224, 224}, {64, 3, 7, 7}, 2, "direct"},      {{1, 64, 56, 56}, {64, 64, 3, 3}, 1, "cuDNN"},
        {{8, 128, 56, 56}, {128, 128, 3, 3}, 2, "cuDNN"},    {{1, 512, 7, 7}, {512, 512, 3, 3}, 1, "cuDNN"},
        {{1, 1024, 14, 14}, {2048, 1024, 1, 1}, 2, "cuDNN"}, {{1, 144, 56, 56}, {144, 1, 3, 3}, 1, "direct"},
    };
    for (const Layer& layer : layers) {
        {
            const WithoutTuning untuned;
            CHECK_THAT(kernelsOf(layer, target), TakesOnly(layer.path));
        }
        // Timing may find cuDNN quicker than the direct kernel, but not the reverse.
        const std::string timed = kernelsOf(layer, target);
        if (layer.path == "cuDNN") CHECK_THAT(timed, TakesOnly("cuDNN"));
    }
}

TEST_CASE("The products of a transformer match the CPU", "[cuda][linear][large]") {
    if (gpusToTest().empty()) return;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    const int64_t rows = GENERATE(1, 197);
    Comparison model;
    const std::string y =
        model.node("MatMul", {model.fed(randomTensor({2, rows, 768})),
                              model.constant(randomTensor({768, 3072}, DataType::Float32, -0.06, 0.06))});
    CHECK_THAT(model.check(y, 1e-4, target), TakesOnly("cuBLAS"));
}

cudaDeviceProp propertiesOf(int gpu) {
    cudaDeviceProp properties{};
    REQUIRE(cudaGetDeviceProperties(&properties, gpu) == cudaSuccess);
    return properties;
}

TEST_CASE("Small recurrent layers take 100 steps in one block or a cluster", "[cuda][recurrent][large]") {
    const WithoutTuning untuned;
    for (const int gpu : gpusToTest()) {
        CHECK(checkOnGpu(withTensors({"LSTM"}, {100, 1, 64, 64}), {.gpu = gpu, .runs = 3}) == "persistent, one block");
        CHECK(checkOnGpu(withTensors({"LSTM"}, {100, 1, 256, 256}), {.gpu = gpu, .runs = 3}) ==
              (propertiesOf(gpu).major >= 9 ? "persistent, a cluster of 8" : "persistent, a grid of 8"));
    }
}

/// An LSTM whose grid has a block on each of 128 multiprocessors, or the widest that a smaller GPU holds.
struct WidestLstm {
    explicit WidestLstm(int gpu) {
        const int multiprocessors = propertiesOf(gpu).multiProcessorCount;
        const int units = multiprocessors >= 128 ? 1024 : multiprocessors >= 32 ? 512 : 256;
        node = withTensors({"LSTM"}, {100, 1, 64, units});
        kernel = "persistent, a grid of " + std::to_string(units * units / 8192);
    }

    RecurrentNode node;
    std::string kernel;
};

TEST_CASE("An LSTM of 1024 units takes 100 steps on a cooperative grid", "[cuda][recurrent][large]") {
    const WithoutTuning untuned;
    for (const int gpu : gpusToTest()) {
        const WidestLstm lstm(gpu);
        CHECK(checkOnGpu(lstm.node, {.gpu = gpu, .runs = 3}) == lstm.kernel);
    }
}

TEST_CASE("Two cooperative grids that don't fit the GPU together run from two threads", "[cuda][recurrent][large]") {
    // Enough for the launches of the two threads to overlap many times.
    constexpr int kRuns = 50;
    const WithoutTuning untuned;
    for (const int gpu : gpusToTest()) {
        const WidestLstm lstm(gpu);
        const RecurrentModel model(lstm.node);
        Net first = loadOnGpu(model.builder, gpu);
        Net second = first.clone();
        const auto runOften = [&](Net* net) {
            std::vector<Tensor> results;
            for (int turn = 0; turn < kRuns; ++turn) results.push_back(run(*net, model.feeds(lstm.node))[0]);
            return results;
        };
        auto other = std::async(std::launch::async, runOften, &second);
        const std::vector<Tensor> results[] = {runOften(&first), other.get()};
        const Tensor expected = reference::recurrent(lstm.node)[0];
        for (const std::vector<Tensor>& own : results) {
            for (const Tensor& result : own) REQUIRE_THAT(result, IsCloseTo(expected, 2e-5));
        }
        CHECK(recurrentKernelOf(first) == lstm.kernel);
        CHECK(recurrentKernelOf(second) == lstm.kernel);
    }
}

TEST_CASE("cuDNN's recurrent layers are right when they are replayed", "[cuda][recurrent][large]") {
    const WithoutTuning preferringLibrary("cudnn");
    const RecurrentNode kinds[] = {
        {.op = "LSTM", .direction = "bidirectional"},
        {.op = "GRU", .linearBeforeReset = true},
        {.op = "RNN"},
    };
    for (const int gpu : gpusToTest()) {
        for (const RecurrentNode& kind : kinds) {
            const RecurrentNode node = withTensors(kind, {20, 8, 128, kind.op == "RNN" ? 1280 : 512});
            CHECK(checkOnGpu(node, {.gpu = gpu, .runs = 4}) == "cuDNN");
        }
    }
}

}  // namespace
}  // namespace gyre::test
