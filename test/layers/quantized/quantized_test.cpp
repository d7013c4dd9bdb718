#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/dot_paths.hpp"
#include "support/layouts.hpp"
#include "support/tensors.hpp"
#include "support/windows.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::test {
namespace {

using reference::Elements, reference::forEachPosition, reference::Position, reference::tabulate;

DataType randomByteType() { return randomChoice({DataType::UInt8, DataType::Int8}); }

Tensor randomBytes(const Shape& shape, DataType type) {
    return type == DataType::UInt8 ? randomTensor(shape, type, 0, 255) : randomTensor(shape, type, -128, 127);
}

/// Powers of two, with which float32 is exact and ties are common.
Tensor randomScales(const Shape& shape, int64_t smallest = -6, int64_t largest = -3) {
    return tabulate(DataType::Float32, shape, [&](const Position&) { return std::exp2(randomInt(smallest, largest)); });
}

double only(const Tensor& tensor) { return Elements(tensor.reshaped({}))[{}]; }

/// An operand with one scale and one zero point.
struct Quantized {
    explicit Quantized(const Shape& shape, DataType type = randomByteType())
        : values(randomBytes(shape, type)), zeroPoint(randomBytes({}, type)) {}

    Tensor real() const {
        const Elements elements(values);
        const double zero = only(zeroPoint), step = only(scale);
        return tabulate(DataType::Float64, values.shape(),
                        [&](const Position& at) { return (elements[at] - zero) * step; });
    }

    /// Numbers in this form. tabulate saturates them.
    Tensor holding(const Shape& shape, const std::function<double(const Position&)>& realAt) const {
        const double zero = only(zeroPoint), step = only(scale);
        return tabulate(values.type(), shape,
                        [&](const Position& at) { return std::nearbyint(realAt(at) / step) + zero; });
    }

    Tensor values;
    Tensor scale = randomScales({});
    Tensor zeroPoint;
};

/// The weights are constants of the model half of the time.
Tensor runOne(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attributes = {}) {
    return runInRandomLayouts({op, inputs, attributes, 21, 1, randomChoice<size_t>({1, 99})})[0];
}

TEST_CASE("QuantizeLinear and DequantizeLinear work by tensor, axis or block", "[quantized]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 45; ++trial) {
            using enum DataType;
            const Shape shape{randomInt(2, 3), randomInt(2, 7), randomInt(2, 37)};
            const int64_t axis = randomInt(0, 2), block = trial % 3 == 2 ? randomInt(1, 4) : 0;
            const auto parameterOf = [&](Position at) {
                if (block == 0) return trial % 3 == 0 ? Position{} : Position{at[axis]};
                at[axis] /= block;
                return at;
            };
            Shape parameters = parameterOf({shape[0] - 1, shape[1] - 1, shape[2] - 1});
            for (int64_t& size : parameters) ++size;
            const DataType type = randomChoice({UInt8, Int8, UInt16, Int16}),
                           realType = trial % 5 == 0 ? Float16 : Float32;
            CAPTURE(shape, parameters, axis, block, toString(type), toString(realType));
            const Tensor x = randomTensor(shape, Float32, -9, 9).convertedTo(Float16).convertedTo(realType);
            const Tensor scale = randomScales(parameters).convertedTo(realType),
                         zero = randomTensor(parameters, type, 0, 100);
            const Elements reals(x), scales(scale), zeros(zero);
            const Attributes attributes = {{"axis", axis}, {"block_size", block}};
            const Tensor q = tabulate(type, shape, [&](const Position& at) {
                return std::nearbyint(reals[at] / scales[parameterOf(at)]) + zeros[parameterOf(at)];
            });
            CHECK_THAT(runOne("QuantizeLinear", {x, scale, zero}, attributes), IsEqualTo(q));
            const Elements steps(q);
            CHECK_THAT(runOne("DequantizeLinear", {q, scale, zero}, attributes),
                       IsEqualTo(tabulate(realType, shape, [&](const Position& at) {
                           return (steps[at] - zeros[parameterOf(at)]) * scales[parameterOf(at)];
                       })));
        }
    });
}

