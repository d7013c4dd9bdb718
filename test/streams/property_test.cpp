// Random models, in every way that they may be exported: a stream gives what the whole sequence gives, or is refused.

#include "streams/sequence_model.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <span>

namespace gyre::test {
namespace {

using Block = void (*)(SequenceModel&);
constexpr int64_t kBatch = SequenceModel::kBatch;
constexpr int64_t kChannels = SequenceModel::kChannels;

Attributes randomWindow(int64_t kernel, bool isDilated) {
    Attributes attributes = {{"kernel_shape", Ints{kernel}}, {"strides", Ints{randomChoice<int64_t>({1, 1, 2, 3})}}};
    if (isDilated) attributes.emplace_back("dilations", Ints{randomInt(1, 3)});
    attributes.emplace_back("pads", Ints{randomInt(0, kernel - 1), randomInt(0, kernel - 1)});
    return attributes;
}

constexpr Block kWithinStep[] = {
    [](SequenceModel& m) { m.then("Tanh"); },
    [](SequenceModel& m) { m.convolve(1); },
    [](SequenceModel& m) {
        m.then("Softmax", {}, {{"axis", 1}});
    },
    [](SequenceModel& m) {
        m.then("Sub", {m.model.node("ReduceMean", {m.value, m.list({1})})});
    },
    [](SequenceModel& m) {
        m.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}}).then("Reshape", {m.list({-1, kChannels})});
        m.then("Gemm", {m.weight({kChannels, kChannels})}).then("Reshape", {m.list({kBatch, -1, kChannels})});
        m.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}});
    },
};

constexpr Block kAcrossTime[] = {
    [](SequenceModel& m) {
        const int64_t kernel = randomInt(1, 4);
        m.convolve(kernel, randomWindow(kernel, true));
    },
    [](SequenceModel& m) {
        m.convolve(randomInt(2, 4), {{"auto_pad", randomChoice({"SAME_UPPER", "SAME_LOWER"})}});
    },
    [](SequenceModel& m) {
        const int64_t stride = randomInt(1, 3);
        m.convolve(randomInt(1, 5),
                   {{"strides", Ints{stride}},
                    {"dilations", Ints{randomInt(1, 2)}},
                    {"pads", Ints{randomInt(0, 2), randomInt(0, 2)}},
                    {"output_padding", Ints{randomInt(0, stride - 1)}}},
                   "ConvTranspose");
    },
    [](SequenceModel& m) {
        const std::string op = randomChoice({"MaxPool", "AveragePool", "AveragePool", "LpPool"});
        Attributes attributes = randomWindow(randomInt(1, 4), false);
        attributes.emplace_back("ceil_mode", randomInt(0, 1));
        if (op == "AveragePool") attributes.emplace_back("count_include_pad", randomInt(0, 1));
        m.then(op, {}, attributes);
    },
    [](SequenceModel& m) { m.pad(randomInt(-1, 3), randomInt(-1, 3)); },
    [](SequenceModel& m) {
        m.pad(randomInt(0, 3), randomInt(0, 3), randomChoice({"edge", "reflect"}));
    },
    [](SequenceModel& m) {
        m.slice(randomInt(0, 3), randomChoice<int64_t>({-2, -1, kOpenEnd}), randomInt(1, 2));
    },
    [](SequenceModel& m) {
        const auto edge = [&](int64_t start, int64_t end) { return SequenceModel(m).slice(start, end); };
        Names parts = {m.weight({kBatch, kChannels, randomInt(0, 2)}), m.value,
                       m.weight({kBatch, kChannels, randomInt(0, 2)})};
        if (randomFlag()) parts[0] = (m = edge(0, randomInt(1, 2))).value;
        m.value = parts[1];
        if (randomFlag()) parts[2] = (m = edge(-1, kOpenEnd)).value;
        m.value = m.model.node("Concat", parts, {{"axis", 2}});
    },
    [](SequenceModel& m) {
        m.then("Resize", {"", m.model.constant(floats({3}, {1, 1, static_cast<float>(randomInt(2, 3))}))});
    },
    [](SequenceModel& m) {
        const std::string skip = m.value;
        const int64_t before = randomInt(0, 4);
        m.convolve(3, {{"dilations", Ints{2}}, {"pads", Ints{before, 4 - before}}}).then("Relu").then("Add", {skip});
    },
    [](SequenceModel& m) {
        // A U-Net that pads to a multiple of its stride, and cuts the result to the length of the skip.
        const std::string skip = m.value;
        const std::string length = m.length();
        const std::string missing = m.model.node("Mod", {m.model.node("Neg", {length}), m.list({2})});
        m.then("Pad", {m.model.node("Concat", {m.list({0, 0, 0, 0, 0}), missing}, {{"axis", 0}})});
        const Attributes halving = {{"strides", Ints{2}}, {"pads", Ints{1, 1}}};
        m.convolve(4, halving).convolve(4, halving, "ConvTranspose");
        m.then("Slice", {m.list({0}), length, m.list({2})}).then("Add", {skip});
    },
    [](SequenceModel& m) {
        m.then("CumSum", {m.model.constant(scalar(2))}, {{"exclusive", randomInt(0, 1)}}).then("Sin");
    },
    [](SequenceModel& m) {
        m.then("Add", {m.model.node("Cos", {m.model.node("Cast", {m.positions()}, {{"to", 1}})})});
    },
    [](SequenceModel& m) {
        m.then("Add", {m.model.node("Slice", {m.weight({kChannels, 3000}), m.list({0}), m.length(), m.list({1})})});
    },
    [](SequenceModel& m) {
        m.then("Sub", {m.model.node("Gather", {m.value, m.list({0})}, {{"axis", 2}})});
    },
    [](SequenceModel& m) {
        m.attend(randomChoice<int64_t>({0, 1, 5}));
    },
    [](SequenceModel& m) {
        m.then("Reshape", {m.list({kBatch * kChannels, -1})});
        m.then("STFT", {m.model.constant(scalar(randomInt(1, 3))), m.weight({4})});
        m.then("ReduceSum", {m.list({2, 3})}).then("Reshape", {m.list({kBatch, kChannels, -1})});
    },
};

