// Whole nets on CUDA's first GPU, against the CPU. Without one, the run is reported as skipped.

#include "cases/case_folder.hpp"
#include "core/device.hpp"
#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random_graph.hpp"

#include <thread>

namespace gyre::test {
namespace {

bool hasGpu() {
    const Outcome outcome = outcomeOf([] { Net().setPreferableBackend(DNN_BACKEND_CUDA); });
    if (!outcome.error.empty()) skip(outcome.message);
    return outcome.error.empty();
}

Net onGpu(Net net, Target target = DNN_TARGET_CUDA) {
    net.setPreferableTarget(target);
    return net;
}

TEST_CASE("Random graphs give the CPU's results on the GPU, run directly and replayed", "[gpu]") {
    if (!hasGpu()) return;
    const Target target = GENERATE(DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16);
    for (int round = 0; round < 40; ++round) {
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

TEST_CASE("Exported models are right on the GPU", "[gpu]") {
    if (!hasGpu()) return;
    for (const std::string& folder : caseFoldersIn(sourcePath("test/exports/cases"))) {
        Net net = onGpu(readNetFromONNX(folder + "/model.onnx"));
        checkCase(net, folder, kExportTolerance);
    }
}

TEST_CASE("Each case's data sets run in turn through one Net on the GPU", "[gpu][shared]") {
    const auto root = sharedPath(GENERATE("cases/real", "cases/reported", "cases/layers"));
    if (!root || !hasGpu()) return;
    for (const std::string& folder : caseFoldersIn(*root)) {
        Net net = onGpu(readNetFromONNX(folder + "/model.onnx"));
        checkCase(net, folder);
    }
}

TEST_CASE("A stream on the GPU gives what the whole sequence gives, across a save", "[gpu]") {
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

TEST_CASE("One Net's results on the GPU are the next one's inputs", "[gpu]") {
    if (!hasGpu()) return;
    ModelBuilder model;
    model.output(model.node("Tanh", {model.node("MatMul", {model.input("x"), model.constant(randomTensor({8, 8}))})}));
    Net first = onGpu(model.load());
    Net second = first.clone();
    for (int round = 0; round < 6; ++round) {
        const Tensor x = randomTensor({5, 8});
        const std::shared_ptr<void> block = engine::openCudaDevice(0).upload(x.data(), x.byteSize());
        first.setDeviceInput({x.type(), x.shape(), block.get(), block});
        second.setDeviceInput(first.forwardOnDevice()[0]);
        std::vector<Tensor> outputs;
        second.forward(outputs);
        CHECK_THAT(outputs[0], IsCloseTo(model.run(model.run({x}))[0], 1e-4));
    }
    Tensor onHost = randomTensor({5, 8});
    CHECK_REFUSED(first.setDeviceInput({onHost.type(), onHost.shape(), onHost.data()}), InputError, "cuda:0");
}

TEST_CASE("Two Nets run on the GPU at once from two threads", "[gpu]") {
    if (!hasGpu()) return;
    // The sizes reach from the kernel of one block to the one that needs all its blocks resident.
    const ModelBuilder model = Cell().stacked(GENERATE(16, 256, 1024));
    const Tensor sequence = randomTensor({4, 1, 3});
    const Tensor expected = model.run({sequence})[0];
    std::array<std::vector<Tensor>, 2> results;
    const auto work = [&](Net net, std::vector<Tensor>* outputs) {
        for (int round = 0; round < 8; ++round) outputs->push_back(run(net, {sequence})[0]);
    };
    std::thread second(work, onGpu(model.load()), &results[1]);
    work(onGpu(model.load()), &results[0]);
    second.join();
    for (const std::vector<Tensor>& outputs : results) {
        for (const Tensor& output : outputs) CHECK_THAT(output, IsCloseTo(expected, 1e-3));
    }
}

}  // namespace
}  // namespace gyre::test
