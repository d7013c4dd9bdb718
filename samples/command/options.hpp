#pragma once

// The command line, as plain values, and the subcommands that take them. Each reports failure by an exception.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gyre::command {

/// A word of the form [NAME=]VALUE.
struct Argument {
    /// Empty where it was left out.
    std::string name;
    std::string value;
};

struct ModelOptions {
    std::string path;
    int threads = 0;
    std::string backend = "cpu";
    int gpu = 0;
    std::string precision = "fp32";
    bool noFallback = false;
    bool saveMemory = false;
    std::size_t memoryLimit = 0;
    /// In seconds; 0 is no limit.
    double timeout = 0;
    std::vector<std::string> disabledPasses;
};

/// A pixel, from 0 to 255, becomes (pixel * scale - mean) / deviation.
struct PictureOptions {
    bool normalizes() const { return scale || !mean.empty() || !deviation.empty(); }
    bool isDefault() const { return !normalizes() && width == 0 && !crop && !rgb; }

    /// Both are 0 where no size is given.
    int width = 0;
    int height = 0;
    bool crop = false;
    bool rgb = false;
    std::optional<double> scale;
    /// No value, one for all channels, or one for each.
    std::vector<double> mean;
    std::vector<double> deviation;
};

struct InputOptions {
    /// Files and constants.
    std::vector<Argument> values;
    /// By the input's name, or "" for the first input.
    std::map<std::string, std::vector<std::int64_t>> shapes;
    PictureOptions picture;
    /// The samples in a second, or 0.
    double rate = 0;
};

struct StreamingOptions {
    /// At least one of these two is empty.
    std::vector<Argument> frames;
    std::vector<Argument> sequences;
    /// The positions of a sequence for each step, or 0 for frames.
    std::int64_t chunk = 0;
    /// The samples from the start of a frame to the start of the next, or 0.
    std::int64_t hop = 0;
    /// A frame's name, or "" for every frame, and its axis of time.
    std::map<std::string, int> timeAxes;
    bool independentFrames = false;
    /// An input's name, and as the value an output's.
    std::vector<Argument> pairs;
    std::vector<std::string> carriedLayers;
};

struct OutputOptions {
    /// At least one of these two is empty.
    std::string folder;
    std::string archive;
    int top = 0;
    std::string labels;
};

struct BenchOptions {
    double seconds = 2;
    bool layers = false;
    bool copyInputs = false;
    bool stream = false;
};

struct CheckOptions {
    std::vector<Argument> expected;
    std::optional<double> relativeTolerance;
    std::optional<double> absoluteTolerance;
};

/// Each subcommand reads the parts that it has options for.
struct Options {
    ModelOptions model;
    InputOptions input;
    StreamingOptions streaming;
    OutputOptions output;
    BenchOptions bench;
    CheckOptions check;
    bool json = false;
};

void run(const Options& options);
void stream(const Options& options);
void bench(const Options& options);
void check(const Options& options);
void info(const Options& options);

}  // namespace gyre::command
