// The judge is the same model with the passes off: its products, masks and softmax have float64 judges of their own.

#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/simd.hpp"
#include "support/spelling.hpp"

#include <cmath>
#include <limits>

namespace gyre::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();

enum class MaskForm { Padding, Bias, Fill, Triangle, Ones, Positions, Window, Inverted, Count };

/// Inputs q, k and v, each [batch, heads, steps, size], and `kept` [batch, keys] with 1 for a real token.
class Spelled : public TransformerSpelling {
public:
    explicit Spelled(DataType floats = DataType::Float32, int opset = 17) : TransformerSpelling(floats, opset) {}

    void declare(int64_t heads, int64_t keyHeads, int64_t depth, int64_t valueSize) {
        input("q", type, Shape{-1, heads, -1, depth});
        input("k", type, Shape{-1, keyHeads, -1, depth});
        input("v", type, Shape{-1, keyHeads, -1, valueSize});
        input("kept", DataType::Int64, Shape{-1, -1});
    }

    std::string square() { return concat({sizes("q", 2, 3), sizes("k", 2, 3)}); }
    std::string keptKeys() { return unsqueeze("kept", {1, 2}); }
    std::string queryPositions() { return unsqueeze(range(index(0), size("q", 2)), {1}); }
    std::string keyPositions() { return range(index(0), size("k", 2)); }
    std::string expanded(const std::string& x) {
        return node("Expand", {x, concat({sizes("q", 0, 1), list({1}), square()})});
    }

    /// The causal mask of Hugging Face's models, with the padding.
    std::string seenKeys() {
        const std::string isPast = unsqueeze(node("LessOrEqual", {keyPositions(), queryPositions()}), {0, 1});
        return expanded(node("And", {isPast, cast(keptKeys(), DataType::Bool)}));
    }

    std::string masked(const std::string& scores, MaskForm form, double fill) {
        const auto add = [&](const std::string& bias) {
            return node("Add", randomFlag() ? Names{scores, bias} : Names{bias, scores});
        };
        const auto gate = [&](const std::string& isSeen) {
            return add(node("Where", {isSeen, number(0), number(fill)}));
        };
        switch (form) {
            case MaskForm::Padding:
                return add(
                    node("Mul", {node("Sub", {number(1), cast(keptKeys(), type)}), number(std::max(fill, -6e4))}));
            case MaskForm::Bias: return add(node("Sin", {cast(node("Sub", {keyPositions(), queryPositions()}), type)}));
            case MaskForm::Fill:
                return node("Where", {node("Equal", {expanded(keptKeys()), index(0)}), number(fill), scores});
            case MaskForm::Triangle:
                return add(node("Trilu", {node("Expand", {number(fill), square()}), index(randomInt(-1, 2))}));
            case MaskForm::Ones: {
                const std::string ones =
                    node("Trilu", {node("Expand", {number(1), square()})}, {{"upper", randomFlag() ? 1 : 0}});
                return add(node("Where", {node("Equal", {ones, number(0)}), number(fill), number(0)}));
            }
            case MaskForm::Positions: return gate(seenKeys());
            case MaskForm::Window: {
                const std::string isOld = node("Greater", {node("Sub", {queryPositions(), keyPositions()}), index(9)});
                return gate(node("Not", {node("Or", {isOld, node("Less", {queryPositions(), keyPositions()})})}));
            }
            default: {
                const std::string inverted = node("Sub", {number(1), cast(expanded(keptKeys()), type)});
                return add(node("Where", {cast(inverted, DataType::Bool), number(fill), inverted}));
            }
        }
    }

    /// As torch.export spells the transposition of K.
    std::string transposedThroughReshapes(const std::string& keys) {
        const std::string flat = transpose(node("Reshape", {keys, concat({list({-1}), sizes(keys, 2, 4)})}), {0, 2, 1});
        return node("Reshape", {flat, concat({sizes(keys, 0, 2), sizes(keys, 3, 4), sizes(keys, 2, 3)})});
    }

    std::string product() { return node("MatMul", {"q", transpose("k", {0, 1, 3, 2})}); }
    void weigh(const std::string& scores) { output(node("MatMul", {node("Softmax", {scores}), "v"})); }
};

/// Each sample is padded at its start or its end, at times throughout.
Tensor randomPadding(int64_t batch, int64_t keys) {
    Tensor kept(DataType::Int64, {batch, keys});
    for (int64_t sample = 0; sample < batch; ++sample) {
        const int64_t count = randomInt(0, 5) == 0 ? 0 : randomInt(1, keys);
        std::fill_n(kept.data<int64_t>() + sample * keys + (randomFlag() ? 0 : keys - count), count, 1);
    }
    return kept;
}

