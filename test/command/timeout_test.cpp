#include <gyre/tensor_io.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <filesystem>

namespace gyre::test {

TEST_CASE("--timeout stops a model that doesn't end, and leaves no output", "[command]") {
    ModelBuilder body;
    body.input("i", DataType::Int64);
    body.output(body.input("going", DataType::Bool));
    body.output(body.node("Neg", {body.input("value")}));
    ModelBuilder model;
    model.input("trips", DataType::Int64, Shape());
    model.input("state", DataType::Float32, Shape{1});
    model.namedNode("spin", "Loop", {"trips", "", "state"}, {"next"}, {{"body", body}});
    model.output(model.node("Relu", {"next"}));
    model.output("next");

    const ScratchFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    writeTensor(folder / "state.npy", floats({1}, {1}));
    const std::string subcommand =
        GENERATE("run --output-dir out --input trips=trips.npy", "bench --seconds 0 --input trips=trips.npy",
                 "stream --output-dir out --frames trips=frames.npy --state state=next");
    const auto gyre = [&](int64_t trips, const std::string& timeout) {
        writeTensor(folder / "trips.npy", scalar(trips));
        writeTensor(folder / "frames.npy", ints({1, trips}));
        return runCommand("cd '" + folder / "" + "' && '" + buildPath("gyre") + "' " + subcommand +
                          " --input state=state.npy --timeout " + timeout + " net.onnx");
    };

    const CommandResult stopped = gyre(int64_t{1} << 60, "0.05");
    CHECK(stopped.status == 1);
    CHECK(stopped.err == "gyre: the run was stopped at its time limit of 0.05 s\n");
    CHECK_FALSE(std::filesystem::exists(folder / "out"));
    CHECK(gyre(2, "3600").status == 0);
    CHECK(gyre(2, "-1").status == 2);
    CHECK(gyre(2, "nan").status == 2);
}

}  // namespace gyre::test
