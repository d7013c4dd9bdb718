#include "support/scrambled.hpp"

#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <gyre/net.hpp>

#include <cstring>
#include <limits>

namespace gyre::test {
namespace {

Ints randomPermutation(size_t count) {
    Ints order;
    for (size_t k = 0; k < count; ++k)
        order.insert(order.begin() + randomInt(0, std::ssize(order)), static_cast<int64_t>(k));
    return order;
}

/// Axis k of the tensor becomes axis places[k], and axis `reversed` runs backwards.
Tensor stored(const Tensor& tensor, const Ints& places, int64_t reversed) {
    const Shape& shape = tensor.shape();
    Shape storedShape = shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) storedShape[places[axis]] = shape[axis];
    Ints sizes(shape.begin(), shape.end());
    Ints strides(shape.size(), 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        for (size_t later = places[axis] + 1; later < shape.size(); ++later) strides[axis] *= storedShape[later];
    }
    Tensor result(tensor.type(), storedShape);
    const size_t bytes = sizeOf(tensor.type());
    const auto* from = static_cast<const char*>(tensor.data());
    auto* to = static_cast<char*>(result.data());
    const int64_t* size = sizes.data();
    const int64_t* stride = strides.data();
    const int64_t rank = std::ssize(sizes);
    for (int64_t flat = 0, total = tensor.total(); flat < total; ++flat) {
        int64_t place = 0;
        for (int64_t axis = rank - 1, rest = flat; axis >= 0; rest /= size[axis--]) {
            const int64_t index = rest % size[axis];
            place += (axis == reversed ? size[axis] - 1 - index : index) * stride[axis];
        }
        std::memcpy(to + place * bytes, from + flat * bytes, bytes);
    }
    return result;
}

}  // namespace

std::string scrambledInput(ModelBuilder& model, const Tensor& tensor, std::vector<Tensor>& feeds) {
    const std::string input = model.input("input_" + std::to_string(feeds.size()), tensor.type());
    const size_t rank = tensor.shape().size();
    if (rank == 0 || randomInt(0, 3) == 0) {
        feeds.push_back(tensor);
        return input;
    }
    const Ints places = randomPermutation(rank);
    const int64_t reversed = randomInt(0, 3) == 0 ? randomInt(0, static_cast<int64_t>(rank) - 1) : -1;
    feeds.push_back(stored(tensor, places, reversed));
    const std::string transposed = model.node("Transpose", {input}, {{"perm", places}});
    if (reversed < 0) return transposed;
    const auto constant = [&](int64_t value) { return model.constant(ints({value})); };
    return model.node("Slice", {transposed, constant(-1), constant(std::numeric_limits<int64_t>::min()),
                                constant(reversed), constant(-1)});
}

std::vector<Tensor> runScrambled(const NodeCase& node) {
    ModelBuilder model(node.opset);
    Names names;
    std::vector<Tensor> feeds;
    for (const Tensor& tensor : node.inputs) {
        if (tensor.type() == DataType::Undefined) {
            names.emplace_back();
        } else {
            names.push_back(names.size() >= node.constantsFrom ? model.constant(tensor)
                                                               : scrambledInput(model, tensor, feeds));
        }
    }
    for (const std::string& output : model.nodeWithOutputs(node.outputs, node.op, names, node.attributes))
        model.output(output);
    Net net = model.load();
    net.setNumThreads(testThreads(randomInt(1, 3)));
    return run(net, feeds);
}

Shape randomShapeOfRank(size_t rank, int64_t total) {
    Shape shape;
    for (size_t axis = 0; axis < rank; ++axis) shape.push_back(1);
    for (const int64_t axis : randomPermutation(rank)) {
        shape[axis] = std::min(total, randomChoice<int64_t>({1, 2, 3, 5, 8, 16, 17, 31, 70, 150}));
        total /= shape[axis];
    }
    return shape;
}

Shape randomBroadcastSource(const Shape& shape) {
    Shape source(shape.begin() + (randomFlag() ? 0 : randomInt(0, static_cast<int64_t>(shape.size()))), shape.end());
    for (int64_t& size : source) size = randomInt(0, 2) == 0 ? 1 : size;
    return source;
}

}  // namespace gyre::test
