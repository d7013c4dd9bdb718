#pragma once

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {

/// Every tensor has the input's shape, [batch, channels, side, side], so any two can meet. Operands are mostly recent
/// and sometimes old, which gives both chains that fuse and values with several readers.
class RandomGraph {
public:
    /// The condition of its If nodes is `flag`, or else a second input.
    explicit RandomGraph(int64_t channels, std::optional<bool> flag = {})
        : channels_(channels), values_{model_.input("x")} {
        if (flag) {
            model_.constant(scalar(*flag), "flag");
        } else {
            model_.input("flag", DataType::Bool);
        }
        for (int64_t count = randomInt(3, 25); count > 0; --count) values_.push_back(nextValue());
        model_.output(values_.back());
        for (int64_t count = randomInt(0, 2); count > 0; --count) model_.output(anyValue());
    }

    const ModelBuilder& model() const { return model_; }

private:
    std::string anyValue() { return values_[randomInt(0, static_cast<int64_t>(values_.size()) - 1)]; }
    std::string operand() { return randomInt(0, 3) > 0 ? values_.back() : anyValue(); }
    std::string random(const Shape& shape, double low = -1, double high = 1) {
        return model_.constant(randomTensor(shape, DataType::Float32, low, high));
    }
    std::string list(const Ints& values) { return model_.constant(ints(values)); }

    std::string convolution(const std::string& x, int64_t inputs, int64_t kernel, int64_t groups, int64_t pad) {
        const double bound =
            1.5 / std::sqrt(static_cast<double>(inputs * kernel * kernel) / static_cast<double>(groups));
        const std::string weights = random({channels_, inputs / groups, kernel, kernel}, -bound, bound);
        return model_.node("Conv", {x, weights, randomFlag() ? random({channels_}) : ""},
                           {{"group", groups}, {"pads", Ints(4, pad)}});
    }

    std::string choice(const std::string& x) {
        ModelBuilder first;
        ModelBuilder second;
        first.output(first.node("Relu", {x}));
        second.output(second.node("Sub", {anyValue(), second.node("Tanh", {x})}));
        return model_.node("If", {"flag"}, {{"then_branch", first}, {"else_branch", second}});
    }

    std::string nextValue() {
        ModelBuilder& m = model_;
        const std::string x = operand();
        const Shape perChannel = {channels_, 1, 1};
        switch (randomInt(0, 16)) {
            case 0: return convolution(x, channels_, 1, 1, 0);
            case 1: return convolution(x, channels_, 3, randomChoice<int64_t>({1, 2, channels_}), 1);
            case 2: return convolution(m.node("Pad", {x, list({0, 0, 2, 0, 0, 0, 0, 2})}), channels_, 3, channels_, 0);
            case 3: return m.node(randomChoice({"Relu", "Tanh", "Sigmoid", "HardSwish", "Neg", "Identity"}), {x});
            case 4: return m.node(randomChoice({"Add", "Sub", "Max"}), {x, anyValue()});
            case 5: return m.node("Add", {anyValue(), x});
            case 6: return m.node(randomChoice({"Add", "Mul"}), {x, random(randomFlag() ? perChannel : Shape())});
            case 7: return m.node("Mul", {x, m.node("Sigmoid", {x})});
            case 8: {
                const Shape shape = {channels_};
                return m.node("BatchNormalization",
                              {x, random(shape), random(shape), random(shape), random(shape, 0.5)});
            }
            case 9: return convolution(m.node("Concat", {x, anyValue()}, {{"axis", 1}}), 2 * channels_, 1, 1, 0);
            case 10: {
                const Names halves = m.nodeWithOutputs(2, "Split", {x}, {{"axis", 1}});
                return m.node("Concat", {m.node("Relu", {halves[1]}), halves[0]}, {{"axis", 1}});
            }
            case 11: return m.node("Transpose", {x}, {{"perm", Ints{0, 1, 3, 2}}});
            case 12: {
                const std::string groups = m.node("Reshape", {x, list({0, 2, channels_ / 2, -1})});
                const std::string swapped = m.node("Transpose", {groups}, {{"perm", Ints{0, 2, 1, 3}}});
                return m.node("Reshape", {swapped, m.node("Shape", {anyValue()})});
            }
            case 13:
                return m.node(randomChoice({"MaxPool", "AveragePool"}), {x},
                              {{"kernel_shape", Ints{3, 3}}, {"pads", Ints(4, 1)}});
            case 14: return m.node("Mul", {x, m.node("Sigmoid", {m.node("GlobalAveragePool", {anyValue()})})});
            case 15: return m.node("Slice", {x, list({-1}), list({-1000}), list({randomInt(0, 3)}), list({-1})});
            default: return choice(x);
        }
    }

    int64_t channels_;
    ModelBuilder model_;
    Names values_;
};

}  // namespace gyre::test
