#include "runtime/stream/checksum.hpp"
#include "runtime/stream/saved_state.hpp"
#include "streams/sequences.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

#include <cstring>

namespace gyre::test {
namespace {

using Bytes = std::vector<unsigned char>;

std::string_view textOf(const Bytes& bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

/// An RNN of one unit without exposed state: h' = activation(weight * x + h / 2).
Net decay(float weight, const std::string& activation = "Relu", const std::string& nodeName = "cell") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1, 1, 1});
    const Names weights = {model.constant(floats({1, 1, 1}, {weight})), model.constant(floats({1, 1, 1}, {0.5}))};
    model.namedNode(nodeName, "RNN", {"x", weights[0], weights[1]}, {"y"}, {{"activations", Names{activation}}});
    model.output("y");
    return model.load();
}

Stream afterOneStep(const Net& net) {
    Stream stream = net.openStream();
    stream.step(floats({1, 1, 1}, {8}));
    return stream;
}

}  // namespace

TEST_CASE("The checksum is CRC-64/XZ", "[streams]") {
    CHECK(engine::crc64("123456789") == 0x995DC9BBDF1939FA);
    CHECK(engine::crc64("56789", engine::crc64("1234")) == 0x995DC9BBDF1939FA);
}

// Users keep such files. If this fails, a change has broken them: mend the change, and leave the files as they are.
TEST_CASE("States that were saved in format 1 still restore", "[streams]") {
    const std::string folder = sourcePath("test/streams/format_1/");
    const Net net = readNetFromONNX(folder + "model.onnx");
    Stream stream = net.openStream({.carriedLayers = {"cell"}});
    stream.restore(folder + "after_two_steps.state");
    CHECK(stream.steps() == 2);
    CHECK(textOf(stream.save()) == readFile(folder + "after_two_steps.state"));
    // The frames were 8 and 4, with h' = x + h / 2 and a running total of h.
    CHECK_THAT(stream.step(floats({1, 1, 1}, {1})), IsEqualTo(floats({1, 1, 1, 1}, {21})));
}

TEST_CASE("A state in format 1 restores for a model that cuts its input into frames", "[streams]") {
    ModelBuilder model;
    model.input("x", DataType::Float32, Shape{-1});
    const Names weights = {model.constant(floats({1, 1, 2}, {1, 1})), model.constant(floats({1, 1, 1}, {0.5}))};
    const std::string frames = model.node("Reshape", {"x", model.constant(ints({-1, 1, 2}))});
    model.namedNode("cell", "RNN", {frames, weights[0], weights[1]}, {"y"}, {{"activations", Names{"Relu"}}});
    model.output("y");
    const Net net = model.load();
    // With these options the stream saves what every stream of this model once did: h alone.
    Stream whole = net.openStream({.carriedLayers = {"cell"}, .independentFrames = true});
    whole.step(floats({2}, {3, 5}));
    REQUIRE(whole.save()[engine::kStateHeaderBytes] == 1);
    Stream stream = net.openStream();
    stream.restore(whole.save());
    CHECK(stream.step(floats({1}, {1})).empty());
    CHECK_THAT(stream.step(floats({1}, {2})), IsEqualTo(floats({1, 1, 1, 1}, {7})));
}

// As for format 1. The model has every kind of state that format 2 adds, and the state is from after 9 positions.
TEST_CASE("States that were saved in format 2 still restore", "[streams]") {
    const std::string folder = sourcePath("test/streams/format_2/");
    Net net = readNetFromONNX(folder + "model.onnx");
    net.enableFusion(GENERATE(true, false));
    const Tensor sequence = readTensor(folder + "sequence.npy");
    const Tensor whole = run(net, {sequence})[0];
    Stream stream = net.openStream();
    stream.restore(folder + "after_9_positions.state");
    CHECK(textOf(stream.save()) == readFile(folder + "after_9_positions.state"));
    const Tensor next = stream.step(sliceAlong(sequence, 2, 9, 11));
    const Tensor rest = joinAlong({next, stream.flush()}, 2);
    REQUIRE(rest.shape()[2] > 11);
    CHECK_THAT(rest, IsCloseTo(sliceAlong(whole, 2, whole.shape()[2] - rest.shape()[2], rest.shape()[2]), 1e-4));
}

