// Whole nets on the first GPU, against the CPU.

#include "cases/case_folder.hpp"
#include "cuda4dnn/comparison.hpp"
#include "cuda4dnn/gpus.hpp"
#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random_graph.hpp"

#include <cuda_runtime_api.h>

#include <optional>
#include <thread>

namespace gyre::test {
namespace {

bool hasGpu() { return !gpusToTest().empty(); }

Net onGpu(Net net, Target target = DNN_TARGET_CUDA) {
    net.setPreferableTarget(target);
    return net;
}

TEST_CASE("With the fp16 target, squares and what follows from them don't overflow", "[cuda][nets]") {
    if (!hasGpu()) return;
    const WithoutTuning quickly;
    const DataType type = GENERATE(DataType::Float32, DataType::Float16);
    const std::string how = GENERATE("Mul", "Pow", "MatMul");
    CAPTURE(type, how);
    Comparison model;
    const std::string x = model.fed(randomTensor({1, 3, 4, 4}, type, 500, 800));
    const std::string other = how == "Pow" ? model.constant(scalar(2.F).convertedTo(type)) : x;
    const std::string square = model.node(how, {x, other});
    const std::string moved = model.node("Tile", {square, model.constant(ints({1, 1, 1, 2}))});
    const std::string mean = model.node("ReduceMean", {moved}, {{"axes", Ints{-1}}});
    model.check(model.node("Div", {x, model.node("Sqrt", {mean})}), 0, DNN_TARGET_CUDA_FP16);
}

TEST_CASE("Random graphs give the CPU's results on the GPU, run directly and replayed", "[cuda][nets]") {
    if (!hasGpu()) return;
    const WithoutTuning quickly;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    for (int round = 0; round < 20; ++round) {
        CAPTURE(target, round);
        const int64_t channels = randomChoice<int64_t>({2, 6, 16});
        const int64_t side = randomInt(1, 9);
        const RandomGraph graph(channels);
        Net onCpu = graph.model().load();
        Net net = onGpu(onCpu.clone(), target);
        for (int call = 0; call < 3; ++call) {
            const std::vector<Tensor> inputs = {randomTensor({2, channels, side, side}), scalar(round % 2 == 0)};
            const std::vector<Tensor> expected = run(onCpu, inputs);
            const std::vector<Tensor> outputs = run(net, inputs);
            const double tolerance = target == DNN_TARGET_CUDA ? 1e-4 : 5e-2;
            for (size_t k = 0; k < outputs.size(); ++k) REQUIRE_THAT(outputs[k], IsCloseTo(expected[k], tolerance));
        }
    }
}

TEST_CASE("Exported models are right on the GPU", "[cuda][nets]") {
    if (!hasGpu()) return;
    const WithoutTuning quickly;
    for (const std::string& folder : caseFoldersIn(sourcePath("test/exports/cases"))) {
        Net net = onGpu(readNetFromONNX(folder + "/model.onnx"));
        checkCase(net, folder, kExportTolerance);
    }
}

TEST_CASE("Each case's data sets run in turn through one Net on the GPU", "[cuda][nets][shared]") {
    const auto root = sharedPath(GENERATE("cases/real", "cases/reported", "cases/layers"));
    if (!root || !hasGpu()) return;
    for (const std::string& folder : caseFoldersIn(*root)) {
        Net net = onGpu(readNetFromONNX(folder + "/model.onnx"));
        checkCase(net, folder);
    }
}

TEST_CASE("A stream on the GPU gives what the whole sequence gives, across a save", "[cuda][nets]") {
    if (!hasGpu()) return;
    const Cell cell{GENERATE(from_range(kCellOperators))};
    const ModelBuilder model = cell.stacked(20);
    Net net = onGpu(model.load());
    net.enableCpuFallback(false);
    const Tensor sequence = randomTensor({12, 2, 3});
    Stream stream = net.openStream();
    std::vector<Tensor> outputs;
    for (int64_t step = 0; step < 12; ++step) {
        if (step == 6) stream.restore(stream.fork().save());
        outputs.push_back(stream.step(sliceAlong(sequence, 0, step, 1)));
    }
    CHECK_THAT(joinAlong(outputs, 0), IsCloseTo(model.run({sequence})[0], 1e-4));
}

TEST_CASE("Two Nets hand on their tensors on the GPU, in the order of the caller's stream", "[cuda][nets]") {
    if (!hasGpu()) return;
    ModelBuilder model;
    model.output(model.node("Tanh", {model.node("MatMul", {model.input("x"), model.constant(randomTensor({8, 8}))})}));
    Net first = onGpu(model.load());
    Net second = first.clone();
    cudaStream_t stream = nullptr;
    if (GENERATE(false, true)) REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
    for (Net* net : {&first, &second}) net->setCudaStream(stream);

    // Each frame goes through one buffer on the GPU, and its result replaces it in pinned memory.
    constexpr int64_t kFrames = 6;
    const Tensor frames = randomTensor({kFrames, 5, 8});
    const size_t frameBytes = frames.byteSize() / kFrames;
    void* pinned = nullptr;
    void* input = nullptr;
    REQUIRE(cudaHostAlloc(&pinned, frames.byteSize(), 0) == cudaSuccess);
    REQUIRE(cudaMalloc(&input, frameBytes) == cudaSuccess);
    const Tensor results = Tensor::wrap(frames.type(), frames.shape(), pinned, {pinned, cudaFreeHost});
    std::copy_n(frames.data<float>(), frames.total(), static_cast<float*>(pinned));
    first.setDeviceInput({frames.type(), {5, 8}, input, {input, cudaFree}});
    for (int64_t frame = 0; frame < kFrames; ++frame) {
        char* const slot = static_cast<char*>(pinned) + frame * frameBytes;
        CHECK(cudaMemcpyAsync(input, slot, frameBytes, cudaMemcpyHostToDevice, stream) == cudaSuccess);
        second.setDeviceInput(first.forwardOnDevice()[0]);
        const DeviceTensor result = second.forwardOnDevice()[0];
        CHECK(cudaMemcpyAsync(slot, result.data, frameBytes, cudaMemcpyDeviceToHost, stream) == cudaSuccess);
    }
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    CHECK_THAT(results, IsCloseTo(model.run(model.run({frames}))[0], 1e-4));
    if (stream != nullptr) cudaStreamDestroy(stream);

    Tensor onHost = randomTensor({5, 8});
    CHECK_REFUSED(first.setDeviceInput({onHost.type(), onHost.shape(), onHost.data()}), InputError, "cuda:0");
}

TEST_CASE("Two Nets plan, capture and run on the GPU at once from two threads", "[cuda][nets]") {
    if (!hasGpu()) return;
    ModelBuilder model;
    const std::string filters = model.constant(randomTensor({4, 3, 3}));
    const std::string features = model.node("Relu", {model.node("Conv", {model.input("x"), filters})});
    model.output(Cell().add(model, model.node("Transpose", {features}, {{"perm", Ints{2, 0, 1}}}), 4, 20));
    std::vector<Tensor> inputs;
    for (int64_t call = 0; call < 9; ++call) inputs.push_back(randomTensor({2, 3, 5 + call / 3}));

    const Net net = onGpu(model.load());
    std::array<std::vector<Tensor>, 2> results;
    const auto work = [&](Net own, std::vector<Tensor>* outputs) {
        for (const Tensor& input : inputs) outputs->push_back(run(own, {input})[0]);
    };
    std::thread second(work, net.clone(), &results[1]);
    work(net.clone(), &results[0]);
    second.join();
    for (const std::vector<Tensor>& outputs : results) {
        for (size_t k = 0; k < inputs.size(); ++k) CHECK_THAT(outputs[k], IsCloseTo(model.run({inputs[k]})[0], 1e-4));
    }
}

/// Built before main, so it is destroyed after the exit handlers of libraries that are loaded later.
std::optional<Net> keptUntilExit;

TEST_CASE("A Net in static storage lets the program exit cleanly", "[cuda][nets]") {
    if (!hasGpu()) return;
    const WithoutTuning quickly;
    ModelBuilder model;
    const std::string features = model.node("Conv", {model.input("x"), model.constant(randomTensor({8, 8, 3, 3}))});
    model.output(model.node("MatMul", {features, model.constant(randomTensor({2, 3}))}));
    keptUntilExit = onGpu(model.load());
    const Tensor x = randomTensor({1, 8, 4, 4});
    for (int call = 0; call < 2; ++call) CHECK_THAT(run(*keptUntilExit, {x})[0], IsCloseTo(model.run({x})[0], 1e-4));
    // It holds handles of both libraries. The verdict on destroying them is the program's exit status.
    std::string kernels;
    for (const LayerProfile& step : keptUntilExit->profile()) kernels += step.kernel;
    CHECK(kernels.find("cuDNN") != std::string::npos);
    CHECK(kernels.find("cuBLAS") != std::string::npos);
}

}  // namespace
}  // namespace gyre::test