TEST_CASE("Quantising saturates, and fits a range that holds 0", "[quantized]") {
    forEachSimdTarget([] {
        const auto bytes = [](const Ints& values) { return ints(values).convertedTo(DataType::UInt8); };
        CHECK_THAT(runOperator("QuantizeLinear", {floats({5}, {NAN, INFINITY, -1e30F, 2.5, 3.5}), scalar(1.0F)}),
                   IsEqualTo(bytes({0, 255, 0, 2, 4})));
        const std::vector<Tensor> fitted = runNode({"DynamicQuantizeLinear", {floats({3}, {-10, 500, 7})}, {}, 11, 3});
        CHECK_THAT(fitted[0], IsEqualTo(bytes({0, 255, 9})));
        CHECK(only(fitted[1]) == 2);
        CHECK(only(fitted[2]) == 5);
        CHECK(only(runNode({"DynamicQuantizeLinear", {floats({2}, {0, 0})}, {}, 11, 3})[1]) == 1);
    });
    CHECK_THAT(runOperator("com.microsoft::DequantizeLinear", {scalar(1 << 20), scalar(0.5F)}),
               IsEqualTo(scalar(0x1p19F)));
    CHECK_REFUSED(runOperator("QuantizeLinear", {counting({2, 3}), counting({2})}), Error, "y_scale is [2]", "[3]");
    CHECK_REFUSED(runOperator("QuantizeLinear", {counting({2}), scalar(1.0F)}, {{"output_dtype", 8}}, 21),
                  UnsupportedError, "string");
}

TEST_CASE("Integer convolutions are exact", "[quantized]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 18; ++trial) {
            const RandomWindow window(randomChoice({1, 2, 2, 3}));
            const bool depthwise = trial % 3 == 0;
            const int64_t groups = randomInt(1, depthwise ? 35 : 2), channels = depthwise ? 1 : randomInt(1, 3);
            const int64_t filters = groups * (depthwise ? 1 : randomInt(1, 19));
            const Quantized x(RandomWindow::shapeOf(2, groups * channels, window.image));
            const Tensor w = randomBytes(RandomWindow::shapeOf(filters, channels, window.kernel), randomByteType());
            const Tensor wZero = randomBytes({filters}, w.type()), wScale = randomScales({filters}, -9, -7);
            const Tensor bias = randomTensor({filters}, DataType::Int32, -9999, 9999);
            CAPTURE(x.values, w, groups);
            const Elements image(x.values), weights(w), zeros(wZero), scales(wScale), biases(bias);
            const Shape shape = RandomWindow::shapeOf(2, filters, window.output);
            const double xZero = only(x.zeroPoint), xScale = only(x.scale);
            const Tensor sums = tabulate(DataType::Int32, shape, [&](const Position& at) {
                double sum = 0;
                forEachPosition(RandomWindow::shapeOf(1, channels, window.kernel), [&](Position tap) {
                    Position source = window.sourceOf(at, {tap.begin() + 2, tap.end()});
                    source[1] = at[1] * groups / filters * channels + tap[1];
                    tap[0] = at[1];
                    sum += (image.valueOr(source, xZero) - xZero) * (weights[tap] - zeros[{at[1]}]);
                });
                return sum;
            });
            Attributes attributes = window.attributes();
            attributes.emplace_back("group", groups);
            CHECK_THAT(runOne("ConvInteger", {x.values, w, x.zeroPoint, wZero}, attributes), IsEqualTo(sums));

            const Quantized y({});
            const Elements whole(sums);
            CHECK_THAT(
                runOne("QLinearConv", {x.values, x.scale, x.zeroPoint, w, wScale, wZero, y.scale, y.zeroPoint, bias},
                       attributes),
                IsEqualTo(y.holding(shape, [&](const Position& at) {
                    return (whole[at] + biases[{at[1]}]) * xScale * scales[{at[1]}];
                })));
        }
    });
}

