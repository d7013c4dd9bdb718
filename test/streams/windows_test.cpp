// What a stream of a model that reaches across time gives at each step, keeps, and reports.

#include "runtime/stream/saved_state.hpp"
#include "streams/sequence_model.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

constexpr int64_t kBatch = SequenceModel::kBatch;
constexpr int64_t kChannels = SequenceModel::kChannels;

void checkEqualsWhole(Net net, int64_t length = 23, const StreamOptions& options = {}) {
    const Tensor sequence = randomSequence(length);
    const Tensor whole = run(net, {sequence})[0];
    for (const int64_t longest : {1, 6}) {
        CAPTURE(longest);
        CHECK_THAT(streamChunks(net, cutAlong(sequence, 2, longest), true, options), IsCloseTo(whole, 1e-4));
    }
}

/// The number of positions that each step of one position gives, and then the flush.
Ints positionsGiven(const Net& net, int64_t length) {
    Stream stream = net.openStream();
    Ints counts;
    for (int64_t k = 0; k < length; ++k) counts.push_back(stream.step(randomSequence(1)).shape()[2]);
    counts.push_back(stream.flush().shape()[2]);
    return counts;
}

size_t savedBytesAfter(const Net& net, int64_t length) {
    Stream stream = net.openStream();
    feed(stream, cutAlong(randomSequence(length), 2, 8));
    return stream.save().size();
}

Net residualBlock() {
    SequenceModel model;
    return model.convolve(5, {{"pads", Ints{2, 2}}}).then("Add", {"x"}).recur().load();
}

}  // namespace

TEST_CASE("A step gives each position as soon as it is determined, and the flush gives the rest", "[streams]") {
    CHECK(positionsGiven(SequenceModel().pad(2, 0).convolve(3).load(), 3) == Ints{1, 1, 1, 0});
    CHECK(positionsGiven(SequenceModel().convolve(3, {{"pads", Ints{2, 2}}}).slice(0, -2).load(), 3) ==
          Ints{1, 1, 1, 0});
    CHECK(positionsGiven(SequenceModel().convolve(3).load(), 4) == Ints{0, 0, 1, 1, 0});
    CHECK(positionsGiven(residualBlock(), 4) == Ints{0, 0, 1, 1, 2});
    CHECK(positionsGiven(SequenceModel().convolve(2, {{"strides", Ints{2}}}).load(), 5) == Ints{0, 1, 0, 1, 0, 0});
    const Attributes doubling = {{"strides", Ints{2}}, {"pads", Ints{1, 1}}};
    CHECK(positionsGiven(SequenceModel().convolve(4, doubling, "ConvTranspose").load(), 3) == Ints{1, 2, 2, 1});
    CHECK(positionsGiven(SequenceModel().pad(2, 1, "reflect").load(), 4) == Ints{0, 0, 5, 1, 1});
}

TEST_CASE("A stream reports its time axis, rate, delay and layers", "[streams]") {
    SequenceModel model;
    model.model.namedNode("down", "Conv", {"x", model.weight({kChannels, kChannels, 5})}, {"half"},
                          {{"strides", Ints{2}}, {"pads", Ints{2, 2}}});
    model.value = "half";
    const StreamInfo info = model.recur().load().openStream().describe();
    CHECK(info.obstacle == "");
    CHECK((info.equalsWhole && info.takesAnyLength));
    CHECK(info.inputs[0].role == StreamInfo::Role::Frame);
    CHECK(info.inputs[0].timeAxis == 2);
    CHECK(info.outputs[0].timeAxis == 2);
    CHECK(info.outputs[0].rate == 0.5);
    CHECK(info.outputs[0].delay == 1);
    CHECK(info.carriedLayers.size() == 1);
    CHECK(info.bufferedLayers == Names{"down"});

    const StreamInfo refused = SequenceModel().then("Softmax").load().openStream().describe();
    CHECK(refused.obstacle.find("Softmax '") != std::string::npos);
    CHECK(!refused.equalsWhole);
}

