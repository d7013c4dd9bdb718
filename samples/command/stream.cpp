#include <gyre/stream.hpp>

#include "common.hpp"
#include "output_folder.hpp"
#include "progress.hpp"
#include "sequence.hpp"

#include <cstring>

namespace gyre::command {
namespace {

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
        throw InputError(
            fmt::format("the output '{}' can't be stacked: it is {} at frame {}, but was {} before; use --sequence",
                        name, toString(output), index, toString(place)));
    }
    if (!output.empty()) std::memcpy(place.data(), output.data(), output.byteSize());
}

void refuseDelay(const StreamInfo& info) {
    for (const StreamInfo::Output& output : info.outputs) {
        if (output.delay == 0) continue;
        throw InputError(
            fmt::format("the output '{}' looks ahead, so its positions don't line up with the frames: use --sequence",
                        output.name));
    }
}

std::map<std::size_t, Tensor> streamFrames(const Net& net, Stream& stream, std::vector<NamedTensor>& sequences) {
    const std::int64_t count = countFrames(sequences);
    std::map<std::size_t, Tensor> stacks;
    std::vector<Tensor> frames(sequences.size());
    std::vector<Tensor> outputs;
    Progress progress(count);
    for (std::int64_t index = 0; index < count; ++index) {
        for (std::size_t k = 0; k < frames.size(); ++k) frames[k] = sliceOf(sequences[k].tensor, index);
        stream.step(frames, outputs);
        if (index == 0) refuseDelay(stream.describe());
        for (std::size_t number = 0; number < outputs.size(); ++number) {
            if (outputs[number].type() == DataType::Undefined) continue;
            putInStack(stacks[number], index, count, outputs[number], net.outputs()[number].name);
        }
        progress.update(index + 1);
    }
    return stacks;
}

}  // namespace

void stream(const ModelOptions& model, const StreamingOptions& options) {
    const Net net = loadNet(model);
    std::vector<NamedFile> sources = options.frames.empty() ? options.sequences : options.frames;
    std::vector<NamedTensor> sequences = readInputs(sources);

    StreamOptions roles{.carriedLayers = options.carriedLayers,
                        .timeAxes = options.timeAxes,
                        .independentFrames = options.independentFrames};
    const auto forAll = roles.timeAxes.extract("");
    for (const NamedTensor& sequence : sequences) {
        roles.frames.push_back(sequence.name);
        if (forAll) roles.timeAxes.try_emplace(sequence.name, forAll.mapped());
    }
    for (const NamedTensor& input : readInputs(options.inputs)) roles.inputs[input.name] = input.tensor;
    for (const auto& [input, output] : options.pairs) roles.state.push_back({input, output});
    Stream stream = net.openStream(roles);

    const std::map<std::size_t, Tensor> results = options.frames.empty()
                                                      ? streamSequences(net, stream, sequences, options.chunk)
                                                      : streamFrames(net, stream, sequences);
    sources.insert(sources.end(), options.inputs.begin(), options.inputs.end());
    writeOutputs(options.outputFolder, results, sources);
}

}  // namespace gyre::command
