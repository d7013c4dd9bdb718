// PyTorch's own exports, which test/exports/stream_cases.py makes, and published stateful models.

#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

struct Export {
    explicit Export(const std::string& name) : folder(sourcePath("test/exports/cases/" + name)) {}

    Net load() const { return readNetFromONNX(folder + "/model.onnx"); }
    Tensor tensor(const std::string& name) const { return readTensor(folder + "/test_data_set_0/" + name + ".pb"); }

    std::string folder;
};

}  // namespace

TEST_CASE("PyTorch's exports, fed in chunks, give ONNX Runtime's result for the whole sequence", "[streams]") {
    const std::string name = GENERATE("zero_start", "batch_first", "video");
    const std::string exporter = GENERATE("torchscript", "dynamo");
    CAPTURE(name, exporter);
    const Export model("streamed_" + name + "_" + exporter);
    const size_t timeAxis = name == "zero_start" ? 0 : 1;
    const Net net = model.load();
    for (const int64_t longest : {1, 4}) {
        Stream stream = net.openStream();
        const std::vector<Tensor> chunks = cutAlong(model.tensor("input_0"), timeAxis, longest);
        CHECK_THAT(joinAlong(feed(stream, chunks), timeAxis), IsCloseTo(model.tensor("output_0"), 1e-5));
    }

    // Each sample as a stream of its own, all in one batch.
    std::vector<Stream> streams;
    for (int k = 0; k < 2; ++k) streams.push_back(net.openStream());
    std::vector<Tensor> outputs;
    for (const Tensor& chunk : cutAlong(model.tensor("input_0"), timeAxis, 3)) {
        const std::vector<Tensor> samples = cutAlong(chunk, 1 - timeAxis, 1);
        outputs.push_back(joinAlong(Stream::stepTogether(addressesOf(streams), samples), 1 - timeAxis));
    }
    CHECK_THAT(joinAlong(outputs, timeAxis), IsCloseTo(model.tensor("output_0"), 1e-5));
    CHECK(streams[0].batchObstacle() == "");
}

TEST_CASE("A classifier on the last step or the final state gives its result so far", "[streams]") {
    const Export model(GENERATE("streamed_classifier_torchscript", "streamed_classifier_dynamo"));
    CAPTURE(model.folder);
    Net net = model.load();
    Stream stream = net.openStream();
    std::vector<Tensor> seen;
    std::vector<Tensor> outputs;
    for (const Tensor& chunk : cutAlong(model.tensor("input_0"), 1, 3)) {
        seen.push_back(chunk);
        stream.step({chunk}, outputs);
        const std::vector<Tensor> soFar = run(net, {joinAlong(seen, 1)});
        for (const size_t k : {0, 1}) CHECK_THAT(outputs[k], IsCloseTo(soFar[k], 1e-5));
    }
    CHECK_THAT(outputs[0], IsCloseTo(model.tensor("output_0"), 1e-5));
    CHECK_THAT(outputs[1], IsCloseTo(model.tensor("output_1"), 1e-5));
}

TEST_CASE("PyTorch's exports that look ahead are refused", "[streams]") {
    const std::string exporter = GENERATE("torchscript", "dynamo");
    const auto step = [&](const std::string& name) {
        const Export model(name + "_" + exporter);
        return model.load().openStream().step(model.tensor("input_0"));
    };
    CHECK_REFUSED(step("lstm_tagger"), UnsupportedError, "LSTM '", "backwards");
    CHECK_REFUSED(step("recogniser"), UnsupportedError, "LSTM '", "runs backwards");
}

TEST_CASE("Published stateful models give the same together as one by one", "[streams][shared]") {
    const std::string name = GENERATE("silero_vad", "dtln_stage1", "gtcrn", "me_rppg");
    CAPTURE(name);
    const auto folder = sharedPath("cases/real/" + name);
    if (!folder) return;
    Net net = readNetFromONNX(*folder + "/model.onnx");
    net.setNumThreads(2);
    const auto input = [&](size_t k) {
        return readTensor(*folder + "/test_data_set_0/input_" + std::to_string(k) + ".pb");
    };
    StreamOptions options;
    for (size_t k = 0; k < net.inputs().size(); ++k) {
        if (input(k).shape().empty()) options.inputs[net.inputs()[k].name] = input(k);
    }
    CHECK(findStatePairs(net).size() == net.inputs().size() - 1 - options.inputs.size());

    std::vector<Stream> together;
    std::vector<Stream> alone;
    for (int round = 0; round < 4; ++round) {
        together.push_back(net.openStream(options));
        alone.push_back(net.openStream(options));
        std::vector<Tensor> frames(together.size());
        for (Tensor& frame : frames) frame = randomTensor(input(0).shape(), DataType::Float32, 0, 0.5);
        const std::vector<Tensor> outputs = Stream::stepTogether(addressesOf(together), frames);
        for (size_t k = 0; k < alone.size(); ++k) CHECK_THAT(outputs[k], IsCloseTo(alone[k].step(frames[k]), 1e-5));
    }
    const std::string fixed = "the input '" + net.inputs()[0].name + "' has a fixed shape";
    CHECK(together[0].batchObstacle() == (name == "silero_vad" ? "" : fixed));
}

}  // namespace gyre::test