TEST_CASE("A flush starts a new sequence, and one that fails changes nothing", "[streams]") {
    Net net = SequenceModel().convolve(4).load();
    const Tensor sequence = randomSequence(5);
    Stream stream = net.openStream();
    CHECK(stream.flush().empty());
    for (int round = 0; round < 2; ++round) {
        stream.step(sliceAlong(sequence, 2, 0, 2));
        CHECK_REFUSED(stream.flush(), InputError, "after 2 positions", "too short for Conv '");
        CHECK_REFUSED(stream.step(randomTensor({kBatch, kChannels, 0})), InputError, "'x'");
        CHECK_THAT(stream.step(sliceAlong(sequence, 2, 2, 3)), IsCloseTo(run(net, {sequence})[0], 1e-5));
        CHECK(stream.flush().shape() == Shape{kBatch, kChannels, 0});
        CHECK(stream.steps() == 0);
    }
}

TEST_CASE("Branches that meet again must end at one length", "[streams]") {
    SequenceModel model;
    const Attributes halving = {{"strides", Ints{2}}};
    const Net net = model.convolve(2, halving).convolve(2, halving, "ConvTranspose").then("Add", {"x"}).load();
    checkEqualsWhole(net, 12);
    CHECK_REFUSED(streamChunks(net, {randomSequence(7)}), InputError, "after 7 positions", "'x' would have 7",
                  "need 6");
}

TEST_CASE("A constant before a sequence that is still to come survives saving", "[streams]") {
    SequenceModel model;
    model.value =
        model.model.node("Concat", {model.weight({kBatch, kChannels, 3}), model.convolve(6).value}, {{"axis", 2}});
    Net net = model.convolve(5).load();
    const Tensor sequence = randomSequence(12);
    Stream stream = net.openStream();
    stream.step(sliceAlong(sequence, 2, 0, 3));
    stream.restore(stream.save());
    CHECK_THAT(stream.step(sliceAlong(sequence, 2, 3, 9)), IsCloseTo(run(net, {sequence})[0], 1e-5));
}

TEST_CASE("A failed step leaves the buffers as they were", "[streams]") {
    ModelBuilder model;
    model.input("ids", DataType::Int64, Shape{1, 1, -1});
    const std::string padded = model.node("Pad", {"ids", model.constant(ints({0, 0, 2, 0, 0, 0}))});
    const std::string values = model.node("Gather", {model.constant(floats({3}, {1, 10, 100})), padded});
    model.output(model.node("Conv", {values, model.constant(floats({1, 1, 3}, {1, 1, 1}))}));
    Stream stream = model.load().openStream();
    const auto ids = [](const Ints& list) { return ints(list).reshaped({1, 1, std::ssize(list)}); };
    stream.step(ids({1, 2}));
    CHECK_REFUSED(stream.step(ids({2, 2, 2, 2, 2, 2, 2, 2, 7})), InputError, "Gather");
    CHECK_THAT(stream.step(ids({0})), IsEqualTo(floats({1, 1, 1}, {111})));
}

TEST_CASE("Where several free axes could be time, the stream asks which", "[streams]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, 2, -1, -1});
    model.output(model.node("Conv", {"x", model.constant(randomTensor({2, 2, 3, 3}))}, {{"pads", Ints{1, 1, 1, 1}}}));
    Net net = model.load();
    const Tensor picture = randomTensor({1, 2, 6, 7});
    const Tensor whole = run(net, {picture})[0];
    CHECK_REFUSED(net.openStream().step(picture), UnsupportedError, "several free axes", "--axis", "--independent");
    CHECK_THAT(net.openStream({.independentFrames = true}).step(picture), IsEqualTo(whole));
    for (const int axis : {2, -1}) {
        CHECK_THAT(streamChunks(net, cutAlong(picture, (axis + 4) % 4, 2), true, {.timeAxes = {{"x", axis}}}),
                   IsCloseTo(whole, 1e-5));
    }
    CHECK_REFUSED(net.openStream({.timeAxes = {{"x", 4}}}).step(picture), InputError, "time axis of 'x'");
}

TEST_CASE("A stream that would carry nothing is refused, unless its frames are independent", "[streams]") {
    const Net net = GENERATE(SequenceModel(4).pad(2, 0).convolve(3).load(), SequenceModel().then("Relu").load());
    CHECK_REFUSED(net.openStream().step(randomSequence(4)), UnsupportedError, "carry nothing", "independentFrames");
    CHECK(net.openStream({.independentFrames = true}).step(randomSequence(4)).shape()[2] == 4);
}

