// Tensors that stay on the device: the caller's, and the state of streams.

#include "device/test_device.hpp"
#include "streams/sequence_model.hpp"
#include "support/catch.hpp"
#include "support/random_graph.hpp"

#include <thread>

namespace gyre::test {
namespace {

using Counts = TestDevice::Counts;
using Direction = engine::Queue::Direction;

ModelBuilder squaring() {
    ModelBuilder model;
    const std::string x = model.input("x", DataType::Float32, Shape{-1, 4});
    model.output(model.node("Softmax", {model.node("Mul", {x, x})}));
    return model;
}

TEST_CASE("A pipeline on the device copies nothing, waits for nothing, and keeps the stream's order", "[device]") {
    TestDevice device;
    TestQueue stream(device);
    const ModelBuilder model = squaring();
    Net net = device.adopt(model.load());
    net.setCudaStream(stream.asStream());
    const DeviceTensor input = device.put(Tensor(DataType::Float32, {3, 4}));
    net.setDeviceInput(input);
    for (int round = 0; round < 2; ++round) net.forwardOnDevice();
    stream.synchronize();

    // Each frame overwrites the input, and each result is copied away before the next overwrites it.
    std::vector<Tensor> frames;
    std::vector<DeviceTensor> slots;
    for (int round = 0; round < 5; ++round) slots.push_back(device.put(frames.emplace_back(randomTensor({3, 4}))));
    const Counts counts = device.countDuring([&] {
        for (const DeviceTensor& slot : slots) {
            stream.copy(input.data, slot.data, frames[0].byteSize(), Direction::WithinDevice);
            stream.copy(slot.data, net.forwardOnDevice()[0].data, frames[0].byteSize(), Direction::WithinDevice);
        }
        stream.synchronize();
    });
    for (size_t k = 0; k < slots.size(); ++k)
        CHECK_THAT(device.get(slots[k]), IsCloseTo(model.run({frames[k]})[0], 1e-6));
    CHECK(counts.replays == slots.size());
    CHECK(counts.withinDevice == 2 * slots.size());
    CHECK(counts.waits == 1);
    CHECK(counts.toDevice + counts.toHost + counts.allocations == 0);
}

TEST_CASE("A result on the device outlasts later runs and the Net, and may be the next input", "[device]") {
    TestDevice device;
    TestQueue stream(device);
    const ModelBuilder model = squaring();
    std::vector<Tensor> expected = {randomTensor({2, 4})};
    std::vector<DeviceTensor> results = {device.put(expected[0])};
    {
        Net net = device.adopt(model.load());
        net.setCudaStream(stream.asStream());
        for (int round = 0; round < 20; ++round) {
            net.setDeviceInput(results.back());
            results.push_back(net.forwardOnDevice()[0]);
            expected.push_back(model.run({expected.back()})[0]);
        }
    }
    stream.synchronize();
    for (size_t k = 0; k < results.size(); ++k) CHECK_THAT(device.get(results[k]), IsCloseTo(expected[k], 1e-5));
}

TEST_CASE("Random graphs take and give their tensors on either side", "[device]") {
    for (int round = 0; round < 100; ++round) {
        CAPTURE(round);
        TestDevice device;
        device.traitsOf = [](const engine::Inputs&) { return TestDevice::Traits{.isDeclined = randomInt(0, 3) == 0}; };
        TestQueue stream(device);
        const RandomGraph graph(6);
        Net onCpu = graph.model().load();
        Net net = device.adopt(onCpu.clone());
        net.setCudaStream(stream.asStream());
        for (int call = 0; call < 10; ++call) {
            const std::vector<Tensor> inputs = {randomTensor({1, 6, 3, 3}), scalar(randomFlag())};
            for (size_t k = 0; k < inputs.size(); ++k) {
                const std::string& name = net.inputs()[k].name;
                randomFlag() ? net.setDeviceInput(device.put(inputs[k]), name) : net.setInput(inputs[k], name);
            }
            std::vector<Tensor> outputs;
            std::vector<DeviceTensor> results;
            if (randomFlag()) {
                net.forward(outputs);
            } else {
                results = net.forwardOnDevice();
            }
            stream.synchronize();
            for (const DeviceTensor& result : results) outputs.push_back(device.get(result));
            const std::vector<Tensor> expected = run(onCpu, inputs);
            REQUIRE(outputs.size() == expected.size());
            for (size_t k = 0; k < outputs.size(); ++k) REQUIRE_THAT(outputs[k], IsCloseTo(expected[k], 1e-4));
        }
    }
}

TEST_CASE("A tensor on the device is checked, and is dropped when the Net leaves", "[device]") {
    TestDevice device;
    Net net = squaring().load();
    const DeviceTensor good = device.put(randomTensor({2, 4}));
    CHECK_REFUSED(net.setDeviceInput(good), InputError, "DNN_BACKEND_CUDA");
    CHECK_REFUSED(net.forwardOnDevice(), InputError, "DNN_BACKEND_CUDA");

    device.adopt(net);
    std::vector<float> onHost(8);
    CHECK_REFUSED(net.setDeviceInput({}), InputError, "no tensor");
    CHECK_REFUSED(net.setDeviceInput(good, "y"), InputError, "no input 'y'");
    CHECK_REFUSED(net.setDeviceInput({good.type, {4, 2}, good.data}), InputError, "[4, 2]", "expected");
    CHECK_REFUSED(net.setDeviceInput({DataType::Int32, {2, 4}, good.data}), InputError, "isn't converted");
    CHECK_REFUSED(net.setDeviceInput({good.type, {2, 4}, nullptr}), InputError, "isn't in the memory of test");
    CHECK_REFUSED(net.setDeviceInput({good.type, {2, 4}, onHost.data()}), InputError, "isn't in the memory of test");
    CHECK_REFUSED(net.setDeviceInput({good.type, {1, 4}, static_cast<char*>(good.data) + 2}), InputError, "aligned");

    net.setDeviceInput(good);
    net.setPreferableTarget(DNN_TARGET_CPU);
    CHECK_REFUSED(net.forward(), InputError, "'x' is not set");
}

TEST_CASE("A stream's state stays on the device, and all streams share one capture", "[device][streams]") {
    TestDevice device;
    const bool isExposed = GENERATE(true, false);
    const ModelBuilder model = isExposed ? gruWithExposedState() : Cell().stacked();
    const Net net = device.adopt(model.load());
    std::vector<Stream> streams;
    std::vector<Stream> onCpu;
    for (int k = 0; k < 12; ++k) {
        streams.push_back(net.openStream());
        onCpu.push_back(model.load().openStream());
    }
    const auto stepAll = [&] {
        for (size_t k = 0; k < streams.size(); ++k) {
            const Tensor frame = randomTensor({2, 1, 3});
            REQUIRE_THAT(streams[k].step(frame), IsCloseTo(onCpu[k].step(frame), 1e-5));
        }
    };
    for (int round = 0; round < 4; ++round) stepAll();
    const Counts counts = device.countDuring(stepAll);
    CHECK(counts.bytesToDevice == streams.size() * 2 * 3 * sizeof(float));
    CHECK(counts.bytesToHost == streams.size() * 2 * 4 * sizeof(float));
    CHECK(counts.replays == streams.size());
    CHECK(counts.allocations == 0);
}

TEST_CASE("Windows, running sums and attention stream on the device", "[device][streams]") {
    TestDevice device;
    SequenceModel model;
    model.convolve(3, {{"pads", Ints{1, 1}}})
        .then("Add", {"x"})
        .recur()
        .then("CumSum", {model.model.constant(scalar(2))});
    model.then("Tanh").attend(4).convolve(4, {{"strides", Ints{2}}, {"pads", Ints{1, 1}}}, "ConvTranspose");
    Net onCpu = model.load();
    const Net net = device.adopt(model.load());
    const Tensor sequence = randomSequence(30);
    Tensor joined;
    const Counts counts = device.countDuring([&] { joined = streamChunks(net, cutAlong(sequence, 2, 2), true); });
    CHECK_THAT(joined, IsCloseTo(run(onCpu, {sequence})[0], 1e-4));
    CHECK(counts.toDevice > 0);
}

TEST_CASE("Streams on the device fork, save, restore, reset and step together as on the CPU", "[device][streams]") {
    for (int trial = 0; trial < 30; ++trial) {
        CAPTURE(trial);
        TestDevice device;
        device.traitsOf = [&](const engine::Inputs&) {
            return TestDevice::Traits{.isDeclined = trial % 2 == 1 && randomFlag()};
        };
        const Cell cell{kCellOperators[trial % kCellOperators.size()]};
        const ModelBuilder model = trial % 3 == 0 ? gruWithExposedState() : cell.stacked();
        std::array<std::vector<Stream>, 2> sides;
        const Net net = device.adopt(model.load());
        const Net onCpu = model.load();
        for (int k = 0; k < 3; ++k) {
            sides[0].push_back(net.openStream());
            sides[1].push_back(onCpu.openStream());
        }
        for (int turn = 0; turn < 40; ++turn) {
            const int64_t action = randomInt(0, 9);
            const int64_t one = randomInt(0, 2);
            const int64_t other = randomInt(0, 2);
            const std::vector<Tensor> frames = {randomTensor({1, 1, 3}), randomTensor({1, 1, 3}),
                                                randomTensor({1, 1, 3})};
            const auto act = [&](std::vector<Stream>& streams, std::vector<Stream>& source) {
                if (action == 0) streams[one] = streams[other].fork();
                if (action == 1) streams[one].restore(source[other].save());
                if (action == 2) streams[one].reset();
                if (action == 3) return joinAlong(Stream::stepTogether(addressesOf(streams), frames), 0);
                return streams[one].step(frames[0]);
            };
            // The CPU's stream restores what the device's saved, before that one moves on.
            const Tensor expected = act(sides[1], sides[0]);
            REQUIRE_THAT(act(sides[0], sides[0]), IsCloseTo(expected, 1e-5));
        }
    }
}

TEST_CASE("A stream whose only output is state gives a copy of it", "[device][streams]") {
    TestDevice device;
    ModelBuilder model;
    const std::string x = model.input("x", DataType::Float32, Shape{1});
    model.namedNode("", "Add", {x, model.input("sum", DataType::Float32, Shape{2})}, {"next_sum"});
    model.output("next_sum", DataType::Float32, Shape{2});
    Stream stream = device.adopt(model.load()).openStream();
    for (const float sum : {1, 2, 3, 4}) CHECK_THAT(stream.step(floats({1}, {1})), IsEqualTo(floats({2}, {sum, sum})));
}

TEST_CASE("Clones and streams run on one device from two threads", "[device]") {
    TestDevice device;
    const ModelBuilder model = Cell().stacked();
    const Net net = device.adopt(model.load());
    const Tensor sequence = randomTensor({50, 2, 3});
    const Tensor expected = model.run({sequence})[0];
    std::array<std::vector<Tensor>, 2> results;
    const auto work = [&](Net own, Stream stream, std::vector<Tensor>* outputs) {
        for (int round = 0; round < 10; ++round) {
            outputs->push_back(run(own, {sequence})[0]);
            std::vector<Tensor> parts;
            for (int64_t first = 0; first < 50; first += 5)
                parts.push_back(stream.step(sliceAlong(sequence, 0, first, 5)));
            outputs->push_back(joinAlong(parts, 0));
            stream.reset();
        }
    };
    std::thread second(work, net.clone(), net.openStream(), &results[1]);
    work(net.clone(), net.openStream(), &results[0]);
    second.join();
    for (const std::vector<Tensor>& outputs : results) {
        for (const Tensor& output : outputs) CHECK_THAT(output, IsCloseTo(expected, 1e-5));
    }
}

TEST_CASE("A GPU that isn't there is refused with the reason, and the Net stays on the CPU", "[device]") {
    const ModelBuilder model = squaring();
    Net net = model.load();
    CHECK_REFUSED(net.setCudaDevice(-1), InputError, "-1");
    CHECK_REFUSED(net.setCudaDevice(4096), UnsupportedError, "CUDA");
    if (getAvailableTargets(DNN_BACKEND_CUDA).empty()) {
        CHECK_REFUSED(net.setPreferableBackend(DNN_BACKEND_CUDA), UnsupportedError, "CUDA");
        CHECK_REFUSED(net.setPreferableTarget(DNN_TARGET_CUDA_FP16), UnsupportedError, "CUDA");
    }
    const Tensor x = randomTensor({2, 4});
    CHECK_THAT(run(net, {x})[0], IsEqualTo(model.run({x})[0]));
    CHECK(net.profile()[0].device == "cpu");
}

}  // namespace
}  // namespace gyre::test
