// Products whose weights are narrower than float32: MatMulNBits, and MatMul and Gemm under the FP16 and INT8 targets.

#include "reference/arithmetic.hpp"
#include "reference/convolution.hpp"
#include "reference/rounding.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/dot_paths.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <gyre/net.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

Tensor randomBytes(const Shape& shape) { return randomTensor(shape, DataType::UInt8, 0, 255); }

/// A MatMulNBits node with random weights, which have a magnitude of about 1 / sqrt(depth).
struct BitsNode {
    int64_t blocks() const { return (depth + blockSize - 1) / blockSize; }

    void drawWeights() {
        b = randomBytes({columns, blocks(), blockSize * bits / 8});
        const double bound = 2 / std::sqrt(static_cast<double>(depth)) / (1 << bits);
        scales = randomTensor({columns, blocks()}, DataType::Float32, -bound, bound);
    }

    /// [depth, columns]
    Tensor weights() const {
        Tensor result(DataType::Float64, {depth, columns});
        const bool packsZeroPoints = !zeroPoints.empty() && zeroPoints.type() == DataType::UInt8;
        for (int64_t column = 0; column < columns; ++column) {
            for (int64_t k = 0; k < depth; ++k) {
                const int64_t block = groups.empty() ? k / blockSize : groups.data<int32_t>()[k];
                const double zeroPoint = packsZeroPoints      ? reference::bitsAt(zeroPoints, bits, column, block)
                                         : zeroPoints.empty() ? static_cast<float>(1 << (bits - 1))
                                                              : zeroPoints.data<float>()[column * blocks() + block];
                result.data<double>()[k * columns + column] = (reference::bitsAt(b, bits, column, k) - zeroPoint) *
                                                              scales.data<float>()[column * blocks() + block];
            }
        }
        return result;
    }

