// State that a model exposes, and the roles of its inputs.

#include "streams/sequence_model.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

#include <fmt/core.h>

namespace gyre::test {
namespace {

/// next_sum = sum + table[id] * gain and next_count = count + 1, with their quotient as the first output.
Net runningMean() {
    ModelBuilder model;
    model.input("id", DataType::Int64, Shape{1});
    model.input("sum", DataType::Float32, Shape{1, 2});
    model.input("gain", DataType::Float32, Shape{});
    model.input("count", DataType::Float32, Shape{1});
    const std::string row = model.node("Gather", {model.constant(floats({3, 2}, {1, 2, 3, 4, 5, 6})), "id"});
    model.namedNode("", "Add", {"sum", model.node("Mul", {row, "gain"})}, {"next_sum"});
    model.namedNode("", "Add", {"count", model.constant(scalar(1.f))}, {"next_count"});
    model.namedNode("", "Squeeze", {model.node("Div", {"next_sum", "next_count"})}, {"mean"});
    for (const char* name : {"next_count", "mean", "next_sum"}) model.output(name);
    return model.load();
}

StreamOptions withGain(float gain) { return {.inputs = {{"gain", scalar(gain)}}}; }

/// Gives its frames so far, as both its outputs.
Net history() {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{1});
    model.input("past", DataType::Float32, Shape{-1});
    model.namedNode("", "Concat", {"past", "x"}, {"present"}, {{"axis", 0}});
    model.output(model.node("Identity", {"present"}));
    model.output("present");
    return model.load();
}

std::string pairsOf(const Net& net) {
    std::string text;
    for (const StatePair& pair : findStatePairs(net)) text += pair.input + "=" + pair.output + " ";
    return text;
}

}  // namespace

TEST_CASE("Inputs without a value pair up with the outputs that renew them, and start as zeros", "[streams]") {
    Stream stream = runningMean().openStream(withGain(10));
    const Tensor first = stream.step(ints({0}));
    std::vector<Tensor> outputs;
    stream.step({ints({2}).convertedTo(DataType::Int32)}, outputs);
    REQUIRE(outputs.size() == 3);
    CHECK(outputs[0].type() == DataType::Undefined);
    CHECK_THAT(outputs[1], IsEqualTo(floats({2}, {30, 40})));
    CHECK(outputs[2].type() == DataType::Undefined);
    CHECK_THAT(stream.step(ints({1})), IsEqualTo(floats({2}, {30, 40})));
    CHECK_THAT(first, IsEqualTo(floats({2}, {10, 20})));
}

TEST_CASE("Named pairs start from copies of their first values, and return to them", "[streams]") {
    StreamOptions options = withGain(1);
    options.state = {{"count", "next_count"}, {"sum", "next_sum"}};
    options.inputs["sum"] = floats({1, 2}, {100, 200});
    Stream stream = runningMean().openStream(options);
    options.inputs["sum"].data<float>()[0] = 0;
    const std::vector<unsigned char> atStart = stream.save();
    for (int round = 0; round < 2; ++round) {
        CHECK_THAT(stream.step(ints({0})), IsEqualTo(floats({2}, {101, 202})));
        CHECK_THAT(stream.step(ints({1})), IsEqualTo(floats({2}, {52, 103})));
        stream.reset();
    }
    Stream other = runningMean().openStream(withGain(1));
    other.restore(atStart);
    CHECK_THAT(other.step(ints({0})), IsEqualTo(floats({2}, {101, 202})));
}

TEST_CASE("A stream takes several frames, or a Mat", "[streams]") {
    Stream stream = runningMean().openStream({.frames = {"gain", "id"}});
    std::vector<Tensor> outputs;
    stream.step({scalar(2.f), ints({0})}, outputs);
    stream.step({scalar(0.f), ints({1})}, outputs);
    CHECK_THAT(outputs[1], IsEqualTo(floats({2}, {1, 2})));
    CHECK_REFUSED(stream.step(ints({0})), InputError, "1 frames, expected 2");

    const cv::Mat mean = runningMean().openStream(withGain(1)).step(cv::Mat(1, 1, CV_32S, cv::Scalar(2)));
    CHECK_THAT(toTensor(mean).reshaped({2}), IsEqualTo(floats({2}, {5, 6})));
}

