#include "cuda4dnn/gpus.hpp"
#include "cuda4dnn/recurrent_runs.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <thread>

namespace gyre::test {
namespace {

RecurrentSizes smallSizes() {
    return {randomInt(1, 6), randomInt(1, 7), randomInt(1, 20), randomChoice({1, 3, 8, 15, 16, 17, 32, 33, 50})};
}

TEST_CASE("Every recurrent operator matches the reference on the GPU with any options", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            for (int trial = 0; trial < 25; ++trial) {
                checkOnGpu(randomNode(op, smallSizes()),
                           {.gpu = gpu, .weightsAreInputs = trial % 3 == 0, .runs = trial < 6 ? 3 : 1});
            }
        }
    }
}

TEST_CASE("Recurrent layers match the reference on the GPU where blocks share the units", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            for (const int64_t hidden : {64, 65, 128, 129, 257}) {
                checkOnGpu(randomNode(op, {randomInt(3, 5), randomInt(1, 3), 5, hidden}), {.gpu = gpu});
            }
            checkOnGpu(randomNode(op, {3, 70, 4, 20}), {.gpu = gpu});
        }
    }
}

TEST_CASE("Recurrent layers are close to the reference with float16 products", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            for (int trial = 0; trial < 8; ++trial) {
                const std::string kernel =
                    checkOnGpu(randomNode(op, smallSizes()), {gpu, DNN_TARGET_CUDA_FP16, trial % 4 == 0});
                CHECK(kernel.find("float16") != std::string::npos);
            }
        }
    }
}

TEST_CASE("Recurrent layers in a row hand on float16", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        ModelBuilder model;
        std::string sequence = model.input("x");
        for (const std::string op : {"ai.gyre::LSTM", "ai.gyre::SRU", "ai.gyre::LSTM"}) {
            const RecurrentNode node = withTensors({.op = op, .direction = "concat"}, {1, 1, 12, 6});
            Names inputs{sequence, model.constant(node.w), model.constant(node.isSru() ? node.bias : node.r)};
            sequence = model.node(op, inputs, attributesOf(node));
        }
        model.output(sequence);
        const Tensor x = randomTensor({5, 3, 12});
        Net net = loadOnGpu(model, gpu, DNN_TARGET_CUDA_FP16);
        CHECK_THAT(run(net, {x})[0], IsCloseTo(model.run({x})[0], 5e-3));
    }
}

TEST_CASE("A recurrent layer on the GPU takes float16 models, integer inputs and empty ones", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            checkOnGpu(randomNode(op, smallSizes(), DataType::Float16), {.gpu = gpu});
            for (const DataType type : {DataType::Int8, DataType::Int64, DataType::UInt64}) {
                RecurrentNode node = randomNode(op, smallSizes());
                node.x = randomTensor(node.x.shape(), type, 0, 2);
                checkOnGpu(node, {.gpu = gpu});
            }
            checkOnGpu(randomNode(op, {0, 2, 3, 4}), {.gpu = gpu});
            checkOnGpu(randomNode(op, {2, 0, 3, 4}), {.gpu = gpu});
        }
    }
}

TEST_CASE("A recurrent layer on the GPU reads X through any view", "[cuda][recurrent]") {
    constexpr int64_t kEnd = 100;
    for (const int gpu : gpusToTest()) {
        for (int trial = 0; trial < 24; ++trial) {
            const RecurrentNode node = withTensors({"ai.gyre::SRU"}, {1, 1, 4, 4});
            const Ints order = randomChoice<Ints>({{0, 1, 2}, {1, 0, 2}, {2, 1, 0}});
            const int64_t axis = randomInt(0, 2), stride = randomChoice({1, 2, -1});
            Shape viewed{randomInt(1, 3), randomInt(1, 3), 4};
            viewed[axis] = viewed[axis] * std::abs(stride) + 1;
            Shape stored = viewed;
            for (size_t k = 0; k < 3; ++k) stored[order[k]] = viewed[k];
            CAPTURE(stored, order, axis, stride);

            ModelBuilder model;
            const auto number = [&](int64_t value) { return model.constant(ints({value})); };
            const std::string x = model.node(
                "Slice", {model.node("Transpose", {model.input("x")}, {{"perm", order}}), number(stride > 0 ? 1 : -2),
                          number(stride > 0 ? kEnd : -kEnd), number(axis), number(stride)});
            model.output(model.node(node.op, {x, model.constant(node.w), model.constant(node.bias)}));
            const Tensor values = randomTensor(stored);
            Net net = loadOnGpu(model, gpu);
            CHECK_THAT(run(net, {values})[0], IsCloseTo(model.run({values})[0], 2e-5));
        }
    }
}

