// Names, order, scopes, opsets and limits.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

namespace gyre::test {
namespace {

const Tensor kX = floats({2}, {-1, 2});

ModelBuilder oneNode(const std::string& op, const Attributes& attributes = {}, int opset = 17) {
    ModelBuilder model(opset);
    model.namedNode("only", op, {model.input("x")}, {"y"}, attributes);
    model.output("y");
    return model;
}

ModelBuilder branch(const std::string& op, const std::string& input) {
    ModelBuilder graph;
    graph.output(graph.node(op, {input}));
    return graph;
}

ModelBuilder nestedIfs(int depth) {
    ModelBuilder inner = branch("Relu", "x");
    for (int level = 0; level < depth; ++level) {
        ModelBuilder outer;
        outer.output(outer.node("If", {"flag"}, {{"then_branch", inner}, {"else_branch", branch("Neg", "x")}}));
        inner = outer;
    }
    inner.input("x");
    inner.constant(scalar(true), "flag");
    return inner;
}

ModelInfo inspect(const ModelBuilder& model) {
    const ScratchFolder folder;
    writeFile(folder / "net.onnx", model.bytes());
    return inspectONNX(folder / "net.onnx");
}

}  // namespace

TEST_CASE("A long chain of nodes in reverse order is sorted", "[importer]") {
    constexpr int kLength = 20'000;
    ModelBuilder model;
    model.input("t0");
    model.constant(scalar(1.f), "one");
    for (int k = kLength; k > 0; --k)
        model.namedNode("", "Add", {"t" + std::to_string(k - 1), "one"}, {"t" + std::to_string(k)});
    model.output("t" + std::to_string(kLength));
    CHECK_THAT(model.run({kX})[0], IsEqualTo(floats({2}, {kLength - 1, kLength + 2})));
}

TEST_CASE("A node comes after what its subgraphs read", "[importer]") {
    ModelBuilder middle;
    middle.output(
        middle.node("If", {"flag"}, {{"then_branch", branch("Relu", "late")}, {"else_branch", branch("Neg", "x")}}));
    ModelBuilder model;
    model.input("x");
    model.input("flag", DataType::Bool);
    model.output(model.node("If", {"flag"}, {{"then_branch", middle}, {"else_branch", branch("Neg", "x")}}));
    model.namedNode("", "Neg", {"x"}, {"late"});
    CHECK_THAT(model.run({kX, scalar(true)})[0], IsEqualTo(floats({2}, {1, 0})));
}

TEST_CASE("A subgraph's names shadow those around it, and end with it", "[importer]") {
    ModelBuilder shadowing;
    shadowing.namedNode("", "Constant", {}, {"x"}, {{"value_floats", Floats{10, 20}}});
    shadowing.namedNode("", "Neg", {"x"}, {"y"});
    shadowing.namedNode("", "Neg", {"y"}, {"inner"});
    shadowing.output("y");
    ModelBuilder passing;
    passing.output("x");
    ModelBuilder model;
    model.input("x");
    model.namedNode("", "If", {model.input("flag", DataType::Bool)}, {"y"},
                    {{"then_branch", shadowing}, {"else_branch", passing}});
    model.output(model.node("Add", {"x", "y"}));
    CHECK_THAT(model.run({kX, scalar(true)})[0], IsEqualTo(floats({2}, {-11, -18})));
    CHECK_THAT(model.run({kX, scalar(false)})[0], IsEqualTo(floats({2}, {-2, 4})));

    model.node("Neg", {"inner"});
    CHECK_REFUSED(model.load(), ModelError, "reads 'inner'");
}

TEST_CASE("A broken graph is refused with the name at fault", "[importer]") {
    ModelBuilder model = oneNode("Relu");
    SECTION("a cycle") {
        model.namedNode("first", "Add", {"x", "b"}, {"a"});
        model.namedNode("second", "Neg", {"a"}, {"b"});
        CHECK_REFUSED(model.load(), ModelError, "Neg 'second'", "cycle", "'a'");
    }
    SECTION("a cycle through a subgraph") {
        model.namedNode("choose", "If", {"x"}, {"z"},
                        {{"then_branch", branch("Neg", "z")}, {"else_branch", branch("Neg", "x")}});
        CHECK_REFUSED(model.load(), ModelError, "If 'choose'", "cycle");
    }
    SECTION("an undefined input") {
        model.namedNode("sum", "Add", {"x", "ghost"}, {"z"});
        CHECK_REFUSED(model.load(), ModelError, "Add 'sum'", "'ghost'");
    }
    SECTION("an undefined output") {
        model.output("ghost");
        CHECK_REFUSED(model.load(), ModelError, "output 'ghost'");
    }
    SECTION("a name that two nodes give") {
        model.namedNode("again", "Neg", {"x"}, {"y"});
        CHECK_REFUSED(model.load(), ModelError, "Neg 'again'", "'y' is defined twice");
    }
    SECTION("an input that is listed twice") {
        model.input("x");
        CHECK_REFUSED(model.load(), ModelError, "'x' is defined twice");
    }
    SECTION("an input without a type") {
        model.input("other", DataType::Undefined);
        CHECK_REFUSED(model.load(), ModelError, "'other'", "no element type");
    }
    SECTION("a missing operand") {
        model.namedNode("sum", "Add", {"x"}, {"z"});
        CHECK_REFUSED(model.load(), ModelError, "Add 'sum'", "is missing");
    }
    SECTION("an attribute that is given twice") {
        model.namedNode("leak", "LeakyRelu", {"x"}, {"z"}, {{"alpha", 0.1}, {"alpha", 0.2}});
        CHECK_REFUSED(model.load(), ModelError, "LeakyRelu 'leak'", "alpha is given twice");
    }
}

TEST_CASE("Declarations are taken as exporters write them", "[importer]") {
    ModelBuilder model;
    model.input("w", DataType::Float32, Shape{2});
    model.constant(floats({2}, {10, 20}), "w");
    const std::string axes = wire::bytes(1, wire::integer(1, -1)) + wire::bytes(1, wire::bytes(2, "steps")) +
                             wire::bytes(1, wire::integer(1, 2));
    const std::string type = wire::bytes(1, wire::integer(1, 1) + wire::bytes(2, axes));
    model.appendToGraph(wire::bytes(11, wire::bytes(1, "x") + wire::bytes(2, type)));
    model.namedNode("", "ai.onnx::Add", {"x", "w"}, {"sum"});
    model.appendToGraph(wire::bytes(13, wire::valueInfo("sum", DataType::Int8, Shape{1, 1000})));
    model.output(model.node("Neg", {"sum"}));

    Net net = model.load();
    REQUIRE(net.inputs().size() == 1);
    CHECK(toString(net.inputs()[0]) == "float32[?, steps, 2]");
    CHECK_THAT(run(net, {kX.reshaped({1, 1, 2})})[0], IsEqualTo(floats({1, 1, 2}, {-9, -22})));
}

TEST_CASE("Everything unsupported is listed at once, each kind once", "[importer]") {
    ModelBuilder model = oneNode("Relu", {{"slope", 2}});
    model.namedNode("first", "Frobnicate", {"x"}, {"a"});
    model.namedNode("second", "Frobnicate", {"a"}, {"b"});
    model.node("If", {"x"}, {{"then_branch", branch("com.example::Quux", "b")}, {"else_branch", branch("Neg", "x")}});
    model.input("words", DataType{8});
    model.appendToGraph(wire::bytes(11, wire::bytes(1, "list") + wire::bytes(2, wire::bytes(4, ""))));
    model.constant(counting({2, 3}));

    const ModelInfo info = inspect(model);
    CHECK(info.unsupported.size() == 5);
    CHECK(info.operators.at("Frobnicate") == 2);
    CHECK(info.operators.at("com.example::Quux") == 1);
    CHECK(info.parameters == 6);
    CHECK(info.inputs.size() == 3);
    CHECK(info.outputs.at(0).name == "y");
    CHECK_REFUSED(model.load(), UnsupportedError, "Frobnicate, at 'first' and 1 more", "com.example::Quux", "'slope'",
                  "string", "sequence");
}

TEST_CASE("An opset outside the range is refused, unless the meaning is the same", "[importer]") {
    CHECK_THAT(oneNode("Relu", {}, 1).run({kX})[0], IsEqualTo(floats({2}, {0, 2})));
    CHECK_THAT(oneNode("Relu", {}, 27).run({kX})[0], IsEqualTo(floats({2}, {0, 2})));
    CHECK_REFUSED(oneNode("Relu", {}, 28).load(), UnsupportedError, "opset 28", "7 to 27");
    CHECK_REFUSED(oneNode("Dropout", {}, 6).load(), UnsupportedError, "opset 6", "7 to 27");
    CHECK_REFUSED(oneNode("Relu", {{"consumed_inputs", Ints{0}}}, 5).load(), UnsupportedError, "opset 5");
    CHECK_REFUSED(oneNode("Relu", {}, 0).load(), ModelError, "imports no opset");
    CHECK_REFUSED(oneNode("gyre.internal::Convert").load(), UnsupportedError, "gyre.internal::Convert");
}

TEST_CASE("Subgraphs nest up to the limit, and no further", "[importer][limits]") {
    CHECK_THAT(nestedIfs(32).run({kX})[0], IsEqualTo(floats({2}, {0, 2})));
    CHECK_REFUSED(nestedIfs(33).load(), UnsupportedError, "nested deeper than the limit of 32");
    CHECK_REFUSED(nestedIfs(3000).load(), UnsupportedError, "nested deeper than the limit of 32");
    CHECK(inspect(nestedIfs(40)).outputs.size() == 1);
}

TEST_CASE("More than a million nodes are refused", "[importer][limits]") {
    ModelBuilder model = oneNode("Relu");
    const std::string node = wire::bytes(1, "");
    std::string nodes;
    for (int k = 0; k < 1'000'000; ++k) nodes += node;
    model.appendToGraph(nodes);
    CHECK_REFUSED(model.load(), UnsupportedError, "more nodes than the limit of 1000000");
}

}  // namespace gyre::test
