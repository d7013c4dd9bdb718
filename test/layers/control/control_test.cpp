#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

/// While total < limit, and at most `trips` times: total += step, which is the outer graph's. It scans each total.
Net summingLoop(bool hasTrips, bool hasCondition) {
    ModelBuilder model;
    model.input("trips", DataType::Int64);
    model.input("start");
    const std::string step = model.node("Neg", {model.input("minus step")});

    ModelBuilder body;
    body.input("i", DataType::Int64);
    body.input("going", DataType::Bool);
    const std::string total = body.node("Add", {body.input("total"), step});
    body.output(body.node("Less", {body.node("ReduceMax", {total}), body.constant(scalar(10.F))}));
    body.output(total);
    body.output(total);

    const Names inputs = {hasTrips ? "trips" : "", hasCondition ? model.constant(scalar(true)) : "", "start"};
    for (const std::string& name : model.nodeWithOutputs(2, "Loop", inputs, {{"body", body}})) model.output(name);
    return model.load();
}

/// (sum, scanned) = (sum + item, sum + item)
ModelBuilder runningSum() {
    ModelBuilder body;
    const std::string sum = body.node("Add", {body.input("sum"), body.input("item")});
    body.output(sum);
    body.output(body.node("Identity", {sum}));
    return body;
}

TEST_CASE("If runs the branch that its condition chooses on each call, and only that one", "[control]") {
    ModelBuilder model;
    model.input("flag", DataType::Bool);
    const std::string negated = model.node("Neg", {model.input("x")});
    ModelBuilder pair;
    pair.output(pair.node("Reshape", {negated, pair.constant(ints({2, 1}))}));
    ModelBuilder same;
    same.output(negated);
    model.output(model.node("Relu", {model.node("If", {"flag"}, {{"then_branch", pair}, {"else_branch", same}})}));

    Net net = model.load();
    for (int round = 0; round < 2; ++round) {
        CHECK_THAT(run(net, {scalar(true), floats({2}, {-1, 2})})[0], IsEqualTo(floats({2, 1}, {1, 0})));
        CHECK_THAT(run(net, {scalar(false), floats({3}, {1, -2, -3})})[0], IsEqualTo(floats({3}, {0, 2, 3})));
        CHECK_REFUSED(run(net, {scalar(true), counting({3})}), InputError, "Reshape");
    }
    CHECK_REFUSED(run(net, {Tensor(DataType::Bool, {2})}), InputError, "If", "cond is [2]", "one element");
}

TEST_CASE("Loop ends at its count or its condition, whichever it has", "[control]") {
    const auto inputs = [](int64_t trips) {
        return std::vector{scalar(trips), floats({2}, {0, 1}), floats({2}, {-1, -4})};
    };
    const Tensor three = floats({3, 2}, {1, 5, 2, 9, 3, 13});
    Net both = summingLoop(true, true);
    CHECK_THAT(run(both, inputs(100))[1], IsEqualTo(three));
    CHECK_THAT(run(both, inputs(2))[0], IsEqualTo(floats({2}, {2, 9})));
    Net whileLoop = summingLoop(false, true);
    CHECK_THAT(run(whileLoop, inputs(0))[1], IsEqualTo(three));
    Net forLoop = summingLoop(true, false);
    CHECK_THAT(run(forLoop, inputs(1000))[0], IsEqualTo(floats({2}, {1000, 4001})));

    const std::vector<Tensor> skipped = run(both, inputs(0));
    CHECK_THAT(skipped[0], IsEqualTo(floats({2}, {0, 1})));
    CHECK(skipped[1].shape() == Shape{0, 2});
    CHECK_REFUSED(summingLoop(false, false), ModelError, "Loop", "never end");
}

TEST_CASE("A value that Loop carries may grow, but one that it scans may not", "[control]") {
    const auto doubling = [](size_t outputs) {
        ModelBuilder body;
        body.input("i", DataType::Int64);
        body.output(body.input("going", DataType::Bool));
        const std::string longer = body.node("Concat", {body.input("list"), "list"}, {{"axis", 0}});
        for (size_t k = 0; k < outputs; ++k) body.output(longer);
        ModelBuilder model;
        const Names inputs = {model.constant(scalar<int64_t>(2)), "", model.input("x")};
        model.output(model.nodeWithOutputs(outputs, "Loop", inputs, {{"body", body}})[0]);
        return model.run({floats({1}, {7})})[0];
    };
    CHECK_THAT(doubling(1), IsEqualTo(floats({4}, {7, 7, 7, 7})));
    CHECK_REFUSED(doubling(2), InputError, "Loop", "float32[4] in iteration 1", "float32[2]");
}

TEST_CASE("Scan walks any axis in either direction", "[control]") {
    const auto scan = [](const Tensor& state, const Tensor& items, Attributes attributes) {
        attributes.insert(attributes.end(), {{"body", runningSum()}, {"num_scan_inputs", 1}});
        return runNode(
            {.op = "Scan", .inputs = {state, items}, .attributes = attributes, .outputs = 2, .constantsFrom = 2});
    };
    const Tensor zeros(DataType::Float32, {2});
    CHECK_THAT(scan(zeros, counting({3, 2}), {})[1], IsEqualTo(floats({3, 2}, {0, 1, 2, 4, 6, 9})));
    const auto backwards = scan(zeros, counting({2, 3}),
                                {{"scan_input_axes", Ints{-1}},
                                 {"scan_input_directions", Ints{1}},
                                 {"scan_output_axes", Ints{1}},
                                 {"scan_output_directions", Ints{1}}});
    CHECK_THAT(backwards[0], IsEqualTo(floats({2}, {3, 12})));
    CHECK_THAT(backwards[1], IsEqualTo(floats({2, 3}, {3, 3, 2, 12, 9, 5})));
    CHECK(scan(zeros, counting({0, 2}), {})[1].shape() == Shape{0, 2});
    CHECK_REFUSED(scan(zeros, counting({3, 2}), {{"scan_input_axes", Ints{2}}}), InputError, "scan_input_axes");
    CHECK_REFUSED(scan(zeros, counting({3, 2}), {{"scan_input_directions", Ints{2}}}), ModelError, "0 or 1");
}

TEST_CASE("Scan at opset 8 takes a batch with lengths", "[control]") {
    NodeCase scan{.op = "Scan",
                  .inputs = {ints({3, 2}), Tensor(DataType::Float32, {2, 1}), counting({2, 3, 1})},
                  .attributes = {{"body", runningSum()}, {"num_scan_inputs", 1}, {"directions", Ints{1}}},
                  .opset = 8,
                  .outputs = 2};
    const std::vector<Tensor> outputs = runNode(scan);
    CHECK_THAT(outputs[0], IsEqualTo(floats({2, 1}, {3, 7})));
    CHECK_THAT(outputs[1], IsEqualTo(floats({2, 3, 1}, {2, 3, 3, 4, 7, 0})));
    scan.inputs[0] = ints({3, 4});
    CHECK_REFUSED(runNode(scan), InputError, "sequence_lens holds 4", "0 to 3");
}

}  // namespace
}  // namespace gyre::test
