#include <gyre/net.hpp>

#include "layers/recurrent/nodes.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <cmath>
#include <cstring>

namespace gyre::test {
namespace {

constexpr double kFloatTolerance = 2e-5;

void checkOutputs(const std::vector<Tensor>& outputs, const std::vector<Tensor>& expected, double tolerance) {
    REQUIRE(outputs.size() == expected.size());
    for (size_t output = 0; output < outputs.size(); ++output) {
        CAPTURE(output);
        CHECK_THAT(outputs[output], IsCloseTo(expected[output], tolerance));
    }
}

std::vector<Tensor> runOn(int threads, const RecurrentNode& node, bool weightsAreInputs = false) {
    const RecurrentModel model(node, weightsAreInputs);
    Net net = model.builder.load();
    net.setNumThreads(testThreads(threads));
    return run(net, model.feeds(node));
}

void checkAgainstReference(const RecurrentNode& node, double tolerance = kFloatTolerance) {
    INFO(describe(node));
    const std::vector<Tensor> expected = reference::recurrent(node);
    const bool weightsAreInputs = randomInt(0, 3) == 0;
    forEachSimdTarget([&] {
        const auto threads = static_cast<int>(randomInt(1, 3));
        CAPTURE(threads, weightsAreInputs);
        checkOutputs(runOn(threads, node, weightsAreInputs), expected, tolerance);
    });
}

RecurrentSizes smallSizes() {
    return {randomInt(1, 7), randomInt(1, 14), randomInt(1, 20), randomChoice({1, 3, 7, 8, 9, 15, 16, 17, 33, 50})};
}

/// Steps [first, last) of a tensor whose first axis is time.
Tensor stepsOf(const Tensor& sequence, int64_t first, int64_t last) {
    Shape shape = sequence.shape();
    const int64_t stepSize = sequence.total() / shape[0];
    shape[0] = last - first;
    Tensor part(sequence.type(), shape);
    std::memcpy(part.data(), static_cast<const char*>(sequence.data()) + first * stepSize * sizeOf(sequence.type()),
                part.byteSize());
    return part;
}

TEST_CASE("Every recurrent operator matches the reference with any options", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        for (int trial = 0; trial < 60; ++trial) checkAgainstReference(randomNode(op, smallSizes()));
    }
}

TEST_CASE("Recurrent layers match the reference at sizes that threads share", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        checkAgainstReference(randomNode(op, {6, 1, 70, 230}));
        checkAgainstReference(randomNode(op, {4, 19, 530, 70}));
        checkAgainstReference(randomNode(op, {3, 210, 6, 18}));
        checkAgainstReference(randomNode(op, {70, 3, 9, 21}), 1e-4);
    }
}

TEST_CASE("float64 recurrent layers are computed in float64", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        for (int trial = 0; trial < 15; ++trial) {
            const RecurrentNode node = randomNode(op, smallSizes(), DataType::Float64);
            checkAgainstReference(node, 1e-13);
            CHECK(runOn(1, node)[0].type() == DataType::Float64);
        }
    }
}

TEST_CASE("float16 is widened, and an integer X takes the weights' type", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        const RecurrentNode half = randomNode(op, smallSizes(), DataType::Float16);
        checkAgainstReference(half, 1e-3);
        CHECK(runOn(1, half)[0].type() == DataType::Float16);
        for (const DataType type : {DataType::Int8, DataType::Int32, DataType::Int64, DataType::UInt8}) {
            RecurrentNode node = randomNode(op, smallSizes());
            node.x = randomTensor(node.x.shape(), type, 0, 2);
            checkAgainstReference(node);
        }
    }
}

TEST_CASE("Each output of a recurrent layer can be asked for alone", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        const RecurrentNode node = randomNode(op, smallSizes());
        INFO(describe(node));
        const std::vector<Tensor> expected = reference::recurrent(node);
        for (size_t output = 0; output < expected.size(); ++output) {
            const RecurrentModel model(node, false, 1u << output);
            checkOutputs(model.builder.run(model.feeds(node)), {expected[output]}, kFloatTolerance);
        }
    }
}