constexpr Block kNeedingFuture[] = {
    [](SequenceModel& m) {
        m.then("Sub", {m.model.node("ReduceMean", {m.value, m.list({2})})});
    },
    [](SequenceModel& m) {
        m.then("Softmax", {}, {{"axis", 2}});
    },
    [](SequenceModel& m) {
        m.recur("GRU", {{"direction", "reverse"}});
    },
    [](SequenceModel& m) { m.attend(0, randomInt(1, 3)); },
    [](SequenceModel& m) { m.pad(1, 1, "wrap"); },
    [](SequenceModel& m) {
        m.then("CumSum", {m.model.constant(scalar(2))}, {{"reverse", 1}});
    },
    [](SequenceModel& m) {
        m.then("Div", {m.model.node("Cast", {m.length()}, {{"to", 1}})});
    },
    [](SequenceModel& m) {
        m.then("Mul", {m.model.node("Gather", {m.value, m.list({-1})}, {{"axis", 2}})});
    },
};

void addOneOf(std::span<const Block> blocks, SequenceModel& model) {
    blocks[randomInt(0, std::ssize(blocks) - 1)](model);
}

void addRecurrent(SequenceModel& model) { model.recur(kCellOperators[randomInt(0, std::ssize(kCellOperators) - 1)]); }

/// A model that exposes its state under names that say nothing, and in another order.
struct ExposedModel {
    explicit ExposedModel(int64_t length) : sequence(length) {}

    std::string addInput(const Tensor& value) {
        inputs.push_back(value);
        return sequence.model.input("in" + std::to_string(inputs.size()), DataType::Float32, value.shape());
    }
    void addState(const std::string& next) {
        outputs.insert(outputs.begin() + randomInt(0, std::ssize(outputs)), next);
    }

    void addLstm() {
        const auto state = [&] { return addInput(Tensor(DataType::Float32, {1, kBatch, kChannels})); };
        SequenceModel& m = sequence.then("Transpose", {}, {{"perm", Ints{2, 0, 1}}});
        const Shape weights = {1, 4 * kChannels, kChannels};
        const Names results = m.model.nodeWithOutputs(
            3, "LSTM", {m.value, m.weight(weights), m.weight(weights), "", "", state(), state()});
        m.value = results[0];
        m.then("Squeeze", {m.list({1})}).then("Transpose", {}, {{"perm", Ints{1, 2, 0}}});
        addState(results[1]);
        addState(results[2]);
    }

    void addCachedConvolution() {
        const int64_t kept = randomInt(1, 3);
        SequenceModel& m = sequence;
        m.value = m.model.node("Concat", {addInput(Tensor(DataType::Float32, {kBatch, kChannels, kept})), m.value},
                               {{"axis", 2}});
        addState(m.model.node("Slice", {m.value, m.list({-kept}), m.list({kOpenEnd}), m.list({2})}));
        m.convolve(kept + 1);
    }

    /// A constant that the caller forgets to give, beside an output of its shape.
    void addForgottenConstant() {
        sequence.then("Add", {addInput(randomTensor({kBatch, kChannels, 1}))});
        addLstm();
        addState(sequence.model.node("Gather", {sequence.value, sequence.list({-1})}, {{"axis", 2}}));
    }

    SequenceModel sequence;
    /// After x, with their values for the whole sequence.
    std::vector<Tensor> inputs;
    Names outputs;
};

struct Tally {
    /// Counts a refusal, or checks the result.
    void judge(const std::function<Tensor()>& stream, const Tensor& whole) {
        Tensor joined;
        const Outcome outcome = outcomeOf([&] { joined = stream(); });
        if (!outcome.error.empty()) {
            CHECK((outcome.error == "UnsupportedError" || outcome.error == "InputError"));
            ++refused;
            return;
        }
        ++accepted;
        CHECK_THAT(joined, IsCloseTo(whole, 2e-4));
    }

