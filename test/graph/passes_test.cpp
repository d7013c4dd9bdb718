#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <functional>

namespace gyre::test {
namespace {

class Spelling : public ModelBuilder {
public:
    using ModelBuilder::ModelBuilder;

    std::string number(double value) { return constant(scalar(static_cast<float>(value))); }
    std::string random(const Shape& shape, double low = -1) {
        return constant(randomTensor(shape, DataType::Float32, low, 1));
    }
    std::string add(const std::string& a, const std::string& b) { return node("Add", {a, b}); }
    std::string mul(const std::string& a, const std::string& b) { return node("Mul", {a, b}); }
    std::string div(const std::string& a, const std::string& b) { return node("Div", {a, b}); }
    std::string relu6(const std::string& x) { return node("Clip", {x, number(0), number(6)}); }
};

/// Checks that the passes don't change the result, and gives the operators that they leave, without conversions.
std::string operatorsAfterPasses(const std::function<std::string(Spelling&)>& spell, const Shape& shape = {2, 4, 5, 6},
                                 const std::optional<Shape>& declared = {}) {
    Spelling model;
    model.input("x", DataType::Float32, declared);
    model.output(spell(model));
    const Tensor x = randomTensor(shape, DataType::Float32, -5, 5);
    Net plain = model.load();
    plain.enableFusion(false);
    Net net = model.load();
    net.enablePass("fusion", false);
    CHECK_THAT(run(net, {x})[0], IsCloseTo(run(plain, {x})[0], 2e-5));
    std::string types;
    for (const LayerProfile& step : net.profile()) {
        if (step.type != "Convert") types += (types.empty() ? "" : " ") + step.type;
    }
    return types;
}

TEST_CASE("Spelled-out activations become one node", "[passes]") {
    CHECK(operatorsAfterPasses([](Spelling& m) { return m.mul(m.node("Sigmoid", {"x"}), "x"); }) == "Swish");
    CHECK(operatorsAfterPasses(
              [](Spelling& m) { return m.mul("x", m.node("Sigmoid", {m.mul(m.number(1.702), "x")})); }) == "Swish");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              return m.mul("x", m.node("HardSigmoid", {"x"}, {{"alpha", 1.0 / 6}}));
          }) == "HardSwish");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              return m.div(m.mul("x", m.relu6(m.add("x", m.number(3)))), m.number(6));
          }) == "HardSwish");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              return m.mul(m.mul(m.relu6(m.add(m.number(3), "x")), m.number(1.0 / 6)), "x");
          }) == "HardSwish");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              const std::string gate = m.add(m.node("Erf", {m.div("x", m.number(1.4142135))}), m.number(1));
              return m.mul(m.mul("x", gate), m.number(0.5));
          }) == "Gelu");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              const std::string cubic = m.add("x", m.mul(m.number(0.044715), m.node("Pow", {"x", m.number(3)})));
              const std::string gate = m.add(m.number(1), m.node("Tanh", {m.mul(m.number(0.79788456), cubic)}));
              return m.mul(m.mul(m.number(0.5), "x"), gate);
          }) == "Gelu");
}

TEST_CASE("What only resembles an activation is left alone", "[passes]") {
    CHECK(operatorsAfterPasses([](Spelling& m) { return m.mul("x", m.node("HardSigmoid", {"x"})); }) ==
          "HardSigmoid Mul");
    CHECK(operatorsAfterPasses([](Spelling& m) {
              return m.div(m.mul("x", m.relu6(m.add("x", m.number(3)))), m.number(5));
          }) == "Add Clip Mul Div");
    // The constant of shape [1] gives a scalar input a rank.
    const auto raisesRank = [](Spelling& m) {
        return m.mul("x", m.node("Sigmoid", {m.mul("x", m.constant(floats({1}, {2})))}));
    };
    CHECK(operatorsAfterPasses(raisesRank, {}) == "Mul Sigmoid Mul");
}

TEST_CASE("A spelled-out layer norm becomes one node only over the last axes", "[passes]") {
    const auto over = [](const Ints& axes) {
        return operatorsAfterPasses([&](Spelling& m) {
            const std::string deviation = m.node("Sub", {"x", m.node("ReduceMean", {"x"}, {{"axes", axes}})});
            const std::string variance =
                m.node("ReduceMean", {m.node("Pow", {deviation, m.number(2)})}, {{"axes", axes}});
            return m.div(deviation, m.node("Sqrt", {m.add(variance, m.number(1e-3))}));
        });
    };
    CHECK(over({-1}) == "LayerNormalization");
    CHECK(over({-2, -1}) == "LayerNormalization");
    CHECK(over({-2}) == "ReduceMean Sub Pow ReduceMean Add Sqrt Div");
}

