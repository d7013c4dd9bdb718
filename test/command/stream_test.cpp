#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <unistd.h>

namespace gyre::test {
namespace {

/// A folder with two models and inputs for them. The outputs of net.onnx are next = total + x * gain and the sum of
/// that. sums.onnx sums each position with its neighbours, and also gives the last of those sums, and all of them as a
/// vector.
class StreamFolder {
public:
    StreamFolder() {
        ModelBuilder model;
        model.input("x", DataType::Float32, Shape{2});
        model.input("total", DataType::Float32, Shape{2});
        model.input("gain", DataType::Float32, Shape{});
        model.namedNode("", "Add", {"total", model.node("Mul", {"x", "gain"})}, {"next"});
        model.output("next");
        model.output(model.node("ReduceSum", {"next"}));
        writeFile(folder_ / "net.onnx", model.bytes());
        ModelBuilder sums;
        sums.input("x", DataType::Float32, Shape{-1, 1, -1});
        const std::string window =
            sums.node("Conv", {"x", sums.constant(floats({1, 1, 3}, {1, 1, 1}))}, {{"pads", Ints{1, 1}}});
        sums.output(window);
        sums.output(sums.node("Gather", {window, sums.constant(scalar(int64_t{-1}))}, {{"axis", 2}}));
        sums.output(sums.node("Reshape", {window, sums.constant(ints({-1}))}));
        writeFile(folder_ / "sums.onnx", sums.bytes());
        writeTensor(folder_ / "rows.npy", counting({2, 1, 5}));
        writeTensor(folder_ / "steps.npy", counting({2, 1, 1, 3}));
        writeTensor(folder_ / "x.npy", counting({3, 2}, DataType::Float64));
        writeTensor(folder_ / "none.npy", counting({0, 2}));
        writeTensor(folder_ / "two.npy", scalar(2.f));
        writeTensor(folder_ / "gains.npy", floats({3}, {1, 0, 2}));
        writeTensor(folder_ / "start.npy", floats({2}, {100, 200}));
    }

    CommandResult gyre(const std::string& arguments) const {
        return runCommand("cd '" + folder_ / "" + "' && '" + buildPath("gyre") + "' " + arguments);
    }
    CommandResult stream(const std::string& options) const {
        return gyre("stream net.onnx --output-dir out " + options);
    }
    std::string output(int number) const { return folder_ / ("out/output_" + std::to_string(number) + ".npy"); }
    bool wrote(int number) const { return access(output(number).c_str(), F_OK) == 0; }

private:
    ScratchFolder folder_;
};

}  // namespace

TEST_CASE("gyre stream stacks each output that is not state, under its number", "[command][streams]") {
    const std::pair<std::string, std::vector<float>> kCases[] = {
        {"--frames x=x.npy --input gain=two.npy", {2, 12, 30}},
        {"--frames gain=gains.npy --frames x=x.npy", {1, 1, 19}},
        {"--frames x=x.npy --input gain=two.npy --input total=start.npy --state total=next", {302, 312, 330}},
    };
    for (const auto& [options, sums] : kCases) {
        const StreamFolder folder;
        const CommandResult result = folder.stream(options);
        REQUIRE(result.err.empty());
        CHECK(result.status == 0);
        CHECK_THAT(readTensor(folder.output(1)), IsEqualTo(floats({3, 1}, sums)));
        CHECK(!folder.wrote(0));
    }
}

TEST_CASE("gyre stream explains what it refuses, and writes nothing", "[command][streams]") {
    struct Refusal {
        std::string options;
        int status;
        std::string phrase;
    };
    const Refusal kRefusals[] = {
        {"--frames x=x.npy", 1, "--state"},
        {"--frames x=x.npy --frames gain=start.npy", 1, "'gain' has 2 frames, but 'x' has 3"},
        {"--frames x=none.npy --input gain=two.npy", 1, "one or more"},
        {"--frames x=two.npy", 1, "one or more"},
        {"--frames x=gains.npy --input gain=two.npy", 1, "expected float32[2]"},
        {"--frames x=x.npy --carry lstm", 1, "no recurrent layer 'lstm'"},
        {"--frames x=x.npy --state total", 2, "IN=OUT"},
        {"--input gain=two.npy", 2, "--frames"},
    };
    const StreamFolder folder;
    for (const Refusal& refusal : kRefusals) {
        const CommandResult result = folder.stream(refusal.options);
        CAPTURE(refusal.options, result.err);
        CHECK(result.status == refusal.status);
        CHECK(result.err.find(refusal.phrase) != std::string::npos);
        CHECK(!folder.wrote(1));
    }
}

TEST_CASE("gyre stream cuts a sequence into chunks, and writes what gyre run would", "[command][streams]") {
    const std::string options = GENERATE("--chunk 1", "--chunk 2 --axis 2", "--chunk 9 --axis x=-1");
    const StreamFolder folder;
    const CommandResult result = folder.gyre("stream sums.onnx --output-dir out --sequence x=rows.npy " + options);
    REQUIRE(result.err == "");
    const std::vector<float> sums = {1, 3, 6, 9, 7, 11, 18, 21, 24, 17};
    CHECK_THAT(readTensor(folder.output(0)), IsEqualTo(floats({2, 1, 5}, sums)));
    CHECK_THAT(readTensor(folder.output(1)), IsEqualTo(floats({2, 1}, {7, 17})));
    CHECK_THAT(readTensor(folder.output(2)), IsEqualTo(floats({10}, sums)));
}

TEST_CASE("gyre stream explains what it refuses of a sequence", "[command][streams]") {
    const std::tuple<std::string, int, std::string> kRefusals[] = {
        {"--frames x=steps.npy", 1, "use --sequence"},
        {"--sequence x=x.npy --chunk 2", 1, "rank 3"},
        {"--sequence x=rows.npy --chunk 2 --axis 5", 1, "time axis of 'x'"},
        {"--sequence x=rows.npy", 2, "--chunk"},
        {"--sequence x=rows.npy --chunk 0", 2, "--chunk"},
        {"--sequence x=rows.npy --chunk 2 --axis last", 2, "--axis"},
        {"--sequence x=rows.npy --chunk 2 --frames x=steps.npy", 2, "--frames"},
    };
    for (const auto& [options, status, phrase] : kRefusals) {
        const StreamFolder folder;
        const CommandResult result = folder.gyre("stream sums.onnx --output-dir out " + options);
        CAPTURE(result.err);
        CHECK(result.status == status);
        CHECK(result.err.find(phrase) != std::string::npos);
        CHECK(!folder.wrote(0));
    }
}

TEST_CASE("gyre info says what a stream would do", "[command][streams]") {
    const StreamFolder folder;
    const auto says = [&](const std::string& arguments, const std::string& phrase) {
        return folder.gyre("info " + arguments).out.find(phrase) != std::string::npos;
    };
    CHECK(says("net.onnx", "state     total <- next, as the output is computed from it"));
    CHECK(says("net.onnx", "constant  gain"));
    CHECK(says("net.onnx", "the input 'gain' has no value"));
    CHECK(says("net.onnx --json", R"("output": "next")"));
    CHECK(says("sums.onnx", "frame     x, with time on axis 2"));
    CHECK(says("sums.onnx", "a delay of 1"));
    CHECK(says("sums.onnx --json", R"("equals_whole": true)"));
}

}  // namespace gyre::test
