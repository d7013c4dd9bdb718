#include "command/command_folder.hpp"

#include <nlohmann/json.hpp>

namespace gyre::test {
namespace {

/// The report of a check that must find a difference.
nlohmann::json differenceOf(const CommandFolder& folder, const std::string& arguments) {
    const CommandResult result = folder.gyre("check " + arguments + " --json");
    CAPTURE(arguments, result.out, result.err);
    REQUIRE(result.status == 1);
    REQUIRE(mentions(result.err, "from"));
    return nlohmann::json::parse(result.out);
}

std::string firstOf(const nlohmann::json& report) {
    const nlohmann::json& first = report.at("first_difference");
    return first.is_null() ? "none" : first["name"].get<std::string>() + " of " + first["node"].get<std::string>();
}

}  // namespace

TEST_CASE("gyre check names the first tensor that a smaller precision changes", "[command]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{1, 128});
    model.namedNode("rectify", "Relu", {"x"}, {"positive"});
    model.namedNode("dense", "MatMul", {"positive", model.constant(randomTensor({128, 128}))}, {"product"});
    model.namedNode("negate", "Neg", {"product"}, {"y"});
    model.output("y");
    model.output("positive");
    const CommandFolder folder;
    writeFile(folder / "net.onnx", model.bytes());

    CHECK(mentions(folder.print("check net.onnx"), "random input x: float32[1, 128]\nagrees   y: float32[1, 128]"));
    CHECK(mentions(folder.print("check net.onnx --precision fp16"), "agrees   y"));
    const auto report = differenceOf(folder, "net.onnx --precision int8 --atol 1e-4 --rtol 0");
    CHECK(firstOf(report) == "product of dense");
    CHECK(report["outputs"][0]["relative_error"].get<double>() == Approx(0.005).margin(0.004));
    CHECK(report["outputs"][1]["agrees"].get<bool>());

    // Against expected outputs, a plain run stands in for the inner tensors.
    writeTensor(folder / "x.npy", randomTensor({1, 128}));
    folder.print("run net.onnx --input x.npy --output right.npz");
    CHECK(firstOf(differenceOf(folder,
                               "net.onnx --input x.npy --expect right.npz --precision int8 --atol 1e-4 --rtol 0")) ==
          "product of dense");
}

TEST_CASE("gyre check finds a difference that shows only while layers are fused", "[command]") {
    // Fused, the two shifts are added first, and cancel. One after the other, they round the value away.
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{1, 1, 2, 2});
    const std::string filtered =
        model.node("Conv", {model.node("Abs", {"x"}), model.constant(floats({1, 1, 1, 1}, {1}))});
    const std::string raised = model.node("Add", {filtered, model.constant(floats({1}, {1e9}))});
    model.namedNode("lower", "Add", {raised, model.constant(floats({1}, {-1e9}))}, {"lowered"});
    model.output(model.node("Transpose", {model.node("Neg", {"lowered"})}));
    const CommandFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    CHECK(firstOf(differenceOf(folder, "net.onnx --input 0.5")) == "lowered of lower");
    CHECK(mentions(folder.print("check net.onnx --input 0.5 --disable-pass scales fusion"), "agrees"));
}

TEST_CASE("gyre check gives the error against expected values, wherever they are kept", "[command]") {
    const CommandFolder folder;
    folder.writeEcho({-1});
    writeTensor(folder / "right.npy", floats({3}, {3, 4, NAN}).convertedTo(DataType::Float64));
    std::filesystem::create_directory(folder / "set");
    std::filesystem::copy_file(folder / "right.npy", folder / "set/output_0.npy");
    for (const char* place : {"right.npy", "y=right.npy", "set"}) {
        CHECK(mentions(folder.print("check echo.onnx --input 3,4.001,nan --expect " + std::string(place)), "1 NaN"));
    }
    const auto output = differenceOf(folder, "echo.onnx --input 3,4.5,nan --expect right.npy")["outputs"][0];
    CHECK(output["max_error"].get<double>() == 0.5);
    CHECK(output["relative_error"].get<double>() == Approx(0.1));
    CHECK(output["worst"].dump() == R"({"expected":4.0,"index":[1],"value":4.5})");

    const std::pair<std::string, std::string> kDifferences[] = {{"3,4,5", "1 of 3 values"},
                                                                {"nan,inf,nan", "2 of 3 values"},
                                                                {"3,4", "expected the shape [3]"},
                                                                {"3,5,nan", "no pass, precision or back end"}};
    for (const auto& [input, phrase] : kDifferences) {
        const CommandResult result = folder.gyre("check echo.onnx --expect right.npy --input " + input);
        CAPTURE(input, result.out);
        CHECK(result.status == 1);
        CHECK(result.err == "gyre: 'y' differs from the expected values\n");
        CHECK(mentions(result.out, phrase));
    }
    folder.checkRefuses("check echo.onnx --input 1 --expect z=right.npy", 1, "no tensor or node 'z'");
    folder.checkRefuses("check echo.onnx --input 1 --expect .", 1, "has no output_N.npy");
    folder.checkRefuses("check echo.onnx --expect right.npy", 1, "'x'");

    folder.writeEcho({}, DataType::Int64);
    writeTensor(folder / "id.npy", scalar(int64_t{1} << 60));
    CHECK(folder.gyre("check echo.onnx --expect id.npy --input 1152921504606846976").status == 0);
    CHECK(folder.gyre("check echo.onnx --expect id.npy --input 1152921504606846977").status == 1);
}

