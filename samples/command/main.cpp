// The gyre command. Only this file sees CLI11, which is slow to compile.

#include <gyre/threads.hpp>
#include <gyre/version.hpp>

#include "options.hpp"

#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>

namespace gyre::command {
namespace {

enum ExitStatus { Success = 0, BadInput = 1, WrongUsage = 2 };

void addModelOptions(CLI::App& command, ModelOptions& model) {
    command.add_option("MODEL", model.path, "An ONNX file")->required();
    CLI::App& group = *command.add_option_group("Engine");
    group.add_option("--threads", model.threads, "By default, one for each usable core")
        ->check(CLI::Range(0, kMaxThreads));
    group.add_option("--backend", model.backend, "Where to run")->check(CLI::IsMember({"cpu", "cuda"}));
    group.add_option("--gpu", model.gpu, "With cuda: which GPU, by its number")->check(CLI::NonNegativeNumber);
    group.add_option("--precision", model.precision, "fp16 and int8 store weights smaller where that is faster")
        ->check(CLI::IsMember({"fp32", "fp16", "int8"}));
    group.add_flag("--no-fallback", model.noFallback, "With cuda: refuse to leave a layer on the CPU");
    group.add_flag("--save-memory", model.saveMemory, "Hold no weight in a form larger than the model's");
    group
        .add_option("--memory-limit", model.memoryLimit,
                    "For one run's tensors and packed weights, as in 512MB or 2GiB")
        ->transform(CLI::AsSizeValue(true).description(""))
        ->type_name("SIZE");
    const auto setTimeout = [&model](double seconds) {
        if (!(seconds >= 0)) throw CLI::ValidationError("--timeout", "expected 0 or more seconds");
        model.timeout = seconds;
    };
    group.add_option_function<double>("--timeout", setTimeout, "Give up after this long; in bench, for each call")
        ->type_name("SECONDS");
    group.add_option("--disable-pass", model.disabledPasses, "Switch off an optimising pass, or 'all'")
        ->type_name("NAME");
}

CLI::Option* addNamedFiles(CLI::App& command, const std::string& flag, std::vector<NamedFile>& files,
                           const std::string& help, const std::string& form = "NAME=FILE") {
    const auto parse = [flag, form, &files](const std::vector<std::string>& words) {
        for (const std::string& word : words) {
            const size_t sign = word.find('=');
            if (sign == 0 || sign == std::string::npos || sign + 1 == word.size()) {
                throw CLI::ValidationError(flag, "found '" + word + "', expected " + form);
            }
            const std::string name = word.substr(0, sign);
            for (const NamedFile& earlier : files) {
                if (earlier.name == name) throw CLI::ValidationError(flag, "'" + name + "' is given twice");
            }
            files.push_back({name, word.substr(sign + 1)});
        }
    };
    return command.add_option_function<std::vector<std::string>>(flag, parse, help)->type_name(form);
}

void addStreamingOptions(CLI::App& command, StreamingOptions& options) {
    CLI::App& source = *command.add_option_group("Frames or sequences");
    source.require_option(1);
    addNamedFiles(source, "--frames", options.frames, "An input's frames, along the file's first axis");
    CLI::Option* sequence =
        addNamedFiles(source, "--sequence", options.sequences, "A whole input, to be cut along time");
    CLI::Option* chunk = command.add_option("--chunk", options.chunk, "With --sequence: the positions for each step");
    sequence->needs(chunk->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 48).description(""))
                        ->type_name("N")
                        ->needs(sequence));
    const auto setAxes = [&options](const std::vector<std::string>& words) {
        for (const std::string& word : words) {
            const size_t sign = word.rfind('=');
            const std::string name = sign == std::string::npos ? "" : word.substr(0, sign);
            if (!CLI::detail::lexical_cast(word.substr(sign + 1), options.timeAxes[name])) {
                throw CLI::ValidationError("--axis", "found '" + word + "', expected a number or NAME=number");
            }
        }
    };
    command
        .add_option_function<std::vector<std::string>>("--axis", setAxes, "The axis of time, where several could be")
        ->type_name("[NAME=]N");
    command.add_flag("--independent", options.independentFrames,
                     "Carry nothing but the pairs and the layers that --carry names");
    addNamedFiles(command, "--input", options.inputs, "A constant input, or the first value of a state");
    addNamedFiles(command, "--state", options.pairs, "A state's input and output; by default, found in the graph",
                  "IN=OUT");
    command.add_option("--carry", options.carriedLayers, "A recurrent node that carries its own state")
        ->type_name("NODE");
    command.add_option("--output-dir", options.outputFolder, "Gets each output that is not state, by its number")
        ->type_name("DIR")
        ->required();
}

