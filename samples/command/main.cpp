// The gyre command. Only this file sees CLI11, which is slow to compile.

#include <gyre/threads.hpp>
#include <gyre/version.hpp>

#include "arguments.hpp"

#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>

namespace gyre::command {
namespace {

enum ExitStatus { Success = 0, BadInput = 1, WrongUsage = 2 };

using Words = std::vector<std::string>;

/// Calls `parse`, whose std::invalid_argument is wrong usage of the option `flag`.
void parseFor(const std::string& flag, const std::function<void()>& parse) {
    try {
        parse();
    } catch (const std::invalid_argument& error) {
        throw CLI::ValidationError(flag, error.what());
    }
}

/// An option that takes one word, or with Words any number of them.
template <typename Value = std::string>
CLI::Option* addParsed(CLI::App& command, const std::string& flag, const std::string& form, const std::string& help,
                       const std::function<void(const std::type_identity_t<Value>&)>& parse) {
    const auto callback = [=](const Value& value) { parseFor(flag, [&] { parse(value); }); };
    return command.add_option_function<Value>(flag, callback, help)->type_name(form);
}

CLI::Option* addArguments(CLI::App& command, const std::string& flag, std::vector<Argument>& arguments,
                          const std::string& help, const std::string& form = "[NAME=]FILE") {
    return addParsed<Words>(command, flag, form, help,
                            [form, &arguments](const Words& words) { arguments = parseArguments(words, form); });
}

CLI::Option* addCount(CLI::App& command, const std::string& flag, std::int64_t& count, const std::string& help) {
    const CLI::Range range(std::int64_t{1}, std::int64_t{1} << 48);
    return command.add_option(flag, count, help)->check(range.description(""))->type_name("N");
}

void require(bool holds, const std::string& expected) {
    if (!holds) throw std::invalid_argument("expected " + expected);
}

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

void addPictureOptions(CLI::App& command, PictureOptions& picture) {
    CLI::App& group = *command.add_option_group("Pictures and video", "A pixel becomes (pixel * scale - mean) / std");
    addParsed(group, "--size", "WIDTHxHEIGHT", "Resize to this, where the model leaves the size free",
              [&picture](const std::string& word) { parsePictureSize(word, picture); });
    group.add_flag("--crop", picture.crop, "Keep the proportions, and take the middle");
    group.add_flag("--rgb", picture.rgb, "Order the channels RGB, and not BGR");
    addParsed(group, "--scale", "X", "Multiplies the pixels, which are 0 to 255, as in 1/255",
              [&picture](const std::string& word) { picture.scale = parseReal(word); });
    addParsed(group, "--mean", "X[,X,X]", "Is then subtracted",
              [&picture](const std::string& word) { picture.mean = parsePerChannel(word); });
    addParsed(group, "--std", "X[,X,X]", "Then divides", [&picture](const std::string& word) {
        picture.deviation = parsePerChannel(word);
        require(std::ranges::min(picture.deviation) > 0, "numbers above 0");
    });
}

void addInputOptions(CLI::App& command, InputOptions& input) {
    addArguments(command, "--input", input.values,
                 "A .npy, .npz or .pb file, a picture, a sound, - for the standard input, or numbers");
    addParsed<Words>(command, "--shape", "[NAME=]1x576", "An input's shape, where the model leaves sizes free",
                     [&input](const Words& words) {
                         for (const auto& [name, sizes] : parseArguments(words, "[NAME=]1x576")) {
                             require(input.shapes.emplace(name, parseShape(sizes)).second, "NAME= before each shape");
                         }
                     });
    addParsed(command, "--rate", "HZ", "The model's samples a second, to which sound is converted",
              [&input](const std::string& word) {
                  input.rate = parseReal(word);
                  require(input.rate > 0 && input.rate <= 1e6, "a rate above 0, up to 1000000");
              });
    addPictureOptions(command, input.picture);
}

/// The options of a stream on a sequence. Gives the group that holds --sequence.
CLI::App& addSequenceOptions(CLI::App& command, StreamingOptions& options) {
    CLI::App& source = *command.add_option_group("What to stream");
    addArguments(source, "--sequence", options.sequences, "A whole input, a sound or a video, to be cut along time")
        ->needs(addCount(command, "--chunk", options.chunk, "The positions of a sequence for each step"));
    addParsed<Words>(command, "--axis", "[NAME=]N", "The axis of time, where several could be",
                     [&options](const Words& words) {
                         for (const std::string& word : words) {
                             const size_t sign = word.rfind('=');
                             const std::optional<int> axis = toNumber<int>(word.substr(sign + 1));
                             require(axis.has_value(), "a number or NAME=number, found '" + word + "'");
                             options.timeAxes[sign == std::string::npos ? "" : word.substr(0, sign)] = *axis;
                         }
                     });
    command.add_flag("--independent", options.independentFrames,
                     "Carry nothing but the pairs and the layers that --carry names");
    addArguments(command, "--state", options.pairs, "A state's input and output; by default, found in the graph",
                 "IN=OUT");
    command.add_option("--carry", options.carriedLayers, "A recurrent node that carries its own state")
        ->type_name("NODE");
    return source;
}

/// The same, for a stream that may instead take frames.
CLI::App& addStreamingOptions(CLI::App& command, StreamingOptions& options) {
    CLI::App& source = addSequenceOptions(command, options);
    CLI::Option* chunk = command.get_option("--chunk");
    addArguments(source, "--frames", options.frames, "Frames along a file's first axis, or of a video or a sound")
        ->excludes(chunk);
    addCount(command, "--hop", options.hop, "The samples from one frame of sound to the next")->excludes(chunk);
    return source;
}

void addOutputOptions(CLI::App& command, OutputOptions& output) {
    CLI::App& group = *command.add_option_group("Outputs", "Without a place to write them, each gets a summary");
    CLI::Option* folder = addParsed(group, "--output-dir", "DIR", "Gets output_0.npy, output_1.npy ... in graph order",
                                    [&output](const std::string& path) {
                                        require(!path.empty(), "a folder's name");
                                        output.folder = path;
                                    });
    addParsed(group, "--output", "FILE.npz", "Gets the outputs by name", [&output](const std::string& path) {
        require(CLI::detail::to_lower(path).ends_with(".npz"), "a name that ends in .npz; --output-dir writes .npy");
        output.archive = path;
    })->excludes(folder);
    CLI::Option* top = group.add_option("--top", output.top, "List the K highest scores")
                           ->check(CLI::Range(1, INT_MAX).description(""))
                           ->type_name("K");
    group.add_option("--labels", output.labels, "Names the classes, one on each line")->type_name("FILE")->needs(top);
}

void addBenchOptions(CLI::App& command, BenchOptions& bench) {
    addParsed(command, "--seconds", "S", "How long to measure (default 2)", [&bench](const std::string& word) {
        bench.seconds = parseReal(word);
        require(bench.seconds >= 0 && bench.seconds <= 86400, "0 to 86400");
    });
    command.add_flag("--layers", bench.layers, "Add each layer's time, kernel and device");
    command.add_flag("--copy-inputs", bench.copyInputs, "Copy the inputs by setInput, and don't lend them");
    command.add_flag("--stream", bench.stream, "Time a stream's steps; any other option of streams implies it");
}

void addCheckOptions(CLI::App& command, CheckOptions& check) {
    addArguments(command, "--expect", check.expected, "The right values: a .npy, .npz or .pb file, or a folder")
        ->excludes("--chunk");
    const auto addTolerance = [&](const char* flag, std::optional<double>& tolerance, const char* help) {
        addParsed(command, flag, "X", help, [&tolerance](const std::string& word) {
            tolerance = parseReal(word);
            require(*tolerance >= 0, "0 or more");
        });
    };
    addTolerance("--atol", check.absoluteTolerance, "A value may be off by atol + rtol * |the right value|");
    addTolerance("--rtol", check.relativeTolerance, "Both have defaults that follow --precision");
}

/// The rules that span several options.
void finishParsing(const CLI::App& command, Options& options) {
    if (options.model.backend == "cuda" && options.model.precision == "int8") {
        throw CLI::ValidationError("--precision", "int8 is for the CPU; cuda takes fp32 or fp16");
    }
    parseFor("--mean", [&] { checkMean(options.input.picture); });
    const StreamingOptions& streaming = options.streaming;
    const bool hasRoles = !streaming.timeAxes.empty() || streaming.independentFrames || !streaming.pairs.empty() ||
                          !streaming.carriedLayers.empty();
    if (command.get_name() == "check" && hasRoles && streaming.chunk == 0) {
        throw CLI::ValidationError("--axis, --independent, --state and --carry need --chunk");
    }
    BenchOptions& bench = options.bench;
    bench.stream |= hasRoles || !streaming.frames.empty() || streaming.chunk > 0 || streaming.hop > 0;
    if (bench.stream && (bench.layers || bench.copyInputs)) {
        throw CLI::ValidationError("--layers and --copy-inputs are for whole calls, not for streams");
    }
}

int execute(int argc, char** argv) {
    CLI::App app("Runs, streams, times, checks and describes ONNX models.", "gyre");
    app.set_version_flag("--version", "gyre " GYRE_VERSION);
    app.require_subcommand(1);
    Options options;
    const auto addCommand = [&](const std::string& name, const std::string& help) -> CLI::App& {
        CLI::App& command = *app.add_subcommand(name, help);
        addModelOptions(command, options.model);
        command.add_flag("--json", options.json, "Print one JSON object");
        return command;
    };

    CLI::App& runCommand = addCommand("run", "Run a model once, and show or write its outputs");
    addInputOptions(runCommand, options.input);
    addOutputOptions(runCommand, options.output);

    CLI::App& streamCommand = addCommand("stream", "Feed a model frame after frame, carrying its state");
    addInputOptions(streamCommand, options.input);
    addStreamingOptions(streamCommand, options.streaming).require_option(1);
    addOutputOptions(streamCommand, options.output);

    CLI::App& benchCommand = addCommand("bench", "Time whole calls or a stream's steps; inputs not given are random");
    addInputOptions(benchCommand, options.input);
    addBenchOptions(benchCommand, options.bench);
    addStreamingOptions(benchCommand, options.streaming);

    CLI::App& checkCommand =
        addCommand("check", "Compare a run with a plain one on the CPU, chunks with the whole, or with right outputs");
    addInputOptions(checkCommand, options.input);
    addSequenceOptions(checkCommand, options.streaming);
    addCheckOptions(checkCommand, options.check);

    CLI::App& infoCommand = addCommand("info", "List a model's inputs, outputs and operators, and what is unsupported");

    try {
        app.parse(argc, argv);
        finishParsing(*app.get_subcommands().front(), options);
    } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? Success : WrongUsage;
    }
    if (runCommand) run(options);
    if (streamCommand) stream(options);
    if (benchCommand) bench(options);
    if (checkCommand) check(options);
    if (infoCommand) info(options);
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
        std::fflush(stdout);
        std::fprintf(stderr, "gyre: %s\n", error.what());
    }
    return gyre::command::BadInput;
}
