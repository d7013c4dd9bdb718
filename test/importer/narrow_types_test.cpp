// bfloat16, the 8-bit floats and the 4-bit integers.

#include <gyre/dnn.hpp>

#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

using enum DataType;
using reference::Elements;
using reference::Position;
using reference::tabulate;

enum OnnxType { BFloat16 = 16, E4M3 = 17, E4M3Fnuz, E5M2, E5M2Fnuz, UInt4, Int4, E2M1, E8M0 };

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

std::string addCodes(ModelBuilder& model, const std::string& name, int type, const Shape& shape, const Tensor& codes) {
    model.appendToGraph(wire::bytes(
        5, wire::tensorHeader(static_cast<DataType>(type), shape, name) + wire::bytes(9, wire::rawData(codes))));
    return name;
}

std::string addNibbles(ModelBuilder& model, const std::string& name, int type, const Tensor& values) {
    std::vector<uint8_t> bytes((values.total() + 1) / 2);
    for (int64_t k = 0; k < values.total(); ++k) bytes[k / 2] |= (values.data<int32_t>()[k] & 15) << (k % 2 * 4);
    return addCodes(model, name, type, values.shape(), Tensor({std::ssize(bytes)}, bytes));
}

Tensor decoded(int type, const Tensor& codes, int64_t count) {
    ModelBuilder model(24);
    model.output(model.node("Cast", {addCodes(model, "w", type, {count}, codes)}, {{"to", 1}}));
    return model.run({})[0];
}

Tensor vectorOf(const Floats& values) { return floats({std::ssize(values)}, values); }

TEST_CASE("Constants of narrow types have their exact values", "[importer][types]") {
    const auto values = [](int type, const std::vector<uint8_t>& codes, int64_t count) {
        return decoded(type, Tensor({std::ssize(codes)}, codes), count);
    };
    const std::vector<uint8_t> codes = {0x01, 0x38, 0x7C, 0x7E, 0x7F, 0x80, 0xC4};
    CHECK_THAT(values(E4M3, codes, 7), IsEqualTo(vectorOf({0x1p-9, 1, 384, 448, kNan, 0, -3})));
    CHECK_THAT(values(E4M3Fnuz, codes, 7), IsEqualTo(vectorOf({0x1p-10, 0.5, 192, 224, 240, kNan, -1.5})));
    CHECK_THAT(values(E5M2, codes, 7), IsEqualTo(vectorOf({0x1p-16, 0.5, kInfinity, kNan, kNan, 0, -4})));
    CHECK_THAT(values(E5M2Fnuz, codes, 7), IsEqualTo(vectorOf({0x1p-17, 0.25, 32768, 49152, 57344, kNan, -2})));
    CHECK_THAT(values(E8M0, {1, 127, 255}, 3), IsEqualTo(vectorOf({0x1p-126, 1, kNan})));
    CHECK_THAT(values(E2M1, {0x71, 0x0B}, 3), IsEqualTo(vectorOf({0.5, 6, -1.5})));
    CHECK_THAT(values(Int4, {0x87, 0x0F}, 3), IsEqualTo(vectorOf({7, -8, -1})));
    CHECK_THAT(values(UInt4, {0x87, 0x0F}, 3), IsEqualTo(vectorOf({7, 8, 15})));
    CHECK_THAT(values(BFloat16, {0x81, 0x3F, 0x80, 0xFF}, 2), IsEqualTo(vectorOf({1 + 0x1p-7, -kInfinity})));
}

TEST_CASE("A Cast to a narrow float gives the nearest value, and the even one of two", "[importer][types]") {
    const int type = GENERATE(BFloat16, E4M3, E4M3Fnuz, E5M2, E5M2Fnuz);
    const DataType source = GENERATE(Float32, Float64);
    CAPTURE(type, toString(source));
    // Consecutive codes from an even one on, all finite.
    const Tensor codes = type == BFloat16 ? tabulate(UInt16, {300}, [](const Position& p) { return 0x3F00 + p[0]; })
                                          : counting({124}, UInt8);
    const Floats values = decoded(type, codes, codes.total()).toVector<float>();
    Floats given, expected;
    for (size_t k = 0; k + 1 < values.size(); ++k) {
        const float middle = (values[k] + values[k + 1]) / 2;
        given.insert(given.end(),
                     {values[k], std::nextafter(middle, 0.0F), middle, -std::nextafter(middle, kInfinity)});
        expected.insert(expected.end(), {values[k], values[k], values[k + k % 2], -values[k + 1]});
    }
    CHECK_THAT(runOperator("Cast", {vectorOf(given).convertedTo(source)}, {{"to", type}}, 21),
               IsEqualTo(vectorOf(expected)));
}