std::vector<Tensor> randomInputs(int64_t queries, int64_t keys, int64_t size = 4, int64_t batch = 2) {
    return {randomTensor({batch, 2, queries, size}), randomTensor({batch, 2, keys, size}),
            randomTensor({batch, 2, keys, size}), randomPadding(batch, keys)};
}

/// Returns the model, after a run.
Net checkAgainstPlain(const TransformerSpelling& model, const std::vector<Tensor>& inputs, double tolerance = 2e-5) {
    Net plain = model.loadPlain();
    Net net = model.load();
    net.setNumThreads(static_cast<int>(randomInt(1, 3)));
    const std::vector<Tensor> expected = run(plain, inputs);
    const std::vector<Tensor> results = run(net, inputs);
    for (size_t k = 0; k < results.size(); ++k) CHECK_THAT(results[k], IsCloseTo(expected[k], tolerance));
    return net;
}

void checkRandomSpelling(MaskForm form) {
    const bool isHalf = randomInt(0, 4) == 0;
    Spelled m(isHalf ? DataType::Float16 : DataType::Float32);
    const int64_t batch = randomInt(1, 2);
    const int64_t group = randomInt(1, 2);
    const int64_t depth = randomChoice({1, 8, 17});
    const int64_t valueSize = randomChoice({3, 16, 70});
    const int64_t queries = randomChoice({1, 3, 17, 66, 200});
    const int64_t keys = randomChoice({1, 20, 64, 135});
    const double fill = randomChoice({-kInfinity, isHalf ? -65504 : kLowest});
    CAPTURE(form, isHalf, batch, group, depth, valueSize, queries, keys, fill);
    m.declare(2 * group, 2, depth, valueSize);

    const auto repeated = [&](const std::string& x) { return group > 1 ? m.repeatHeads(x, group) : x; };
    std::string q = "q";
    std::string k =
        randomFlag() ? m.transpose(repeated("k"), {0, 1, 3, 2}) : m.transposedThroughReshapes(repeated("k"));
    const int64_t scaling = randomInt(0, 4);
    CAPTURE(scaling);
    const std::string root = m.node("Sqrt", {m.cast(m.sizes("q", 3, 4), m.type)});
    if (scaling == 0) q = m.node("Mul", {q, m.number(0.5)});
    if (scaling == 0) k = m.node("Mul", {m.number(3), k});
    std::string scores = m.node("MatMul", {q, k});
    if (scaling == 1) scores = m.node("Div", {scores, root});
    if (scaling == 2) scores = m.node("Mul", {m.node("Tanh", {m.node("Div", {scores, m.number(1.5)})}), m.number(2)});
    if (randomFlag()) scores = m.masked(scores, MaskForm::Bias, fill);
    scores = m.masked(scores, form, fill);
    if (scaling == 3) scores = m.node("Div", {scores, m.number(2)});
    std::string weights = m.node("Softmax", {scores}, {{"axis", randomChoice({-1, 3})}});
    if (randomFlag()) weights = m.node("Where", {m.node("IsNaN", {weights}), m.number(0), weights});
    m.output(m.mergeHeads(m.node("MatMul", {weights, repeated("v")})));

    // Beside -60,000 a score keeps only 8 bits after the point, which shows where a query sees nothing else.
    const double tolerance = isHalf || form == MaskForm::Padding ? 1e-2 : 2e-5;
    const Net net = checkAgainstPlain(
        m,
        {randomTensor({batch, 2 * group, queries, depth}, m.type), randomTensor({batch, 2, keys, depth}, m.type),
         randomTensor({batch, 2, keys, valueSize}, m.type), randomPadding(batch, keys)},
        tolerance);
    CHECK(countSteps(net, "Attention") == 1);
    CHECK(countSteps(net, "Softmax") + countSteps(net, "Reshape") + countSteps(net, "Trilu") == 0);
}

TEST_CASE("Spelled-out attention becomes one step, however its scale and mask are spelled", "[attention][passes]") {
    forEachSimdTarget([] {
        for (int round = 0; round < 3 * static_cast<int>(MaskForm::Count); ++round)
            checkRandomSpelling(static_cast<MaskForm>(round / 3));
    });
}

