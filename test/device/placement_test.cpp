// Where steps run, and what is copied, uploaded, captured and waited for.

#include "cases/case_folder.hpp"
#include "device/test_device.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/random_graph.hpp"

namespace gyre::test {
namespace {

using Counts = TestDevice::Counts;
using Traits = TestDevice::Traits;

/// The layers that TestDevice::decline knows by these names.
const std::string kSoftmax = "input";

std::string dense(ModelBuilder& model, const std::string& x, int64_t size = 16) {
    return model.node("Gemm", {x, model.constant(randomTensor({size, size})), model.constant(randomTensor({size}))});
}

/// Gemm, Softmax, Gemm, on x [rows, 16].
ModelBuilder sandwich() {
    ModelBuilder model;
    model.output(dense(model, model.node("Softmax", {dense(model, model.input("x"))})));
    return model;
}

void checkAgainstCpu(Net& net, const ModelBuilder& model, const std::vector<Tensor>& inputs, double tolerance = 1e-5) {
    const std::vector<Tensor> expected = model.run(inputs);
    const std::vector<Tensor> outputs = run(net, inputs);
    REQUIRE(outputs.size() == expected.size());
    for (size_t k = 0; k < outputs.size(); ++k) REQUIRE_THAT(outputs[k], IsCloseTo(expected[k], tolerance));
}

/// Of a run after the first, and after the one that captures.
Counts steadyCounts(TestDevice& device, Net& net, const ModelBuilder& model, const std::vector<Tensor>& inputs) {
    for (int round = 0; round < 2; ++round) checkAgainstCpu(net, model, inputs);
    return device.countDuring([&] { checkAgainstCpu(net, model, inputs); });
}

Names devicesOf(const Net& net) {
    Names devices;
    for (const LayerProfile& step : net.profile()) devices.push_back(step.device);
    return devices;
}

void mixTraits(TestDevice& device, int64_t percentDeclined) {
    device.traitsOf = [=](const engine::Inputs&) {
        return Traits{.isDeclined = randomInt(1, 100) <= percentDeclined,
                      .canBeCaptured = randomInt(0, 9) > 0,
                      .takesHalves = randomInt(0, 5) > 0,
                      .canFault = randomInt(0, 9) == 0};
    };
}

TEST_CASE("A steady run is one replay, with one copy each way and one wait", "[device]") {
    TestDevice device;
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    CHECK(device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({3, 16})}); }).captures == 0);
    CHECK(device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({3, 16})}); }).captures == 1);
    const Counts counts = device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({3, 16})}); });
    CHECK(devicesOf(net) == Names(3, "test"));
    CHECK(net.profile()[0].kernel == "test node");
    CHECK(counts.replays == 1);
    CHECK(counts.toDevice == 1);
    CHECK(counts.toHost == 1);
    CHECK(counts.waits == 1);
    CHECK(counts.forwards + counts.captures + counts.allocations + counts.weights + counts.withinDevice == 0);
}

TEST_CASE("Constants are uploaded once for all shapes, clones and settings", "[device]") {
    TestDevice device;
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    CHECK(device.countDuring([&] { run(net, {randomTensor({3, 16})}); }).weights > 0);
    // A change of settings drops the plans, so it is the clone's plan that keeps the constants on the device.
    Net clone = net.clone();
    CHECK(device.countDuring([&] { run(clone, {randomTensor({3, 16})}); }).weights == 0);
    net.setMemoryLimit(1 << 20);
    const Counts counts = device.countDuring([&] {
        for (Net* each : {&net, &clone}) checkAgainstCpu(*each, model, {randomTensor({randomInt(4, 99), 16})});
    });
    CHECK(counts.weights == 0);
}

TEST_CASE("A replay sees new weights that arrive at run time, and survives the arena's growth", "[device]") {
    TestDevice device;
    ModelBuilder model;
    model.output(model.node("Softmax", {model.node("MatMul", {model.input("x"), model.input("w")})}));
    Net net = device.adopt(model.load());
    const Counts counts = device.countDuring([&] {
        for (const int64_t rows : {2, 2, 2, 50, 2, 2, 50, 50, 2}) {
            checkAgainstCpu(net, model, {randomTensor({rows, 5}), randomTensor({5, 7})});
        }
    });
    CHECK(counts.replays >= 5);
}