TEST_CASE("Integer matrix products are exact, with parameters by row and by column", "[quantized]") {
    forEachDotPath([] {
        for (int trial = 0; trial < 20; ++trial) {
            const int64_t rows = randomInt(1, 14), depth = randomInt(0, 9), columns = randomInt(1, 35);
            const Tensor a = randomBytes({2, 1, rows, depth}, randomByteType());
            const Tensor b = randomBytes({trial % 2 == 0 ? 1 : 3, depth, columns}, randomByteType());
            const Shape byRow = randomChoice<Shape>({{}, {}, {rows, 1}, {2, 1, rows, 1}});
            const Shape byColumn = randomChoice<Shape>({{}, {columns}, {b.shape()[0], 1, columns}});
            CAPTURE(a, b, byRow, byColumn);
            const Tensor aZero = randomBytes(byRow, a.type()), bZero = randomBytes(byColumn, b.type());
            const Tensor aScale = randomScales(byRow), bScale = randomScales(byColumn, -9, -7),
                         bias = counting({columns});
            const Elements left(a), right(b), leftZero(aZero), rightZero(bZero), leftScale(aScale), rightScale(bScale);
            const auto sumAt = [&](const Position& at) {
                double sum = 0;
                for (int64_t k = 0; k < depth; ++k) {
                    sum += (left[{at[0], 0, at[2], k}] - leftZero.broadcast(at)) *
                           (right[{at[1], k, at[3]}] - rightZero.broadcast(at));
                }
                return sum;
            };
            const auto realAt = [&](const Position& at) {
                return sumAt(at) * leftScale.broadcast(at) * rightScale.broadcast(at);
            };
            const Shape shape{2, b.shape()[0], rows, columns};
            const Quantized y({});
            CHECK_THAT(runOne("MatMulInteger", {a, b, aZero, bZero}),
                       IsEqualTo(tabulate(DataType::Int32, shape, sumAt)));
            CHECK_THAT(runOne("QLinearMatMul", {a, aScale, aZero, b, bScale, bZero, y.scale, y.zeroPoint}),
                       IsEqualTo(y.holding(shape, realAt)));
            CHECK_THAT(runOne("com.microsoft::MatMulIntegerToFloat", {a, b, aScale, bScale, aZero, bZero, bias}),
                       IsCloseTo(tabulate(DataType::Float64, shape,
                                          [&](const Position& at) { return realAt(at) + static_cast<double>(at[3]); }),
                                 1e-6));
        }
    });
    const Tensor bytes = counting({2, 3}, DataType::UInt8);
    CHECK_REFUSED(runOperator("MatMulInteger", {bytes, bytes}), Error, "inner sizes differ");
    CHECK_REFUSED(runOperator("MatMulInteger", {bytes, bytes.reshaped({3, 2}), scalar(int8_t{0})}), ModelError,
                  "a_zero_point is int8");
}

TEST_CASE("One weight may serve two nodes with different zero points", "[quantized]") {
    ModelBuilder model;
    const std::string a = model.input("a", DataType::UInt8), b = model.constant(counting({2, 1}, DataType::Int8));
    for (const int8_t zeroPoint : {1, 2})
        model.output(model.node("MatMulInteger", {a, b, "", model.constant(scalar(zeroPoint))}));
    const std::vector<Tensor> results = model.run({ints({3, 5}).convertedTo(DataType::UInt8)});
    CHECK(only(results[0]) == -3);
    CHECK(only(results[1]) == -11);
}

