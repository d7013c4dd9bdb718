#include "streams/sequences.hpp"

#include "core/sizes.hpp"
#include "support/tensors.hpp"

#include <cstring>

namespace gyre::test {
namespace {

/// Copies `count` indices of `axis`, from `from` on in the source to `to` on in the target.
void copyAlong(const Tensor& source, int64_t from, Tensor& target, int64_t to, size_t axis, int64_t count) {
    const Shape& shape = source.shape();
    const int64_t bytes = engine::totalOf(shape, axis + 1, shape.size()) * static_cast<int64_t>(sizeOf(source.type()));
    for (int64_t row = 0; row < engine::totalOf(shape, 0, axis); ++row) {
        std::memcpy(static_cast<char*>(target.data()) + (row * target.shape()[axis] + to) * bytes,
                    static_cast<const char*>(source.data()) + (row * shape[axis] + from) * bytes,
                    static_cast<size_t>(count * bytes));
    }
}

}  // namespace

Cell Cell::withRandomFormat(const std::string& op) {
    return {op, op.starts_with("ai.gyre") ? randomChoice({"TNC", "NTC", "NCT"}) : randomChoice({"TNC", "NTC"})};
}

Shape Cell::shape(int64_t steps, int64_t batch, int64_t features) const {
    Shape sizes;
    for (const char axis : format) sizes.push_back(axis == 'T' ? steps : axis == 'N' ? batch : features);
    return sizes;
}

std::string Cell::add(ModelBuilder& model, const std::string& x, int64_t features, int64_t units,
                      Attributes attributes) const {
    const auto weight = [&](const Shape& sizes) { return model.constant(randomTensor(sizes)); };
    if (op.starts_with("ai.gyre")) {
        attributes.emplace_back("data_format", format);
        if (op.ends_with("SRU")) {
            return model.node(op, {x, weight({features, 4 * units}), weight({2 * units}), "", "", weight({2 * units})},
                              attributes);
        }
        return model.node(op, {x, weight({1, features, 4 * units}), weight({1, units, 4 * units})}, attributes);
    }
    const int64_t rows = (op == "LSTM" ? 4 : op == "GRU" ? 3 : 1) * units;
    const bool isBatchFirst = format == "NTC";
    Names inputs = {x, weight({1, rows, features}),
                    model.constant(randomTensor({1, rows, units}, DataType::Float32, -0.3, 0.3)),
                    weight({1, 2 * rows})};
    if (randomFlag()) {
        const std::string batch =
            model.node("Gather", {model.node("Shape", {x}), model.constant(ints({isBatchFirst ? 0 : 1}))});
        const std::string one = model.constant(ints({1}));
        const std::string shape =
            model.node("Concat", isBatchFirst ? Names{batch, one, one} : Names{one, batch, one}, {{"axis", 0}});
        inputs.insert(inputs.end(), {"", model.node("Expand", {weight({1, 1, units}), shape})});
    }
    attributes.insert(attributes.end(), {{"hidden_size", units}, {"layout", isBatchFirst ? 1 : 0}});
    return model.node("Squeeze", {model.node(op, inputs, attributes), model.constant(ints({isBatchFirst ? 2 : 1}))});
}

ModelBuilder Cell::stacked(int64_t innerUnits) const {
    ModelBuilder model;
    const std::string x = model.input("x", DataType::Float32, shape(-1, -1, 3));
    model.output(add(model, add(model, x, 3, innerUnits), innerUnits, 4));
    return model;
}

ModelBuilder gruWithExposedState() {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, -1, 3});
    model.input("h", DataType::Float32, Shape{1, -1, 4});
    const Names weights = {model.constant(randomTensor({1, 12, 3})), model.constant(randomTensor({1, 12, 4}))};
    model.namedNode("cell", "GRU", {"x", weights[0], weights[1], "", "", "h"}, {"y", "next_h"}, {{"hidden_size", 4}});
    model.output("y");
    model.output("next_h");
    return model;
}

Tensor sliceAlong(const Tensor& tensor, size_t axis, int64_t first, int64_t count) {
    Shape shape = tensor.shape();
    shape[axis] = count;
    Tensor slice(tensor.type(), shape);
    copyAlong(tensor, first, slice, 0, axis, count);
    return slice;
}

Tensor joinAlong(const std::vector<Tensor>& parts, size_t axis) {
    Shape shape = parts.at(0).shape();
    shape[axis] = 0;
    for (const Tensor& part : parts) shape[axis] += part.shape()[axis];
    Tensor whole(parts[0].type(), shape);
    int64_t position = 0;
    for (const Tensor& part : parts) {
        copyAlong(part, 0, whole, position, axis, part.shape()[axis]);
        position += part.shape()[axis];
    }
    return whole;
}

std::vector<Tensor> cutAlong(const Tensor& tensor, size_t axis, int64_t longest) {
    std::vector<Tensor> chunks;
    for (int64_t first = 0; first < tensor.shape()[axis]; first += chunks.back().shape()[axis]) {
        chunks.push_back(
            sliceAlong(tensor, axis, first, randomInt(1, std::min(longest, tensor.shape()[axis] - first))));
    }
    return chunks;
}

std::vector<Tensor> feed(Stream& stream, const std::vector<Tensor>& frames) {
    std::vector<Tensor> outputs;
    outputs.reserve(frames.size());
    for (const Tensor& frame : frames) outputs.push_back(stream.step(frame));
    return outputs;
}

std::vector<Stream*> addressesOf(std::vector<Stream>& streams) {
    std::vector<Stream*> addresses;
    addresses.reserve(streams.size());
    for (Stream& stream : streams) addresses.push_back(&stream);
    return addresses;
}

}  // namespace gyre::test