TEST_CASE("A free axis that the exporter has tied to one size is named as the cause", "[streams]") {
    SequenceModel model;
    model.then("Reshape", {model.list({kBatch, kChannels, 7})}).convolve(3);
    CHECK_REFUSED(model.load().openStream().step(randomSequence(7)), UnsupportedError, "tied to one size by Reshape '");
}

TEST_CASE("A recurrent layer whose input takes only its length from the frames carries its state", "[streams]") {
    const int64_t length = GENERATE(-1, 3, 1);
    const auto build = [](int64_t declared) {
        seedRandom("the same weights");
        SequenceModel model(declared);
        const std::string shape =
            declared < 0 ? model.model.node("Shape", {"x"}) : model.list({kBatch, kChannels, declared});
        model.value = model.model.node("Expand", {model.weight({kChannels, 1}), shape});
        return model.recur("LSTM").then("Add", {"x"}).load();
    };
    Net free = build(-1);
    const Tensor sequence = randomSequence(6);
    std::vector<Tensor> chunks;
    for (int64_t first = 0; first < 6; first += std::abs(length))
        chunks.push_back(sliceAlong(sequence, 2, first, std::abs(length)));
    Stream stream = build(length).openStream();
    CHECK_THAT(joinAlong(feed(stream, chunks), 2), IsCloseTo(run(free, {sequence})[0], 1e-5));
}

TEST_CASE("Recurrent layers stream inside If and as Scan, among windows", "[streams]") {
    SequenceModel model;
    model.convolve(2);
    SECTION("If") {
        SequenceModel taken = model;
        taken.model = ModelBuilder(19);
        taken.recur("LSTM").model.output(taken.value);
        ModelBuilder other(19);
        other.output(other.node("Softmax", {model.value}));
        model.value = model.model.node("If", {model.model.constant(scalar(true))},
                                       {{"then_branch", taken.model}, {"else_branch", other}});
    }
    SECTION("Scan") {
        ModelBuilder body(19);
        const std::string state = body.input("state");
        const std::string next = body.node(
            "Tanh", {body.node("Add", {body.node("Mul", {state, model.weight({kChannels})}), body.input("step")})});
        body.output(next);
        body.output(body.node("Neg", {next}));
        const Attributes attributes = {
            {"body", body}, {"num_scan_inputs", 1}, {"scan_input_axes", Ints{2}}, {"scan_output_axes", Ints{-1}}};
        model.value =
            model.model.nodeWithOutputs(2, "Scan", {model.weight({kBatch, kChannels}), model.value}, attributes)[1];
    }
    checkEqualsWhole(model.convolve(2).load());
}

TEST_CASE("Operators with a state of their own stream", "[streams]") {
    SequenceModel model(-1, 27);
    model.value = model.model.nodeWithOutputs(2, "CausalConvWithState", {"x", model.weight({kChannels, 1, 3})})[0];
    checkEqualsWhole(model.load());
}

TEST_CASE("Quantised convolutions are padded with their zero point", "[streams]") {
    SequenceModel model;
    const Names form = {model.model.constant(scalar(0.05F)), model.model.constant(scalar(uint8_t{100}))};
    const std::string weights = model.model.constant(randomTensor({kChannels, kChannels, 3}, DataType::UInt8, 90, 110));
    model.then("QuantizeLinear", form);
    model.then("QLinearConv", {form[0], form[1], weights, form[0], form[1], form[0], form[1]}, {{"pads", Ints{1, 1}}});
    checkEqualsWhole(model.then("DequantizeLinear", form).load());
}