    int accepted = 0;
    int refused = 0;
};

/// Chunks of a fixed length, or for -1 of random ones.
std::vector<Tensor> chunksOf(const Tensor& sequence, int64_t length) {
    if (length < 0) return cutAlong(sequence, 2, randomChoice<int64_t>({1, 4, 20}));
    std::vector<Tensor> chunks;
    for (int64_t first = 0; first < sequence.shape()[2]; first += length)
        chunks.push_back(sliceAlong(sequence, 2, first, length));
    return chunks;
}

}  // namespace

TEST_CASE("Any stack of layers that can be streamed is, in any chunks, across forks and restores", "[streams]") {
    int streamed = 0;
    for (int trial = 0; trial < 400; ++trial) {
        CAPTURE(trial);
        SequenceModel model;
        addOneOf(kAcrossTime, model);
        for (int64_t blocks = randomInt(0, 3); blocks > 0; --blocks) {
            const int64_t kind = randomInt(0, 5);
            kind == 0 ? addRecurrent(model)
                      : addOneOf(kind == 1 ? std::span<const Block>(kWithinStep) : kAcrossTime, model);
        }
        if (randomInt(0, 7) == 0) model.then("Gather", {model.list({-1})}, {{"axis", 2}});
        Net net = model.load();
        net.enableFusion(trial % 8 != 0);
        const Tensor sequence = randomSequence(randomInt(45, 60));
        Tensor whole;
        if (!outcomeOf([&] { whole = run(net, {sequence})[0]; }).error.empty() || whole.empty()) continue;
        Tensor joined;
        const Outcome outcome = outcomeOf([&] {
            joined = streamChunks(net, chunksOf(sequence, -1), true, {.timeAxes = {{"x", 2}}});
        });
        // Strides may leave so little that the whole runs only by a pooling's tolerance of short inputs.
        if (outcome.message.find("too short") != std::string::npos) continue;
        REQUIRE(outcome.message == "");
        CHECK_THAT(joined, IsCloseTo(whole, 2e-4));
        ++streamed;
    }
    CHECK(streamed > 380);
}

TEST_CASE("Without exposed state, a stream of any export equals the whole or is refused", "[streams]") {
    const int64_t length = GENERATE(-1, 4, 1);
    Tally tally;
    for (int trial = 0; trial < 200; ++trial) {
        CAPTURE(length, trial);
        const auto build = [&](int64_t declared) {
            seedRandom("model " + std::to_string(trial));
            SequenceModel model(declared);
            for (int64_t blocks = randomInt(1, 4); blocks > 0; --blocks) {
                const int64_t kind = randomInt(0, 9);
                kind < 4 ? addRecurrent(model)
                         : addOneOf(kind < 7   ? std::span<const Block>(kWithinStep)
                                    : kind < 9 ? std::span<const Block>(kAcrossTime)
                                               : kNeedingFuture,
                                    model);
            }
            return model.load();
        };
        Net free = build(-1);
        const Net exported = build(length);
        const Tensor sequence = randomSequence(24);
        Tensor whole;
        if (!outcomeOf([&] { whole = run(free, {sequence})[0]; }).error.empty()) continue;
        tally.judge([&] { return streamChunks(exported, chunksOf(sequence, length), true); }, whole);
    }
    CAPTURE(length);
    CHECK(tally.accepted > (length < 0 ? 120 : 50));
    CHECK(tally.refused > 30);
}

TEST_CASE("With exposed state, a stream of any export equals the whole or is refused", "[streams]") {
    const int64_t length = GENERATE(-1, 4, 1);
    Tally tally;
    for (int trial = 0; trial < 150; ++trial) {
        CAPTURE(length, trial);
        const auto build = [&](int64_t declared) {
            seedRandom("exposed model " + std::to_string(trial));
            ExposedModel model(declared);
            randomFlag() ? model.addLstm() : model.addCachedConvolution();
            for (int64_t blocks = randomInt(0, 3); blocks > 0; --blocks) {
                const int64_t kind = randomInt(0, 9);
                if (kind < 3) model.addLstm();
                if (kind >= 3 && kind < 6) model.addCachedConvolution();
                if (kind >= 6 && kind < 8) addOneOf(kWithinStep, model.sequence);
                if (kind == 8) addRecurrent(model.sequence);
                if (kind == 9) model.addForgottenConstant();
            }
            return model;
        };
        ExposedModel free = build(-1);
        const ExposedModel exported = build(length);
        const Tensor sequence = randomSequence(12);
        free.inputs.insert(free.inputs.begin(), sequence);
        Net net = free.sequence.load(free.outputs);
        tally.judge(
            [&] { return streamChunks(exported.sequence.load(exported.outputs), chunksOf(sequence, length), true); },
            run(net, free.inputs)[0]);
    }
    CAPTURE(length);
    CHECK(tally.accepted > 90);
    CHECK(tally.refused > 20);
}

}  // namespace gyre::test