TEST_CASE("Each output of a recurrent layer on the GPU can be asked for alone", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            const RecurrentNode node = randomNode(op, smallSizes());
            INFO(describe(node));
            const std::vector<Tensor> expected = reference::recurrent(node);
            for (size_t output = 0; output < expected.size(); ++output) {
                const RecurrentModel model(node, false, 1u << output);
                Net net = loadOnGpu(model.builder, gpu);
                CHECK_THAT(run(net, model.feeds(node))[0], IsCloseTo(expected[output], 2e-5));
            }
        }
    }
}

TEST_CASE("Huge inputs saturate a cell on the GPU, and NaN stays within its sample", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            RecurrentNode node = withTensors({op}, {3, 40, 1, 35});
            node.x.data<float>()[0] = 1e30F;
            node.x.data<float>()[1] = -1e30F;
            node.x.data<float>()[40 + 2] = NAN;
            checkOnGpu(node, {.gpu = gpu});
        }
    }
}

TEST_CASE("A length out of range is refused on the GPU, also by a replayed graph", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        for (const std::string& op : kRecurrentOperators) {
            RecurrentNode node = withTensors({op}, {3, 2, 4, 5});
            node.lengths = ints({3, 1});
            const RecurrentModel model(node);
            Net net = loadOnGpu(model.builder, gpu);
            for (const int64_t length : {int64_t{4}, int64_t{-1}, int64_t{1} << 32}) {
                RecurrentNode wrong = node;
                wrong.lengths = ints({2, length});
                CHECK_REFUSED(run(net, model.feeds(wrong)), InputError, "sequence_lens", std::to_string(length),
                              "expected 0 to 3");
                CHECK_THAT(run(net, model.feeds(node))[0], IsCloseTo(reference::recurrent(node)[0], 2e-5));
            }
        }
    }
}

TEST_CASE("A float64 recurrent layer stays on the CPU, and says why", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        const RecurrentNode node = withTensors({"GRU"}, {}, DataType::Float64);
        const RecurrentModel model(node);
        Net net = loadOnGpu(model.builder, gpu);
        CHECK_REFUSED(run(net, model.feeds(node)), UnsupportedError, "float64");
        net.enableCpuFallback(true);
        CHECK_THAT(run(net, model.feeds(node))[0], IsCloseTo(reference::recurrent(node)[0], 1e-13));
    }
}

TEST_CASE("Two Nets run wide recurrent layers on one GPU at once", "[cuda][recurrent]") {
    for (const int gpu : gpusToTest()) {
        const RecurrentNode node = withTensors({"LSTM"}, {4, 1, 3, 130});
        const RecurrentModel model(node);
        Net first = loadOnGpu(model.builder, gpu);
        Net second = first.clone();
        const auto runOften = [&](Net& net, std::vector<Tensor>& results) {
            for (int turn = 0; turn < 4; ++turn) results.push_back(run(net, model.feeds(node))[0]);
        };
        std::vector<Tensor> results[2];
        std::thread other([&] { runOften(second, results[1]); });
        runOften(first, results[0]);
        other.join();
        const Tensor expected = reference::recurrent(node)[0];
        for (const std::vector<Tensor>& own : results) {
            for (const Tensor& result : own) CHECK_THAT(result, IsCloseTo(expected, 2e-5));
        }
    }
}

}  // namespace
}  // namespace gyre::test
