#include "sequence.hpp"

#include "progress.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::command {
namespace {

/// A tensor as [blocks, positions, bytes], where the positions are those of one run through an axis.
struct Blocks {
    Blocks(const Tensor& tensor, std::size_t axis, std::int64_t runs)
        : count(runs), length(tensor.shape()[axis] / runs), bytes(sizeOf(tensor.type())) {
        for (std::size_t k = 0; k < tensor.shape().size(); ++k) {
            if (k < axis) count *= tensor.shape()[k];
            if (k > axis) bytes *= static_cast<std::size_t>(tensor.shape()[k]);
        }
    }
    std::size_t offset(std::int64_t block, std::int64_t position) const {
        return static_cast<std::size_t>(block * length + position) * bytes;
    }

    std::int64_t count;
    std::int64_t length;
    std::size_t bytes;
};

/// Copies all the positions of `part` from or to those of `whole` that begin at `first`.
void copyPositions(Tensor& whole, Tensor& part, std::size_t axis, std::int64_t runs, std::int64_t first,
                   bool intoWhole) {
    const Blocks large(whole, axis, runs);
    const Blocks small(part, axis, runs);
    for (std::int64_t block = 0; block < small.count && !part.empty(); ++block) {
        char* inWhole = static_cast<char*>(whole.data()) + large.offset(block, first);
        char* inPart = static_cast<char*>(part.data()) + small.offset(block, 0);
        std::memcpy(intoWhole ? inWhole : inPart, intoWhole ? inPart : inWhole, small.offset(0, small.length));
    }
}

Tensor cut(Tensor sequence, std::size_t axis, std::int64_t first, std::int64_t count) {
    Shape shape = sequence.shape();
    shape[axis] = count;
    Tensor chunk(sequence.type(), shape);
    copyPositions(sequence, chunk, axis, 1, first, false);
    return chunk;
}

/// Of an output without an axis of time, only the last part is kept.
Tensor join(std::vector<Tensor>& parts, const StreamInfo::Output& output) {
    if (output.timeAxis < 0) return parts.back();
    const auto axis = static_cast<std::size_t>(output.timeAxis);
    Shape shape = parts.back().shape();
    shape[axis] = 0;
    for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
    Tensor whole(parts.back().type(), shape);
    std::int64_t first = 0;
    for (Tensor& part : parts) {
        shape[axis] = part.shape()[axis];
        if (part.shape() != shape)
            throw InputError(fmt::format("the parts of the output '{}' don't join along axis {}", output.name, axis));
        copyPositions(whole, part, axis, output.runs, first, true);
        first += part.shape()[axis] / output.runs;
    }
    return whole;
}

/// The shape of the sequence, with the sizes that the model fixes in place of its own.
Shape frameShape(const Net& net, const NamedTensor& sequence) {
    Shape shape = sequence.tensor.shape();
    for (const TensorInfo& input : net.inputs()) {
        if (input.name != sequence.name || !input.shape || input.shape->size() != shape.size()) continue;
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if ((*input.shape)[axis] >= 0) shape[axis] = (*input.shape)[axis];
        }
    }
    return shape;
}

std::size_t timeAxisOf(const StreamInfo& info, const NamedTensor& sequence) {
    for (const StreamInfo::Input& input : info.inputs) {
        if (input.name == sequence.name && input.timeAxis >= 0) return static_cast<std::size_t>(input.timeAxis);
    }
    throw InputError(
        fmt::format("the time axis of '{}' is unknown: name it with --axis, or use --frames", sequence.name));
}

}  // namespace

std::map<std::size_t, Tensor> streamSequences(const Net& net, Stream& stream, const std::vector<NamedTensor>& sequences,
                                              std::int64_t chunk) {
    std::vector<Shape> shapes;
    shapes.reserve(sequences.size());
    for (const NamedTensor& sequence : sequences) shapes.push_back(frameShape(net, sequence));
    const StreamInfo info = stream.describe(shapes);
    if (!info.obstacle.empty()) throw InputError(info.obstacle);
    const auto hasTime = [](const StreamInfo::Output& output) { return output.timeAxis >= 0; };
    if (!info.equalsWhole && std::ranges::none_of(info.outputs, hasTime)) {
        throw InputError(
            "no output is known to have an axis of time along which its parts could be joined: use --frames");
    }

    std::vector<std::vector<Tensor>> parts(info.outputs.size());
    std::vector<Tensor> outputs;
    const auto collect = [&] {
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            if (outputs[k].empty() && !parts[k].empty()) continue;
            if (info.outputs[k].timeAxis < 0) parts[k].clear();
            parts[k].push_back(outputs[k]);
        }
    };
    const std::int64_t length = sequences[0].tensor.shape()[timeAxisOf(info, sequences[0])];
    std::vector<Tensor> frames(sequences.size());
    Progress progress((length + chunk - 1) / chunk);
    for (std::int64_t first = 0; first < length; first += chunk) {
        const std::int64_t count = std::min(chunk, length - first);
        for (std::size_t k = 0; k < frames.size(); ++k) {
            const std::size_t axis = timeAxisOf(info, sequences[k]);
            const std::int64_t own = sequences[k].tensor.shape()[axis];
            if (own * count % length != 0) {
                throw InputError(fmt::format(
                    "'{}' has {} positions and '{}' has {}, so {} of the first are no whole number of the second",
                    sequences[0].name, length, sequences[k].name, own, count));
            }
            frames[k] = cut(sequences[k].tensor, axis, own * first / length, own * count / length);
        }
        stream.step(frames, outputs);
        collect();
        progress.update(first / chunk + 1);
    }
    stream.flush(outputs);
    collect();

    std::map<std::size_t, Tensor> results;
    for (std::size_t k = 0; k < parts.size(); ++k) {
        if (!info.outputs[k].isState) results[k] = join(parts[k], info.outputs[k]);
    }
    return results;
}

}  // namespace gyre::command
