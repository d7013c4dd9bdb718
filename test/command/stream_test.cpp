#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <unistd.h>

namespace gyre::test {
namespace {

/// A folder with net.onnx, whose outputs are next = total + x * gain and the sum of that, and with inputs for it.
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

TEST_CASE("gyre info lists the state pairs", "[command][streams]") {
    const StreamFolder folder;
    CHECK(folder.gyre("info net.onnx").out.find("state pairs\n  total <- next\noperators") != std::string::npos);
    CHECK(folder.gyre("info net.onnx --json").out.find(R"("output": "next")") != std::string::npos);
}

}  // namespace gyre::test