TEST_CASE("A Cast to a narrow type treats values past its range as ONNX says", "[importer][types]") {
    const auto cast = [](int type, int saturates) {
        return runOperator("Cast", {vectorOf({std::numeric_limits<float>::max(), -kInfinity, kNan})},
                           {{"to", type}, {"saturate", saturates}}, 21);
    };
    CHECK_THAT(cast(E4M3, 1), IsEqualTo(vectorOf({448, -448, kNan})));
    CHECK_THAT(cast(E4M3, 0), IsEqualTo(vectorOf({kNan, kNan, kNan})));
    CHECK_THAT(cast(E5M2, 0), IsEqualTo(vectorOf({kInfinity, -kInfinity, kNan})));
    CHECK_THAT(cast(BFloat16, 1), IsEqualTo(vectorOf({kInfinity, -kInfinity, kNan})));
    CHECK_THAT(runOperator("Cast", {ints({7, 9, -9})}, {{"to", Int4}}, 21),
               IsEqualTo(ints({7, -7, 7}).convertedTo(Int8)));
    CHECK_REFUSED(runOperator("BitCast", {counting({2}, UInt16)}, {{"to", BFloat16}}, 26), UnsupportedError,
                  "bfloat16");
}

TEST_CASE("A bfloat16 model rounds only at its ports and casts", "[importer][types]") {
    constexpr auto kType = static_cast<DataType>(BFloat16);
    constexpr float kStep = 0x1p-7F;
    ModelBuilder model(21);
    const std::string x = model.input("x", kType, Shape{1});
    const std::string square = model.node("Mul", {x, x});
    const std::string fine = model.input("fine", Float32, Shape{1});
    model.output(square, kType);
    model.output(model.node("Sub", {square, x}), kType);
    model.output(model.node("Cast", {model.node("CastLike", {fine, square})}, {{"to", 1}}), Float32);
    model.output(model.node("Reshape", {fine, model.node("Shape", {square})}));
    const Tensor given = vectorOf({1 + 1.25F * kStep});
    const std::vector<Tensor> got = model.run({given, given});
    CHECK_THAT(got[0], IsEqualTo(vectorOf({1 + 2 * kStep})));
    CHECK_THAT(got[1], IsEqualTo(vectorOf({kStep + kStep * kStep})));
    CHECK_THAT(got[2], IsEqualTo(vectorOf({1 + kStep})));
    CHECK_THAT(got[3], IsEqualTo(given));
}

TEST_CASE("Quantisation to a narrow type saturates at that type's range", "[importer][types]") {
    const auto roundTrip = [](int type, const std::vector<uint8_t>& zeros) {
        ModelBuilder model(21);
        const Names parameters = {model.constant(floats({2}, {1, 0.5})),
                                  addCodes(model, "zeros", type, {2}, Tensor({std::ssize(zeros)}, zeros))};
        const std::string q =
            model.node("QuantizeLinear", {model.input("x"), parameters[0], parameters[1]}, {{"axis", 0}});
        model.output(model.node("DequantizeLinear", {q, parameters[0], parameters[1]}, {{"axis", 0}}));
        return model.run({floats({2, 2}, {2.4F, 1000, -1000, 1.2F})})[0];
    };
    CHECK_THAT(roundTrip(Int4, {0x10}), IsEqualTo(floats({2, 2}, {2, 7, -4.5, 1})));
    CHECK_THAT(roundTrip(UInt4, {0x10}), IsEqualTo(floats({2, 2}, {2, 15, -0.5, 1})));
    CHECK_THAT(roundTrip(E4M3, {0, 0}), IsEqualTo(floats({2, 2}, {2.5, 448, -224, 1.25})));
}

