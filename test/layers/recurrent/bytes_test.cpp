// Recurrent layers with weights in 8 bits: under the INT8 target, and as DynamicQuantizeLSTM.

#include <gyre/net.hpp>

#include "layers/recurrent/nodes.hpp"
#include "reference/arithmetic.hpp"
#include "reference/convolution.hpp"
#include "reference/rounding.hpp"
#include "support/catch.hpp"
#include "support/dot_paths.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

/// x and h are rounded to 16 bits.
constexpr double kTolerance = 1e-4;

std::vector<Tensor> runInBytes(const RecurrentNode& node) {
    const RecurrentModel model(node);
    Net net = model.builder.load();
    net.setPreferableTarget(DNN_TARGET_CPU_INT8);
    net.setNumThreads(testThreads(static_cast<int>(randomInt(1, 3))));
    return run(net, model.feeds(node));
}

RecurrentNode withRoundedWeights(RecurrentNode node) {
    const int64_t depthAxis = node.isSru() ? node.weightsInBlocks : node.isOnnx() ? 2 : 1;
    node.w = reference::roundedToBytes(node.w, depthAxis);
    if (!node.isSru()) node.r = reference::roundedToBytes(node.r, depthAxis);
    if (!node.peepholes.empty() && node.peepholes.shape().size() == 4) {
        node.peepholes = reference::roundedToBytes(node.peepholes, 2);
    }
    return node;
}

void checkOutputs(const std::vector<Tensor>& outputs, const std::vector<Tensor>& expected) {
    REQUIRE(outputs.size() == expected.size());
    for (size_t output = 0; output < outputs.size(); ++output) {
        CHECK_THAT(outputs[output], IsCloseTo(expected[output], kTolerance));
    }
}

TEST_CASE("The INT8 target gives the result of weights that are rounded row by row", "[recurrent]") {
    for (int trial = 0; trial < 2; ++trial) {
        for (const std::string& op : kRecurrentOperators) {
            const RecurrentNode node = randomNode(op, {3, randomInt(1, 7), randomInt(95, 130), randomInt(95, 115)});
            INFO(describe(node));
            const std::vector<Tensor> expected = reference::recurrent(withRoundedWeights(node));
            forEachDotPath([&] { checkOutputs(runInBytes(node), expected); });
        }
    }
}

TEST_CASE("The INT8 target takes inputs that are deeper than its memory for digits", "[recurrent]") {
    const RecurrentNode node = withTensors({"LSTM"}, {7, 2, 4200, 2});
    RecurrentNode rounded = node;
    rounded.w = reference::roundedToBytes(node.w, 2);
    checkOutputs(runInBytes(node), reference::recurrent(rounded));
}

TEST_CASE("Under the INT8 target, inputs and weights that aren't finite stay right", "[recurrent]") {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    RecurrentNode node = withTensors({"LSTM"}, {3, 3, 70, 50});
    node.x.data<float>()[3 * 70 + 5] = std::numeric_limits<float>::quiet_NaN();
    node.x.data<float>()[(2 * 3 + 1) * 70 + 69] = -kInfinity;
    const std::vector<Tensor> expected = reference::recurrent(withRoundedWeights(node));
    forEachDotPath([&] { checkOutputs(runInBytes(node), expected); });

    node = withTensors({"LSTM"}, {3, 3, 70, 50});
    RecurrentNode rounded = withRoundedWeights(node);
    node.w.data<float>()[123] = kInfinity;
    rounded.w = node.w;
    checkOutputs(runInBytes(node), reference::recurrent(rounded));
}

/// W or R of DynamicQuantizeLSTM.
struct ByteWeight {
    ByteWeight(int64_t directions, int64_t depth, int64_t hidden) {
        const DataType type = randomChoice({DataType::Int8, DataType::UInt8});
        const double middle = type == DataType::Int8 ? 0 : 128;
        const double reach = randomChoice({64, 128});
        values = randomTensor({directions, depth, 4 * hidden}, type, middle - reach, middle + std::min(reach, 127.0));
        const auto shape = [&] { return randomFlag() ? Shape{directions} : Shape{directions, 4 * hidden}; };
        const double step = 1 / std::sqrt(static_cast<double>(depth)) / reach;
        scales = randomTensor(shape(), DataType::Float32, step / 2, step);
        zeroPoints = randomTensor(shape(), type, middle - 9, middle + 9);
    }

    /// As ONNX's LSTM takes it.
    Tensor real() const {
        const auto byColumn = [](const Tensor& each) {
            return each.reshaped({each.shape()[0], 1, each.total() / each.shape()[0]});
        };
        const Tensor steps = reference::subtract(values, byColumn(zeroPoints));
        return reference::permuted(reference::multiply(steps, byColumn(scales)), {0, 2, 1});
    }

    Tensor values;
    Tensor scales;
    Tensor zeroPoints;
};

NodeCase quantizedCall(const RecurrentNode& node, const ByteWeight& w, const ByteWeight& r) {
    NodeCase call{"com.microsoft::DynamicQuantizeLSTM", inputsOf(node), {{"direction", node.direction}}, 17, 3};
    call.inputs[1] = w.values;
    call.inputs[2] = r.values;
    call.inputs.insert(call.inputs.end(), {w.scales, w.zeroPoints, r.scales, r.zeroPoints});
    return call;
}