TEST_CASE("A sequence fed in chunks through one Net, with its state, equals the whole", "[recurrent]") {
    constexpr int64_t kSteps = 23;
    for (const std::string& op : kRecurrentOperators) {
        RecurrentNode node = withTensors({op}, {kSteps, 3, 19, 19});
        INFO(describe(node));
        const RecurrentModel model(node);
        Net net = model.builder.load();
        const Tensor sequence = node.x;
        const std::vector<Tensor> whole = run(net, model.feeds(node));
        for (int64_t first = 0, last = 0; first < kSteps; first = last) {
            last = std::min(kSteps, first + randomInt(1, 5));
            node.x = stepsOf(sequence, first, last);
            const std::vector<Tensor> chunk = run(net, model.feeds(node));
            CHECK_THAT(chunk[0], IsEqualTo(stepsOf(whole[0], first, last)));
            (node.isSru() ? node.initialC : node.initialH) = chunk[1];
            if (node.isLstm()) node.initialC = chunk[2];
        }
    }
}

TEST_CASE("Padding has no effect, NaN stays in its sample, and huge inputs saturate", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        const RecurrentSizes sizes{4, 4, 5, 19};
        RecurrentNode node = withTensors({op}, sizes);
        node.lengths = ints({2, 4, 4, 4});
        const auto inputAt = [&](int64_t step, int64_t sample) -> float& {
            return node.x.data<float>()[(step * sizes.batch + sample) * sizes.input];
        };
        inputAt(3, 0) = NAN;
        inputAt(1, 1) = NAN;
        inputAt(1, 2) = 1e30f;
        inputAt(2, 2) = -1e30f;
        checkAgainstReference(node);
        const std::vector<float> finalState = runOn(1, node)[1].toVector<float>();
        for (int64_t sample = 0; sample < sizes.batch; ++sample) {
            CHECK(std::isnan(finalState[sample * sizes.hidden]) == (sample == 1));
        }
    }
}

TEST_CASE("No steps give zero states, and no samples give empty outputs", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        checkAgainstReference(withTensors({op}, {.steps = 0}), 0);
        checkAgainstReference(withTensors({op}, {.batch = 0}), 0);
    }
}

TEST_CASE("Activations without alpha and beta take their defaults, in any case of letters", "[recurrent]") {
    const reference::NamedFunction function = GENERATE(values<reference::NamedFunction>({{"Affine", 1, 0},
                                                                                         {"LeakyRelu", 0.01},
                                                                                         {"ThresholdedRelu", 1},
                                                                                         {"ScaledTanh", 1, 1},
                                                                                         {"HardSigmoid", 0.2, 0.5},
                                                                                         {"Elu", 1}}));
    const RecurrentNode node = withTensors({.op = "RNN", .activations = {function}}, {});
    std::string lowered = function.name;
    lowered[0] = static_cast<char>(std::tolower(lowered[0]));
    for (const Names& names : {Names{function.name}, Names{lowered, "Tanh"}}) {
        CHECK_THAT(runOperator("RNN", inputsOf(node), {{"activations", names}}),
                   IsCloseTo(reference::recurrent(node)[0], kFloatTolerance));
    }
}

TEST_CASE("A clip of 0 is off in ai.gyre", "[recurrent]") {
    const RecurrentNode node = withTensors({"ai.gyre::LSTM"}, {});
    CHECK_THAT(runOperator(node.op, inputsOf(node), {{"clip", 0.0}, {"cell_clip", 0.0}}),
               IsCloseTo(reference::recurrent(node)[0], kFloatTolerance));
}

TEST_CASE("Half-precision weights give the result of rounded weights, unless one would overflow", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        RecurrentNode node = withTensors({op}, {3, randomInt(1, 20), 101, 99});
        const auto runInHalf = [&] {
            const RecurrentModel model(node);
            Net net = model.builder.load();
            net.setPreferableTarget(DNN_TARGET_CPU_FP16);
            return run(net, model.feeds(node));
        };
        INFO(describe(node));
        RecurrentNode rounded = node;
        rounded.w = node.w.convertedTo(DataType::Float16);
        if (!node.isSru()) rounded.r = node.r.convertedTo(DataType::Float16);
        forEachSimdTarget([&] { checkOutputs(runInHalf(), reference::recurrent(rounded), kFloatTolerance); });

        node.w.data<float>()[0] = 1e6f;
        node.x = randomTensor(node.x.shape(), DataType::Float32, -1e-6, 1e-6);
        checkOutputs(runInHalf(), reference::recurrent(node), 2e-3);
    }
}