/// A random 4-bit matrix, which the model dequantises. `block` is -1 for one scale, and 0 for one at each position.
struct FourBitMatrix {
    FourBitMatrix(ModelBuilder& model, const Shape& shape, int64_t axis, int64_t block) {
        const int type = randomChoice({Int4, UInt4});
        const auto randomCodes = [&](const Shape& sizes) {
            return randomTensor(sizes, Int32, type == Int4 ? -8 : 0, type == Int4 ? 7 : 15);
        };
        Shape blocks = block < 0 ? Shape() : block == 0 ? Shape{shape[axis]} : shape;
        if (block > 0) blocks[axis] = (shape[axis] + block - 1) / block;
        const bool hasZeros = randomFlag();
        const Tensor codes = randomCodes(shape), zeros = hasZeros ? randomCodes(blocks) : Tensor(Int32, blocks);
        const Tensor scales = randomTensor(blocks, Float32, -0.1, 0.1);
        inputs = {addNibbles(model, "codes", type, codes), model.constant(scales),
                  hasZeros ? addNibbles(model, "zeros", type, zeros) : ""};
        name = model.node("DequantizeLinear", inputs, {{"axis", axis}, {"block_size", std::max<int64_t>(block, 0)}});
        const Elements q(codes), z(zeros), s(scales);
        values = tabulate(Float64, shape, [&](const Position& p) {
            Position at = block < 0 ? Shape() : block == 0 ? Shape{p[axis]} : p;
            if (block > 0) at[axis] /= block;
            return (q[p] - z[at]) * s[at];
        });
    }

    Names inputs;
    std::string name;
    Tensor values;
};

bool ranLayer(const Net& net, const std::string& type) {
    return std::ranges::any_of(net.profile(), [&](const LayerProfile& layer) { return layer.type.starts_with(type); });
}

TEST_CASE("A product keeps 4-bit weights packed wherever their scales allow", "[importer][types]") {
    const std::string form = GENERATE("MatMul", "Transpose", "Gemm");
    const int64_t block = GENERATE(-1, 0, 8, 32, 48);
    const bool scalesAlongDepth = GENERATE(false, true);
    const int64_t depth = randomInt(50, 140), columns = randomInt(2, 19);
    CAPTURE(form, block, scalesAlongDepth, depth, columns);
    const bool isTransposed = form != "MatMul";
    ModelBuilder model(21);
    const FourBitMatrix w(model, isTransposed ? Shape{columns, depth} : Shape{depth, columns},
                          isTransposed == scalesAlongDepth ? 1 : 0, block);
    const std::string x = model.input("x");
    model.output(form == "Gemm" ? model.node("Gemm", {x, w.name, model.constant(scalar(1.0F))},
                                             {{"transB", 1}, {"alpha", 2.0}, {"beta", 3.0}})
                                : model.node("MatMul", {x, isTransposed ? model.node("Transpose", {w.name}) : w.name}));
    const Tensor input = randomTensor({2, depth});
    const Elements xs(input), ws(w.values);
    const Tensor expected = tabulate(Float64, {2, columns}, [&](const Position& p) {
        double sum = 0;
        for (int64_t k = 0; k < depth; ++k) sum += xs[{p[0], k}] * (isTransposed ? ws[{p[1], k}] : ws[{k, p[1]}]);
        return form == "Gemm" ? 2 * sum + 3 : sum;
    });
    Net net = model.load();
    CHECK_THAT(run(net, {input})[0], IsCloseTo(expected, 1e-4));
    CHECK(ranLayer(net, "MatMulNBits") == (block < 0 || (scalesAlongDepth ? block >= 16 : block == 0)));
}

TEST_CASE("A lookup keeps a 4-bit table packed wherever its rows allow", "[importer][types]") {
    const bool isFused = GENERATE(false, true);
    const int64_t axis = GENERATE(0, 1);
    const int64_t length = GENERATE(40, 41);
    CAPTURE(isFused, axis, length);
    ModelBuilder model(21);
    const FourBitMatrix table(model, {20, length}, axis, 16);
    const std::string ids = model.input("ids", Int64);
    model.output(isFused ? model.node("com.microsoft::GatherBlockQuantized",
                                      {table.inputs[0], ids, table.inputs[1], table.inputs[2]},
                                      {{"quantize_axis", axis}, {"block_size", 16}})
                         : model.node("Gather", {table.name, ids}));
    const Elements rows(table.values);
    Net net = model.load();
    CHECK_THAT(run(net, {ints({3, -1})})[0], IsCloseTo(tabulate(Float64, {2, length},
                                                                [&](const Position& p) {
                                                                    return rows[{p[0] == 0 ? 3 : 19, p[1]}];
                                                                }),
                                                       1e-6));
    CHECK(ranLayer(net, "GatherBlockQuantized") == ((isFused || axis == 1) && length % 2 == 0));
    if (!isFused) CHECK_REFUSED(run(net, {ints({20})}), InputError, "Gather", "20");
}

}  // namespace
}  // namespace gyre::test
