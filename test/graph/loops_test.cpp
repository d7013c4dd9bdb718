// The pass "loops" is judged by the Loop itself, which runs its body node by node.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/loop_model.hpp"

#include <algorithm>

namespace gyre::test {
namespace {

constexpr int64_t kUnits = LoopStep::kUnits;
constexpr int64_t kFeatures = LoopStep::kFeatures;

/// The loops and recurrent layers of the latest run.
std::string loopsIn(const Net& net) {
    std::string types;
    for (const LayerProfile& step : net.profile()) {
        if (std::ranges::count(Names{"Loop", "Scan", "LSTM", "GRU", "RNN"}, step.type) > 0)
            types += (types.empty() ? "" : " ") + step.type;
    }
    return types;
}

/// Checks that the pass doesn't change the results, and gives what it leaves.
std::string lifted(const ModelBuilder& model, const std::vector<Tensor>& inputs = {randomTensor({7, 2, kFeatures})}) {
    Net plain = model.load();
    plain.enablePass("loops", false);
    const std::vector<Tensor> expected = run(plain, inputs);
    Net net = model.load();
    const std::vector<Tensor> results = run(net, inputs);
    for (size_t k = 0; k < expected.size(); ++k) CHECK_THAT(results[k], IsCloseTo(expected[k], 1e-5));
    return loopsIn(net);
}

std::string lifted(const LoopModel& model) { return lifted(model.build()); }

using Function = std::function<std::string(LoopStep&, const std::string&)>;

Function applying(const std::string& op, const Attributes& attributes = {}) {
    return [=](LoopStep& s, const std::string& x) { return s.node(op, {x}, attributes); };
}

LoopModel lstmWith(const Function& gate, const Function& outputGate, const Function& squash = applying("Tanh")) {
    const auto step = [=](LoopStep& s) -> Names {
        const Names sums = s.split(s.gateSums(4), 4);
        const std::string c = s.add(s.mul(squash(s, sums[0]), gate(s, sums[3])), s.mul(s.states[1], gate(s, sums[2])));
        return {s.mul(squash(s, c), outputGate(s, sums[1])), c};
    };
    return {step, 2};
}

/// A GRU that resets h before its product, and takes one sigmoid of both gates. `blend` gets z and n.
LoopModel gruWith(const std::function<std::string(LoopStep&, const std::string&, const std::string&)>& blend) {
    return {[=](LoopStep& s) -> Names {
        const Names gates = s.split(s.node("Sigmoid", {s.gateSums(2)}), 2);
        const std::string sum =
            s.add(s.dense(s.x, kFeatures, kUnits), s.dense(s.mul(s.states[0], gates[1]), kUnits, kUnits));
        return {blend(s, gates[0], s.node("Tanh", {sum}))};
    }};
}

}  // namespace

TEST_CASE("A Loop of a cell becomes the fused layer, however it is spelled", "[loops]") {
    CHECK(lifted({rnnStep}) == "RNN");
    CHECK(lifted({gruStep}) == "GRU");
    CHECK(lifted({lstmStep, 2}) == "LSTM");
    CHECK(lifted({[](LoopStep& s) -> Names {
              const std::string both = s.node("Concat", {s.states[0], s.x}, {{"axis", 1}});
              const Names inputs = {both, s.weight({kUnits, kUnits + kFeatures}), s.weight({1, kUnits})};
              return {s.node("Relu", {s.node("Gemm", inputs, {{"transB", 1}, {"alpha", 0.5}, {"beta", -2.0}})})};
          }}) == "RNN");
    CHECK(lifted(gruWith([](LoopStep& s, const std::string& z, const std::string& n) {
              return s.add(s.mul(z, s.states[0]), s.mul(s.sub(s.number(1), z), n));
          })) == "GRU");
    CHECK(lifted(gruWith([](LoopStep& s, const std::string& z, const std::string& n) {
              return s.add(s.mul(z, n), s.mul(s.sub(s.number(1), z), s.states[0]));
          })) == "GRU");

    const Function hard = applying("HardSigmoid", {{"alpha", 0.3}});
    CHECK(lifted(lstmWith(hard, hard, applying("Elu", {{"alpha", 0.6}}))) == "LSTM");
    const Function clipped = [](LoopStep& s, const std::string& x) {
        return s.node("Div", {s.node("Clip", {s.add(x, s.number(1)), s.number(0), s.number(2)}), s.number(2)});
    };
    CHECK(lifted(lstmWith(clipped, clipped, applying("Softsign"))) == "LSTM");
    const Function bounded = [](LoopStep& s, const std::string& x) {
        return s.node("Max", {s.number(0), s.node("Min", {x, s.number(1)})});
    };
    CHECK(lifted(lstmWith(bounded, bounded)) == "LSTM");
}

TEST_CASE("Cells that are stacked in one Loop become a layer each", "[loops]") {
    const auto step = [](LoopStep& s) -> Names {
        const std::string below =
            s.node("Tanh", {s.add(s.dense(s.x, kFeatures, kUnits), s.dense(s.states[1], kUnits, kUnits))});
        return {s.node("Relu", {s.add(s.dense(below, kUnits, kUnits), s.dense(s.states[0], kUnits, kUnits))}), below};
    };
    CHECK(lifted({step, 2}) == "RNN RNN");
}

TEST_CASE("A cell that differs from ONNX's in any way stays a Scan", "[loops]") {
    CHECK(lifted({leakyStep}) == "Scan");
    const Function sigmoid = applying("Sigmoid");
    CHECK(lifted(lstmWith(sigmoid, applying("Softplus"))) == "Scan");
    CHECK(lifted(lstmWith(sigmoid, [](LoopStep& s, const std::string& x) {
              return s.mul(s.node("Sigmoid", {x}), s.number(1.0001F));
          })) == "Scan");
    CHECK(lifted(lstmWith(sigmoid, [](LoopStep& s, const std::string& x) {
              return s.node("Sigmoid", {s.add(x, s.dense(s.states[1], kUnits, kUnits))});
          })) == "Scan");
    CHECK(lifted(lstmWith(sigmoid, sigmoid, [](LoopStep& s, const std::string& x) {
              return s.node("Max", {x, s.number(-0.1F)});
          })) == "Scan");
    CHECK(lifted({[](LoopStep& s) -> Names { return {lstmStep(s)[0], s.node("Neg", {s.states[1]})}; }, 2}) == "Scan");
    CHECK(lifted(gruWith([](LoopStep& s, const std::string& z, const std::string& n) {
              return s.add(s.mul(z, s.states[0]), n);
          })) == "Scan");
    CHECK(lifted({[](LoopStep& s) -> Names {
              return {s.node("Tanh", {s.add(s.gateSums(1), s.node("Cast", {s.i}, {{"to", 1}}))})};
          }}) == "Scan");
    CHECK(lifted({[](LoopStep& s) -> Names {
              return {s.node("Tanh", {s.add(s.gateSums(1), s.node("Gather", {s.weight({20, kUnits}), s.i}))})};
          }}) == "Scan");
    // A bias for each sample.
    CHECK(lifted({[](LoopStep& s) -> Names {
              return {s.node("Tanh", {s.add(s.gateSums(1), s.weight({2, 1}))})};
          }}) == "Scan");
}

TEST_CASE("Only a Loop that takes each position once, in order, is lifted", "[loops]") {
    const auto until = [](int64_t ahead) {
        return [=](LoopStep& s, const std::string& steps) {
            return s.node("Less", {s.add(s.i, s.integer(ahead)), steps});
        };
    };
    CHECK(lifted({.condition = until(0)}) == "RNN");
    CHECK(lifted({.condition = until(1)}) == "RNN");
    CHECK(lifted({.condition = until(2)}) == "Loop");
    CHECK(lifted({.condition = [](LoopStep& s, const std::string&) {
              return s.node("Less", {s.node("ReduceMax", {s.x}, {{"keepdims", 0}}), s.number(0.8F)});
          }}) == "Loop");

    const auto seven = [](LoopGraph& m, const std::string&) { return m.integer(7); };
    CHECK(lifted({.length = 7, .count = seven}) == "RNN");
    CHECK(lifted({.count = seven}) == "Loop");
    CHECK(lifted({.count = [](LoopGraph& m, const std::string& steps) { return m.sub(steps, m.integer(1)); }}) ==
          "Loop");
    CHECK(lifted({.count = [](LoopGraph& m, const std::string&) { return m.sizeOf("x", 1); }}) == "Loop");

    CHECK(lifted({.read = [](LoopStep& s) { return s.node("Gather", {"x", s.sub(s.i, s.integer(1))}); }}) == "Loop");
    CHECK(lifted({.read = [](LoopStep& s) { return s.node("Gather", {"x", s.sub(s.integer(-1), s.i)}); }}) == "Loop");
    CHECK(lifted({.read = [](LoopStep& s) {
              const std::string start = s.node("Unsqueeze", {s.i, s.list({0})});
              return s.node("Squeeze", {s.node("Slice", {"x", start, s.add(start, s.integer(1))}), s.list({0})});
          }}) == "Scan");
    CHECK(lifted({.read = [](LoopStep& s) {
              return s.node("Gather", {s.node("Transpose", {"x"}, {{"perm", Ints{1, 2, 0}}}), s.i}, {{"axis", -1}});
          }}) == "RNN");
}

TEST_CASE("A carried counter stands for the iteration only if it counts from 0 in steps of 1", "[loops]") {
    const auto [start, stride, expected] =
        GENERATE(table<int, int, std::string>({{0, 1, "Scan"}, {-1, 1, "Loop"}, {0, -1, "Loop"}, {0, 0, "Loop"}}));
    LoopGraph body;
    body.input("i", DataType::Int64, Shape());
    body.output(body.input("goes_on", DataType::Bool, Shape()));
    body.output(body.add(body.input("time"), body.integer(stride)));
    body.output(body.node("Gather", {"x", "time"}));
    LoopGraph model;
    model.input("x", DataType::Float32, Shape{-1, -1, kFeatures});
    const Names inputs = {model.sizeOf("x", 0), "", model.integer(start)};
    for (const std::string& output : model.nodeWithOutputs(2, "Loop", inputs, {{"body", body}})) model.output(output);
    CHECK(lifted(model) == expected);
}

TEST_CASE("Writing y[i] becomes a scanned output, unless other rows are read", "[loops]") {
    const bool readsEarlier = GENERATE(false, true);
    LoopGraph body;
    body.input("i", DataType::Int64, Shape());
    body.output(body.input("goes_on", DataType::Bool, Shape()));
    body.input("y");
    const std::string old = body.node("Gather", {"y", readsEarlier ? body.sub("i", body.integer(1)) : "i"});
    const std::string row = body.node("Unsqueeze", {body.add(old, body.node("Gather", {"x", "i"})), body.list({0})});
    body.output(body.node("ScatterND", {"y", body.node("Reshape", {"i", body.list({1, 1})}), row}));
    LoopGraph model;
    model.input("x", DataType::Float32, Shape{-1, -1, kFeatures});
    model.output(model.node("Loop", {model.sizeOf("x", 0), "", model.node("Sin", {"x"})}, {{"body", body}}));
    // With the earlier row y stays a state, which is carried whole.
    CHECK(lifted(model) == "Scan");
    const StreamInfo info = model.load().openStream({.timeAxes = {{"x", 0}}}).describe();
    CHECK(info.equalsWhole == !readsEarlier);
}

TEST_CASE("The fused layer broadcasts its states and takes no steps, as the Loop does", "[loops]") {
    const auto given = [](LoopGraph& m) { return m.input(LoopGraph::newName(), DataType::Float32, Shape{-1, kUnits}); };
    const ModelBuilder model = LoopModel{.step = lstmStep, .stateCount = 2, .initial = given}.build();
    const auto inputs = [](int64_t steps, int64_t ofX, int64_t ofH, int64_t ofC) {
        return std::vector{randomTensor({steps, ofX, kFeatures}), randomTensor({ofH, kUnits}),
                           randomTensor({ofC, kUnits})};
    };
    CHECK(lifted(model, inputs(5, 3, 1, 1)) == "LSTM");
    CHECK(lifted(model, inputs(5, 1, 3, 1)) == "LSTM");
    CHECK(lifted(model, inputs(1, 1, 1, 3)) == "LSTM");
    CHECK(lifted({.step = gruStep, .initial = [](LoopGraph& m) { return m.weight({1, kUnits}); }}) == "GRU");

    Net narrow = LoopModel{.initial = [](LoopGraph& m) { return m.weight({2, 1}); }}.build().load();
    CHECK_REFUSED(run(narrow, {randomTensor({5, 2, kFeatures})}), InputError, "'loop'", "initial_h");

    Net net = model.load();
    const std::vector<Tensor> empty = inputs(0, 2, 2, 2);
    const std::vector<Tensor> results = run(net, empty);
    CHECK(results[0].shape() == Shape{0, 2, kUnits});
    CHECK_THAT(results[1], IsEqualTo(empty[1]));
    CHECK_THAT(results[2], IsEqualTo(empty[2]));
}

TEST_CASE("A Scan of a cell becomes the fused layer along any axis, if it runs forwards", "[loops]") {
    const int64_t inputAxis = GENERATE(0, 1, -1), outputAxis = GENERATE(0, -2, 2), isReversed = GENERATE(0, 1);
    CAPTURE(inputAxis, outputAxis, isReversed);
    LoopStep body;
    body.states = {body.input("h")};
    body.x = body.input("step");
    const std::string next = gruStep(body)[0];
    body.output(next);
    body.output(body.node("Identity", {next}));
    LoopGraph model;
    model.input("x", DataType::Float32, Shape{3, 3, 3});
    const Attributes attributes = {{"body", body},
                                   {"num_scan_inputs", 1},
                                   {"scan_input_axes", Ints{inputAxis}},
                                   {"scan_output_axes", Ints{outputAxis}},
                                   {"scan_input_directions", Ints{isReversed}}};
    for (const std::string& output : model.nodeWithOutputs(2, "Scan", {model.weight({3, kUnits}), "x"}, attributes))
        model.output(output);
    CHECK(lifted(model, {randomTensor({3, 3, 3})}) == (isReversed != 0 ? "Scan" : "GRU"));
}

TEST_CASE("A Loop over a few recurrent layers is unrolled", "[loops]") {
    CHECK(lifted(loopOverLayers(3)) == "GRU GRU GRU");
    CHECK(lifted(loopOverLayers(40)) == "Scan");
}

TEST_CASE("The Loops that Keras and tf2onnx write are lifted", "[loops]") {
    const auto [name, expected] = GENERATE(table<std::string, std::string>({{"loop_stack", "GRU GRU RNN"},
                                                                            {"loop_cells", "LSTM GRU"},
                                                                            {"loop_bigru", "GRU GRU"},
                                                                            {"masked_gru", "Scan"},
                                                                            {"masked_bilstm", "Scan Scan"}}));
    CAPTURE(name);
    const std::string folder = sourcePath("test/exports/cases/" + name + "_keras");
    Net net = readNetFromONNX(folder + "/model.onnx");
    const Tensor result = run(net, {readTensor(folder + "/test_data_set_0/input_0.pb")})[0];
    CHECK_THAT(result, IsCloseTo(readTensor(folder + "/test_data_set_0/output_0.pb"), 1e-5));
    CHECK(loopsIn(net) == expected);
}

}  // namespace gyre::test
