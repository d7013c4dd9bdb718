// The judge is a loop that feeds each present cache back by hand, to the model with its passes off.

#include "streams/sequences.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/hook_layer.hpp"
#include "support/spelling.hpp"

#include <limits>
#include <stdexcept>

namespace gyre::test {
namespace {

constexpr int64_t kKeyHeads = 2;
constexpr int64_t kHeadSize = 4;
constexpr int64_t kWidth = 2 * kKeyHeads * kHeadSize;
constexpr int kLayers = 2;

enum class Form {
    /// Concat and products, with no mask and no positions.
    Bare,
    /// The same with rotary positions, and a causal mask with padding, both from the length of the cache.
    Masked,
    /// The same with a mask from a table, which each layer cuts by the shapes of its own keys and queries.
    Table,
    /// Attention with a past of its own.
    Operator,
    /// The same with the padding as its mask.
    MaskedOperator,
    /// GroupQueryAttention with rotary positions, whose lengths come from the mask as in ONNX Runtime's model builder.
    Grouped,
    /// Bare, but the model also reads the elements of its cache.
    Peeking,
};

/// The frames are x [batch, steps, width] and `kept` [batch, all steps]. The first output is the result.
class DecoderModel : public TransformerSpelling {
public:
    explicit DecoderModel(Form form, DataType floats = DataType::Float32, bool hasHook = false)
        : TransformerSpelling(floats, 23), form_(form) {
        std::string x = input("x", type, Shape{-1, -1, kWidth});
        if (isMasked()) input("kept", DataType::Int64, Shape{-1, -1});
        if (isGrouped()) {
            lastKeys_ = cast(node("Sub", {node("ReduceSum", {"kept", list({1})}, {{"keepdims", 0}}), index(1)}),
                             DataType::Int32);
            keyCount_ = cast(size("kept", 1), DataType::Int32);
        }
        for (int layer = 0; layer < kLayers; ++layer) x = node("Add", {x, attend(x, std::to_string(layer))});
        if (form == Form::Peeking) x = node("Add", {x, node("ReduceMean", {presents_[0]}, {{"keepdims", 0}})});
        output(hasHook ? node("Hook", {x}) : x);
        for (const std::string& present : presents_) output(present);
    }

    bool isGrouped() const { return form_ == Form::Grouped; }
    bool isMasked() const { return form_ == Form::Masked || form_ == Form::MaskedOperator || isGrouped(); }
    StreamOptions options() const { return {.frames = isMasked() ? Names{"x", "kept"} : Names{"x"}}; }

private:
    std::string attendInGroups(const std::string& x, const std::string& pastKeys, const std::string& pastValues) {
        const auto project = [&](int64_t heads) { return node("MatMul", {x, weight({kWidth, heads * kHeadSize})}); };
        const Names results =
            nodeWithOutputs(3, "com.microsoft::GroupQueryAttention",
                            {project(2 * kKeyHeads), project(kKeyHeads), project(kKeyHeads), pastKeys, pastValues,
                             lastKeys_, keyCount_, weight({160, kHeadSize / 2}), weight({160, kHeadSize / 2})},
                            {{"num_heads", 2 * kKeyHeads}, {"kv_num_heads", kKeyHeads}, {"do_rotary", 1}});
        presents_.insert(presents_.end(), {results[1], results[2]});
        return results[0];
    }