TEST_CASE("A state's free size follows the frame", "[streams]") {
    Net net = gruWithExposedState().load();
    const Tensor sequence = randomTensor({7, 3, 3});
    const Tensor whole = run(net, {sequence, Tensor(DataType::Float32, {1, 3, 4})})[0];
    Stream stream = net.openStream();
    CHECK_THAT(joinAlong(feed(stream, cutAlong(sequence, 0, 3)), 0), IsCloseTo(whole, 1e-5));
}

TEST_CASE("An output that has a state's shape only for one step at a time is not taken for it", "[streams]") {
    const Net net = readNetFromONNX(sourcePath("data/text_lstm.onnx"));
    const Tensor text({3, 1}, std::vector<int64_t>{'T', 'h', 'e'});
    Stream stream = net.openStream();
    CHECK_THAT(joinAlong(feed(stream, cutAlong(text, 0, 1)), 0), IsCloseTo(net.openStream().step(text), 1e-4));
    CHECK(stream.batchObstacle().empty());
}

TEST_CASE("A cache that grows starts empty, or from its first value", "[streams]") {
    Stream stream = history().openStream();
    feed(stream, {floats({1}, {1}), floats({1}, {2})});
    CHECK_THAT(stream.step(floats({1}, {3})), IsEqualTo(floats({3}, {1, 2, 3})));
    stream = history().openStream({.inputs = {{"past", floats({1}, {7})}}, .state = {{"past", "present"}}});
    CHECK_THAT(stream.step(floats({1}, {3})), IsEqualTo(floats({2}, {7, 3})));
}

TEST_CASE("The wiring of a recurrent layer outweighs order and names", "[streams]") {
    const Names names = GENERATE(Names{"c_out", "h_out"}, Names{"out1", "out2"}, Names{"h_out", "c_out"});
    ModelBuilder model;
    for (const char* name : {"x", "h_in", "c_in"}) model.input(name, DataType::Float32, Shape{1, 1, 2});
    const std::string weights = model.constant(randomTensor({1, 8, 2}));
    model.namedNode("", "LSTM", {"x", weights, weights, "", "", "h_in", "c_in"}, {"all", names[1], names[0]});
    model.output(model.node("Squeeze", {"all", model.constant(ints({1}))}));
    for (const std::string& name : names) model.output(name);
    CHECK(pairsOf(model.load()) == "h_in=" + names[1] + " c_in=" + names[0] + " ");
}

TEST_CASE("Where the wiring doesn't decide, names do, and otherwise the stream asks", "[streams]") {
    // y = x - past, and the state is the frame itself.
    const auto difference = [](const std::string& input, const std::string& output) {
        ModelBuilder model;
        model.input("x", DataType::Float32, Shape{2});
        model.namedNode("", "Sub", {"x", model.input(input, DataType::Float32, Shape{2})}, {"y"});
        model.namedNode("", "Identity", {"x"}, {output});
        model.output("y");
        model.output(output);
        return model.load();
    };
    const std::pair<std::string, std::string> kNamed[] = {
        {"past", "present"},        {"h0", "hn"},
        {"state", "stateN"},        {"in_cache_3", "out_cache_3"},
        {"prevFrame", "nextFrame"}, {"past_key_values.0.key", "present.0.key"}};
    for (const auto& [input, output] : kNamed)
        CHECK(pairsOf(difference(input, output)) == fmt::format("{}={} ", input, output));
    for (const char* output : {"out1", "cache_2"}) {
        CHECK_REFUSED(difference(output[0] == 'o' ? "in1" : "cache_1", output).openStream().step(floats({2}, {1, 2})),
                      InputError, "'y', '" + std::string(output), "--state");
    }
}