TEST_CASE("A layer without a node runs on the CPU, for one more copy each way", "[device]") {
    TestDevice device;
    device.decline({kSoftmax});
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    const Counts counts = steadyCounts(device, net, model, {randomTensor({3, 16})});
    CHECK(devicesOf(net) == Names{"test", "cpu", "test"});
    CHECK(net.profile()[0].fallbackReason == "");
    CHECK(net.profile()[1].fallbackReason == "the test declines it");
    CHECK(counts.toDevice == 2);
    CHECK(counts.toHost == 2);
    CHECK(counts.replays == 2);
}

TEST_CASE("A tensor crosses once however many read it, and only the part that is read", "[device]") {
    TestDevice device;
    device.decline({kSoftmax});
    ModelBuilder model;
    const std::string y = dense(model, model.input("x"));
    const std::string rows = model.node("Slice", {y, model.constant(ints({1})), model.constant(ints({3}))});
    model.output(model.node("Softmax", {rows}));
    model.output(model.node("LogSoftmax", {rows}));
    Net net = device.adopt(model.load());
    const Counts counts = steadyCounts(device, net, model, {randomTensor({10, 16})});
    CHECK(counts.toDevice == 1);
    CHECK(counts.toHost == 1);
    CHECK(counts.bytesToHost == 2 * 16 * sizeof(float));
}

TEST_CASE("Small steps between the CPU's stay there, and large ones don't", "[device]") {
    TestDevice device;
    device.decline({kSoftmax});
    ModelBuilder model;
    model.output(model.node("Softmax", {dense(model, model.node("Softmax", {model.input("x")}), 256)}));
    Net net = device.adopt(model.load());
    net.enablePass("round-trips", true);
    const Counts counts = steadyCounts(device, net, model, {randomTensor({0, 256})});
    CHECK(counts.toDevice + counts.toHost == 0);
    checkAgainstCpu(net, model, {randomTensor({200, 256})});
    CHECK(devicesOf(net) == Names{"cpu", "test", "cpu"});

    ModelBuilder light;
    light.output(light.node("Softmax", {dense(light, light.node("Softmax", {light.input("x")}))}));
    net = device.adopt(light.load());
    net.enablePass("round-trips", true);
    CHECK(steadyCounts(device, net, light, {randomTensor({2, 16})}).waits == 0);
    CHECK(devicesOf(net) == Names(3, "cpu"));
    CHECK(net.profile()[1].fallbackReason == "copying its tensors would take longer than its work");
}

TEST_CASE("Without fallback a declined layer is refused with its reason, but arithmetic on shapes isn't", "[device]") {
    TestDevice device;
    device.decline({kSoftmax});
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    net.enableCpuFallback(false);
    CHECK_REFUSED(run(net, {randomTensor({3, 16})}), UnsupportedError, "stay on the CPU", "Softmax",
                  "test declines it");
    net.enableCpuFallback(true);
    checkAgainstCpu(net, model, {randomTensor({3, 16})});

    device.traitsOf = [](const engine::Inputs& in) { return Traits{.isDeclined = in[0].type == DataType::Int64}; };
    ModelBuilder shaped;
    const std::string x = shaped.input("x");
    const std::string sizes = shaped.node("Abs", {shaped.input("sizes", DataType::Int64)});
    shaped.output(dense(shaped, shaped.node("Reshape", {shaped.node("Relu", {x}), sizes})));
    net = device.adopt(shaped.load());
    net.enableCpuFallback(false);
    const Counts counts = steadyCounts(device, net, shaped, {randomTensor({32}), ints({-2, 16})});
    // What the first stage leaves for the second stays on the device.
    CHECK(counts.toDevice == 1);
    CHECK(counts.toHost == 1);

    // The same step isn't that if the caller gets its result.
    ModelBuilder integers;
    integers.output(integers.node("Abs", {integers.input("sizes", DataType::Int64)}));
    net = device.adopt(integers.load());
    net.enableCpuFallback(false);
    CHECK_REFUSED(run(net, {ints({-2, 16})}), UnsupportedError, "Abs");

    ModelBuilder searching;
    searching.output(searching.node("NonZero", {searching.input("x")}));
    net = device.adopt(searching.load());
    net.enableCpuFallback(false);
    CHECK_REFUSED(run(net, {randomTensor({3})}), UnsupportedError, "NonZero", "depends on the data");
}