TEST_CASE("Fused attention takes any layout, rank and broadcasting that the products would", "[attention][passes]") {
    for (int round = 0; round < 30; ++round) {
        TransformerSpelling m;
        const Shape heads = randomShapeOfRank(static_cast<size_t>(randomInt(0, 3)), 6);
        const int64_t queries = randomChoice({1, 2, 21});
        const int64_t keys = randomChoice({1, 7, 70});
        std::vector<Tensor> feeds;
        // Each input has a constant's rank, which the pass must know, and a layout of its own.
        const auto operand = [&](Shape shape, int64_t rows, int64_t columns) {
            shape.push_back(rows);
            shape.push_back(columns);
            const std::string value = scrambledInput(m, randomTensor(shape), feeds);
            return m.node("Reshape", {value, m.list({shape.begin(), shape.end()})});
        };
        const std::string q = operand(randomBroadcastSource(heads), queries, 5);
        const std::string scores = m.node("MatMul", {q, operand(randomBroadcastSource(heads), 5, keys)});
        const std::string bias = operand(randomBroadcastSource(heads), randomChoice({int64_t{1}, queries}),
                                         randomChoice({int64_t{1}, keys}));
        const std::string weights = m.node("Softmax", {m.node("Add", {scores, bias})});
        m.output(m.node("MatMul", {weights, operand(randomBroadcastSource(heads), keys, 3)}));
        CAPTURE(feeds);
        CHECK(countSteps(checkAgainstPlain(m, feeds), "Attention") == 1);
    }
}

TEST_CASE("Attention is fused where its scores are reshaped for the mask", "[attention][passes]") {
    Spelled m;
    m.declare(2, 2, 4, 4);
    const auto flat = [&](const std::string& x) {
        return m.node("Reshape", {x, m.concat({m.list({-1}), m.sizes(x, 2, 4)})});
    };
    const std::string scores = m.node("MatMul", {flat("q"), m.transpose(flat("k"), {0, 2, 1})});
    const std::string byHead = m.node("Reshape", {scores, m.concat({m.sizes("q", 0, 2), m.square()})});
    m.output(m.node("MatMul", {m.node("Softmax", {flat(m.masked(byHead, MaskForm::Positions, kLowest))}), flat("v")}));
    CHECK(countSteps(checkAgainstPlain(m, randomInputs(5, 9)), "Attention") == 1);
}

TEST_CASE("Fused attention keeps NaN, infinity and empty tensors as the graph has them", "[attention][passes]") {
    Spelled m;
    m.declare(2, 2, 4, 4);
    m.weigh(m.product());
    const int64_t queries = GENERATE(1, 20);
    std::vector<Tensor> inputs = randomInputs(queries, 70);
    inputs[GENERATE(0, 1, 2)].data<float>()[1] = GENERATE(NAN, HUGE_VALF, -HUGE_VALF, 1e30F);
    checkAgainstPlain(m, inputs);
    inputs = {inputs[0], randomTensor({2, 2, 0, 4}), randomTensor({2, 2, 0, 4}), inputs[3]};
    checkAgainstPlain(m, inputs);
    checkAgainstPlain(m, randomInputs(0, 3));
}

TEST_CASE("What only resembles attention is left alone", "[attention][passes]") {
    Spelled m(GENERATE(DataType::Float32, DataType::Float64));
    m.declare(2, 2, 4, 4);
    if (m.type == DataType::Float64) {
        m.weigh(m.product());
    } else if (GENERATE(false, true)) {
        m.output(m.node("MatMul", {m.node("Softmax", {m.product()}, {{"axis", 2}}), "v"}));
    } else {
        const std::string weights = m.node("Softmax", {m.product()});
        m.output(m.node("MatMul", {weights, "v"}));
        m.output(weights);
    }
    std::vector<Tensor> inputs = randomInputs(6, 6);
    for (size_t k = 0; k < 3; ++k) inputs[k] = inputs[k].convertedTo(m.type);
    CHECK(countSteps(checkAgainstPlain(m, inputs), "Attention") == 0);
}

TEST_CASE("Fused attention names the shapes that don't fit", "[attention][passes]") {
    Spelled m;
    m.declare(2, 2, 4, 4);
    m.weigh(m.product());
    std::vector<Tensor> inputs = randomInputs(3, 5);
    inputs[2] = randomTensor({2, 2, 4, 4});
    CHECK_REFUSED(m.run(inputs), InputError, "the scores are [2, 2, 3, 5]", "a value for each key");
}

