// Net::dump: the text of the Graphviz graph.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <filesystem>

namespace gyre::test {
namespace {

void checkHas(const std::string& text, const std::string& part) {
    CAPTURE(text, part);
    CHECK(text.find(part) != std::string::npos);
}

Net reluNamed(const std::string& name) {
    ModelBuilder model;
    model.namedNode(name, "Relu", {model.input("x")}, {"y"});
    model.output("y");
    return model.load();
}

TEST_CASE("A dump shows ports, nodes, weights and edges, and then how the nodes ran", "[dump]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{1, 3, -1, 8});
    model.namedNode("conv", "Conv", {"x", model.constant(randomTensor({4, 3, 3, 3}), "w")}, {"sums"},
                    {{"strides", Ints{2, 1}}});
    model.namedNode("relu", "Relu", {"sums"}, {"y"});
    model.output("y");
    Net net = model.load();
    CHECK(net.dump() == R"(digraph model {
node [shape=box];
n0 [label="x\nfloat32[1, 3, ?, 8]", shape=ellipse];
n1 [label="conv\nConv\nstrides = [2, 1]\nw: float32[4, 3, 3, 3]"];
n2 [label="relu\nRelu"];
n3 [label="y\n?[...]", shape=ellipse];
n0 -> n1 [label="x"];
n1 -> n2 [label="sums"];
n2 -> n3 [label="y"];
}
)");
    run(net, {randomTensor({1, 3, 5, 8})});
    checkHas(net.dump(), "ran as Conv+Relu on cpu, giving [1, 4, 2, 6]");
}

TEST_CASE("A dump draws subgraphs as clusters, with the edges that enter them", "[dump]") {
    ModelBuilder branches[2];
    for (const int k : {0, 1}) {
        branches[k].namedNode("step", k == 0 ? "Neg" : "Abs", {"x"}, {"result"});
        branches[k].output("result");
    }
    ModelBuilder model;
    model.input("x");
    model.namedNode("choice", "If", {model.input("flag", DataType::Bool)}, {"y"},
                    {{"then_branch", branches[0]}, {"else_branch", branches[1]}});
    model.output("y");
    const std::string text = model.load().dump();
    checkHas(text, "{\nlabel=\"then_branch of choice\";\nn3 [label=\"step\\nNeg\"];");
    checkHas(text, "n0 -> n5 [label=\"x\"];");
}

TEST_CASE("Any name stays the text of a label", "[dump]") {
    checkHas(reluNamed(R"(a"]; b [image="c\)").dump(), R"([label="a\"]; b [image=\"c\\\nRelu"];)");
    checkHas(reluNamed(R"(\N <b>&lt;)").dump(), R"([label="\\N <b>&amp;lt;\nRelu"];)");
    checkHas(reluNamed(std::string("é\n\0\xff!", 6)).dump(), R"([label="é\n\x00\xff!\nRelu"];)");
    checkHas(reluNamed(std::string(30'000, 'a')).dump(), "\"" + std::string(200, 'a') + "...\\nRelu");
}

TEST_CASE("dumpToFile writes the whole graph or nothing", "[dump]") {
    const ScratchFolder folder;
    writeFile(folder / "net.dot", "old");
    CHECK_REFUSED(Net().dumpToFile(folder / "net.dot"), InputError, "empty");
    CHECK(readFile(folder / "net.dot") == "old");
    Net net = reluNamed("relu");
    CHECK_REFUSED(net.dumpToFile(folder / "missing/net.dot"), ResourceError, "missing/net.dot", "cannot write");
    net.dumpToFile(folder / "net.dot");
    CHECK(readFile(folder / "net.dot") == net.dump());
    CHECK(std::distance(std::filesystem::directory_iterator(folder / ""), {}) == 1);
}

}  // namespace
}  // namespace gyre::test
