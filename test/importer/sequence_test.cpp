// Sequences and optionals inside a graph.

#include <gyre/dnn.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

using enum DataType;

Tensor vectorOf(const Floats& values) { return floats({std::ssize(values)}, values); }

std::string concatenated(ModelBuilder& model, const std::string& sequence, int axis = 0, bool stacks = false) {
    return model.node("ConcatFromSequence", {sequence}, {{"axis", axis}, {"new_axis", stacks ? 1 : 0}});
}

/// Runs `count` times. `step` takes the body, the iteration and the carried value, and gives the next carried value.
std::string addLoop(ModelBuilder& model, const std::string& count, const std::string& initial,
                    const std::function<std::string(ModelBuilder&, const std::string&, const std::string&)>& step) {
    ModelBuilder body;
    const std::string iteration = body.input("i_" + initial, Int64, Shape());
    const std::string condition = body.input("more_" + initial, Bool, Shape());
    const std::string next = step(body, iteration, body.input("carried_" + initial, Undefined));
    body.output(condition);
    body.output(next);
    return model.node("Loop", {count, "", initial}, {{"body", body}});
}

std::string addIf(ModelBuilder& model, const std::string& condition,
                  const std::function<std::string(ModelBuilder&, bool)>& branch) {
    ModelBuilder branches[2];
    for (const bool taken : {false, true}) branches[taken].output(branch(branches[taken], taken));
    return model.node("If", {condition}, {{"then_branch", branches[1]}, {"else_branch", branches[0]}});
}

TEST_CASE("Random edits of a sequence match those of a vector", "[importer][sequences]") {
    const int trial = GENERATE(range(0, 30));
    CAPTURE(trial);
    ModelBuilder model;
    std::vector<Tensor> inputs = {counting({5})};
    // A position is a constant, or known only to the run.
    const auto position = [&](int64_t index, int64_t count) {
        const Tensor value = scalar(index < count && randomFlag() ? index - count : index);
        if (randomFlag()) return model.constant(value);
        inputs.push_back(value);
        return model.input("position" + std::to_string(inputs.size()), Int64);
    };
    const std::string x = model.input("x");
    const std::pair<std::string, std::vector<Floats>> starts[] = {
        {model.node("SequenceEmpty", {}), {}},
        {model.node("SequenceConstruct", {x}), {{0, 1, 2, 3, 4}}},
        {model.node("SplitToSequence", {x}), {{0}, {1}, {2}, {3}, {4}}},
        {model.node("SplitToSequence", {x, model.constant(scalar<int64_t>(2))}), {{0, 1}, {2, 3}, {4}}},
        {model.node("SplitToSequence", {x, model.constant(ints({1, 0, 4}))}), {{0}, {}, {1, 2, 3, 4}}}};
    std::string sequence = starts[trial % 5].first;
    std::vector<Floats> elements = starts[trial % 5].second;
    for (int64_t edits = randomInt(0, 4); edits > 0 || elements.empty(); --edits) {
        const int64_t count = std::ssize(elements);
        const bool erases = count > 0 && randomFlag();
        const int64_t last = erases ? count - 1 : count, index = randomInt(0, last);
        const std::string where = index == last && randomFlag() ? "" : position(index, count);
        if (erases) {
            sequence = model.node("SequenceErase", {sequence, where});
            elements.erase(elements.begin() + index);
        } else {
            const Tensor element = randomTensor({randomInt(1, 3)});
            sequence = model.node("SequenceInsert", {sequence, model.constant(element), where});
            elements.insert(elements.begin() + index, element.toVector<float>());
        }
    }
    const int64_t index = randomInt(0, std::ssize(elements) - 1);
    model.output(model.node("SequenceAt", {sequence, position(index, std::ssize(elements))}));
    model.output(model.node("SequenceLength", {sequence}));
    model.output(concatenated(model, sequence));

    const std::vector<Tensor> got = model.run(inputs);
    Floats all;
    for (const Floats& element : elements) all.insert(all.end(), element.begin(), element.end());
    CHECK_THAT(got[0], IsEqualTo(vectorOf(elements[index])));
    CHECK_THAT(got[1], IsEqualTo(scalar<int64_t>(std::ssize(elements))));
    CHECK_THAT(got[2], IsEqualTo(vectorOf(all)));
}