int execute(int argc, char** argv) {
    CLI::App app("Runs, streams, times and describes ONNX models.", "gyre");
    app.set_version_flag("--version", "gyre " GYRE_VERSION);
    app.require_subcommand(1);
    ModelOptions model;
    const auto addCommand = [&](const std::string& name, const std::string& help) -> CLI::App& {
        CLI::App& command = *app.add_subcommand(name, help);
        addModelOptions(command, model);
        return command;
    };

    RunOptions runOptions;
    CLI::App& runCommand = addCommand("run", "Run a model once, and write its outputs");
    addNamedFiles(runCommand, "--input", runOptions.inputs, "An input, from a .npy or .pb file");
    runCommand
        .add_option("--output-dir", runOptions.outputFolder, "Gets output_0.npy, output_1.npy ... in graph order")
        ->type_name("DIR")
        ->required();

    BenchOptions benchOptions;
    CLI::App& benchCommand = addCommand("bench", "Time whole calls, from host memory to host memory");
    addNamedFiles(benchCommand, "--input", benchOptions.inputs, "An input, from a .npy or .pb file; others are random");
    const auto setSeconds = [&](double seconds) {
        if (!(seconds >= 0 && seconds <= 86400)) throw CLI::ValidationError("--seconds", "expected 0 to 86400");
        benchOptions.seconds = seconds;
    };
    benchCommand.add_option_function<double>("--seconds", setSeconds, "How long to measure (default 2)");
    benchCommand.add_flag("--json", benchOptions.json, "Print one JSON object");
    benchCommand.add_flag("--layers", benchOptions.layers, "Add each layer's time, kernel and device");
    benchCommand.add_flag("--copy-inputs", benchOptions.copyInputs, "Copy the inputs by setInput, and don't lend them");

    StreamingOptions streamingOptions;
    CLI::App& streamCommand = addCommand("stream", "Feed a model frame after frame, carrying its state");
    addStreamingOptions(streamCommand, streamingOptions);

    InfoOptions infoOptions;
    CLI::App& infoCommand = addCommand("info", "List a model's inputs, outputs and operators, and what is unsupported");
    infoCommand.add_flag("--json", infoOptions.json, "Print one JSON object");

    try {
        app.parse(argc, argv);
        if (model.backend == "cuda" && model.precision == "int8") {
            throw CLI::ValidationError("--precision", "int8 is for the CPU; cuda takes fp32 or fp16");
        }
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? Success : WrongUsage;
    }
    if (runCommand) run(model, runOptions);
    if (benchCommand) bench(model, benchOptions);
    if (streamCommand) stream(model, streamingOptions);
    if (infoCommand) info(model, infoOptions);
    if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write to the standard output");
    return Success;
}

}  // namespace
}  // namespace gyre::command

int main(int argc, char** argv) {
    // A limit on the size of files then gives an error, and the unfinished file is removed.
    std::signal(SIGXFSZ, SIG_IGN);
    try {
        return gyre::command::execute(argc, argv);
    } catch (const std::bad_alloc&) {
        std::fputs("gyre: out of memory\n", stderr);
    } catch (const std::exception& error) {
        std::fprintf(stderr, "gyre: %s\n", error.what());
    }
    return gyre::command::BadInput;
}