TEST_CASE("QGemm transposes and adds, and DynamicQuantizeMatMul quantises first", "[quantized]") {
    const Quantized a({5, 7}), b({18, 5});
    const Tensor c = randomTensor(GENERATE(Shape{}, Shape{18}, Shape{7, 1}, Shape{7, 18}), DataType::Int32, -999, 999);
    const Elements left(a.real()), right(b.real()), bias(c);
    const Tensor want = tabulate(DataType::Float64, {7, 18}, [&](const Position& at) {
        double sum = bias.broadcast(at) * only(a.scale) * only(b.scale);
        for (int64_t k = 0; k < 5; ++k) sum += left[{k, at[0]}] * right[{at[1], k}];
        return sum / 2;
    });
    CHECK_THAT(runOne("com.microsoft::QGemm", {a.values, a.scale, a.zeroPoint, b.values, b.scale, b.zeroPoint, c},
                      {{"transA", 1}, {"transB", 1}, {"alpha", 0.5}}),
               IsCloseTo(want, 1e-6));

    const Tensor x = randomTensor({3, 18});
    const std::vector<Tensor> q = runNode({"DynamicQuantizeLinear", {x}, {}, 11, 3});
    CHECK_THAT(
        runOne("com.microsoft::DynamicQuantizeMatMul", {x, b.values, b.scale, b.zeroPoint}),
        IsEqualTo(runOne("com.microsoft::MatMulIntegerToFloat", {q[0], b.values, q[1], b.scale, q[2], b.zeroPoint})));
}

TEST_CASE("The QLinear operators quantise what the real ones give", "[quantized]") {
    forEachSimdTarget([] {
        for (const DataType type : {DataType::UInt8, DataType::Int8}) {
            const Shape shape{2, 19, 4, 4};
            const Quantized a(shape, type), b({19, 1, 1}, type);
            Quantized y({}, type);
            // Some of them round after adding the zero point, which moves no tie if it is even.
            y.zeroPoint = scalar(40).convertedTo(type);
            const auto check = [&](const std::string& op, const std::vector<Tensor>& inputs, const Tensor& real,
                                   const Attributes& attributes = {}) {
                CAPTURE(op);
                const Elements want(real);
                CHECK_THAT(runOne("com.microsoft::QLinear" + op, inputs, attributes),
                           IsEqualTo(y.holding(real.shape(), [&](const Position& at) { return want[at]; })));
            };
            const std::vector<Tensor> unary = {a.values, a.scale, a.zeroPoint, y.scale, y.zeroPoint};
            std::vector<Tensor> binary = {a.values, a.scale,     a.zeroPoint, b.values,
                                          b.scale,  b.zeroPoint, y.scale,     y.zeroPoint};
            for (const char* op : {"Add", "Mul"}) check(op, binary, runOperator(op, {a.real(), b.real()}));
            for (const char* op : {"Sigmoid", "GlobalAveragePool"}) check(op, unary, runOperator(op, {a.real()}));
            const Attributes slope = {{"alpha", 0.25}},
                             window = {{"kernel_shape", Ints{2, 2}}, {"pads", Ints{1, 0, 0, 1}}};
            check("LeakyRelu", unary, runOperator("LeakyRelu", {a.real()}, slope), slope);
            check("AveragePool", unary, runOperator("AveragePool", {a.real()}, window), window);
            for (const int opset : {11, 13}) {
                check("Softmax", unary, runOperator("Softmax", {a.real()}, {{"axis", 2}}, opset),
                      {{"axis", 2}, {"opset", opset}});
            }
            binary.insert(binary.begin(), randomTensor({4}, DataType::Int32, 0, 1).convertedTo(DataType::Bool));
            check("Where", binary, runOperator("Where", {binary[0], a.real(), b.real()}));
            const Quantized c({2, 3, 4, 4}, type);
            check("Concat", {y.scale, y.zeroPoint, a.values, a.scale, a.zeroPoint, c.values, c.scale, c.zeroPoint},
                  runOperator("Concat", {a.real(), c.real()}, {{"axis", 1}}), {{"axis", 1}});
        }
    });
}

}  // namespace
}  // namespace gyre::test
