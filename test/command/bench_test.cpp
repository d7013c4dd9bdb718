#include "command/command_folder.hpp"

#include <nlohmann/json.hpp>

namespace gyre::test {

TEST_CASE("gyre bench says which inputs it made up when they fail, and takes shapes and constants", "[command]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, -1});
    model.input("rows", DataType::Int64, Shape{1});
    const std::string shape = model.node("Concat", {"rows", model.constant(ints({100}))}, {{"axis", 0}});
    model.output(model.node("Reshape", {"x", shape}));
    const CommandFolder folder;
    writeFile(folder / "net.onnx", model.bytes());

    folder.checkRefuses("bench net.onnx", 1, "made up these inputs, with random values: 'x' float32[1, 64], 'rows'");
    folder.checkRefuses("bench net.onnx --input rows=5", 1, "--shape NAME=");
    const auto report =
        nlohmann::json::parse(folder.print("bench net.onnx --shape x=2x250 --input 5 --shape rows=1 "
                                           "--input x=0 --seconds 0 --json"));
    CHECK(report["random_inputs"].empty());
    CHECK(mentions(folder.print("bench net.onnx --shape 2x250 --input rows=5 --seconds 0"),
                   "input rows: int64[1]\ninput x: float32[2, 250], random\n"));
    CHECK(!mentions(folder.gyre("bench net.onnx --input x=0 --input rows=5").err, "made up"));
}

TEST_CASE("gyre bench times a stream's steps, and gives the real-time factor where it knows the rate", "[command]") {
    const CommandFolder folder;
    folder.writeSums();
    writeTensor(folder / "x.npy", counting({1, 1, 50}));
    writeTensor(folder / "frames.npy", counting({3, 1, 1, 8}));
    const std::tuple<std::string, int, double> kCases[] = {{"--chunk 160", 160, 10},
                                                           {"--stream --shape 1x1x32", 32, 2},
                                                           {"--sequence x.npy --chunk 16", 16, 1},
                                                           {"--frames frames.npy --hop 4", 8, 0.25}};
    for (const auto& [options, length, milliseconds] : kCases) {
        CAPTURE(options);
        const auto report =
            nlohmann::json::parse(folder.print("bench sums.onnx --seconds 0 --json --rate 16000 " + options));
        CHECK(report["inputs"]["x"][2].get<int>() == length);
        CHECK(report["signal_ms"].get<double>() == milliseconds);
        CHECK(report["real_time_factor"].get<double>() == Approx(report["mean_ms"].get<double>() / milliseconds));
    }
    CHECK(mentions(folder.print("bench sums.onnx --seconds 0 --stream"), "give --rate"));
    folder.checkRefuses("bench sums.onnx --stream --layers", 2, "not for streams");
}

TEST_CASE("gyre bench runs every real model with no more than shapes and constants", "[command][shared]") {
    const auto cases = sharedPath("cases/real");
    if (!cases) return;
    const CommandFolder folder;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(*cases)) {
        if (!entry.is_directory()) continue;
        const std::string options = entry.path().filename() == "silero_vad" ? "--shape 1x576 --input sr=16000" : "";
        CHECK(mentions(folder.print("bench '" + entry.path().string() + "/model.onnx' --seconds 0 " + options),
                       "median"));
    }
}

}  // namespace gyre::test
