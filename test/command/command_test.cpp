#include <gyre/tensor_io.hpp>
#include <gyre/threads.hpp>
#include <gyre/version.hpp>

#include "command/command_folder.hpp"
#include "support/wire.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <filesystem>

namespace gyre::test {
namespace {

/// A folder with net.onnx, whose outputs are Relu(x + bias) and the ids, and with inputs for it.
class Workspace {
public:
    Workspace() {
        ModelBuilder model;
        model.input("x", DataType::Float32, Shape{-1, 2});
        model.input("ids", DataType::Int64, Shape{3});
        model.namedNode("shift", "Add", {"x", model.constant(floats({2}, {1, 1}))}, {"sum"});
        model.namedNode("rectify", "Relu", {"sum"}, {"y"});
        model.output("y", DataType::Float32, Shape{-1, 2});
        model.output("ids", DataType::Int64, Shape{3});
        writeFile(folder_ / "net.onnx", model.bytes());
        model.node("Frobnicate", {"x"});
        writeFile(folder_ / "odd.onnx", model.bytes());
        writeTensor(folder_ / "x=1.npy", floats({2, 2}, {-3, 0, 1, 2}).convertedTo(DataType::Float64));
        writeFile(folder_ / "ids.pb", wire::tensor(counting({3}, DataType::Int32)));
    }

    CommandResult gyre(const std::string& arguments, const std::string& before = "") const {
        return runCommand("cd '" + folder_ / "" + "' && " + before + " '" + buildPath("gyre") + "' " + arguments);
    }
    std::string operator/(const std::string& name) const { return folder_ / name; }
    /// Of the folder "out", hidden files included.
    std::string listing() const { return runCommand("LC_ALL=C ls -A '" + folder_ / "out'").out; }

private:
    ScratchFolder folder_;
};

const std::string kInputs = " --input x=x=1.npy --input ids=ids.pb";

}  // namespace

TEST_CASE("gyre run converts the inputs, and writes the outputs in order with their types", "[command]") {
    const std::string options = GENERATE("", "--threads 2 --backend cpu --precision fp16 --no-fallback",
                                         "--save-memory --memory-limit 1MB --disable-pass all");
    const Workspace workspace;
    const CommandResult result = workspace.gyre("run net.onnx" + kInputs + " --output-dir new/out " + options);
    CAPTURE(options, result.err);
    REQUIRE(result.status == 0);
    CHECK(result.err.empty());
    CHECK_THAT(readTensor(workspace / "new/out/output_0.npy"), IsEqualTo(floats({2, 2}, {0, 1, 2, 3})));
    CHECK_THAT(readTensor(workspace / "new/out/output_1.npy"), IsEqualTo(ints({0, 1, 2})));
}

TEST_CASE("Bad input gives status 1, wrong usage 2, and neither any output", "[command]") {
    const auto [arguments, status, phrase] = GENERATE(table<std::string, int, std::string>({
        {"run absent.onnx", 1, "absent.onnx"},
        {"run odd.onnx" + kInputs, 1, "Frobnicate"},
        {"run net.onnx --input x=x=1.npy", 1, "ids"},
        {"run net.onnx --input x=absent.npy", 1, "absent.npy"},
        {"run net.onnx --input image=ids.pb", 1, "image"},
        {"run net.onnx --disable-pass polish" + kInputs, 1, "polish"},
        {"run net.onnx --memory-limit 1" + kInputs, 1, "limit"},
        {"run", 2, "MODEL"},
        {"run net.onnx --input x=", 2, "[NAME=]FILE"},
        {"run net.onnx --input x=ids.pb" + kInputs, 2, "given twice"},
        {"run net.onnx --backend tpu", 2, "tpu"},
        {"run net.onnx --threads -1", 2, "--threads"},
        {"walk net.onnx", 2, "subcommand"},
    }));
    const Workspace workspace;
    const CommandResult result = workspace.gyre(arguments + " --output-dir out");
    CAPTURE(arguments, result.err);
    CHECK(result.status == status);
    CHECK(mentions(result.err, phrase));
    CHECK(result.out.empty());
    CHECK(!std::filesystem::exists(workspace / "out"));
}

TEST_CASE("gyre run writes all of its outputs or none", "[command]") {
    const Workspace workspace;
    SECTION("where a later one can't be created") {
        std::filesystem::create_directories(workspace / "out/output_1.npy");
        CHECK(workspace.gyre("run net.onnx --output-dir out" + kInputs).status == 1);
        CHECK(!std::filesystem::exists(workspace / "out/output_0.npy"));
    }
    SECTION("where room runs out in the middle of one") {
        writeTensor(workspace / "x=1.npy", randomTensor({4096, 2}));
        const CommandResult result = workspace.gyre("run net.onnx --output-dir out" + kInputs, "ulimit -f 4 &&");
        CHECK(result.status == 1);
        CHECK(mentions(result.err, "output_0.npy: cannot write"));
        CHECK(std::filesystem::is_empty(workspace / "out"));
    }
}

TEST_CASE("gyre run removes an earlier run's outputs, and nothing else", "[command]") {
    const Workspace workspace;
    std::filesystem::create_directories(workspace / "out");
    for (const char* name : {"output_1.npy", "output_12.npy", "output_01.npy", "output_final.npy", "notes.txt"}) {
        writeTensor(workspace / "out/" + name, floats({1, 2}, {7, 8}));
    }
    const std::string before = workspace.listing();

    const CommandResult refused =
        workspace.gyre("run net.onnx --output-dir out --input x=out/output_12.npy --input ids=ids.pb");
    CHECK(refused.status == 1);
    CHECK(mentions(refused.err, "output_12.npy is the input 'x'"));
    CHECK(workspace.listing() == before);

    CHECK(workspace.gyre("run net.onnx --output-dir out" + kInputs).status == 0);
    CHECK(workspace.listing() == "notes.txt\noutput_0.npy\noutput_01.npy\noutput_1.npy\noutput_final.npy\n");
    CHECK_THAT(readTensor(workspace / "out/output_1.npy"), IsEqualTo(ints({0, 1, 2})));
}

#ifdef __linux__
TEST_CASE("A signal while gyre run writes leaves the earlier outputs, and nothing new", "[command]") {
    const int signal = GENERATE(SIGINT, SIGTERM);
    const Workspace workspace;
    REQUIRE(workspace.gyre("run net.onnx --output-dir out" + kInputs).status == 0);
    const std::string before = readFile(workspace / "out/output_0.npy");
    writeTensor(workspace / "x=1.npy", floats({1, 2}, {7, 8}));

    // The kernel sends the signal as soon as the program creates anything in the folder.
    const std::vector<std::string> words{buildPath("gyre"),
                                         "run",
                                         workspace / "net.onnx",
                                         "--output-dir",
                                         workspace / "out",
                                         "--input",
                                         "x=" + workspace / "x=1.npy",
                                         "--input",
                                         "ids=" + workspace / "ids.pb"};
    std::vector<char*> arguments;
    for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    const int watch = open((workspace / "out").c_str(), O_RDONLY | O_CLOEXEC);
    REQUIRE(fcntl(watch, F_SETSIG, signal) == 0);
    if (fcntl(watch, F_NOTIFY, DN_CREATE) != 0) {
        close(watch);
        WARN("this kernel can't signal a change in a folder");
        return;
    }
    const pid_t child = fork();
    if (child == 0) {
        std::signal(signal, SIG_DFL);
        fcntl(watch, F_SETOWN, getpid());
        execv(arguments[0], arguments.data());
        _exit(127);
    }
    int status = 0;
    waitpid(child, &status, 0);
    close(watch);
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == signal));
    CHECK(workspace.listing() == "output_0.npy\noutput_1.npy\n");
    CHECK(readFile(workspace / "out/output_0.npy") == before);
}
#endif

