#include "streams/sequence_model.hpp"

#include "support/tensors.hpp"

namespace gyre::test {

SequenceModel::SequenceModel(int64_t length, int opset) : model(opset) {
    model.input("x", DataType::Float32, Shape{kBatch, kChannels, length});
}

SequenceModel& SequenceModel::then(const std::string& op, const Names& others, const Attributes& attributes) {
    Names inputs = {value};
    inputs.insert(inputs.end(), others.begin(), others.end());
    value = model.node(op, inputs, attributes);
    return *this;
}

SequenceModel& SequenceModel::convolve(int64_t kernel, const Attributes& attributes, const std::string& op) {
    return then(op, {weight({kChannels, kChannels, kernel}), weight({kChannels})}, attributes);
}

SequenceModel& SequenceModel::pad(int64_t before, int64_t after, const std::string& mode) {
    return then("Pad", {list({0, 0, before, 0, 0, after}), weight({})}, {{"mode", mode}});
}

SequenceModel& SequenceModel::slice(int64_t start, int64_t end, int64_t step) {
    return then("Slice", {list({start}), list({end}), list({2}), list({step})});
}

SequenceModel& SequenceModel::recur(const std::string& op, const Attributes& attributes) {
    then("Transpose", {}, {{"perm", Ints{2, 0, 1}}});
    value = Cell{op}.add(model, value, kChannels, kChannels, attributes);
    return then("Transpose", {}, {{"perm", Ints{1, 2, 0}}});
}

SequenceModel& SequenceModel::attend(int64_t reach, int64_t ahead) {
    const std::string keys = positions();
    const std::string distances = model.node("Sub", {keys, model.node("Unsqueeze", {keys, list({1})})});
    std::string isSeen = model.node("LessOrEqual", {distances, list({ahead})});
    if (reach > 0) isSeen = model.node("And", {isSeen, model.node("Greater", {distances, list({-reach})})});
    const std::string rows = model.node("Transpose", {value}, {{"perm", Ints{0, 2, 1}}});
    const std::string scores =
        model.node("MatMul", {model.node("MatMul", {rows, weight({kChannels, kChannels})}), value});
    value = model.node("Where", {isSeen, scores, model.constant(scalar(-1e9F))});
    return then("Softmax").then("MatMul", {rows}).then("Transpose", {}, {{"perm", Ints{0, 2, 1}}});
}

std::string SequenceModel::list(const Ints& values) { return model.constant(ints(values)); }
std::string SequenceModel::weight(const Shape& shape) {
    return model.constant(randomTensor(shape, DataType::Float32, -0.5, 0.5));
}
std::string SequenceModel::length() { return model.node("Shape", {value}, {{"start", 2}}); }

std::string SequenceModel::positions() {
    const auto number = [&](int64_t count) { return model.constant(scalar(count)); };
    return model.node("Range", {number(0), model.node("Squeeze", {length()}), number(1)});
}

Net SequenceModel::load(const Names& moreOutputs) const {
    ModelBuilder finished = model;
    finished.output(value);
    for (const std::string& output : moreOutputs) finished.output(output);
    return finished.load();
}

Tensor randomSequence(int64_t length) {
    return randomTensor({SequenceModel::kBatch, SequenceModel::kChannels, length});
}

Tensor streamChunks(const Net& net, const std::vector<Tensor>& chunks, bool interrupts, const StreamOptions& options) {
    Stream stream = net.openStream(options);
    std::vector<Tensor> parts;
    for (const Tensor& chunk : chunks) {
        parts.push_back(stream.step(chunk));
        const int64_t event = interrupts ? randomInt(0, 5) : -1;
        if (event == 0) {
            // The parent goes its own way, which the fork must not see.
            Stream parent = std::exchange(stream, stream.fork());
            parent.step(randomTensor(chunk.shape()));
        } else if (event == 1) {
            const std::vector<unsigned char> saved = stream.save();
            stream = net.openStream(options);
            stream.restore(saved);
        }
    }
    const StreamInfo info = stream.describe({chunks[0].shape()});
    // A model that is taken at its word doesn't say where time is in its fixed shapes.
    const int axis = info.equalsWhole ? info.outputs[0].timeAxis : 2;
    if (Tensor rest = stream.flush(); !rest.empty()) parts.push_back(std::move(rest));
    return axis < 0 ? parts.back() : joinAlong(parts, static_cast<size_t>(axis));
}

}  // namespace gyre::test
