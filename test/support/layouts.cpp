#include "support/layouts.hpp"

#include <gyre/net.hpp>

#include "kernels/copy.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::test {
namespace {

/// Adds an input to the model, and returns a view of it that equals `tensor`.
std::string addView(ModelBuilder& model, const Tensor& tensor, std::vector<Tensor>& fed) {
    const Shape& shape = tensor.shape();
    std::string name = model.input("input_" + std::to_string(fed.size()), tensor.type());
    if (shape.size() < 2) {
        fed.push_back(tensor);
        return name;
    }
    Ints order = randomPermutation(shape.size());
    if (randomFlag()) {
        std::iota(order.begin(), order.end(), 0);
        if (randomInt(0, 3) != 0) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    }
    const int64_t gap = randomInt(0, 3) == 0 ? 1 : 0;
    Shape stored;
    for (const int64_t axis : order) stored.push_back(shape[axis]);
    stored[shape.size() - 1] += gap;

    Ints back(order.size());
    engine::Strides strides = shape;
    for (size_t place = 0; place < order.size(); ++place) {
        back[order[place]] = static_cast<int64_t>(place);
        strides[order[place]] = engine::denseStrides(stored)[place];
    }
    fed.emplace_back(tensor.type(), stored);
    kernels::StridedCopy(sizeOf(tensor.type()), shape, engine::denseStrides(shape), strides)
        .run(tensor.data(), fed.back().data());
    if (gap != 0)
        name = model.node("Slice",
                          {name, model.constant(ints({0})), model.constant(ints({-1})), model.constant(ints({-1}))});
    return model.node("Transpose", {name}, {{"perm", back}});
}

}  // namespace

Shape randomShape(int64_t rank, int64_t smallest, int64_t largest) {
    Shape shape;
    for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(randomInt(smallest, largest));
    return shape;
}

Ints randomPermutation(size_t count) {
    Ints order;
    for (int64_t k = 0; k < static_cast<int64_t>(count); ++k) order.insert(order.begin() + randomInt(0, k), k);
    return order;
}

DataType randomType() {
    using enum DataType;
    return randomChoice({Float32, Float32, Float16, Int64, UInt8, Bool});
}

std::vector<Tensor> runInRandomLayouts(const NodeCase& node) {
    ModelBuilder model(node.opset);
    Names names;
    std::vector<Tensor> fed;
    for (const Tensor& tensor : node.inputs) {
        if (tensor.type() == DataType::Undefined) {
            names.emplace_back();
        } else {
            names.push_back(names.size() >= node.constantsFrom ? model.constant(tensor) : addView(model, tensor, fed));
        }
    }
    for (const std::string& name : model.nodeWithOutputs(node.outputs, node.op, names, node.attributes))
        model.output(name);
    Net net = model.load();
    net.setNumThreads(testThreads(randomInt(1, 2)));
    return run(net, fed);
}

}  // namespace gyre::test
