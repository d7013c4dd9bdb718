// Models in QDQ form. Their scales are powers of two, with which float32 is exact, so the integer operators must give
// the very numbers that the model does as it is written.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <functional>
#include <set>

namespace gyre::test {
namespace {

constexpr int64_t kChannels = 20;
constexpr float kScale = 1.0F / 32;

class QdqModel : public ModelBuilder {
public:
    explicit QdqModel(DataType type) : type_(type) { input("x", DataType::Float32, Shape{-1, kChannels, 6, 4}); }

    /// Zero points are even, because some operators round after adding theirs.
    std::string round(const std::string& value, float scale = kScale) {
        const int64_t zeroPoint = 2 * randomInt(50, 70) - (type_ == DataType::Int8 ? 128 : 0);
        return round(value, scale, scalar(zeroPoint).convertedTo(type_));
    }

    std::string round(const std::string& value, float scale, const Tensor& zeroPoint) {
        const std::string step = number(scale), zero = constant(zeroPoint);
        return node("DequantizeLinear", {node("QuantizeLinear", {value, step, zero}), step, zero});
    }

    std::string number(float value) { return constant(scalar(value)); }

    /// With scales of 2^-9 or 2^-8 along that axis. The bias is for an input with the usual scale.
    Names weightsAndBias(const Shape& shape, int64_t axis) {
        const int64_t columns = shape[static_cast<size_t>(axis)];
        std::vector<float> scales, biasScales;
        for (int64_t k = 0; k < columns; ++k) {
            scales.push_back(randomChoice({0x1p-9F, 0x1p-8F}));
            biasScales.push_back(scales.back() * kScale);
        }
        return {node("DequantizeLinear",
                     {constant(randomTensor(shape, DataType::Int8, -128, 127)), constant(floats({columns}, scales)),
                      constant(randomTensor({columns}, DataType::Int8, -3, 3))},
                     {{"axis", axis}}),
                node("DequantizeLinear",
                     {constant(randomTensor({columns}, DataType::Int32, -999, 999)),
                      constant(floats({columns}, biasScales))},
                     {{"axis", 0}})};
    }

