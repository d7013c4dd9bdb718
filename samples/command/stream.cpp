#include <gyre/stream.hpp>

#include "common.hpp"
#include "output_folder.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <chrono>
#include <cstring>

namespace gyre::command {
namespace {

/// One line on the standard error, if that is a terminal, which is wiped at the end.
class Progress {
public:
    explicit Progress(std::int64_t total) : total_(total) {}
    Progress(const Progress&) = delete;
    Progress& operator=(const Progress&) = delete;
    ~Progress() {
        if (shown_ != start_) std::fputs("\r\033[K", stderr);
    }

    void update(std::int64_t done) {
        constexpr std::chrono::milliseconds kInterval(100);
        const Clock::time_point now = isTerminal_ ? Clock::now() : shown_;
        if (now - shown_ < kInterval) return;
        shown_ = now;
        const double rate = static_cast<double>(done) / std::chrono::duration<double>(now - start_).count();
        fmt::print(stderr, "\r\033[Kframe {} of {}, {:.0f} a second", done, total_, rate);
    }

private:
    using Clock = std::chrono::steady_clock;

    std::int64_t total_;
    bool isTerminal_ = isatty(STDERR_FILENO) != 0;
    Clock::time_point start_ = Clock::now();
    Clock::time_point shown_ = start_;
};

std::int64_t countFrames(const std::vector<NamedTensor>& sequences) {
    for (const auto& [name, tensor] : sequences) {
        if (tensor.shape().empty() || tensor.shape()[0] == 0) {
            throw InputError(fmt::format("the frames of '{}' are {}, expected one or more along the first axis", name,
                                         toString(tensor)));
        }
        if (tensor.shape()[0] != sequences[0].tensor.shape()[0]) {
            throw InputError(fmt::format("'{}' has {} frames, but '{}' has {}", name, tensor.shape()[0],
                                         sequences[0].name, sequences[0].tensor.shape()[0]));
        }
    }
    return sequences[0].tensor.shape()[0];
}

/// Shares the stack's elements.
Tensor sliceOf(Tensor& stack, std::int64_t index) {
    const Shape shape(stack.shape().begin() + 1, stack.shape().end());
    const std::size_t bytes = static_cast<std::size_t>(shape.total()) * sizeOf(stack.type());
    return Tensor::wrap(stack.type(), shape,
                        static_cast<char*>(stack.data()) + static_cast<std::size_t>(index) * bytes);
}

void putInStack(Tensor& stack, std::int64_t index, std::int64_t count, const Tensor& output, const std::string& name) {
    if (index == 0) {
        Shape shape = {count};
        for (const std::int64_t size : output.shape()) shape.push_back(size);
        stack = Tensor(output.type(), shape);
    }
    Tensor place = sliceOf(stack, index);
    if (place.type() != output.type() || place.shape() != output.shape()) {
        throw InputError(fmt::format("the output '{}' can't be stacked: it is {} at frame {}, but was {} before", name,
                                     toString(output), index, toString(place)));
    }
    if (!output.empty()) std::memcpy(place.data(), output.data(), output.byteSize());
}

}  // namespace

void stream(const ModelOptions& model, const StreamingOptions& options) {
    const Net net = loadNet(model);
    std::vector<NamedTensor> sequences = readInputs(options.frames);
    const std::int64_t count = countFrames(sequences);

    StreamOptions roles{.carriedLayers = options.carriedLayers};
    for (const NamedTensor& sequence : sequences) roles.frames.push_back(sequence.name);
    for (const NamedTensor& input : readInputs(options.inputs)) roles.inputs[input.name] = input.tensor;
    for (const auto& [input, output] : options.pairs) roles.state.push_back({input, output});
    Stream stream = net.openStream(roles);

    std::map<std::size_t, Tensor> stacks;
    std::vector<Tensor> frames(sequences.size());
    std::vector<Tensor> outputs;
    Progress progress(count);
    for (std::int64_t index = 0; index < count; ++index) {
        for (std::size_t k = 0; k < frames.size(); ++k) frames[k] = sliceOf(sequences[k].tensor, index);
        stream.step(frames, outputs);
        for (std::size_t number = 0; number < outputs.size(); ++number) {
            if (outputs[number].type() == DataType::Undefined) continue;
            putInStack(stacks[number], index, count, outputs[number], net.outputs()[number].name);
        }
        progress.update(index + 1);
    }
    std::vector<NamedFile> sources = options.frames;
    sources.insert(sources.end(), options.inputs.begin(), options.inputs.end());
    writeOutputs(options.outputFolder, stacks, sources);
}

}  // namespace gyre::command