TEST_CASE("Causal attention streams however its mask is spelled", "[streams]") {
    SequenceModel model(-1, 23);
    const std::string rows = model.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}}).value;
    const std::string length = model.model.node("Shape", {"x"}, {{"start", 2}});
    const std::string square = model.model.node("Concat", {length, length}, {{"axis", 0}});
    const Attributes oneHead = {{"q_num_heads", 1}, {"kv_num_heads", 1}};
    const auto weigh = [&](const std::string& bias) {
        model.then("MatMul", {"x"}).then("Add", {bias}).then("Softmax").then("MatMul", {rows});
    };
    const auto upperTriangle = [&](const std::string& shape) {
        return model.model.node(
            "Trilu", {model.model.node("Expand", {model.model.constant(scalar(-1e4F)), shape}), model.list({1})});
    };
    SECTION("by Trilu") { weigh(upperTriangle(square)); }
    SECTION("by a table") {
        weigh(model.model.node("Slice", {upperTriangle(model.list({100, 100})), model.list({0, 0}), square}));
    }
    SECTION("by a table that is cut in two steps") {
        const int64_t first = GENERATE(0, 1);
        std::string table = upperTriangle(model.list({100, 100}));
        for (const int64_t axis : {first, 1 - first})
            table = model.model.node("Slice", {table, model.list({0}), length, model.list({axis})});
        weigh(table);
    }
    SECTION("by indices that look up each position") {
        model.value = "x";
        const std::string positions = model.positions();
        const auto lookUp = [&](const Ints& axes) {
            return model.model.node("GatherND",
                                    {positions, model.model.node("Unsqueeze", {positions, model.list(axes)})});
        };
        const std::string isLater = model.model.node("Greater", {lookUp({0, 2}), lookUp({1, 2})});
        model.value = rows;
        weigh(model.model.node("Where",
                               {isLater, model.model.constant(scalar(-1e4F)), model.model.constant(scalar(0.F))}));
    }
    SECTION("by the Attention operator") {
        model.then("Attention", {rows, rows}, {oneHead[0], oneHead[1], {"is_causal", 1}});
    }
    SECTION("by that operator's mask") { model.then("Attention", {rows, rows, upperTriangle(square)}, oneHead); }
    checkEqualsWhole(model.load());
}

TEST_CASE("Attention that sees later positions is refused", "[streams]") {
    CHECK_REFUSED(SequenceModel().attend(0, 1).load().openStream().step(randomSequence(1)), UnsupportedError,
                  "MatMul '", "later ones");
    SequenceModel fused(-1, 23);
    const std::string rows = fused.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}}).value;
    fused.then("Attention", {rows, rows}, {{"q_num_heads", 1}, {"kv_num_heads", 1}});
    CHECK_REFUSED(fused.load().openStream().step(randomSequence(1)), UnsupportedError, "Attention '", "later ones");
}

TEST_CASE("A mask that is computed from a frame streams unless it can reveal later positions", "[streams]") {
    const bool reveals = GENERATE(false, true);
    SequenceModel model;
    const std::string keys = model.positions();
    const std::string isLater =
        model.model.node("Greater", {keys, model.model.node("Unsqueeze", {keys, model.list({1})})});
    const std::string isHidden =
        model.model.node(reveals ? "And" : "Or", {isLater, model.model.input("flags", DataType::Bool, Shape{-1})});
    const std::string rows = model.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}}).value;
    model.value = model.model.node(
        "Where", {isHidden, model.model.constant(scalar(-1e9F)), model.model.node("MatMul", {rows, "x"})});
    Net net = model.then("Softmax").then("MatMul", {rows}).load();
    const std::vector<Tensor> whole = {randomSequence(4), ints({0, 1, 0, 0}).convertedTo(DataType::Bool)};
    Stream stream = net.openStream({.frames = {"x", "flags"}});
    std::vector<Tensor> outputs;
    const auto step = [&](int64_t first) {
        stream.step({sliceAlong(whole[0], 2, first, 2), sliceAlong(whole[1], 0, first, 2)}, outputs);
    };
    if (reveals) {
        CHECK_REFUSED(step(0), UnsupportedError, "later ones");
        return;
    }
    step(0);
    step(2);
    CHECK_THAT(outputs[0], IsCloseTo(sliceAlong(run(net, whole)[0], 1, 2, 2), 1e-5));
}

TEST_CASE("Only attention without a window keeps more as the sequence goes on", "[streams]") {
    for (const Net& net : {residualBlock(), SequenceModel().attend(7).load(), SequenceModel().attend(70).load()}) {
        CHECK(savedBytesAfter(net, 800) == savedBytesAfter(net, 200));
    }
    const Net unbounded = SequenceModel().attend().load();
    CHECK(savedBytesAfter(unbounded, 800) > 3 * savedBytesAfter(unbounded, 200));
    checkEqualsWhole(SequenceModel().attend(70).load(), 150);
}