    std::string conv(const std::string& x, int64_t groups = 1) {
        const Names constants = weightsAndBias({kChannels, kChannels / groups, 3, 3}, 0);
        return node("Conv", {x, constants[0], constants[1]}, {{"pads", Ints(4, 1)}, {"group", groups}});
    }

private:
    DataType type_;
};

Tensor randomInput() { return randomTensor({2, kChannels, 6, 4}, DataType::Float32, -2, 2); }

/// Checks the result against that of the model as it is written, and the steps between the first QuantizeLinear and the
/// last DequantizeLinear against `expected`.
void check(const std::string& expected, const std::function<std::string(QdqModel&, const std::string& x)>& spell) {
    CAPTURE(expected);
    for (const DataType type : {DataType::UInt8, DataType::Int8}) {
        QdqModel model(type);
        model.output(model.round(spell(model, model.round("x"))));
        const Tensor x = randomInput();
        Net plain = model.load();
        for (const std::string& pass : Net::passNames()) plain.enablePass(pass, false);
        plain.enableWinograd(false);
        const Tensor want = run(plain, {x})[0];
        const std::vector<float> values = want.toVector<float>();
        CHECK(std::set(values.begin(), values.end()).size() > 5);
        forEachSimdTarget([&] {
            Net net = model.load();
            CHECK_THAT(run(net, {x})[0], IsEqualTo(want));
            std::string steps;
            for (const LayerProfile& step : net.profile()) {
                if (step.type != "Convert") steps += step.type + " ";
            }
            CHECK(steps == "QuantizeLinear " + expected + " DequantizeLinear ");
        });
    }
}

TEST_CASE("A QDQ convolution takes its activation and its residual", "[qdq]") {
    using X = const std::string&;
    check("QuantizedConv QuantizedConv", [](QdqModel& m, X x) { return m.conv(m.round(m.conv(x)), kChannels); });
    check("QuantizedConv+Lookup", [](QdqModel& m, X x) {
        return m.node("Clip", {m.conv(x), m.number(-0.3F), m.number(1.1F)});
    });
    check("QuantizedConv+Lookup", [](QdqModel& m, X x) {
        const std::string y = m.round(m.conv(x));
        return m.node("Mul", {y, m.round(m.node("Sigmoid", {y}), 0x1p-7F)});
    });
    check("QuantizedConv QuantizedConv+QLinearAdd+Lookup", [](QdqModel& m, X x) {
        const std::string y = m.round(m.conv(x));
        return m.node("Relu", {m.node("Add", {y, m.round(m.conv(y), 2 * kScale)})});
    });
    check("QuantizedConv QuantizedConv+Lookup+QLinearAdd+Lookup", [](QdqModel& m, X x) {
        const std::string shortcut = m.round(m.conv(x));
        const std::string y = m.round(m.node("LeakyRelu", {m.round(m.conv(x, kChannels))}, {{"alpha", 0.25}}));
        return m.node("Abs", {m.round(m.node("Add", {y, shortcut}))});
    });
}

TEST_CASE("What lies between a QDQ convolution and its QuantizeLinear runs in its epilogue", "[qdq]") {
    check("QuantizedConv DequantizeLinear QuantizedConv+Add+Relu+QuantizeLinear",
          [](QdqModel& m, const std::string& x) {
              const std::string y = m.round(m.conv(x));
              return m.node("Relu", {m.node("Add", {m.conv(y), y})});
          });
    // As training frameworks export it: float32 weights that the model quantises, and a float32 bias.
    check("QuantizedConv+QuantizeLinear", [](QdqModel& m, const std::string& x) {
        const std::string w = m.round(m.constant(randomTensor({7, kChannels, 1, 1})), 0x1p-7F, scalar(int8_t{0}));
        return m.node("Conv", {x, w, m.constant(floats({7}, {0, 0.5, -1, 0.25, 1, 2, -0.125}))});
    });
}

TEST_CASE("QDQ products, poolings and moves stay in 8 bits", "[qdq]") {
    using X = const std::string&;
    const Attributes window = {{"kernel_shape", Ints{2, 2}}};
    check("QLinearGlobalAveragePool QuantizedMatMul", [](QdqModel& m, X x) {
        const std::string corner =
            m.node("Slice", {x, m.constant(ints({0})), m.constant(ints({4})), m.constant(ints({2}))});
        const Names constants = m.weightsAndBias({70, kChannels}, 0);
        const std::string pooled = m.node("Flatten", {m.round(m.node("GlobalAveragePool", {corner}))});
        return m.node("Gemm", {pooled, constants[0], constants[1]}, {{"transB", 1}});
    });
    check("QuantizedMatMul", [](QdqModel& m, X x) { return m.node("MatMul", {x, m.weightsAndBias({4, 9}, 1)[0]}); });
    check("QuantizedMatMul", [](QdqModel& m, X x) {
        return m.node("MatMul", {x, m.node("Transpose", {m.weightsAndBias({9, 4}, 0)[0]})});
    });
    check("QuantizedConv+Lookup MaxPool",
          [&](QdqModel& m, X x) { return m.node("MaxPool", {m.node("Relu", {m.conv(x)})}, window); });
    check("Pad QLinearAveragePool", [&](QdqModel& m, X x) {
        return m.node("AveragePool", {m.node("Pad", {x, m.constant(ints({0, 0, 1, 0, 0, 0, 2, 1}))})}, window);
    });
    check("Resize Lookup QuantizedConv Concat", [](QdqModel& m, X x) {
        const std::string large = m.node("Resize", {x, "", m.constant(floats({4}, {1, 1, 2, 2}))});
        return m.node("Concat", {m.node("Neg", {large}), m.conv(large)}, {{"axis", 1}});
    });
    check("QLinearGlobalAveragePool QLinearMul", [](QdqModel& m, X x) {
        const std::string corner =
            m.node("Slice", {x, m.constant(ints({0})), m.constant(ints({4})), m.constant(ints({2}))});
        return m.node("Mul", {x, m.round(m.node("GlobalAveragePool", {corner}))});
    });
}

TEST_CASE("An inner tensor of a QDQ model can be asked for, and its weights are held once", "[qdq]") {
    QdqModel model(DataType::UInt8);
    const std::string sums = model.conv(model.round("x")), rounded = model.round(sums);
    model.output(model.round(model.conv(rounded)));
    Net plain = model.load(), net = model.load();
    plain.enablePass("qdq", false);
    plain.enableWinograd(false);
    const Tensor x = randomInput();
    CHECK_THAT(run(net, {x})[0], IsEqualTo(run(plain, {x})[0]));
    std::vector<Tensor> got, want;
    net.forward(got, {sums, rounded});
    plain.forward(want, {sums, rounded});
    for (size_t k = 0; k < want.size(); ++k) CHECK_THAT(got[k], IsEqualTo(want[k]));

    ModelBuilder dense;
    const std::string scale = dense.constant(scalar(kScale));
    const auto dequantized = [&](const std::string& bytes) { return dense.node("DequantizeLinear", {bytes, scale}); };
    dense.output(
        dense.node("MatMul", {dequantized(dense.input("x", DataType::UInt8, Shape{1, 1000})),
                              dequantized(dense.constant(randomTensor({1000, 1000}, DataType::Int8, -9, 9)))}));
    Net small = dense.load();
    small.setMemoryLimit(1'100'000);
    CHECK(run(small, {Tensor(DataType::UInt8, {1, 1000})})[0].total() == 1000);
}

TEST_CASE("A dynamically quantised product is one step", "[qdq]") {
    const int products = GENERATE(1, 2);
    ModelBuilder model;
    const Names q = model.nodeWithOutputs(3, "DynamicQuantizeLinear", {model.input("x")});
    for (int k = 0; k < products; ++k) {
        const std::string sums =
            model.node("MatMulInteger", {q[0], model.constant(randomTensor({130, 70}, DataType::UInt8, 0, 255)), q[2],
                                         model.constant(randomTensor({70}, DataType::UInt8, 100, 150))});
        const std::string scales =
            model.node("Mul", {q[1], model.constant(randomTensor({70}, DataType::Float32, 0, 0.01))});
        const std::string real = model.node("Mul", {model.node("Cast", {sums}, {{"to", 1}}), scales});
        model.output(model.node("Relu", {model.node("Add", {model.constant(randomTensor({70})), real})}));
    }
    const Tensor x = randomTensor({2, 70, 130});
    Net plain = model.load(), net = model.load();
    plain.enablePass("dynamic-quantization", false);
    plain.setNumThreads(1);
    net.setNumThreads(2);
    CHECK_THAT(run(net, {x}).back(), IsCloseTo(run(plain, {x}).back(), 1e-6));
    CHECK(net.profile().size() == (products == 1 ? 1 : 3));
    CHECK(net.profile().back().type ==
          (products == 1 ? "DynamicQuantizeMatMul+Add+Relu" : "MatMulIntegerToFloat+Add+Relu"));
}

}  // namespace
}  // namespace gyre::test