TEST_CASE("The transposes and reshapes that exporters wrap around a layer cost nothing", "[recurrent]") {
    const RecurrentNode node = withTensors({.op = "GRU", .direction = "bidirectional", .format = "NTC"}, {5, 3, 7, 4});
    ModelBuilder model;
    const std::string x = model.node("Transpose", {model.input("x")}, {{"perm", Ints{1, 0, 2}}});
    const std::string h = model.node("Transpose", {model.constant(node.initialH)}, {{"perm", Ints{1, 0, 2}}});
    std::string y =
        model.node("GRU", {x, model.constant(node.w), model.constant(node.r), model.constant(node.bias), "", h},
                   {{"direction", "bidirectional"}});
    y = model.node("Reshape",
                   {model.node("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3}}}), model.constant(ints({0, 0, -1}))});
    model.output(model.node("Transpose", {y}, {{"perm", Ints{1, 0, 2}}}));

    Net net = model.load();
    CHECK_THAT(run(net, {node.x})[0], IsCloseTo(reference::recurrent(node)[0].reshaped({3, 5, 8}), kFloatTolerance));
    REQUIRE(net.profile().size() == 1);
    CHECK(net.profile()[0].type == "GRU");
}

TEST_CASE("A steady forward of a recurrent layer allocates nothing", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        for (const bool weightsAreInputs : {false, true}) {
            const RecurrentNode node = randomNode(op, {9, 5, 40, 130});
            INFO(describe(node));
            const RecurrentModel model(node, weightsAreInputs);
            Net net = model.builder.load();
            net.setNumThreads(2);
            std::vector<Tensor> outputs = run(net, model.feeds(node));
            for (int warming = 0; warming < 2; ++warming) net.forward(outputs);
            CHECK(countAllocations([&] { net.forward(outputs); }) == 0);
        }
    }
}

TEST_CASE("A recurrent layer's scratch memory doesn't grow with the steps", "[recurrent]") {
    for (const std::string& op : kRecurrentOperators) {
        const auto arenaFor = [&](int64_t steps) {
            const RecurrentNode node = withTensors({op}, {.steps = steps});
            const RecurrentModel model(node, false, 0b10);
            Net net = model.builder.load();
            net.setNumThreads(1);
            run(net, model.feeds(node));
            return net.arenaBytes();
        };
        CHECK(arenaFor(5000) == arenaFor(500));
    }
}

/// Runs the default node of `op`, of 3 steps, 2 samples, 5 inputs and 4 units, with one input replaced.
Tensor runWithInput(const std::string& op, size_t position, const Tensor& input) {
    std::vector<Tensor> inputs = inputsOf(withTensors({op}, {}));
    inputs[position] = input;
    return runNode({.op = op, .inputs = inputs, .constantsFrom = inputs.size()})[0];
}

Tensor runWithAttributes(const std::string& op, const Attributes& attributes, int opset = 17) {
    return runOperator(op, inputsOf(withTensors({op}, {})), attributes, opset);
}

TEST_CASE("A wrong shape is refused with the tensor's name and both shapes", "[recurrent]") {
    const auto withShape = [](const std::string& op, size_t position, const Shape& shape) {
        return runWithInput(op, position, randomTensor(shape));
    };
    CHECK_REFUSED(withShape("LSTM", 0, {3, 5}), InputError, "X is [3, 5]", "[steps, batch, input]");
    CHECK_REFUSED(withShape("LSTM", 0, {3, 2, 0}), InputError, "X is [3, 2, 0]", "at least one input feature");
    CHECK_REFUSED(withShape("LSTM", 1, {1, 16, 6}), InputError, "W is [1, 16, 6]", "[1, 16, 5]");
    CHECK_REFUSED(withShape("GRU", 2, {2, 12, 4}), InputError, "R is [2, 12, 4]",
                  "[directions, 3 * hidden, hidden] = [1, 12, 4]");
    CHECK_REFUSED(withShape("RNN", 2, {1, 0, 0}), InputError, "R is [1, 0, 0]", "at least one hidden unit");
    CHECK_REFUSED(withShape("RNN", 3, {1, 4}), InputError, "B is [1, 4]", "[1, 8]");
    CHECK_REFUSED(withShape("GRU", 5, {2, 4}), InputError, "initial_h is [2, 4]", "[1, 2, 4]");
    CHECK_REFUSED(withShape("LSTM", 6, {1, 3, 4}), InputError, "initial_c is [1, 3, 4]", "[1, 2, 4]");
    CHECK_REFUSED(withShape("LSTM", 7, {1, 3, 4, 4}), InputError, "P is [1, 3, 4, 4]", "[1, 12]");
    CHECK_REFUSED(withShape("ai.gyre::LSTM", 1, {1, 5, 15}), InputError, "W is [1, 5, 15]", "[1, 5, 16]");
    CHECK_REFUSED(withShape("ai.gyre::LSTM", 3, {1, 32}), InputError, "B is [1, 32]", "[1, 16]");
    CHECK_REFUSED(withShape("ai.gyre::LSTM", 7, {1, 3, 4, 5}), InputError, "P is [1, 3, 4, 5]", "[1, 3, 4, 4]");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 1, {5, 20}), InputError, "W is [5, 20]", "[5, 12] or [5, 16]");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 1, {5, 12}), InputError, "X is [3, 2, 5]", "4 features", "highway_scale");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 2, {7}), InputError, "B is [7]", "[2 * directions * hidden]");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 5, {4}), InputError, "V is [4]", "[8]");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 6, {2, 4}), InputError, "input_mask is [2, 4]", "[2, 5]");
    CHECK_REFUSED(withShape("ai.gyre::SRU", 7, {2, 4}), InputError, "cell_mask is [2, 4]", "[1, 2, 4]");
}