/// The elements at one index of the first axis, which stays.
Tensor entry(const Tensor& tensor, int64_t index) {
    Shape shape = tensor.shape();
    shape[0] = 1;
    Tensor result(tensor.type(), shape);
    std::copy_n(static_cast<const char*>(tensor.data()) + index * result.byteSize(), result.byteSize(),
                static_cast<char*>(result.data()));
    return result;
}

// Each step is judged from the h that gyre gave for the step before, so that a rounding near a tie can't go both ways.
TEST_CASE("DynamicQuantizeLSTM rounds all of X by one range, and h by one at each step", "[recurrent]") {
    for (int trial = 0; trial < 12; ++trial) {
        const RecurrentSizes sizes{3, randomInt(1, 9), trial == 0 ? 600 : randomInt(1, 70), randomInt(1, 50)};
        RecurrentNode node = withTensors({"LSTM", randomChoice({"forward", "reverse", "bidirectional"})}, sizes);
        const int64_t directions = node.directions();
        node.peepholes = randomTensor({directions, 3 * sizes.hidden});
        if (trial % 4 == 3) node.initialH = Tensor(DataType::Float32, node.initialH.shape());
        const ByteWeight w(directions, sizes.input, sizes.hidden), r(directions, sizes.hidden, sizes.hidden);
        INFO(describe(node));
        forEachDotPath([&] {
            NodeCase call = quantizedCall(node, w, r);
            call.constantsFrom = randomChoice({1, 1, 2, 9, 12});
            call.threads = testThreads(static_cast<int>(randomInt(1, 3)));
            const Tensor y = runNode(call)[0].reshaped({sizes.steps * directions, sizes.batch, sizes.hidden});
            for (int64_t direction = 0; direction < directions; ++direction) {
                RecurrentNode step{.op = "LSTM",
                                   .w = entry(w.real(), direction),
                                   .r = entry(r.real(), direction),
                                   .bias = entry(node.bias, direction),
                                   .initialC = entry(node.initialC, direction),
                                   .peepholes = entry(node.peepholes, direction)};
                Tensor h = entry(node.initialH, direction);
                for (int64_t done = 0; done < sizes.steps; ++done) {
                    const int64_t time = direction == 1 || node.direction == "reverse" ? sizes.steps - 1 - done : done;
                    step.x = reference::roundedByRange(entry(node.x, time), node.x);
                    step.initialH = reference::roundedByRange(h, h);
                    const std::vector<Tensor> expected = reference::recurrent(step);
                    h = entry(y, time * directions + direction);
                    CHECK_THAT(h, IsCloseTo(expected[1], 5e-6));
                    step.initialC = expected[2];
                }
            }
        });
    }
}

TEST_CASE("DynamicQuantizeLSTM with lengths stays within quantisation's error of LSTM", "[recurrent]") {
    RecurrentNode node = withTensors({"LSTM", GENERATE("forward", "reverse", "bidirectional")}, {4, 3, 7, 5});
    node.x = randomTensor(node.x.shape());
    node.lengths = ints({4, 0, 3}).convertedTo(DataType::Int32);
    const ByteWeight w(node.directions(), 7, 5), r(node.directions(), 5, 5);
    NodeCase call = quantizedCall(node, w, r);
    node.w = w.real();
    node.r = r.real();
    const std::vector<Tensor> expected = reference::recurrent(node);
    const std::vector<Tensor> outputs = runNode(call);
    for (size_t k = 0; k < outputs.size(); ++k) CHECK_THAT(outputs[k], IsCloseTo(expected[k], 5e-3));

    const auto runWith = [call](size_t input, const Tensor& value) {
        NodeCase changed = call;
        changed.inputs[input] = value;
        return runNode(changed);
    };
    CHECK_REFUSED(runWith(4, ints({4, 5, 3}).convertedTo(DataType::Int32)), InputError, "sequence_lens[1] is 5");
    CHECK_REFUSED(runWith(8, randomTensor({3})), InputError, "W_scale is [3]", "[directions] or");
    CHECK_REFUSED(runWith(2, randomTensor(r.values.shape())), ModelError, "R is float32");
}

TEST_CASE("DynamicQuantizeLSTM holds its weights once, in 8 bits", "[recurrent]") {
    const ByteWeight w(1, 250, 128), r(1, 128, 128);
    ModelBuilder model;
    model.output(model.node("com.microsoft::DynamicQuantizeLSTM",
                            {model.input("x"), model.constant(w.values, "w"), model.constant(r.values), "", "", "", "",
                             "", model.constant(w.scales), model.constant(w.zeroPoints), model.constant(r.scales),
                             model.constant(r.zeroPoints)}));
    Net net = model.load();
    net.setMemoryLimit((w.values.byteSize() + r.values.byteSize()) * 5 / 4);
    run(net, {randomTensor({1, 1, 250})});
    net.setMemoryLimit(0);
    std::vector<Tensor> unpacked;
    net.forward(unpacked, {"w"});
    CHECK_THAT(unpacked[0], IsEqualTo(w.values));
}

}  // namespace
}  // namespace gyre::test