    std::string attend(const std::string& x, const std::string& layer) {
        const auto project = [&](int64_t heads) {
            return splitHeads(node("MatMul", {x, weight({kWidth, heads * kHeadSize})}), heads);
        };
        const Shape cache = {-1, kKeyHeads, -1, kHeadSize};
        const std::string pastKeys = input("past.key" + layer, type, cache);
        const std::string pastValues = input("past.value" + layer, type, cache);
        if (isGrouped()) return attendInGroups(x, pastKeys, pastValues);
        std::string q = project(2 * kKeyHeads);
        std::string k = project(kKeyHeads);
        const std::string v = project(kKeyHeads);
        if (form_ == Form::Operator || form_ == Form::MaskedOperator) {
            const std::string mask = isMasked() ? cast(unsqueeze("kept", {1, 2}), DataType::Bool) : "";
            const Names results =
                nodeWithOutputs(3, "Attention", {q, k, v, mask, pastKeys, pastValues}, {{"is_causal", 1}});
            presents_.insert(presents_.end(), {results[1], results[2]});
            return mergeHeads(results[0]);
        }
        const std::string total = node("Add", {size(pastKeys, 2), size("x", 1)});
        const std::string positions = unsqueeze(range(size(pastKeys, 2), total), {1});
        if (form_ == Form::Masked) {
            const std::string angles = node("Mul", {cast(positions, type), weight({kHeadSize})});
            for (std::string* turned : {&q, &k})
                *turned = rotate(*turned, node("Cos", {angles}), node("Sin", {angles}), kHeadSize / 2);
        }
        const std::string keys = presents_.emplace_back(concat({pastKeys, k}, -2));
        const std::string values = presents_.emplace_back(concat({pastValues, v}, 2));
        std::string scores = node("MatMul", {q, transpose(repeatHeads(keys, 2), {0, 1, 3, 2})});
        const std::string lowest = number(-std::numeric_limits<double>::infinity());
        if (form_ == Form::Masked) {
            const std::string isSeen = node("And", {node("LessOrEqual", {range(index(0), total), positions}),
                                                    cast(unsqueeze("kept", {1, 2}), DataType::Bool)});
            scores = node("Add", {scores, node("Where", {isSeen, number(0), lowest})});
        } else if (form_ == Form::Table) {
            const std::string table =
                node("Trilu", {node("Expand", {constant(ints({1}).convertedTo(DataType::Bool)), list({160, 160})})},
                     {{"upper", 0}});
            const std::string end = sizes(keys, 2, 3);
            const std::string starts = concat({node("Sub", {end, sizes(q, 2, 3)}), list({0})});
            scores = node("Where", {node("Slice", {table, starts, concat({end, end})}), scores, lowest});
        }
        return mergeHeads(node("MatMul", {node("Softmax", {scores}), repeatHeads(values, 2)}));
    }

    Form form_;
    Names presents_;
    std::string lastKeys_;
    std::string keyCount_;
};

/// One sequence, fed by hand. Copies continue apart.
class Judge {
public:
    explicit Judge(const DecoderModel& model, int64_t batch = 1)
        : model_(&model),
          net_(model.loadPlain()),
          caches_(2 * kLayers, Tensor(model.type, {batch, kKeyHeads, 0, kHeadSize})) {}

    /// Random frames for the next step. Every seventh token is padding, except under GroupQueryAttention.
    std::vector<Tensor> frames(int64_t steps) const {
        const int64_t batch = caches_[0].shape()[0];
        const int64_t total = caches_[0].shape()[2] + steps;
        std::vector<Tensor> made = {randomTensor({batch, steps, kWidth}, model_->type)};
        if (!model_->isMasked()) return made;
        Tensor& kept = made.emplace_back(DataType::Int64, Shape{batch, total});
        for (int64_t k = 0; k < kept.total(); ++k)
            kept.data<int64_t>()[k] = !model_->isGrouped() && k % total % 7 == 3 + k / total ? 0 : 1;
        return made;
    }

    void check(std::vector<Tensor> inputs, const Tensor& result) {
        inputs.insert(inputs.end(), caches_.begin(), caches_.end());
        const std::vector<Tensor> outputs = run(net_, inputs);
        for (size_t k = 0; k < caches_.size(); ++k) caches_[k] = outputs[k + 1].clone();
        CHECK_THAT(result, IsCloseTo(outputs[0], model_->type == DataType::Float16 ? 2e-2 : 1e-4));
    }