TEST_CASE("Wrong lengths and types are refused", "[recurrent]") {
    CHECK_REFUSED(runWithInput("GRU", 4, ints({1, 4})), InputError, "sequence_lens[1] is 4", "0 to 3");
    CHECK_REFUSED(runWithInput("ai.gyre::SRU", 3, ints({-1, 2})), InputError, "sequence_lens[0] is -1");
    CHECK_REFUSED(runWithInput("GRU", 4, ints({1})), InputError, "sequence_lens is [1]", "[2]");
    CHECK_REFUSED(runWithInput("GRU", 4, floats({2}, {1, 2})), ModelError, "sequence_lens is float32");
    CHECK_REFUSED(runWithInput("RNN", 0, randomTensor({3, 2, 5}, DataType::Float64)), ModelError, "X is float64",
                  "float32");
    CHECK_REFUSED(runWithInput("RNN", 5, randomTensor({1, 2, 4}, DataType::Float64)), ModelError,
                  "initial_h is float64");
}

TEST_CASE("Wrong attributes of a recurrent layer are refused", "[recurrent]") {
    CHECK_REFUSED(runWithAttributes("LSTM", {{"hidden_size", 5}}), Error, "R is [1, 16, 4]", "hidden_size",
                  "[1, 20, 5]");
    CHECK_REFUSED(runWithAttributes("LSTM", {{"hidden_size", INT64_MAX}}), Error, "hidden_size");
    CHECK_REFUSED(runWithAttributes("LSTM", {{"hidden_size", 0}}), ModelError, "hidden_size is 0");
    CHECK_REFUSED(runWithAttributes("LSTM", {{"direction", "concat"}}), Error, "direction", "concat", "bidirectional");
    CHECK_REFUSED(runWithAttributes("LSTM", {{"cell_clip", 1.0}}), Error, "cell_clip");
    CHECK_REFUSED(runWithAttributes("LSTM", {{"layout", 1}}, 13), Error, "layout");
    CHECK_REFUSED(runWithAttributes("GRU", {{"clip", -1.0}}), ModelError, "clip is -1");
    CHECK_REFUSED(runWithAttributes("GRU", {{"activations", Names{"Tanh"}}}), ModelError, "1 names, expected 2");
    CHECK_REFUSED(runWithAttributes("RNN", {{"activations", Names{"Swish"}}}), ModelError, "'Swish'", "Softplus");
    CHECK_REFUSED(runWithAttributes("ai.gyre::LSTM", {{"data_format", "CNT"}}), Error, "data_format", "CNT");
    CHECK_REFUSED(runWithAttributes("ai.gyre::LSTM", {{"activations", Names(6, "Tanh")}}), ModelError,
                  "6 names, expected 3");
    CHECK_REFUSED(runWithAttributes("ai.gyre::LSTM", {{"activation_alpha", Floats{1}}}), ModelError,
                  "activation_alpha has 1", "3 activations");
    CHECK_REFUSED(runWithAttributes("ai.gyre::SRU", {{"clip", 1.0}}), Error, "clip");
}

}  // namespace
}  // namespace gyre::test
