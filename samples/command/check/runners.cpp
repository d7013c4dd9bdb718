#include "check/runners.hpp"

#include "streaming.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

/// A stream gives only a Net's outputs, so each inner tensor gets an Identity layer that makes it one. Returns the
/// names of the outputs.
std::vector<std::string> addProbes(Net& net, std::vector<std::string> names) {
    const std::vector<std::string> outputs = namesOf(net.outputs());
    for (std::string& name : names) {
        if (std::ranges::count(outputs, name) > 0) continue;
        LayerParams none;
        const std::string probe = "probe of " + name;
        net.addLayer(probe, "Identity", none);
        net.connect(name, probe);
        name = probe;
    }
    return names;
}

std::vector<Feed> feedsOf(const std::vector<NamedTensor>& sequences) {
    std::vector<Feed> feeds;
    for (const NamedTensor& sequence : sequences) feeds.push_back(tensorFeed(sequence));
    return feeds;
}

/// A random first input. Where its length is free, it is long enough for several chunks.
NamedTensor makeUpSequence(const Net& net, InputReader& reader, const std::vector<NamedTensor>& others,
                           const StreamingOptions& options) {
    constexpr std::int64_t kFewestChunks = 8;
    const std::string& name = net.inputs()[0].name;
    Shape shape = reader.guessShape(name);
    const StreamInfo info = openStream(net, {name}, others, options).describe({shape});
    const int axis = info.inputs.empty() ? -1 : info.inputs[0].timeAxis;
    if (axis >= 0 && (*reader.declared(name).shape)[axis] < 0) {
        shape[axis] = std::max(shape[axis], kFewestChunks * options.chunk);
    }
    return reader.makeUp(name, shape);
}

Runner chunkRunner(const Net& original, const std::vector<NamedTensor>& sequences,
                   const std::vector<NamedTensor>& others, const StreamingOptions& options) {
    return [=](const std::vector<std::string>& names) {
        Net net = original.clone();
        const std::vector<std::string> wanted = addProbes(net, names);
        Stream stream = openStream(net, namesOf(sequences), others, options);
        Feeder feeder(net, stream, feedsOf(sequences), options.chunk);
        std::map<std::string, Output> byName;
        std::set<std::string> withTime;
        for (const auto& [number, output] : streamSequences(stream, feeder, INT64_MAX, [](const auto& /*parts*/) {})) {
            const StreamInfo::Output& described = feeder.info().outputs[number];
            byName[described.name] = output;
            if (described.timeAxis >= 0) withTime.insert(described.name);
        }
        // An inner tensor without time, such as a chunk's shape or range, needn't be what the whole has.
        std::vector<Tensor> tensors;
        for (std::size_t k = 0; k < names.size(); ++k) {
            const bool counts = wanted[k] == names[k] || withTime.contains(wanted[k]);
            tensors.push_back(counts ? byName[wanted[k]].tensor : Tensor());
        }
        return tensors;
    };
}

}  // namespace

Runner wholeRunner(Net net, const std::vector<NamedTensor>& inputs) {
    for (const NamedTensor& input : inputs) net.setInput(input.tensor, input.name);
    return [net](const std::vector<std::string>& names) mutable {
        std::vector<Tensor> tensors;
        if (!names.empty()) net.forward(tensors, names);
        return tensors;
    };
}

ChunkedRun prepareChunkedRun(const Net& net, InputReader& reader, const StreamingOptions& options) {
    if (net.inputs().empty()) failInput("the model has no input to cut into chunks");
    std::vector<Feed> feeds = reader.openFeeds(options);
    std::vector<NamedTensor> others = reader.read();
    if (feeds.empty()) {
        const std::string& first = net.inputs()[0].name;
        const auto given = std::ranges::find(others, first, &NamedTensor::name);
        feeds.push_back(tensorFeed(given != others.end() ? *given : makeUpSequence(net, reader, others, options)));
        if (given != others.end()) others.erase(given);
    }

    std::vector<std::string> states = namesOf(options.pairs);
    const StreamInfo roles = openStream(net, namesOf(feeds), others, options).describe();
    for (const StreamInfo::Input& input : roles.inputs) {
        if (!input.output.empty()) states.push_back(input.name);
    }
    std::vector<NamedTensor> wholeInputs;
    for (const std::string& name : reader.missing()) {
        if (std::ranges::count(states, name) > 0) {
            wholeInputs.push_back(reader.makeZeros(name, roles));
        } else {
            others.push_back(reader.makeUp(name));
        }
    }

    const Stream stream = openStream(net, namesOf(feeds), others, options);
    Feeder feeder(net, stream, std::move(feeds), options.chunk);
    const std::vector<NamedTensor> sequences = feeder.takeWhole();
    const NamedTensor& first = sequences[0];
    if (first.tensor.shape()[timeAxisOf(feeder.info(), first.name)] <= options.chunk) {
        failInput("'{}' is {}, which is a single chunk of {}: give a longer sequence, or a smaller --chunk", first.name,
                  toString(first.tensor), options.chunk);
    }
    wholeInputs.insert(wholeInputs.end(), sequences.begin(), sequences.end());
    wholeInputs.insert(wholeInputs.end(), others.begin(), others.end());
    ChunkedRun run{chunkRunner(net, sequences, others, options), wholeRunner(net, wholeInputs), {}};
    for (const StreamInfo::Output& output : feeder.info().outputs) {
        if (!output.isState) run.outputs.push_back(output.name);
    }
    return run;
}

}  // namespace gyre::command