TEST_CASE("Sizes that depend on the data are learnt on the host, and the rest stays on the device", "[device]") {
    TestDevice device;
    ModelBuilder model;
    const std::string y = dense(model, model.input("x"));
    const std::string isPositive = model.node("Greater", {y, model.constant(scalar(0.0F))});
    const std::string places = model.node("Transpose", {model.node("NonZero", {isPositive})});
    model.output(model.node("GatherND", {y, places}));
    Net net = device.adopt(model.load());
    for (int round = 0; round < 30; ++round) {
        const Counts counts = device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({2, 16})}); });
        CHECK(counts.toDevice == 2);
        CHECK(counts.toHost == 2);
    }
}

TEST_CASE("A loop's body is replayed on the device, and what it captures is sent once", "[device]") {
    TestDevice device;
    ModelBuilder body;
    body.input("i", DataType::Int64);
    body.output(body.node("Identity", {body.input("goes_on", DataType::Bool)}));
    const std::string next = body.node("Tanh", {body.node("MatMul", {body.input("h"), "w"})});
    body.output(next);
    body.output(body.node("Neg", {next}));
    ModelBuilder model;
    const std::string x = model.input("x");
    model.input("w");
    const Names results =
        model.nodeWithOutputs(2, "Loop", {model.constant(scalar<int64_t>(10)), "", x}, {{"body", body}});
    for (const std::string& result : results) model.output(model.node("Relu", {result}));
    Net net = device.adopt(model.load());
    net.enableCpuFallback(false);
    for (int round = 0; round < 3; ++round) {
        const Tensor weights = randomTensor({64, 64}, DataType::Float32, -0.2, 0.2);
        const Counts counts = device.countDuring([&] {
            checkAgainstCpu(net, model, {randomTensor({1, 64}), weights});
        });
        CHECK(counts.replays >= 8);
        CHECK(counts.bytesToDevice > weights.byteSize());
        CHECK(counts.bytesToDevice < 2 * weights.byteSize());
    }

    // Left to choose, the scheduler keeps so small a body on the CPU, and replays only what follows the loop.
    net.enableCpuFallback(true);
    net.enablePass("round-trips", true);
    CHECK(steadyCounts(device, net, model, {randomTensor({1, 4}), randomTensor({4, 4})}).replays == 1);
}

TEST_CASE("Bad data is reported after the run, replayed or not, and leaves the Net usable", "[device]") {
    TestDevice device;
    device.traitsOf = [](const engine::Inputs&) { return Traits{.canFault = true}; };
    ModelBuilder model;
    const std::string y = dense(model, model.input("x"));
    model.namedNode("pick", "Gather", {y, model.input("at", DataType::Int64)}, {"picked"});
    model.output(dense(model, "picked"));
    Net net = device.adopt(model.load());
    for (int round = 0; round < 3; ++round) {
        CHECK_REFUSED(run(net, {randomTensor({3, 16}), ints({77})}), InputError, "Gather 'pick'", "77");
        checkAgainstCpu(net, model, {randomTensor({3, 16}), ints({2})});
    }
}

TEST_CASE("What can't be captured runs directly", "[device]") {
    TestDevice device;
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    SECTION("a node, between two replays") {
        device.traitsOf = [](const engine::Inputs& in) { return Traits{.canBeCaptured = in.name(0) != kSoftmax}; };
        const Counts counts = steadyCounts(device, net, model, {randomTensor({3, 16})});
        CHECK(counts.forwards == 1);
        CHECK(counts.replays == 2);
    }
    SECTION("a plan whose capture fails, which is tried again ever more rarely") {
        device.capturesFail = true;
        const auto countsOf = [&](int runs) {
            return device.countDuring([&] {
                for (int turn = 0; turn < runs; ++turn) checkAgainstCpu(net, model, {randomTensor({3, 16})});
            });
        };
        CHECK(countsOf(9).captures == 4);
        const Counts between = countsOf(7);
        CHECK(between.forwards == 7 * 3);
        CHECK(between.captures == 0);
        device.capturesFail = false;
        CHECK(countsOf(2).replays == 2);
    }
    SECTION("everything without the pass, which gives each step a time") {
        net.enablePass("replay", false);
        CHECK(steadyCounts(device, net, model, {randomTensor({3, 16})}).forwards == 3);
        for (const LayerProfile& step : net.profile()) CHECK(step.milliseconds > 0);
    }
}