TEST_CASE("A saved state knows its model, whatever the settings", "[streams]") {
    const Bytes saved = afterOneStep(decay(1)).save();
    Net same = decay(1, "Relu", "renamed");
    same.enableFusion(false);
    same.setNumThreads(3);
    Stream stream = same.openStream();
    stream.restore(saved);
    CHECK_THAT(stream.step(floats({1, 1, 1}, {1})), IsEqualTo(floats({1, 1, 1, 1}, {5})));

    CHECK_REFUSED(decay(1.0000001f).openStream().restore(saved), InputError, "another model");
    CHECK_REFUSED(decay(1, "Tanh").openStream().restore(saved), InputError, "another model");
    CHECK_REFUSED(stream.restore(Bytes(100, 'x')), InputError, "not a saved state");
}

TEST_CASE("A state of a stream with other roles is refused", "[streams]") {
    const Net net = gruWithExposedState().load();
    Stream paired = net.openStream();
    Stream hidden = net.openStream({.inputs = {{"h", randomTensor({1, 1, 4})}}});
    for (Stream* stream : {&paired, &hidden}) stream->step(randomTensor({2, 1, 3}));
    CHECK_REFUSED(paired.restore(hidden.save()), InputError, "other options", "lacks 'h'");
    CHECK_REFUSED(hidden.restore(paired.save()), InputError, "other options", "holds 'h'");
    CHECK_REFUSED(net.openStream({.state = {{"h", "y"}}}).restore(paired.save()), InputError,
                  "pairs 'h' with 'next_h'");

    engine::SavedState forged = engine::decodeState(textOf(paired.save()));
    forged.tensors[0].tensor = Tensor(DataType::Float32, {1, 1, 5});
    CHECK_REFUSED(paired.restore(engine::encodeState(forged)), InputError, "its 'h' is float32[1, 1, 5]");
}

TEST_CASE("Hidden state of the wrong type or rank is refused, and the stream is unchanged", "[streams]") {
    const Cell cell = Cell::withRandomFormat(GENERATE(from_range(kCellOperators)));
    Stream stream = cell.stacked().load().openStream();
    stream.step(randomTensor(cell.shape(2, 1, 3)));
    const Bytes saved = stream.save();
    const engine::SavedState whole = engine::decodeState(textOf(saved));
    REQUIRE(whole.tensors.size() >= 2);

    for (size_t k = 0; k < whole.tensors.size(); ++k) {
        const Shape& shape = whole.tensors[k].tensor.shape();
        for (const Tensor& wrong : {Tensor(DataType::Int64, shape), Tensor(DataType::Float64, shape),
                                    Tensor(DataType::Float32, {shape[2]})}) {
            engine::SavedState forged = whole;
            forged.tensors[k].tensor = wrong;
            CHECK_REFUSED(stream.restore(engine::encodeState(forged)), InputError, "can't be " + toString(wrong));
            CHECK(stream.save() == saved);
        }
    }
    CHECK_NOTHROW(stream.restore(saved));
}

TEST_CASE("Hidden state of the wrong size is refused by the next step", "[streams]") {
    Stream stream = afterOneStep(decay(1));
    engine::SavedState forged = engine::decodeState(textOf(stream.save()));
    forged.tensors[0].tensor = Tensor(DataType::Float32, {1, 1, 2});
    stream.restore(engine::encodeState(forged));
    CHECK_REFUSED(stream.step(floats({1, 1, 1}, {1})), InputError, "initial_h", "[1, 1, 2]");
}

TEST_CASE("A later format is refused by its number", "[streams]") {
    Stream stream = afterOneStep(decay(1));
    Bytes bytes = stream.save();
    bytes[engine::kStateHeaderBytes] = 3;
    const uint64_t checksum = engine::crc64(textOf(bytes).substr(0, bytes.size() - sizeof checksum));
    std::memcpy(&bytes[bytes.size() - sizeof checksum], &checksum, sizeof checksum);
    CHECK_REFUSED(stream.restore(bytes), InputError, "format 3");
}

TEST_CASE("A state goes through a file, whose faults name it", "[streams]") {
    const ScratchFolder folder;
    const Stream stream = afterOneStep(decay(1));
    stream.save(folder / "state");
    Stream restored = decay(1).openStream();
    restored.restore(folder / "state");
    CHECK(restored.save() == stream.save());

    writeFile(folder / "cut", readFile(folder / "state").substr(0, 50));
    CHECK_REFUSED(restored.restore(folder / "cut"), InputError, "/cut", "cut short");
    CHECK_REFUSED(restored.restore(folder / "missing"), InputError, "/missing");
    CHECK_REFUSED(restored.restore(folder / ""), InputError, folder / "");
    CHECK_REFUSED(stream.save(folder / "missing/state"), ResourceError, "missing/state");
    CHECK(restored.save() == stream.save());
}

}  // namespace gyre::test
