#pragma once

// The command line, as plain values, and the subcommands that take them. Each reports failure by an exception.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gyre::command {

struct NamedFile {
    std::string name;
    std::string path;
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

struct RunOptions {
    std::vector<NamedFile> inputs;
    std::string outputFolder;
};

struct BenchOptions {
    std::vector<NamedFile> inputs;
    double seconds = 2;
    bool json = false;
    bool layers = false;
    bool copyInputs = false;
};

struct StreamingOptions {
    /// One of these two is empty.
    std::vector<NamedFile> frames;
    std::vector<NamedFile> sequences;
    std::int64_t chunk = 1;
    /// A frame's name, or "" for every frame, and its axis of time.
    std::map<std::string, int> timeAxes;
    bool independentFrames = false;
    std::vector<NamedFile> inputs;
    /// An input's name, and in place of a path an output's.
    std::vector<NamedFile> pairs;
    std::vector<std::string> carriedLayers;
    std::string outputFolder;
};

struct InfoOptions {
    bool json = false;
};

void run(const ModelOptions& model, const RunOptions& options);
void bench(const ModelOptions& model, const BenchOptions& options);
void stream(const ModelOptions& model, const StreamingOptions& options);
void info(const ModelOptions& model, const InfoOptions& options);

}  // namespace gyre::command