TEST_CASE("Too little memory is an error after which the Net works, there or on the CPU", "[device]") {
    TestDevice device;
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load());
    const std::vector<Tensor> inputs = {randomTensor({100, 16})};
    // Each allocation in turn is the one that fails.
    for (device.capacity = 0; !outcomeOf([&] { run(net, inputs); }).error.empty(); device.capacity += 500) {
        REQUIRE_THAT(outcomeOf([&] { run(net, inputs); }), IsRefusal("ResourceError", {"out of memory"}));
    }
    checkAgainstCpu(net, model, inputs);
    CHECK(net.arenaBytes() >= 3 * inputs[0].byteSize());

    const Tensor large = randomTensor({1000, 16});
    CHECK_REFUSED(run(net, {large}), ResourceError, "out of memory");
    net.setPreferableBackend(DNN_BACKEND_DEFAULT);
    std::vector<Tensor> outputs;
    net.forward(outputs);
    CHECK_THAT(outputs[0], IsCloseTo(model.run({large})[0], 1e-5));
    CHECK(devicesOf(net) == Names(3, "cpu"));
}

TEST_CASE("The memory limit counts the nodes' workspace", "[device]") {
    TestDevice device;
    ModelBuilder model;
    model.output(model.node("Relu", {model.input("x")}));
    Net net = device.adopt(model.load());
    net.setMemoryLimit(800);
    CHECK_REFUSED(run(net, {randomTensor({4})}), ResourceError, "the limit is set to 800 bytes");
}

TEST_CASE("The memory limit counts the weights on the device", "[device]") {
    TestDevice device;
    ModelBuilder model;
    model.output(model.node("Gather", {model.constant(randomTensor({1000, 100})), model.input("x", DataType::Int64)}));
    Net net = device.adopt(model.load());
    net.setMemoryLimit(300'000);
    CHECK_REFUSED(run(net, {ints({7})}), ResourceError, "400.0 kB of it for packed weights");
    net.setMemoryLimit(500'000);
    checkAgainstCpu(net, model, {ints({7})});
}

TEST_CASE("In half precision the tensors between nodes are float16, and the caller's aren't", "[device]") {
    TestDevice device;
    const ModelBuilder model = sandwich();
    Net net = device.adopt(model.load(), true);
    CHECK(device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({3, 16})}, 1e-2); }).halfTensors >= 1);
    device.decline({kSoftmax});
    CHECK(device.countDuring([&] { checkAgainstCpu(net, model, {randomTensor({4, 16})}, 1e-2); }).halfTensors == 0);
}

TEST_CASE("Random graphs, divided at random between the sides, give the CPU's results", "[device]") {
    const bool isHalf = GENERATE(false, true);
    const Names passes = Net::passNames();
    size_t halfTensors = 0;
    for (size_t round = 0; round < 200; ++round) {
        TestDevice device;
        mixTraits(device, randomChoice({0, 10, 50}));
        const int64_t channels = randomChoice<int64_t>({2, 6, 16});
        const RandomGraph graph(channels);
        const std::string& pass = passes[round % passes.size()];
        CAPTURE(isHalf, round, pass);
        Net net = device.adopt(graph.model().load(), isHalf);
        net.enablePass("round-trips", round % 4 == 0);
        net.enablePass(pass, false);
        const int64_t side = randomInt(1, 9);
        const Counts counts = device.countDuring([&] {
            for (const int64_t batch : {1, 1, 1, 2, 1, 1}) {
                const Tensor x = randomTensor({batch, channels, side, side});
                checkAgainstCpu(net, graph.model(), {x, scalar(round % 3 == 0 && randomFlag())}, isHalf ? 5e-2 : 1e-4);
            }
        });
        halfTensors += counts.halfTensors;
    }
    CHECK((isHalf ? halfTensors > 1000 : halfTensors == 0));
}

void checkCasesIn(const std::string& root, Tolerance tolerance = {}) {
    for (const std::string& folder : caseFoldersIn(root)) {
        for (const int64_t percentDeclined : {0, 30}) {
            TestDevice device;
            mixTraits(device, percentDeclined);
            Net net = device.adopt(readNetFromONNX(folder + "/model.onnx"));
            checkCase(net, folder, tolerance);
        }
    }
}

TEST_CASE("Exported models are right, all on the device or divided at random", "[device]") {
    checkCasesIn(sourcePath("test/exports/cases"), kExportTolerance);
}

TEST_CASE("So are the shared cases", "[device][shared]") {
    if (const auto root = sharedPath(GENERATE("cases/real", "cases/reported", "cases/layers"))) checkCasesIn(*root);
}

}  // namespace
}  // namespace gyre::test