    void follow(Stream& stream, std::initializer_list<int64_t> chunks) {
        for (const int64_t steps : chunks) {
            CAPTURE(caches_[0].shape(), steps);
            const std::vector<Tensor> inputs = frames(steps);
            std::vector<Tensor> outputs;
            stream.step(inputs, outputs);
            check(inputs, outputs[0]);
        }
    }

private:
    const DecoderModel* model_;
    Net net_;
    std::vector<Tensor> caches_;
};

TEST_CASE("A decoder's stream equals a loop that feeds its caches back, as they outgrow their room",
          "[streams][decoder]") {
    const Form form = GENERATE(Form::Bare, Form::Masked, Form::Table, Form::Operator, Form::MaskedOperator,
                               Form::Grouped, Form::Peeking);
    const DecoderModel model(form, GENERATE(DataType::Float32, DataType::Float16));
    CAPTURE(form, model.type);
    Stream stream = model.load().openStream(model.options());
    Judge(model, 2).follow(stream, {1, 1, 1, 58, 1, 2, 1, 1, 70, 1});
    stream.reset();
    Judge(model).follow(stream, {5, 1, 1});
}

TEST_CASE("Forks of a decoder, and its saved states, continue apart", "[streams][decoder]") {
    const DecoderModel model(GENERATE(Form::Masked, Form::Operator), GENERATE(DataType::Float32, DataType::Float16));
    Stream stream = model.load().openStream(model.options());
    Judge judge(model);
    judge.follow(stream, {3, 1, 1});
    const std::vector<unsigned char> saved = stream.save();
    const Judge atFork = judge;
    Stream fork = stream.fork();
    Judge forkJudge = atFork;
    for (int round = 0; round < 2; ++round) {
        judge.follow(stream, {1});
        forkJudge.follow(fork, {2});
    }
    // The saved form doesn't depend on how the caches are held.
    for (const Net& net : {model.load(), model.loadPlain()}) {
        Stream other = net.openStream(model.options());
        other.restore(saved);
        CHECK(other.save() == saved);
        Judge(atFork).follow(other, {1, 1});
    }
    stream.restore(saved);
    Judge(atFork).follow(stream, {1, 1});
}

TEST_CASE("GroupQueryAttention's stream follows a sample whose length falls behind its cache", "[streams][decoder]") {
    const DecoderModel model(Form::Grouped);
    Stream stream = model.load().openStream(model.options());
    Judge judge(model, 2);
    judge.follow(stream, {3, 1, 1});
    std::vector<Tensor> padded = judge.frames(1);
    padded[1].data<int64_t>()[padded[1].total() - 1] = 0;
    std::vector<Tensor> outputs;
    stream.step(padded, outputs);
    judge.check(padded, outputs[0]);
    judge.follow(stream, {1, 2});
}

TEST_CASE("Decoders step together between steps of their own", "[streams][decoder]") {
    const DecoderModel model(GENERATE(Form::Bare, Form::Operator));
    const Net net = model.load();
    std::vector<Stream> streams;
    std::vector<Judge> judges(3, Judge(model));
    for (const int64_t prompt : {2, 2, 5}) {
        streams.push_back(net.openStream());
        judges[streams.size() - 1].follow(streams.back(), {prompt});
    }
    for (int round = 0; round < 2; ++round) {
        std::vector<Tensor> frames;
        for (size_t k = 0; k < streams.size(); ++k) {
            judges[k].follow(streams[k], {1});
            frames.push_back(judges[k].frames(1)[0]);
        }
        const std::vector<Tensor> results = Stream::stepTogether(addressesOf(streams), frames);
        for (size_t k = 0; k < streams.size(); ++k) judges[k].check({frames[k]}, results[k]);
    }
}

TEST_CASE("A step that fails after it has appended to the caches leaves them as they were", "[streams][decoder]") {
    Hook hook;
    const DecoderModel model(Form::Masked, DataType::Float32, true);
    Stream stream = model.load().openStream(model.options());
    Judge judge(model);
    judge.follow(stream, {3, 1});
    const std::vector<unsigned char> before = stream.save();
    std::vector<Tensor> outputs;
    for (const int64_t steps : {1, 80}) {
        hook.action = [] { throw std::runtime_error("the hook gave up"); };
        CHECK_THROWS(stream.step(judge.frames(steps), outputs));
        hook.action = [] {};
        CHECK_REFUSED(stream.step({judge.frames(steps)[0], judge.frames(steps + 1)[1]}, outputs), InputError,
                      "broadcast");
        CHECK(stream.save() == before);
    }
    judge.follow(stream, {1, 1});
}

// A plan takes hundreds of allocations, and a copy of a cache takes one.
TEST_CASE("A decoder's step makes no plan and copies no cache while there is room", "[streams][decoder]") {
    const DecoderModel model(GENERATE(Form::Bare, Form::Operator), GENERATE(DataType::Float32, DataType::Float16));
    Stream stream = model.load().openStream();
    const Tensor token = randomTensor({1, 1, kWidth}, model.type);
    for (int step = 0; step < 5; ++step) stream.step(token);
    CHECK(countAllocations([&] {
              for (int step = 0; step < 50; ++step) stream.step(token);
          }) == 0);
}

TEST_CASE("A decoder with a growing mask doesn't plan its layers again", "[streams][decoder]") {
    const Form form = GENERATE(Form::Masked, Form::Table, Form::MaskedOperator, Form::Grouped);
    CAPTURE(form);
    const DecoderModel model(form);
    const auto allocationsOfStep = [&](bool appendsInPlace) {
        Net net = model.load();
        net.enablePass("attention", appendsInPlace);
        Stream stream = net.openStream(model.options());
        Judge judge(model);
        judge.follow(stream, {3, 1, 1});
        const std::vector<Tensor> frames = judge.frames(1);
        std::vector<Tensor> outputs(1 + 2 * kLayers);
        return countAllocations([&] { stream.step(frames, outputs); });
    };
    CHECK(2 * allocationsOfStep(true) < allocationsOfStep(false));
}

TEST_CASE("Attention in a model without a cache makes no plan while there is room", "[streams][decoder]") {
    TransformerSpelling m(GENERATE(DataType::Float32, DataType::Float16), 23);
    m.input("x", m.type, Shape{1, -1, kWidth});
    const auto project = [&] { return m.splitHeads(m.node("MatMul", {"x", m.weight({kWidth, kWidth})}), 2); };
    const Names qkv = {project(), project(), project()};
    if (GENERATE(false, true)) {
        m.output(m.mergeHeads(m.node("Attention", qkv, {{"is_causal", 1}})));
    } else {
        const std::string square = m.concat({m.sizes("x", 1, 2), m.sizes("x", 1, 2)});
        const std::string mask = m.node("Trilu", {m.node("Expand", {m.number(-6e4), square}), m.index(1)});
        const std::string scores = m.node("Add", {m.node("MatMul", {qkv[0], m.transpose(qkv[1], {0, 1, 3, 2})}), mask});
        m.output(m.mergeHeads(m.node("MatMul", {m.node("Softmax", {scores}), qkv[2]})));
    }
    const Tensor sequence = randomTensor({1, 140, kWidth}, m.type);
    Stream stream = m.load().openStream();
    std::vector<Tensor> results;
    int64_t quietSteps = 0;
    for (const Tensor& token : cutAlong(sequence, 1, 1)) {
        Tensor result;
        quietSteps += countAllocations([&] { result = stream.step(token); }) == 0 ? 1 : 0;
        results.push_back(result.clone());
    }
    Net plain = m.loadPlain();
    CHECK_THAT(joinAlong(results, 1), IsCloseTo(run(plain, {sequence})[0], m.type == DataType::Float16 ? 5e-3 : 1e-5));
    CHECK(quietSteps > 125);
}

}  // namespace
}  // namespace gyre::test