TEST_CASE("gyre check compares expected inner tensors too, and names the earliest that differs", "[command]") {
    ModelBuilder model;
    model.namedNode("first", "Neg", {model.input("x", DataType::Float32, Shape{1})}, {"z"});
    model.namedNode("second", "Exp", {"z"}, {"a"});
    model.namedNode("third", "Neg", {"a"}, {"y"});
    model.output("y");
    const CommandFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    writeTensor(folder / "zero.npy", floats({1}, {0}));
    const std::string check = "net.onnx --expect y=zero.npy a=zero.npy z=zero.npy --input ";
    CHECK(firstOf(differenceOf(folder, check + "0")) == "a of second");
    CHECK(firstOf(differenceOf(folder, check + "1")) == "z of first");
}

TEST_CASE("gyre check compares chunks with the whole sequence", "[command][streams]") {
    const CommandFolder folder;
    folder.writeSums();
    writeTensor(folder / "x.npy", counting({1, 1, 10}));
    for (const char* input : {"--sequence x.npy", "--input x.npy", "--shape 1x1x10"}) {
        CHECK(
            mentions(folder.print("check sums.onnx --chunk 3 " + std::string(input)), "agrees   y: float32[1, 1, 10]"));
    }
    // One chunk couldn't differ from the whole.
    CHECK(mentions(folder.print("check sums.onnx --chunk 100"), "agrees   y: float32[1, 1, 800]"));
    folder.checkRefuses("check sums.onnx --sequence x.npy --chunk 10", 1, "a single chunk");

    // Dynamic quantisation takes its range from each chunk.
    ModelBuilder model;
    model.namedNode("rectify", "Relu", {model.input("x", DataType::Float32, Shape{-1, 4})}, {"positive"});
    const Names quantized = model.nodeWithOutputs(3, "DynamicQuantizeLinear", {"positive"});
    const std::string weights = model.constant(randomTensor({4, 4}, DataType::Int8, 1, 50));
    const std::string sums = model.node("MatMulInteger", {quantized[0], weights, quantized[2]});
    const std::string scale = model.node("Mul", {quantized[1], model.constant(scalar(0.5F))});
    model.namedNode("rescale", "Mul", {model.node("Cast", {sums}, {{"to", 1}}), scale}, {"product"});
    model.output(model.node("CumSum", {"product", model.constant(scalar(int64_t{0}))}));
    writeFile(folder / "net.onnx", model.bytes());
    CHECK(firstOf(differenceOf(folder, "net.onnx --shape 32x4 --chunk 1 --rtol 0")) == "product of rescale");
}

TEST_CASE("gyre check starts a paired state at zero, both whole and in chunks", "[command][streams]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, 1, 2});
    model.input("h", DataType::Float32, Shape{1, -1, 3});
    const std::string weights = model.constant(randomTensor({1, 3, 2}));
    model.namedNode("cell", "RNN", {"x", weights, model.constant(randomTensor({1, 3, 3})), "", "", "h"}, {"y", "last"},
                    {{"hidden_size", 3}});
    model.output("y");
    model.output("last");
    const CommandFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    const std::string report = folder.print("check net.onnx --shape 9x1x2 --chunk 2");
    CHECK(mentions(report, "agrees   y: float32[9, 1, 1, 3]"));
    CHECK(!mentions(report, "last"));
    // bench, too, takes the state's free size for the batch.
    CHECK(mentions(folder.print("bench net.onnx --shape 1x1x2 --seconds 0"), "input h: float32[1, 1, 3]"));
}

}  // namespace gyre::test