TEST_CASE("A split follows the length of a free axis, and stacks along any other", "[importer][sequences]") {
    const bool isPacked = GENERATE(false, true);
    ModelBuilder model;
    const std::string x = model.input("x", Float32, Shape{2, -1});
    const auto split = [&](const Names& inputs) {
        const std::string sequence = model.node("SplitToSequence", inputs, {{"axis", 1}, {"keepdims", 0}});
        return isPacked ? model.node("OptionalGetElement", {model.node("Optional", {sequence})}) : sequence;
    };
    model.output(
        model.node("SequenceAt", {split({x, model.constant(scalar<int64_t>(2))}), model.constant(scalar<int64_t>(1))}));
    model.output(concatenated(model, split({x}), 0, true));
    Net net = model.load();
    const std::vector<Tensor> got = run(net, {counting({2, 3})});
    CHECK_THAT(got[0], IsEqualTo(floats({2, 1}, {2, 5})));
    CHECK_THAT(got[1], IsEqualTo(floats({3, 2}, {0, 3, 1, 4, 2, 5})));
    CHECK_THAT(run(net, {counting({2, 5})})[0], IsEqualTo(floats({2, 2}, {2, 3, 7, 8})));
    CHECK_REFUSED(run(net, {counting({2, 2})}), InputError, "SequenceAt", "position is 1", "has 1 elements");
}

TEST_CASE("A loop that appends each step to a list streams", "[importer][sequences]") {
    const bool stacks = GENERATE(false, true);
    ModelBuilder model;
    const std::string x = model.input("x", Float32, Shape{1, -1, 2});
    const std::string steps = model.node("Gather", {model.node("Shape", {x}), model.constant(scalar<int64_t>(1))});
    ModelBuilder body;
    const std::string step = body.node("Gather", {x, body.input("i", Int64, Shape())}, {{"axis", 1}});
    body.output(body.input("more", Bool, Shape()));
    const std::string list = body.input("list", Undefined);
    const std::string total = body.node("Add", {body.input("total"), step});
    body.output(body.node("SequenceInsert",
                          {list, stacks ? total : body.node("Unsqueeze", {total, body.constant(ints({1}))})}));
    body.output(total);
    const Names results = model.nodeWithOutputs(
        2, "Loop", {steps, "", model.node("SequenceEmpty", {}), model.constant(Tensor(Float32, {1, 2}))},
        {{"body", body}});
    model.output(concatenated(model, results[0], 1, stacks));

    CHECK_THAT(model.run({counting({1, 3, 2})})[0], IsEqualTo(floats({1, 3, 2}, {0, 1, 2, 4, 6, 9})));
    Stream stream = model.load().openStream();
    CHECK_THAT(stream.step(counting({1, 2, 2})), IsEqualTo(floats({1, 2, 2}, {0, 1, 2, 4})));
    CHECK_THAT(stream.step(floats({1, 1, 2}, {4, 5})), IsEqualTo(floats({1, 1, 2}, {6, 9})));
}

TEST_CASE("A loop may append tensors of different shapes, or read its list", "[importer][sequences]") {
    const int64_t count = GENERATE(0, 1, 3);
    ModelBuilder model;
    const std::string trips = model.input("trips", Int64);
    const std::string one = model.constant(vectorOf({1}));
    const auto start = [&] { return model.node("SequenceConstruct", {one}); };
    const auto growing = [&](ModelBuilder& body, const std::string& i, const std::string& list) {
        const std::string length = body.node("Unsqueeze", {i, body.constant(ints({0}))});
        const std::string element = body.node("Expand", {body.node("CastLike", {i, one}), length});
        return body.node("Identity", {body.node("SequenceInsert", {list, element})});
    };
    const auto doubling = [&](ModelBuilder& body, const std::string& /*i*/, const std::string& list) {
        const std::string last = body.node("SequenceAt", {list, body.constant(scalar<int64_t>(-1))});
        return body.node("SequenceInsert", {list, body.node("Add", {last, last})});
    };
    const auto repeating = [&](ModelBuilder& body, const std::string& /*i*/, const std::string& list) {
        return body.node("SequenceInsert", {list, one});
    };
    model.output(concatenated(model, addLoop(model, trips, start(), growing)));
    model.output(concatenated(model, addLoop(model, trips, start(), doubling), 1, true));
    model.output(concatenated(model, addLoop(model, trips, start(), repeating), 1, true));
    const std::vector<Tensor> got = model.run({scalar(count)});
    const Floats powers = {1, 2, 4, 8};
    CHECK_THAT(got[0], IsEqualTo(count == 3 ? vectorOf({1, 1, 2, 2}) : vectorOf({1})));
    CHECK_THAT(got[1], IsEqualTo(floats({1, count + 1}, {powers.begin(), powers.begin() + count + 1})));
    CHECK_THAT(got[2], IsEqualTo(floats({1, count + 1}, Floats(count + 1, 1))));
}

