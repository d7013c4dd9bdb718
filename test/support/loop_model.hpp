#pragma once

// Models with a Loop over time, as exporters write it.

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <functional>

namespace gyre::test {

/// A graph, with short ways to spell a cell.
struct LoopGraph : ModelBuilder {
    std::string number(float value) { return constant(scalar(value)); }
    std::string integer(int64_t value) { return constant(scalar(value)); }
    std::string list(const Ints& values) { return constant(ints(values)); }
    std::string weight(const Shape& shape) { return constant(randomTensor(shape, DataType::Float32, -0.7, 0.7)); }
    std::string add(const std::string& a, const std::string& b) { return node("Add", {a, b}); }
    std::string sub(const std::string& a, const std::string& b) { return node("Sub", {a, b}); }
    std::string mul(const std::string& a, const std::string& b) { return node("Mul", {a, b}); }
    std::string dense(const std::string& x, int64_t depth, int64_t width) {
        return add(node("MatMul", {x, weight({depth, width})}), weight({width}));
    }
    Names split(const std::string& x, size_t parts) { return nodeWithOutputs(parts, "Split", {x}, {{"axis", -1}}); }
    std::string sizeOf(const std::string& x, int64_t axis) {
        return node("Gather", {node("Shape", {x}), integer(axis)});
    }
    /// A name that no other value has.
    static std::string newName() { return LoopGraph().integer(0); }
};

/// The body of a Loop, in one iteration.
struct LoopStep : LoopGraph {
    static constexpr int64_t kUnits = 4;
    static constexpr int64_t kFeatures = 3;

    /// The sums of `gates` gates, from x and the first state.
    std::string gateSums(int64_t gates) {
        return add(dense(x, kFeatures, gates * kUnits), dense(states[0], kUnits, gates * kUnits));
    }

    /// The iteration, as an int64 scalar.
    std::string i;
    /// [batch, kFeatures] and, for each state, [batch, kUnits].
    std::string x;
    Names states;
};

/// Gives the next states. The first is also the Loop's result for each step.
using StepFunction = std::function<Names(LoopStep&)>;

inline Names rnnStep(LoopStep& step) { return {step.node("Tanh", {step.gateSums(1)})}; }

inline Names lstmStep(LoopStep& step) {
    const Names gates = step.split(step.gateSums(4), 4);
    const auto gate = [&](size_t k) { return step.node("Sigmoid", {gates[k]}); };
    const std::string c = step.add(step.mul(gate(1), step.states[1]), step.mul(gate(0), step.node("Tanh", {gates[2]})));
    return {step.mul(gate(3), step.node("Tanh", {c})), c};
}

inline Names gruStep(LoopStep& step) {
    const std::string& h = step.states[0];
    const Names ofX = step.split(step.dense(step.x, LoopStep::kFeatures, 3 * LoopStep::kUnits), 3);
    const Names ofH = step.split(step.dense(h, LoopStep::kUnits, 3 * LoopStep::kUnits), 3);
    const auto gate = [&](size_t k) { return step.node("Sigmoid", {step.add(ofX[k], ofH[k])}); };
    const std::string n = step.node("Tanh", {step.add(ofX[2], step.mul(gate(0), ofH[2]))});
    return {step.add(n, step.mul(gate(1), step.sub(h, n)))};
}

/// A cell that ONNX has no layer for.
inline Names leakyStep(LoopStep& step) {
    return {step.add(step.mul(step.states[0], step.weight({LoopStep::kUnits})), rnnStep(step)[0])};
}

/// From x [steps, batch, kFeatures] to the first state at each step, and then the last value of each state.
struct LoopModel {
    ModelBuilder build() const {
        LoopGraph model;
        model.input("x", DataType::Float32, Shape{length, -1, LoopStep::kFeatures});
        const std::string steps = model.sizeOf("x", 0);
        Names inputs = {count ? count(model, steps) : steps, model.constant(scalar(true))};
        LoopStep body;
        body.i = body.input(LoopGraph::newName(), DataType::Int64, Shape());
        const std::string goesOn = body.input(LoopGraph::newName(), DataType::Bool, Shape());
        for (size_t k = 0; k < stateCount; ++k) {
            body.states.push_back(body.input(LoopGraph::newName()));
            inputs.push_back(initial ? initial(model) : randomState(model));
        }
        body.x = read ? read(body) : body.node("Gather", {"x", body.i});
        const Names next = step(body);
        body.output(condition ? condition(body, steps) : body.node("Identity", {goesOn}));
        for (const std::string& state : next) body.output(state);
        body.output(body.node("Identity", {next[0]}));

        Names results;
        while (results.size() <= stateCount) results.push_back(LoopGraph::newName());
        model.namedNode("loop", "Loop", inputs, results, {{"body", body}});
        model.output(results.back());
        for (size_t k = 0; k < stateCount; ++k) model.output(results[k]);
        return model;
    }

    static std::string randomState(LoopGraph& model) {
        const std::string batch = model.node("Shape", {"x"}, {{"start", 1}, {"end", 2}});
        const std::string shape = model.node("Concat", {batch, model.list({LoopStep::kUnits})}, {{"axis", 0}});
        return model.node("Expand", {model.weight({LoopStep::kUnits}), shape});
    }

    StepFunction step = rnnStep;
    size_t stateCount = 1;
    /// -1 is free.
    int64_t length = -1;
    /// These replace M, the body's condition, x[i] and the initial states. `steps` is the length of x.
    std::function<std::string(LoopGraph&, const std::string& steps)> count{};
    std::function<std::string(LoopStep&, const std::string& steps)> condition{};
    std::function<std::string(LoopStep&)> read{};
    std::function<std::string(LoopGraph&)> initial{};
};

/// A Loop over the layers of a GRU, from x [steps, batch, 3] to the last layer's sequence and each layer's last state.
inline ModelBuilder loopOverLayers(int64_t layers) {
    LoopGraph body;
    body.input("layer", DataType::Int64, Shape());
    body.output(body.input("goes_on", DataType::Bool, Shape()));
    body.input("below");
    const auto own = [&] { return body.node("Gather", {body.weight({layers, 1, 9, 3}), "layer"}); };
    body.namedNode("gru", "GRU", {"below", own(), own()}, {"sequence", "last"}, {{"hidden_size", 3}});
    body.output(body.node("Squeeze", {"sequence", body.list({1})}));
    body.output("last");

    LoopGraph model;
    model.input("x", DataType::Float32, Shape{-1, -1, 3});
    for (const std::string& output :
         model.nodeWithOutputs(2, "Loop", {model.integer(layers), "", "x"}, {{"body", body}}))
        model.output(output);
    return model;
}

}  // namespace gyre::test
