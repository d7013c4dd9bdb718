// What the passes know of values, and the edits that the rewriter can make.

#include "graph/rewriter.hpp"
#include "graph/trace/size.hpp"
#include "importer/onnx.hpp"
#include "layers/builtin_operators.hpp"
#include "runtime/compiler.hpp"
#include "runtime/scheduler.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::test {
namespace {

using engine::Size;
using engine::ValueId;

/// A model that passes can be applied to one by one.
class Editing {
public:
    explicit Editing(const ModelBuilder& builder)
        : compiler_(engine::importOnnxBytes(builder.bytes(), engine::builtinOperators()).model,
                    engine::builtinOperators()),
          model_(compiler_.model()) {}

    void apply(const std::function<void(engine::Model&, const engine::PassContext&)>& pass) {
        const auto noFolding = [](const engine::Node& /*node*/, size_t /*limit*/) {
            return std::vector<engine::WeightPtr>();
        };
        pass(model_, {compiler_.registry(), noFolding, compiler_.evaluator()});
    }

    /// As in "float32[2, -1]".
    std::string factsOf(const std::string& name) const {
        const engine::Value& value = *std::ranges::find(model_.values, name, &engine::Value::name);
        return value.shape ? toString(value.type) + toString(*value.shape) : "unknown";
    }

    Tensor run(const std::vector<Tensor>& inputs) const {
        const std::vector<engine::TensorView> views(inputs.begin(), inputs.end());
        std::vector<Tensor> outputs(1);
        engine::Scheduler(compiler_.compile(model_, {}), {}).run(views, outputs, engine::ThreadPool::serial());
        return outputs[0];
    }

private:
    engine::Compiler compiler_;
    engine::Model model_;
};

}  // namespace

TEST_CASE("A value has the type, rank and sizes that hold for all inputs", "[passes]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, 4, 6});
    const std::string fixed = model.node(
        "Conv", {model.input("y", DataType::Float32, Shape{1, 4, 6}), model.constant(randomTensor({5, 4, 3}))});
    const std::string product = model.node(
        "MatMul", {model.node("Transpose", {"x"}, {{"perm", Ints{1, 0, 2}}}), model.constant(randomTensor({6, 7}))});
    const std::string signs = model.node("Less", {product, model.constant(scalar(0.F))});
    const std::string shape = model.node("Shape", {"x"});
    const std::string filled = model.node("ConstantOfShape", {shape});
    const std::string squeezed = model.node("Squeeze", {"x"});
    const std::string found = model.node("NonZero", {"y"});
    for (const std::string& name : {fixed, signs, filled, squeezed, found}) model.output(name);

    Editing editing(model);
    editing.apply(engine::annotate);
    CHECK(editing.factsOf(fixed) == "float32[1, 5, 4]");
    CHECK(editing.factsOf(signs) == "bool[4, -1, 7]");
    CHECK(editing.factsOf(shape) == "int64[3]");
    CHECK(editing.factsOf(filled) == "float32[-1, -1, -1]");
    CHECK(editing.factsOf(squeezed) == "unknown");
    CHECK(editing.factsOf(found) == "unknown");
}

TEST_CASE("The rewriter inserts nodes and replaces one of several outputs, inside a subgraph too", "[passes]") {
    const auto addDifference = [](ModelBuilder& graph) {
        const Names halves = graph.nodeWithOutputs(2, "Split", {"x"});
        return graph.node("Sub", {halves[0], halves[1]});
    };
    ModelBuilder branch;
    branch.output(addDifference(branch));
    ModelBuilder other;
    other.output(other.constant(floats({1}, {0})));
    ModelBuilder model;
    model.input("x");
    const std::string inner =
        model.node("If", {model.input("c", DataType::Bool)}, {{"then_branch", branch}, {"else_branch", other}});
    model.output(model.node("Concat", {inner, addDifference(model)}, {{"axis", 0}}));

    Editing editing(model);
    editing.apply([](engine::Model& edited, const engine::PassContext& context) {
        engine::Rewriter graph(edited, context);
        graph.forEachNode([&](engine::Node& node) {
            if (!node.is("Split")) return;
            const ValueId scaled = graph.insert({"Mul", {node.inputs[0], graph.addConstant(scalar(10.F))}})[0];
            CHECK(graph.producer(scaled, "Mul") != nullptr);
            CHECK(!graph.replace(node, {"Relu", {scaled}}));
            CHECK(graph.replace(node, {"Split", {scaled}, {{"num_outputs", int64_t{2}}}},
                                {node.outputs[1], node.outputs[0]}));
        });
    });
    CHECK_THAT(editing.run({floats({2}, {1, 4}), scalar(true)}), IsEqualTo(floats({2}, {30, 30})));
}

TEST_CASE("A size follows the integer arithmetic on a length exactly", "[passes]") {
    const auto floorDiv = [](int64_t value, int64_t divisor) {
        return value / divisor - (value % divisor < 0 ? 1 : 0);
    };
    for (int trial = 0; trial < 100; ++trial) {
        Size size = Size::proportional(1);
        std::vector<int64_t> expected(300);
        std::iota(expected.begin(), expected.end(), 0);
        for (int step = 0; step < 4; ++step) {
            const int64_t factor = randomInt(1, 3), offset = randomInt(-5, 5), divisor = randomInt(1, 4);
            size = (size * factor + offset).dividedBy(divisor);
            for (int64_t& value : expected) value = floorDiv(value * factor + offset, divisor);
        }
        std::vector<int64_t> found;
        for (int64_t n = 0; n < std::ssize(expected); ++n) found.push_back(size.at(n));
        CHECK(found == expected);
        const int64_t reached = expected[randomInt(0, 299)];
        CHECK(size.firstReaching(reached) == std::ranges::lower_bound(expected, reached) - expected.begin());
    }
    const Size n = Size::proportional(1);
    CHECK((n + 1).dividedBy(2) + n.dividedBy(2) == n);
    CHECK(!(n * n).isKnown());
    CHECK(!Size::min(n, 100, 1).isKnown());
}

}  // namespace gyre::test