    Attributes attributes() const {
        return {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", blockSize}, {"accuracy_level", level}};
    }

    NodeCase on(const Tensor& a) const {
        return {"com.microsoft::MatMulNBits", {a, b, scales, zeroPoints, groups, bias}, attributes()};
    }

    int64_t depth = 64;
    int64_t columns = 20;
    int bits = 4;
    int64_t blockSize = 32;
    int level = 0;
    Tensor b{};
    Tensor scales{};
    Tensor zeroPoints{};
    Tensor groups{};
    Tensor bias{};
};

/// Rows for one tile, for several, and for more than a block or a slab.
int64_t randomRows(int trial) {
    return trial % 16 == 5 ? randomInt(380, 400) : trial % 4 == 1 ? randomInt(9, 110) : randomInt(1, 8);
}

Tensor product(const Tensor& a, const Tensor& weights, int target) {
    ModelBuilder model;
    model.output(model.node("MatMul", {model.input("a"), model.constant(weights)}));
    Net net = model.load();
    net.setPreferableTarget(target);
    return run(net, {a})[0];
}

TEST_CASE("MatMulNBits matches the reference across its blocks, tiles and options", "[narrow]") {
    for (int trial = 0; trial < 48; ++trial) {
        const int64_t rows = randomRows(trial);
        BitsNode node{.depth = trial % 4 == 2 ? randomInt(500, 1100) : randomInt(1, rows > 110 ? 40 : 150),
                      .columns = randomInt(1, rows > 110 ? 20 : 140),
                      .bits = randomChoice({2, 4, 4, 8}),
                      .blockSize = randomChoice({16, 32, 32, 128, 1024})};
        node.drawWeights();
        if (trial % 3 == 1) node.zeroPoints = randomBytes({node.columns, (node.blocks() * node.bits + 7) / 8});
        if (trial % 3 == 2) {
            node.zeroPoints = randomTensor({node.columns, node.blocks()}, DataType::Float32, 0, 1 << node.bits);
        }
        if (trial % 5 == 0) {
            node.groups = randomTensor({node.depth}, DataType::Int32, 0, static_cast<double>(node.blocks() - 1));
        }
        if (randomFlag()) node.bias = randomTensor({node.columns});
        const Tensor a = randomTensor({1, rows, node.depth});
        Tensor expected = reference::matMul(a, node.weights());
        if (!node.bias.empty()) expected = reference::add(expected, node.bias);
        CAPTURE(trial, rows, node.depth, node.columns, node.bits, node.blockSize);
        forEachDotPath([&] {
            NodeCase call = node.on(a);
            call.constantsFrom = randomChoice({1, 1, 2, 6});
            call.threads = testThreads(static_cast<int>(randomInt(1, 3)));
            CHECK_THAT(runNode(call)[0], IsCloseTo(expected, 3e-6));
        });
    }
}

TEST_CASE("MatMulNBits at accuracy level 4 rounds each block of A to 8 bits, for any number of rows", "[narrow]") {
    for (int trial = 0; trial < 12; ++trial) {
        BitsNode node{randomInt(1, 300), randomInt(1, 80), randomChoice({4, 8}), randomChoice({16, 32, 128}), 4};
        node.drawWeights();
        // Each block spans exactly 127 steps, and its other elements lie a quarter of a step off the grid.
        const int64_t rows = randomInt(1, trial % 3 == 0 ? 100 : 7);
        Tensor steps = randomTensor({rows, node.depth}, DataType::Int32, -126, 126).convertedTo(DataType::Float32);
        Tensor a = steps.clone();
        for (int64_t index = 0; index < a.total(); ++index) {
            const bool isLargest = index % node.depth % node.blockSize == 0;
            float& rounded = steps.data<float>()[index];
            rounded = (isLargest ? -127 : rounded) / 128;
            a.data<float>()[index] = rounded + (isLargest ? 0 : 0.25F / 128);
        }
        const Tensor expected = reference::matMul(steps, node.weights());
        forEachDotPath([&] { CHECK_THAT(runNode(node.on(a))[0], IsCloseTo(expected, 3e-6)); });
    }
}

TEST_CASE("Sums of the largest integers and digits don't overflow", "[narrow]") {
    BitsNode node{.depth = 2048, .columns = 16, .bits = GENERATE(4, 8), .blockSize = 2048};
    node.drawWeights();
    std::fill_n(node.b.data<uint8_t>(), node.b.total(), 255);
    node.zeroPoints = Tensor(DataType::UInt8, {16, 1});
    // The second and third values have the lowest digit of a byte, and of a word, in every place but the highest.
    for (const float value : {-1.0F, (0x7E0000 - 0x8080) / float{0x7F0000}, (0x7E0000 - 0x8000) / float{0x7F0000}}) {
        Tensor a = floats({1, 2048}, std::vector(2048, value));
        for (int64_t k = 0; k < 2048; k += 256) a.data<float>()[k] = -1;
        const Tensor expected = reference::matMul(a, node.weights());
        forEachDotPath([&] { CHECK_THAT(runNode(node.on(a))[0], IsCloseTo(expected, 3e-6)); });
    }
}

TEST_CASE("MatMulNBits keeps NaN and infinities to their rows, and takes any magnitude", "[narrow]") {
    BitsNode node{.depth = 70, .columns = 37};
    node.drawWeights();
    Tensor a = randomTensor({5, 70});
    float* const elements = a.data<float>();
    elements[3] = kNaN;
    elements[70 + 69] = kInfinity;
    elements[140 + 1] = elements[140 + 40] = -kInfinity;
    std::fill_n(elements + 210, 70, 0.0F);
    const Tensor expected = reference::matMul(a, node.weights());
    forEachDotPath([&] { CHECK_THAT(runNode(node.on(a))[0], IsCloseTo(expected, 3e-6)); });

    const Tensor plain = randomTensor({2, 70});
    for (const double factor : {0x1p-90, 0x1p120}) {
        const Tensor scaled = reference::multiply(plain, scalar(factor)).convertedTo(DataType::Float32);
        CHECK_THAT(reference::divide(runNode(node.on(scaled))[0], scalar(factor)),
                   IsCloseTo(reference::matMul(plain, node.weights()), 3e-6));
    }
}

TEST_CASE("MatMulNBits takes float16, no rows and an omitted B", "[narrow]") {
    BitsNode node;
    node.drawWeights();
    CHECK(runNode(node.on(randomTensor({0, 64})))[0].shape() == Shape{0, 20});

    const Tensor a = randomTensor({3, 64}, DataType::Float16);
    NodeCase half = node.on(a);
    half.inputs[2] = node.scales.convertedTo(DataType::Float16);
    node.scales = half.inputs[2].convertedTo(DataType::Float32);
    const Tensor result = runNode(half)[0];
    CHECK(result.type() == DataType::Float16);
    CHECK_THAT(result, IsCloseTo(reference::matMul(a, node.weights()), 1e-3));

    node.b = Tensor(DataType::UInt8, {0, 2, 16});
    node.bias = randomTensor({20});
    CHECK_THAT(runNode(node.on(randomTensor({64})))[0], IsEqualTo(node.bias));
}

TEST_CASE("MatMulNBits absorbs its followers, and holds its weights once, in 4 bits", "[narrow]") {
    BitsNode node{.depth = 512, .columns = 512};
    node.drawWeights();
    const Tensor bias = randomTensor({512});
    ModelBuilder model;
    const std::string b = model.constant(node.b, "b");
    std::string y = model.node("com.microsoft::MatMulNBits",
                               {model.input("a"), b, model.constant(node.scales, "scales")}, node.attributes());
    y = model.node("Add", {model.node("Add", {y, model.constant(bias)}), "a"});
    model.output(model.node("Relu", {y}));
    Net net = model.load();
    net.setMemoryLimit(200'000);

    const Tensor a = randomTensor({2, 512});
    const Tensor sums = reference::add(reference::add(reference::matMul(a, node.weights()), bias), a);
    CHECK_THAT(run(net, {a})[0], IsCloseTo(reference::mapEach(sums, [](double x) { return std::max(x, 0.0); }), 3e-6));
    CHECK(net.profile().size() == 1);
    std::vector<Tensor> outputs;
    for (int warmUp = 0; warmUp < 2; ++warmUp) net.forward(outputs);
    CHECK(countAllocations([&] { net.forward(outputs); }) == 0);

    // The packed forms are the only copy now, so these are unpacked from them.
    net.setMemoryLimit(0);
    net.forward(outputs, {"b", "scales"});
    CHECK_THAT(outputs[0], IsEqualTo(node.b));
    CHECK_THAT(outputs[1], IsEqualTo(node.scales));
}

TEST_CASE("MatMulNBits refuses what doesn't fit", "[narrow]") {
    BitsNode good;
    good.drawWeights();
    const auto runChanged = [&](auto BitsNode::*member, const auto& value) {
        BitsNode node = good;
        node.*member = value;
        return runNode(node.on(randomTensor({1, 64})));
    };
    CHECK_REFUSED(runChanged(&BitsNode::bits, 3), UnsupportedError, "bits is 3");
    CHECK_REFUSED(runChanged(&BitsNode::blockSize, 24), ModelError, "block_size is 24", "power of 2");
    CHECK_REFUSED(runChanged(&BitsNode::columns, -1), ModelError, "N is -1");
    CHECK_REFUSED(runChanged(&BitsNode::depth, 63), InputError, "A is [1, 64]", "K = 63");
    CHECK_REFUSED(runChanged(&BitsNode::b, randomBytes({20, 2, 8})), InputError, "B is [20, 2, 8]", "[20, 2, 16]");
    CHECK_REFUSED(runChanged(&BitsNode::scales, randomTensor({20})), InputError, "scales is [20]", "[20, 2]");
    CHECK_REFUSED(runChanged(&BitsNode::zeroPoints, randomBytes({20, 2})), InputError, "zero_points", "[20, 1]");
    CHECK_REFUSED(runChanged(&BitsNode::groups, counting({64}, DataType::Int32)), InputError, "g_idx[2] is 2");
}

TEST_CASE("The FP16 and INT8 targets give the products of rounded weights, for any number of rows", "[narrow]") {
    for (int trial = 0; trial < 12; ++trial) {
        const bool isHalf = trial % 3 == 0;
        const int64_t rows = trial % 4 == 1 ? randomInt(9, 110) : randomInt(1, 8);
        const int64_t depth = trial % 4 == 2 ? randomInt(500, 1100) : randomInt(100, 130);
        const int64_t columns = randomInt(9000 / depth + 1, 9000 / depth + 60);
        const Tensor a = randomTensor({rows, depth});
        const Tensor b = randomTensor({depth, columns}, DataType::Float32, -0.05, 0.05);
        const Tensor c = randomTensor({rows, columns});
        const Tensor rounded = isHalf ? b.convertedTo(DataType::Float16) : reference::roundedToBytes(b, 0);
        const Tensor expected = reference::add(reference::multiply(reference::matMul(a, rounded), scalar(0.5)), c);
        CAPTURE(isHalf, rows, depth, columns);
        forEachDotPath([&] {
            const int transA = randomFlag(), transB = randomFlag();
            ModelBuilder model;
            const std::string weights = model.constant(transB ? reference::permuted(b, {1, 0}) : b);
            model.output(model.node("Gemm", {model.input("a"), weights, model.constant(c)},
                                    {{"alpha", 0.5}, {"transA", transA}, {"transB", transB}}));
            Net net = model.load();
            net.setPreferableTarget(isHalf ? DNN_TARGET_CPU_FP16 : DNN_TARGET_CPU_INT8);
            net.setNumThreads(testThreads(static_cast<int>(randomInt(1, 3))));
            CHECK_THAT(run(net, {transA ? reference::permuted(a, {1, 0}) : a})[0],
                       IsCloseTo(expected, isHalf ? 3e-6 : 2e-5));
        });
    }
}

TEST_CASE("Weights that are small, or that rounding would spoil, stay float32", "[narrow]") {
    const int target = GENERATE(DNN_TARGET_CPU_FP16, DNN_TARGET_CPU_INT8);
    const Tensor a = randomTensor({2, 100});
    const Tensor small = randomTensor({100, 80});
    CHECK_THAT(product(a, small, target), IsEqualTo(product(a, small, DNN_TARGET_CPU)));
    for (const float spoiler : {kNaN, -kInfinity, target == DNN_TARGET_CPU_FP16 ? 1e5F : kInfinity}) {
        Tensor b = randomTensor({100, 100});
        b.data<float>()[randomInt(0, b.total() - 1)] = spoiler;
        CHECK_THAT(product(a, b, target), IsEqualTo(product(a, b, DNN_TARGET_CPU)));
    }
}

TEST_CASE("Going back to the CPU target gives the exact weights again", "[narrow]") {
    const Tensor a = randomTensor({1, 100});
    ModelBuilder model;
    model.output(model.node("MatMul", {model.input("a"), model.constant(randomTensor({100, 100}))}));
    Net net = model.load();
    const Tensor exact = run(net, {a})[0];
    net.setPreferableTarget(DNN_TARGET_CPU_INT8);
    CHECK_THAT(run(net, {a})[0], !IsCloseTo(exact, 1e-4));
    CHECK(net.profile()[0].kernel == "8-bit weights");
    net.setPreferableTarget(DNN_TARGET_CPU);
    CHECK_THAT(run(net, {a})[0], IsEqualTo(exact));
}

}  // namespace
}  // namespace gyre::test