TEST_CASE("Attention over ten times the tokens takes no more than ten times the memory", "[attention][passes]") {
    Spelled m(DataType::Float32, 23);
    m.declare(2, 2, 4, 4);
    SECTION("without a mask") { m.weigh(m.product()); }
    SECTION("with a mask that is computed from the length") {
        m.weigh(m.masked(m.product(),
                         GENERATE(MaskForm::Triangle, MaskForm::Ones, MaskForm::Positions, MaskForm::Window,
                                  MaskForm::Fill, MaskForm::Inverted),
                         kLowest));
    }
    SECTION("as the Attention operator") { m.output(m.node("Attention", {"q", "k", "v"}, {{"is_causal", 1}})); }
    SECTION("as that operator with such a mask") { m.output(m.node("Attention", {"q", "k", "v", m.seenKeys()})); }

    // A run is refused while it is planned if its memory passes the limit.
    const auto fits = [&](int64_t tokens, size_t limit) {
        Net net = m.load();
        net.setNumThreads(1);
        net.setMemoryLimit(limit);
        return outcomeOf([&] { run(net, randomInputs(tokens, tokens, 4, 1)); }).error != "ResourceError";
    };
    size_t limit = 16 << 10;
    while (!fits(80, limit)) limit += limit / 4;
    CHECK(limit < 50'000);
    CHECK(fits(800, 10 * limit));
}

TEST_CASE("ONNX's Attention gives the same with its mask taken apart and its heads not repeated",
          "[attention][passes]") {
    Spelled m(DataType::Float32, GENERATE(23, 24));
    m.declare(4, 2, 4, 4);
    const std::string mask =
        GENERATE(false, true) ? m.seenKeys() : m.node("Where", {m.seenKeys(), m.number(0), m.number(kLowest)});
    m.output(m.node("Attention", {"q", m.repeatHeads("k", 2), m.repeatHeads("v", 2), mask}));
    std::vector<Tensor> inputs = randomInputs(70, 70);
    inputs[0] = randomTensor({2, 4, 70, 4});
    CHECK(countSteps(checkAgainstPlain(m, inputs), "Reshape") == 0);
}

TEST_CASE("Spelled-out RMS norms and rotary embeddings become one step", "[attention][passes]") {
    TransformerSpelling m(GENERATE(DataType::Float32, DataType::Float16));
    const int64_t size = GENERATE(6, 38);
    m.input("x", m.type, Shape{-1, -1, 2 * size});
    const std::string mean = m.node("ReduceMean", {m.node("Pow", {"x", m.number(2)})}, {{"axes", Ints{-1}}});
    const std::string root = m.node("Sqrt", {m.node("Add", {mean, m.number(0.125)})});
    const int form = GENERATE(0, 1, 2);
    const std::string normed = form == 0   ? m.node("Div", {"x", root})
                               : form == 1 ? m.node("Mul", {"x", m.node("Reciprocal", {root})})
                                           : m.node("Mul", {m.node("Div", {m.number(1), root}), "x"});
    const Shape table = {5, form == 2 ? 1 : size};
    m.output(m.rotate(m.splitHeads(normed, 2), m.weight(table), m.weight(table), size / 2 - form));
    const Net net =
        checkAgainstPlain(m, {randomTensor({2, 5, 2 * size}, m.type)}, m.type == DataType::Float16 ? 2e-3 : 1e-5);
    CHECK(countSteps(net, "RMSNormalization") == 1);
    CHECK(countSteps(net, "Rotation") == 1);
    CHECK(countSteps(net, "Mul") + countSteps(net, "Concat") == 0);
}

TEST_CASE("Q, K and V come from one product, and the residual joins the last", "[attention][passes]") {
    constexpr int64_t kWidth = 128;
    TransformerSpelling m;
    m.input("x", m.type, Shape{-1, -1, kWidth});
    const auto project = [&] { return m.node("MatMul", {"x", m.weight({kWidth, kWidth})}); };
    const std::string q = m.splitHeads(m.node("Add", {project(), m.weight({kWidth})}), 4);
    const std::string keys = project();
    const std::string v = m.splitHeads(m.node("Add", {m.weight({kWidth}), project()}), 4);
    const std::string scores = m.node("MatMul", {q, m.transpose(m.splitHeads(keys, 4), {0, 1, 3, 2})});
    const std::string mixed = m.mergeHeads(m.node("MatMul", {m.node("Softmax", {scores}), v}));
    const std::string rows = m.node(
        "Gemm", {m.node("Reshape", {mixed, m.list({-1, kWidth})}), m.weight({kWidth, kWidth}), m.weight({kWidth})});
    m.output(m.node("Add", {m.node("Reshape", {rows, m.node("Shape", {"x"})}), "x"}));

    const Tensor x = randomTensor({2, 3, kWidth}, DataType::Float32, -0.2, 0.2);
    Net net = checkAgainstPlain(m, {x});
    std::string steps;
    for (const LayerProfile& step : net.profile()) steps += step.type + " ";
    CHECK(steps == "MatMul+Add Attention MatMul+Add+Add ");

    // Other programs get each weight back from the joint one.
    Net plain = m.loadPlain();
    run(plain, {x});
    std::vector<Tensor> inner;
    std::vector<Tensor> expected;
    net.forward(inner, Names{keys});
    plain.forward(expected, Names{keys});
    CHECK_THAT(inner[0], IsCloseTo(expected[0], 1e-6));
    net.enablePass("qkv", false);
    CHECK_THAT(run(net, {x})[0], IsCloseTo(run(plain, {x})[0], 2e-5));
}

}  // namespace
}  // namespace gyre::test