TEST_CASE("A constant that was forgotten is not taken for state", "[streams]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{GENERATE(1, 3), 2});
    model.input("speaker", DataType::Float32, Shape{1, 2});
    model.output(model.node("Add", {"x", "speaker"}));
    SECTION("alone") {}
    SECTION("beside a summary of the frames") { model.output(model.node("ReduceMean", {"x"}, {{"axes", Ints{0}}})); }
    SECTION("where the model hands it back") {
        model.namedNode("", "Identity", {"speaker"}, {"speaker_out"});
        model.output("speaker_out");
    }
    CHECK(pairsOf(model.load()) == "");
}

TEST_CASE("A failed step leaves every stream as it was", "[streams]") {
    const Net net = runningMean();
    std::vector<Stream> streams;
    for (int k = 0; k < 3; ++k) streams.push_back(net.openStream(withGain(1)));
    const int steps = GENERATE(0, 1, 2);
    for (int k = 0; k < steps; ++k) Stream::stepTogether(addressesOf(streams), {ints({0}), ints({0}), ints({0})});
    const std::vector<unsigned char> before = streams[0].save();

    CHECK_REFUSED(streams[0].step(ints({7})), InputError, "Gather");
    CHECK_REFUSED(streams[0].step(ints({0, 0})), InputError, "'id'");
    CHECK_REFUSED(Stream::stepTogether(addressesOf(streams), {ints({1}), ints({1}), ints({7})}), InputError, "Gather");
    CHECK_REFUSED(Stream::stepTogether(addressesOf(streams), {ints({1}), Tensor(), ints({1})}), InputError, "stream 1");
    for (Stream& stream : streams) {
        CHECK(stream.save() == before);
        CHECK_THAT(stream.step(ints({0})), IsEqualTo(floats({2}, {1, 2})));
    }
}

TEST_CASE("Streams share a run only with those that have the same constants", "[streams]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, 2});
    model.input("gain", DataType::Float32, Shape{});
    model.output(model.node("Mul", {"x", "gain"}));
    const Net net = model.load();
    std::vector<Stream> streams;
    for (const float gain : {1.f, 2.f, 1.f, 2.f, 3.f})
        streams.push_back(net.openStream({.inputs = withGain(gain).inputs, .independentFrames = true}));
    const auto outputs = Stream::stepTogether(addressesOf(streams), std::vector(5, floats({1, 2}, {1, 2})));
    CHECK_THAT(joinAlong(outputs, 0), IsEqualTo(floats({5, 2}, {1, 2, 2, 4, 1, 2, 2, 4, 3, 6})));
    CHECK(streams[0].batchObstacle().empty());
}

TEST_CASE("In a model with pairs, a recurrent layer without one must be named or declared to restart", "[streams]") {
    // The first layer exposes its state, and the second doesn't.
    ModelBuilder model = gruWithExposedState();
    const Names weights = {model.constant(randomTensor({1, 2, 4})), model.constant(randomTensor({1, 2, 2}))};
    const std::string inner = model.node("Squeeze", {"y", model.constant(ints({1}))});
    model.namedNode("hidden", "RNN", {inner, weights[0], weights[1]}, {"z"}, {{"hidden_size", 2}});
    model.output("z");
    Net net = model.load();
    const Tensor sequence = randomTensor({4, 1, 3});
    const std::vector<Tensor> whole = run(net, {sequence, Tensor(DataType::Float32, {1, 1, 4})});

    const bool isNamed = GENERATE(false, true);
    CHECK_REFUSED(net.openStream().step(sequence), UnsupportedError, "RNN 'hidden'", "--carry", "--independent");
    Stream stream =
        net.openStream({.carriedLayers = isNamed ? Names{"hidden"} : Names{}, .independentFrames = !isNamed});
    std::vector<Tensor> outputs;
    for (const int64_t first : {0, 2}) stream.step({sliceAlong(sequence, 0, first, 2)}, outputs);
    CHECK_THAT(outputs[0], IsCloseTo(sliceAlong(whole[0], 0, 2, 2), 1e-5));
    CHECK(IsCloseTo(sliceAlong(whole[2], 0, 2, 2), 1e-5).match(outputs[2]) == isNamed);
    CHECK_REFUSED(net.openStream({.carriedLayers = {"cell"}}).step(sequence), UnsupportedError, "'cell'", "initial_h");
}

