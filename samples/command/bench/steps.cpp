#include "bench/steps.hpp"

#include "streaming.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

/// Frames are read before the timing begins, up to the first of these limits.
constexpr std::size_t kMostSteps = 256;
constexpr std::size_t kMostBytes = std::size_t{64} << 20;

/// The frames of each step.
using Steps = std::vector<std::vector<Tensor>>;

Steps readSteps(Feeder feeder) {
    Steps steps;
    std::vector<Tensor> frames;
    for (std::size_t bytes = 0; steps.size() < kMostSteps && bytes < kMostBytes && feeder.next(frames);) {
        // A sequence's last chunk may be short.
        if (!steps.empty() && frames[0].shape() != steps[0][0].shape()) break;
        for (const Tensor& frame : frames) bytes += frame.byteSize();
        steps.push_back(frames);
    }
    if (steps.empty()) failInput("the sequence has no positions");
    return steps;
}

Tensor makeUpFrame(const Stream& stream, InputReader& reader, const std::string& name, std::int64_t chunk) {
    Shape shape = reader.guessShape(name);
    if (chunk > 0) shape[timeAxisOf(stream.describe({shape}), name)] = chunk;
    return reader.makeUp(name, shape).tensor;
}

/// A frame's positions along time, or 1 if it has no axis of time.
std::int64_t countPositions(const Stream& stream, const NamedTensor& frame) {
    for (const StreamInfo::Input& input : stream.describe().inputs) {
        if (input.name == frame.name && input.timeAxis >= 0) return frame.tensor.shape()[input.timeAxis];
    }
    return 1;
}

}  // namespace

void timeSteps(const Net& net, InputReader& reader, const Options& options, BenchReport& report) {
    if (net.inputs().empty()) failInput("the model has no input to stream");
    const StreamingOptions& streaming = options.streaming;
    std::vector<Feed> feeds = reader.openFeeds(streaming);
    std::vector<NamedTensor> inputs = reader.read();
    reader.requirePictureOptionsUsed();

    // Without files, the frame is the first input, which --input may have given.
    const std::vector<std::string> names = feeds.empty() ? std::vector{net.inputs()[0].name} : namesOf(feeds);
    Steps steps;
    if (const auto given = std::ranges::find(inputs, names[0], &NamedTensor::name); given != inputs.end()) {
        if (streaming.chunk > 0) failInput("--chunk cuts the file of --sequence, not that of --input");
        steps = {{given->tensor}};
        inputs.erase(given);
    }
    Stream stream = openStream(net, names, inputs, streaming);
    const double mediaRate = feeds.empty() ? 0 : feeds[0].rate;
    if (!feeds.empty()) steps = readSteps(Feeder(net, stream, std::move(feeds), streaming.chunk));
    if (steps.empty()) steps = {{makeUpFrame(stream, reader, names[0], streaming.chunk)}};
    for (std::size_t k = 0; k < names.size(); ++k) report.inputs.push_back({names[k], steps[0][k]});
    report.inputs.insert(report.inputs.end(), inputs.begin(), inputs.end());

    std::vector<Tensor> outputs;
    std::size_t done = 0;
    const auto step = [&] {
        outputs.clear();
        stream.step(steps[done++ % steps.size()], outputs);
    };
    report.measure(step, options.bench.seconds);

    const auto positions = static_cast<double>(countPositions(stream, report.inputs[0]));
    if (mediaRate > 0) {
        report.signalMilliseconds = 1000 * (streaming.chunk > 0 ? positions : 1) / mediaRate;
    } else if (options.input.rate > 0) {
        const double samples = streaming.hop > 0 ? static_cast<double>(streaming.hop) : positions;
        report.signalMilliseconds = 1000 * samples / options.input.rate;
    }
}

}  // namespace gyre::command