TEST_CASE("A mask in blocks keeps all that a later query of the block sees", "[streams]") {
    SequenceModel model;
    const std::string keys = model.positions();
    const std::string queries = model.model.node("Unsqueeze", {keys, model.list({1})});
    const auto block = [&](const std::string& positions) {
        return model.model.node("Div", {positions, model.list({100})});
    };
    const std::string isSeen = model.model.node("And", {model.model.node("LessOrEqual", {keys, queries}),
                                                        model.model.node("Equal", {block(keys), block(queries)})});
    const std::string rows = model.then("Transpose", {}, {{"perm", Ints{0, 2, 1}}}).value;
    model.value = model.model.node(
        "Where", {isSeen, model.model.node("MatMul", {rows, "x"}), model.model.constant(scalar(-1e9F))});
    checkEqualsWhole(model.then("Softmax").then("MatMul", {rows}).load(), 120);
}

TEST_CASE("A steady step through windows allocates nothing", "[streams]") {
    SequenceModel model;
    model.convolve(3, {{"dilations", Ints{8}}, {"pads", Ints{8, 8}}})
        .then("Add", {"x"})
        .convolve(2, {{"strides", Ints{2}}})
        .recur();
    model.then("CumSum", {model.model.constant(scalar(2))})
        .attend(4)
        .convolve(4, {{"strides", Ints{2}}}, "ConvTranspose");
    Stream stream = model.load().openStream();
    const Tensor frame = randomSequence(GENERATE(1, 3, 16));
    Tensor output;
    const auto steps = [&] {
        for (int k = 0; k < 100; ++k) output = stream.step(frame);
    };
    steps();
    CHECK(countAllocations(steps) == 0);
}

TEST_CASE("Streams through windows step together, wherever each of them is", "[streams]") {
    Net net = residualBlock();
    net.setNumThreads(3);
    std::vector<Stream> together;
    std::vector<Stream> alone;
    for (int64_t k = 0; k < 4; ++k) {
        together.push_back(net.openStream());
        if (k > 0) together.back().step(randomSequence(k));
        alone.push_back(together.back().fork());
    }
    for (int round = 0; round < 5; ++round) {
        const std::vector<Tensor> frames = {randomSequence(1), randomSequence(1), randomSequence(1), randomSequence(4)};
        const std::vector<Tensor> outputs = Stream::stepTogether(addressesOf(together), frames);
        for (size_t k = 0; k < frames.size(); ++k) CHECK_THAT(outputs[k], IsCloseTo(alone[k].step(frames[k]), 1e-5));
    }
}

TEST_CASE("Streams of one Net with different constants don't share what is computed from them", "[streams]") {
    SequenceModel model;
    model.model.input("style", DataType::Float32, Shape{kChannels, 1});
    const std::string bias = model.model.node("MatMul", {model.weight({kChannels, kChannels}), "style"});
    Net net = model.convolve(3).then("Add", {bias}).load();
    const Tensor sequence = randomSequence(9);
    std::vector<Stream> open;
    for (int k = 0; k < 2; ++k) {
        const Tensor style = randomTensor({kChannels, 1});
        open.push_back(net.openStream({.inputs = {{"style", style}}}));
        CHECK_THAT(open.back().step(sequence), IsCloseTo(run(net, {sequence, style})[0], 1e-5));
    }
}

TEST_CASE("Saved buffers that are forged or missing are refused", "[streams]") {
    Stream stream = residualBlock().openStream();
    stream.step(randomSequence(9));
    const std::vector<unsigned char> saved = stream.save();
    const engine::SavedState whole = engine::decodeState({reinterpret_cast<const char*>(saved.data()), saved.size()});
    for (size_t k = 0; k < whole.tensors.size(); ++k) {
        engine::SavedState forged = whole;
        forged.tensors[k].tensor = ints({-1, -1});
        CHECK_REFUSED(stream.restore(engine::encodeState(forged)), InputError, "saved state");
        forged.tensors.erase(forged.tensors.begin() + static_cast<ptrdiff_t>(k));
        CHECK_REFUSED(stream.restore(engine::encodeState(forged)), InputError, "saved state");
    }
    CHECK(stream.save() == saved);
}

}  // namespace gyre::test