TEST_CASE("SequenceMap runs its body on each element", "[importer][sequences]") {
    ModelBuilder model;
    const std::string parts = model.node("SplitToSequence", {model.input("x"), model.constant(scalar<int64_t>(2))});
    ModelBuilder body;
    const std::string sum = body.node("ReduceSum", {body.input("part")});
    body.output(body.node("Mul", {body.node("Sub", {sum, "part"}), body.input("factor")}));
    model.output(
        concatenated(model, model.node("SequenceMap", {parts, model.constant(scalar(2.0F))}, {{"body", body}})));
    CHECK_THAT(model.run({counting({5})})[0], IsEqualTo(vectorOf({2, 0, 6, 4, 0})));
}

TEST_CASE("An optional passes through If and Loop", "[importer][sequences]") {
    ModelBuilder model(GENERATE(16, 18));
    const std::string x = model.input("x");
    const std::string trips = model.input("trips", Int64);
    // As PyTorch writes `y = None` and then, in a loop, `y = x if y is None else y + x`.
    const std::string none = model.node("Optional", {}, {{"type", "tensor"}});
    const std::string sum =
        addLoop(model, trips, none, [&](ModelBuilder& body, const std::string&, const std::string& y) {
            return addIf(body, body.node("OptionalHasElement", {y}), [&](ModelBuilder& branch, bool has) {
                return branch.node("Optional",
                                   {has ? branch.node("Add", {branch.node("OptionalGetElement", {y}), x}) : x});
            });
        });
    model.output(model.node("OptionalGetElement", {sum}));
    CHECK_THAT(model.run({vectorOf({2}), scalar<int64_t>(3)})[0], IsEqualTo(vectorOf({6})));
    CHECK_REFUSED(model.run({vectorOf({2}), scalar<int64_t>(0)}), InputError, "OptionalGetElement", "is empty");
}

TEST_CASE("A sequence can't be confused with a tensor, or leave the model", "[importer][sequences]") {
    const auto load = [](const std::function<std::string(ModelBuilder&, const std::string&, const std::string&)>& use) {
        ModelBuilder model;
        const std::string bytes = model.input("bytes", UInt8);
        model.output(use(model, bytes, model.node("SequenceConstruct", {bytes})));
        return model.load();
    };
    const auto reading = [](const std::string& op, bool readsList) {
        return [=](ModelBuilder& model, const std::string& bytes, const std::string& list) {
            return model.node(op, {readsList ? list : bytes});
        };
    };
    CHECK_REFUSED(load(reading("Identity", true)), UnsupportedError, "the output", "is a sequence");
    CHECK_REFUSED(load(reading("Shape", true)), ModelError, "Shape", "expected a tensor");
    CHECK_REFUSED(load(reading("SequenceLength", false)), ModelError, "'bytes' is a tensor, expected a sequence");
    const auto branching = [](ModelBuilder& model, const std::string& bytes, const std::string& list) {
        const auto branch = [&](ModelBuilder& /*graph*/, bool taken) { return taken ? bytes : list; };
        return concatenated(model, addIf(model, model.constant(scalar(true)), branch));
    };
    CHECK_REFUSED(load(branching), ModelError, "If", "'bytes' is a tensor");
    const auto looping = [](ModelBuilder& model, const std::string& bytes, const std::string& list) {
        const auto step = [&](ModelBuilder&, const std::string&, const std::string&) { return bytes; };
        return concatenated(model, addLoop(model, model.constant(scalar<int64_t>(1)), list, step));
    };
    CHECK_REFUSED(load(looping), ModelError, "Loop", "'bytes' is a tensor");
}

}  // namespace
}  // namespace gyre::test
