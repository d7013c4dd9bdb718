// A model's own functions.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

namespace gyre::test {
namespace {

const Tensor kX = floats({2}, {-1, 2});

/// A NodeProto. Operators whose names are in lower case are the model's functions.
std::string node(const std::string& op, const Names& inputs, const Names& outputs, const Attributes& attributes = {}) {
    std::string message = wire::bytes(4, op) + wire::bytes(7, op[0] >= 'a' ? "local" : "");
    for (const std::string& name : inputs) message += wire::bytes(1, name);
    for (const std::string& name : outputs) message += wire::bytes(2, name);
    for (const Attribute& attribute : attributes) message += wire::bytes(5, attribute.bytes());
    return message;
}

struct Function {
    std::string name;
    std::vector<std::string> nodes;
    Names inputs = {"in"};
    Names outputs = {"out"};
    Names attributes{};
    Attributes defaults{};
    std::string overload{};
    int opset = 17;
};

void define(ModelBuilder& model, const Function& function) {
    std::string message = wire::bytes(1, function.name) + wire::bytes(10, "local") +
                          wire::bytes(13, function.overload) + wire::bytes(9, wire::opset("", function.opset));
    for (const std::string& name : function.inputs) message += wire::bytes(4, name);
    for (const std::string& name : function.outputs) message += wire::bytes(5, name);
    for (const std::string& name : function.attributes) message += wire::bytes(6, name);
    for (const std::string& body : function.nodes) message += wire::bytes(7, body);
    for (const Attribute& attribute : function.defaults) message += wire::bytes(11, attribute.bytes());
    model.appendToModel(wire::bytes(25, message));
}

/// A model of these functions, with the input "x".
ModelBuilder modelOf(const std::vector<Function>& functions) {
    ModelBuilder model;
    model.input("x");
    for (const Function& function : functions) define(model, function);
    return model;
}

/// Loads f0, where each function but the last calls the next, once or twice.
Net loadCallChain(int length, bool callsTwice, const std::string& last = node("Neg", {"in"}, {"out"})) {
    ModelBuilder model = modelOf({{.name = "f" + std::to_string(length), .nodes = {last}}});
    for (int k = 0; k < length; ++k) {
        const std::string next = "f" + std::to_string(k + 1);
        Function function{.name = "f" + std::to_string(k), .nodes = {node(next, {"in"}, {"out"})}};
        if (callsTwice) function.nodes = {node(next, {"in"}, {"t"}), node(next, {"t"}, {"out"})};
        define(model, function);
    }
    model.output(model.node("local::f0", {"x"}));
    return model.load();
}

}  // namespace

TEST_CASE("Calls are inlined, each with names of its own", "[importer][functions]") {
    ModelBuilder model = modelOf({
        {.name = "outer", .nodes = {node("square", {"x"}, {"out"}), node("square", {"in"}, {"x"})}},
        {.name = "square", .nodes = {node("Mul", {"in", "in"}, {"out"})}},
    });
    model.namedNode("", "local::outer", {"x"}, {"y"});
    model.output("y");
    Net net = model.load();
    CHECK(net.outputs()[0].name == "y");
    CHECK_THAT(run(net, {kX})[0], IsEqualTo(floats({2}, {1, 16})));
}

TEST_CASE("An attribute comes from the call, the function's default or the operator's", "[importer][functions]") {
    const auto passOn = [](const std::string& op) {
        return node(op, {"in"}, {"out"}, {Attribute::reference(op == "bare" ? "slope" : "alpha", "slope")});
    };
    ModelBuilder model = modelOf({
        {.name = "bare", .nodes = {passOn("LeakyRelu")}, .attributes = {"slope"}},
        {.name = "preset", .nodes = {passOn("bare")}, .defaults = {{"slope", 0.25}}},
    });
    model.output(model.node("local::preset", {"x"}, {{"slope", 0.5}}));
    model.output(model.node("local::preset", {"x"}));
    model.output(model.node("local::bare", {"x"}));
    const std::vector<Tensor> outputs = model.run({kX});
    CHECK_THAT(outputs[0], IsEqualTo(floats({2}, {-0.5, 2})));
    CHECK_THAT(outputs[1], IsEqualTo(floats({2}, {-0.25, 2})));
    CHECK_THAT(outputs[2], IsCloseTo(floats({2}, {-0.01, 2}), 1e-7));

    model.node("local::bare", {"x"}, {{"slop", 0.5}});
    CHECK_REFUSED(model.load(), UnsupportedError, "unknown attribute 'slop'");
}

TEST_CASE("References reach constants and subgraphs, and a graph keeps the caller's names", "[importer][functions]") {
    ModelBuilder own;
    own.output(own.node("Constant", {}, {Attribute::reference("value", "fallback")}));
    const std::string choice =
        node("If", {"x"}, {"out"}, {Attribute::reference("then_branch", "branch"), {"else_branch", own}});
    ModelBuilder model =
        modelOf({{.name = "choose", .nodes = {choice}, .inputs = {"x"}, .attributes = {"branch", "fallback"}}});
    ModelBuilder given;
    given.output(given.node("Neg", {"x"}));
    model.output(model.node("local::choose", {model.input("flag", DataType::Bool)},
                            {{"branch", given}, {"fallback", floats({2}, {8, 9})}}));
    CHECK_THAT(model.run({kX, scalar(true)})[0], IsEqualTo(floats({2}, {1, -2})));
    CHECK_THAT(model.run({kX, scalar(false)})[0], IsEqualTo(floats({2}, {8, 9})));
}

TEST_CASE("The overload picks among functions of one name", "[importer][functions]") {
    ModelBuilder model = modelOf({
        {.name = "f", .nodes = {node("Neg", {"in"}, {"out"})}},
        {.name = "f", .nodes = {node("Relu", {"in"}, {"out"})}, .overload = "positive"},
    });
    model.appendToGraph(wire::bytes(1, node("f", {"x"}, {"y"}) + wire::bytes(8, "positive")));
    model.output("y");
    model.output(model.node("local::f", {"x"}));
    const std::vector<Tensor> outputs = model.run({kX});
    CHECK_THAT(outputs[0], IsEqualTo(floats({2}, {0, 2})));
    CHECK_THAT(outputs[1], IsEqualTo(floats({2}, {1, -2})));
}

TEST_CASE("A function's nodes follow its own opset", "[importer][functions]") {
    ModelBuilder model =
        modelOf({{.name = "f", .nodes = {node("Clip", {"in"}, {"out"}, {{"max", 1.0}})}, .opset = 10}});
    model.output(model.node("local::f", {"x"}));
    CHECK_THAT(model.run({kX})[0], IsEqualTo(floats({2}, {-1, 1})));
}

TEST_CASE("A call may skip inputs and outputs, and a function may return its input", "[importer][functions]") {
    ModelBuilder model =
        modelOf({{.name = "f",
                  .nodes = {node("Clip", {"in", "low", "high"}, {"out"}), node("Neg", {"in"}, {"spare"})},
                  .inputs = {"in", "low", "high"},
                  .outputs = {"spare", "out", "in", "out"}}});
    model.namedNode("", "local::f", {"x", model.constant(scalar(0.f))}, {"", "a", "b", "c"});
    for (const char* name : {"a", "b", "c"}) model.output(name);
    Net net = model.load();
    CHECK(net.getUnconnectedOutLayersNames() == Names{"a", "b", "c"});
    const std::vector<Tensor> outputs = run(net, {kX});
    CHECK_THAT(outputs[0], IsEqualTo(floats({2}, {0, 2})));
    CHECK_THAT(outputs[1], IsEqualTo(kX));
    CHECK_THAT(outputs[2], IsEqualTo(outputs[0]));
}

TEST_CASE("A wrong function or call is refused", "[importer][functions]") {
    const Function negate{.name = "f", .nodes = {node("Neg", {"in"}, {"out"})}};
    const auto load = [](const std::vector<Function>& functions, const Names& inputs,
                         const Attributes& attributes = {}) {
        ModelBuilder model = modelOf(functions);
        model.namedNode("call", "local::f", inputs, {"y"}, attributes);
        model.output("y");
        return model.load();
    };
    CHECK_REFUSED(load({negate, negate}, {"x"}), ModelError, "'f'", "defined twice");
    CHECK_REFUSED(load({negate}, {"x", "x"}), ModelError, "f 'call'", "2 inputs");
    CHECK_REFUSED(load({negate}, {}), ModelError, "Neg 'call/out'", "is missing");
    CHECK_REFUSED(load({{.name = "f", .nodes = {}}}, {"x"}), ModelError, "output 'out'");
    CHECK_REFUSED(load({{.name = "f", .nodes = {node("Neg", {"x"}, {"out"})}}}, {"x"}), ModelError, "reads 'x'");
    CHECK_REFUSED(load({negate}, {"x"}, {Attribute::reference("a", "b")}), ModelError, "in no function");
}

TEST_CASE("Functions that would expand without end, or past the limits, are refused", "[importer][limits]") {
    CHECK_REFUSED(loadCallChain(2, false, node("f1", {"in"}, {"out"})), ModelError, "'f1' is recursive");
    CHECK_REFUSED(loadCallChain(40, true), UnsupportedError, "more nodes than the limit");
    CHECK_REFUSED(loadCallChain(5000, false), UnsupportedError, "nested deeper than the limit of 64");
    const std::string bulky = node("Unknown", {"in"}, {"out"}, {{"text", std::string(1 << 20, 'a')}});
    CHECK_REFUSED(loadCallChain(10, true, bulky), UnsupportedError, "expand past the limit");
    Net net = loadCallChain(63, false);
    CHECK_THAT(run(net, {kX})[0], IsEqualTo(floats({2}, {1, -2})));
}

}  // namespace gyre::test
