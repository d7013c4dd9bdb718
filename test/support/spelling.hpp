#pragma once

// A model builder with short calls for the nodes that exporters spell transformers with.

#include <gyre/net.hpp>

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <algorithm>

namespace gyre::test {

class TransformerSpelling : public ModelBuilder {
public:
    explicit TransformerSpelling(DataType floats = DataType::Float32, int opset = 17)
        : ModelBuilder(opset), type(floats) {}

    std::string number(double value) { return constant(scalar(value).convertedTo(type)); }
    std::string index(int64_t value) { return constant(scalar(value)); }
    std::string list(const Ints& values) { return constant(ints(values)); }
    std::string weight(const Shape& shape) { return constant(randomTensor(shape, type, -0.5, 0.5)); }
    std::string cast(const std::string& x, DataType to) { return node("Cast", {x}, {{"to", static_cast<int>(to)}}); }
    std::string unsqueeze(const std::string& x, const Ints& axes) { return node("Unsqueeze", {x, list(axes)}); }
    std::string transpose(const std::string& x, const Ints& order) { return node("Transpose", {x}, {{"perm", order}}); }
    std::string concat(const Names& parts, int axis = 0) { return node("Concat", parts, {{"axis", axis}}); }
    /// The size of an axis as a scalar, and the sizes of axes [first, last) as a list.
    std::string size(const std::string& x, int64_t axis) { return node("Gather", {node("Shape", {x}), index(axis)}); }
    std::string sizes(const std::string& x, int first, int last) {
        return node("Shape", {x}, {{"start", first}, {"end", last}});
    }
    std::string range(const std::string& first, const std::string& last) {
        return node("Range", {first, last, index(1)});
    }

    /// [batch, steps, heads * size] as [batch, heads, steps, size], and back.
    std::string splitHeads(const std::string& x, int64_t heads) {
        return transpose(node("Reshape", {x, list({0, 0, heads, -1})}), {0, 2, 1, 3});
    }
    std::string mergeHeads(const std::string& x) {
        return node("Reshape", {transpose(x, {0, 2, 1, 3}), list({0, 0, -1})});
    }

    /// Repeats each head of [batch, heads, steps, size] for its group.
    std::string repeatHeads(const std::string& x, int64_t group) {
        const std::string repeated =
            node("Expand", {unsqueeze(x, {2}), concat({sizes(x, 0, 2), list({group}), sizes(x, 2, 4)})});
        return node("Reshape", {repeated, concat({sizes(x, 0, 1), list({-1}), sizes(x, 2, 4)})});
    }

    /// x * cos + Concat(-x[..., half:], x[..., :half]) * sin
    std::string rotate(const std::string& x, const std::string& cosines, const std::string& sines, int64_t half) {
        const std::string upper = node("Slice", {x, list({half}), list({INT64_MAX}), list({3})});
        const std::string turned =
            concat({node("Neg", {upper}), node("Slice", {x, list({0}), list({half}), list({-1})})}, -1);
        return node("Add", {node("Mul", {x, cosines}), node("Mul", {turned, sines})});
    }

    /// The model with every pass switched off, and so computed as it is spelled.
    Net loadPlain() const {
        Net net = load();
        net.enableFusion(false);
        return net;
    }

    DataType type;
};

/// How many steps of the last run begin with this operator.
inline int64_t countSteps(const Net& net, const std::string& type) {
    return std::ranges::count_if(net.profile(), [&](const LayerProfile& step) { return step.type.starts_with(type); });
}

}  // namespace gyre::test