TEST_CASE("A recurrent layer behind a convolution's cache carries its state once it is named", "[streams]") {
    SequenceModel model;
    const Tensor zeros(DataType::Float32, {SequenceModel::kBatch, SequenceModel::kChannels, 2});
    model.value =
        model.model.node("Concat", {model.model.input("cache", DataType::Float32, zeros.shape()), "x"}, {{"axis", 2}});
    const std::string next =
        model.model.node("Slice", {model.value, model.list({-2}), model.list({kOpenEnd}), model.list({2})});
    Net net = model.convolve(3).recur().load({next});
    const Tensor sequence = randomSequence(9);
    const StreamInfo info = net.openStream().describe();
    REQUIRE(info.inputs[1].output == next);
    const size_t name = info.obstacle.find("GRU '") + 5;
    const StreamOptions options{.carriedLayers = {info.obstacle.substr(name, info.obstacle.find('\'', name) - name)}};
    CHECK_THAT(streamChunks(net, cutAlong(sequence, 2, 3), true, options),
               IsCloseTo(run(net, {sequence, zeros})[0], 1e-5));
}

TEST_CASE("Pairs are found without a run", "[streams]") {
    const std::vector<StatePair> pairs = findStatePairs(runningMean());
    REQUIRE(pairs.size() == 2);
    CHECK(pairs[0].input + " " + pairs[0].output == "sum next_sum");
    CHECK(pairs[1].input + " " + pairs[1].output == "count next_count");
    CHECK(findStatePairs(Cell().stacked().load()).empty());
}

TEST_CASE("Roles that don't fit the model are refused", "[streams]") {
    const Net net = runningMean();
    const auto pair = [&](const std::vector<StatePair>& state) {
        return net.openStream({.inputs = withGain(1).inputs, .state = state}).step(ints({0}));
    };
    CHECK_REFUSED(net.openStream().step(ints({0})), InputError, "'gain'", "no output that is left", "--state");
    CHECK_REFUSED(net.openStream(withGain(1)).step(ints({7})), InputError, "Gather", "begins as zeros: 'sum' 'count'");
    CHECK_REFUSED(pair({{"sum", "next_sum"}}), InputError, "'count' is not set");
    CHECK_REFUSED(pair({{"sum", "mean"}, {"count", "next_count"}}), InputError, "'mean' is float32[2]", "'sum'");
    CHECK_REFUSED(pair({{"sum", "total"}}), InputError, "no output 'total'", "'next_sum'");
    CHECK_REFUSED(pair({{"total", "next_sum"}}), InputError, "no input 'total'");
    CHECK_REFUSED(pair({{"sum", "next_sum"}, {"sum", "mean"}}), InputError, "paired twice");
    CHECK_REFUSED(pair({{"id", "mean"}}), InputError, "'id' is a frame");
    CHECK_REFUSED(net.openStream({.frames = {"id", "id"}}), InputError, "named twice");
    CHECK_REFUSED(net.openStream({.inputs = {{"gain", floats({2}, {1, 2})}}}), InputError, "'gain'");
    CHECK_REFUSED(net.openStream({.carriedLayers = {"lstm"}}), InputError, "no recurrent layer 'lstm'");
    CHECK_REFUSED(net.openStream({.timeAxes = {{"sum", 0}}}), InputError, "'sum'", "not a frame");
    CHECK_REFUSED(Net().openStream(), InputError, "empty");

    Stream stream = net.openStream(withGain(1));
    CHECK_REFUSED(Stream().step(ints({0})), InputError, "closed");
    CHECK_REFUSED(Stream::stepTogether({&stream, &stream}, {ints({0}), ints({0})}), InputError, "two steps at once");
    CHECK_REFUSED(Stream::stepTogether({&stream, nullptr}, {ints({0}), ints({0})}), InputError, "null");
    CHECK_REFUSED(Stream::stepTogether({&stream}, {}), InputError, "1 streams were given frames for 0");
    CHECK(Stream::stepTogether({}, {}).empty());
}

}  // namespace gyre::test