TEST_CASE("gyre gives its version, and allows as many threads as the library", "[command]") {
    const Workspace workspace;
    const CommandResult version = workspace.gyre("--version");
    CHECK(version.status == 0);
    CHECK(version.out == "gyre " + std::to_string(GYRE_VERSION_MAJOR) + "." + std::to_string(GYRE_VERSION_MINOR) + "." +
                             std::to_string(GYRE_VERSION_PATCH) + "\n");
    const std::string run = "run net.onnx --output-dir out" + kInputs + " --threads ";
    CHECK(workspace.gyre(run + std::to_string(kMaxThreads)).status == 0);
    CHECK(workspace.gyre(run + std::to_string(kMaxThreads + 1)).status == 2);
}

// Sanitizers and emulators reserve far more addresses than this for themselves.
#ifndef GYRE_RESERVES_ADDRESSES
TEST_CASE("gyre multiplies float64 within 200 MB of addresses", "[command]") {
    const Workspace workspace;
    ModelBuilder model;
    model.output(model.node("MatMul", {model.input("x", DataType::Float64), "x"}));
    writeFile(workspace / "square.onnx", model.bytes());
    writeTensor(workspace / "x.npy", randomTensor({300, 300}, DataType::Float64));
    const std::string limit = "ulimit -v 200000 && timeout 60";
    CHECK(workspace.gyre("run square.onnx --input x.npy --output x.npz --threads 2", limit).status == 0);
    CHECK(workspace.gyre("--help", limit).status == 0);
    CHECK(workspace.gyre("run square.onnx --input x=x.npy --output-dir out --threads 2", limit).status == 0);
}
#endif

TEST_CASE("gyre bench makes up the inputs that aren't given, and reports each layer", "[command]") {
    const Workspace workspace;
    const CommandResult result = workspace.gyre("bench net.onnx --seconds 0.01 --json --layers --disable-pass all");
    CAPTURE(result.err);
    REQUIRE(result.status == 0);
    const auto report = nlohmann::json::parse(result.out);
    CHECK(report["median_ms"].get<double>() > 0);
    CHECK(report["inputs"].dump() == R"({"ids":[3],"x":[1,2]})");
    const auto& first = report["layers"].at(0);
    CHECK(first["name"].get<std::string>() == "shift");
    CHECK(first["device"].get<std::string>() == "cpu");

    const std::string text = workspace.gyre("bench net.onnx --seconds 0 --layers --copy-inputs" + kInputs).out;
    for (const char* phrase : {"input x: float64[2, 2]", "GFLOP/s", "shift", "median"}) CHECK(mentions(text, phrase));
    CHECK(workspace.gyre("bench net.onnx --seconds nan").status == 2);
}

TEST_CASE("gyre info describes a model even if it can't run", "[command]") {
    const Workspace workspace;
    const CommandResult result = workspace.gyre("info odd.onnx --json");
    REQUIRE(result.status == 0);
    const auto report = nlohmann::json::parse(result.out);
    CHECK(report["inputs"][0]["shape"].dump() == "[-1,2]");
    CHECK(report["outputs"][1]["type"].get<std::string>() == "int64");
    CHECK(report["operators"].dump() == R"({"Add":1,"Frobnicate":1,"Relu":1})");
    CHECK(report["parameters"].get<int>() == 2);
    CHECK(report["unsupported"].size() == 1);

    const std::string text = workspace.gyre("info odd.onnx").out;
    CHECK(mentions(text, "float32[?, 2]"));
    CHECK(mentions(text, "the operator Frobnicate"));
    CHECK(workspace.gyre("info ids.pb").status == 1);
}

}  // namespace gyre::test