TEST_CASE("PyTorch's spelling of a group norm becomes one node only for groups of whole channels", "[passes]") {
    const auto spelled = [](const Ints& sizes, const Shape& parameters) {
        return operatorsAfterPasses(
            [&](Spelling& m) {
                const std::string x = m.node("Conv", {"x", m.random({6, 4, 1, 1})});
                const std::string y = m.node(
                    "InstanceNormalization",
                    {m.node("Reshape", {x, m.constant(ints(sizes))}), m.random({sizes[1]}), m.random({sizes[1]})},
                    {{"epsilon", 0.1}});
                return m.add(m.mul(m.node("Reshape", {y, m.node("Shape", {x})}), m.random(parameters)),
                             m.random(parameters));
            },
            {2, 4, 5, 6}, Shape{-1, 4, -1, -1});
    };
    CHECK(spelled({0, 3, -1}, {6, 1, 1}) == "Conv GroupNormalization");
    CHECK(spelled({0, 1, -1}, {1, 6, 1, 1}) == "Conv GroupNormalization");
    CHECK(spelled({0, 4, -1}, {6, 1, 1}) == "Conv Reshape InstanceNormalization Mul Add");
    CHECK(spelled({1, 3, -1}, {6, 1, 1}) == "Conv Reshape InstanceNormalization Mul Add");
    CHECK(spelled({0, 3, -1}, {6}) == "Conv Reshape InstanceNormalization Mul Add");
}

TEST_CASE("BatchNorm and scales for each channel become part of a convolution", "[passes]") {
    const std::string type = GENERATE("Conv", "ConvTranspose");
    const auto normalized = [&](Spelling& m) {
        const std::string y = m.node(type, {"x", m.random({4, 2, 3, 3}), m.random({4})}, {{"group", 2}});
        return m.node("BatchNormalization", {y, m.random({4}), m.random({4}), m.random({4}), m.random({4}, 0.5)});
    };
    CHECK(operatorsAfterPasses([&](Spelling& m) {
              const std::string scaled = m.div(m.mul(m.random({4, 1, 1}), normalized(m)), m.number(3));
              return m.node("Sub", {scaled, m.random({1, 4, 1, 1})});
          }) == "Scaled" + type);
    // Four numbers along the last axis are no channels.
    const Shape shape = {1, 4, 5, type == "Conv" ? 6 : 2};
    CHECK(operatorsAfterPasses([&](Spelling& m) { return m.mul(normalized(m), m.random({4})); }, shape) ==
          "Scaled" + type + " Mul");
}

TEST_CASE("Only spatial padding with zeros becomes part of a convolution", "[passes]") {
    const auto padded = [](const Ints& pads, double value, const std::string& mode) {
        return operatorsAfterPasses([&](Spelling& m) {
            const std::string x = m.node("Pad", {"x", m.constant(ints(pads)), m.number(value)}, {{"mode", mode}});
            return m.node("Conv", {x, m.random({3, 4, 3, 3})}, {{"pads", Ints{1, 0, 0, 2}}, {"strides", Ints{2, 1}}});
        });
    };
    CHECK(padded({0, 0, 1, 2, 0, 0, 3, 0}, 0, "constant") == "Conv");
    CHECK(padded({0, 0, 1, 2, 0, 0, 3, 0}, 1, "constant") == "Pad Conv");
    CHECK(padded({0, 0, 1, 2, 0, 0, 3, 0}, 0, "edge") == "Pad Conv");
    CHECK(padded({1, 0, 1, 2, 0, 0, 3, 0}, 0, "constant") == "Pad Conv");
}

TEST_CASE("Computed weights are folded, but not a small constant that expands", "[passes]") {
    CHECK(operatorsAfterPasses(
              [](Spelling& m) {
                  const std::string half = m.constant(randomTensor({20'000, 6}).convertedTo(DataType::Float16));
                  return m.node("MatMul", {"x", m.node("Transpose", {m.node("Cast", {half}, {{"to", 1}})})});
              },
              {1, 6}) == "MatMul");
    CHECK(operatorsAfterPasses(
              [](Spelling& m) {
                  return m.add("x", m.node("Tile", {m.random({1, 6}), m.constant(ints({100'000, 1}))}));
              },
              {1, 6}) == "Tile Add");
}

}  // namespace
}  // namespace gyre::test
