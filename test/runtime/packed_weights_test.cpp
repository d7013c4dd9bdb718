#include <gyre/net.hpp>

#include "core/packed_forms.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <fstream>

namespace gyre::test {
namespace {

constexpr int64_t kChannels = 256;
constexpr size_t kFilterBytes = kChannels * kChannels * 9 * sizeof(float);

/// A 3x3 convolution, which takes Winograd's larger form at large sizes only.
ModelBuilder convolution() {
    ModelBuilder model;
    const std::string weights =
        model.constant(randomTensor({kChannels, kChannels, 3, 3}, DataType::Float32, -.05, .05));
    model.output(model.node("Conv", {model.input("x"), weights}, {{"pads", Ints(4, 1)}}));
    return model;
}

Tensor image(int64_t height, int64_t width) { return randomTensor({1, kChannels, height, width}); }

std::string kernelOf(const Net& net) {
    for (const LayerProfile& step : net.profile()) {
        if (step.type == "Conv") return step.kernel;
    }
    return {};
}

/// The bytes that the process has mapped in blocks of 2 MiB or more, which is how the library allocates large forms.
/// They are told from other memory by their request for huge pages.
size_t largeBlockBytes() {
    std::ifstream maps("/proc/self/smaps");
    size_t total = 0;
    size_t kilobytes = 0;
    for (std::string line; std::getline(maps, line);) {
        if (line.starts_with("Size:")) kilobytes = std::stoul(line.substr(5));
        if (line.starts_with("VmFlags:") && line.find(" hg") != std::string::npos) total += kilobytes << 10;
    }
    return total;
}

TEST_CASE("Packed weights count against the memory limit", "[weights]") {
    const std::string op = GENERATE("MatMul", "Conv", "LSTM", "MatMulInteger");
    CAPTURE(op);
    ModelBuilder model;
    Tensor x = randomTensor({1, 1, 512});
    Names inputs = {model.input("x", op == "MatMulInteger" ? DataType::UInt8 : DataType::Float32)};
    if (op == "MatMul") inputs.push_back(model.constant(randomTensor({512, 512})));
    if (op == "Conv") inputs.push_back(model.constant(randomTensor({512, 1, 512})));
    if (op == "LSTM") {
        for (const int64_t depth : {512, 128}) inputs.push_back(model.constant(randomTensor({1, 512, depth})));
    }
    if (op == "MatMulInteger") {
        x = randomTensor({1, 512}, DataType::UInt8, 0, 9);
        inputs.push_back(model.constant(randomTensor({512, 1024}, DataType::UInt8, 0, 9)));
    }
    model.output(model.node(op, inputs, op == "LSTM" ? Attributes{{"hidden_size", 128}} : Attributes()));
    const Tensor expected = model.run({x})[0];

    Net net = model.load();
    net.setMemoryLimit(500'000);
    CHECK_REFUSED(run(net, {x}), ResourceError, op, "for packed weights", "the limit is set to 500.0 kB");
    net.setMemoryLimit(2'000'000);
    CHECK_THAT(run(net, {x})[0], IsEqualTo(expected));
}

TEST_CASE("The limit counts a shared weight once, and the weights of all the stages of a run", "[weights]") {
    const bool isShared = GENERATE(false, true);
    ModelBuilder model;
    const std::string first = model.constant(randomTensor({512, 512}));
    const std::string y = model.node("MatMul", {model.input("x"), first});
    // The computed shape ends the first stage.
    const std::string reshaped = model.node("Reshape", {y, model.input("shape", DataType::Int64)});
    model.output(model.node("MatMul", {reshaped, isShared ? first : model.constant(randomTensor({512, 512}))}));
    Net net = model.load();
    net.setMemoryLimit(1'500'000);
    const std::vector<Tensor> inputs = {randomTensor({1, 512}), ints({1, 512})};
    if (isShared) {
        CHECK_THAT(run(net, inputs)[0], IsEqualTo(model.run(inputs)[0]));
    } else {
        CHECK_REFUSED(run(net, inputs), ResourceError, "2.1 MB of it for packed weights");
    }
}

TEST_CASE("A convolution whose Winograd form would pass the limit runs without that form", "[weights]") {
    const ModelBuilder model = convolution();
    const Tensor x = image(32, 32);
    Net net = model.load();
    net.setNumThreads(1);
    const Tensor expected = run(net, {x})[0];
    REQUIRE(kernelOf(net) == "Winograd");
    net.setMemoryLimit(4 * kFilterBytes);
    CHECK_THAT(run(net, {x})[0], IsCloseTo(expected, 1e-3));
    CHECK(kernelOf(net).starts_with("direct"));
}

TEST_CASE("An older plan is dropped if its packed weights don't fit beside a new plan", "[weights]") {
    const bool isTight = GENERATE(false, true);
    Net net = convolution().load();
    net.setNumThreads(1);
    net.setMemoryLimit((isTight ? 8 : 80) * kFilterBytes);
    const Tensor small = image(24, 24);
    run(net, {small});
    REQUIRE(kernelOf(net) == "Winograd");
    run(net, {image(64, 64)});
    REQUIRE((kernelOf(net) == "Winograd") == !isTight);
    // A run with a cached plan allocates little more than its input's copy and its result.
    CHECK((countAllocations([&] { run(net, {small}); }) > 15) == isTight);
}

TEST_CASE("A packed form is freed with the last plan that uses it", "[weights]") {
    const size_t atStart = largeBlockBytes();
    Net net = convolution().load();
    net.setNumThreads(1);
    run(net, {image(32, 32)});
    REQUIRE(kernelOf(net) == "Winograd");
    const size_t withWinograd = largeBlockBytes();
    if (withWinograd == atStart) {
        WARN("not checked: this system has no huge pages, by which the test finds the packed forms");
        return;
    }

    const auto replaceAllPlans = [](Net& each) {
        for (int64_t width = 1; width <= 16; ++width) {
            run(each, {image(1, width)});
            REQUIRE(kernelOf(each) != "Winograd");
        }
    };
    Net clone = net.clone();
    const Tensor x = image(24, 24);
    const Tensor expected = run(clone, {x})[0];
    REQUIRE(kernelOf(clone) == "Winograd");
    replaceAllPlans(net);
    CHECK(largeBlockBytes() + kFilterBytes > withWinograd);
    const size_t withClone = largeBlockBytes();
    replaceAllPlans(clone);
    CHECK(largeBlockBytes() + 3 * kFilterBytes < withClone);
    CHECK_THAT(run(net, {x})[0], IsEqualTo(expected));
}

TEST_CASE("A weight keeps its elements in the form that was asked for last, and lets the others go", "[weights]") {
    struct Copy final : engine::PackedWeight {
        explicit Copy(const Tensor& plain) : values(plain.toVector<float>()) {}
        size_t byteSize() const override { return values.size() * sizeof(float); }
        bool canUnpack() const override { return true; }
        void unpack(Tensor& plain) const override { std::copy(values.begin(), values.end(), plain.data<float>()); }
        std::vector<float> values;
    };
    const engine::WeightPtr weight = engine::makeWeight(counting({5000}));
    const auto askWhilePlanning = [&](int64_t variant) -> std::weak_ptr<const Copy> {
        std::vector<engine::PackedWeightPtr> plan;
        const engine::FormRecorder recorder(plan);
        return weight->packed<Copy>({"copy", {variant}},
                                    [](const Tensor& plain) { return std::make_shared<Copy>(plain); });
    };
    const auto first = askWhilePlanning(1);
    CHECK(weight->plainBytes() == 0);
    CHECK(!first.expired());
    const auto second = askWhilePlanning(2);
    CHECK(first.expired());
    CHECK_THAT(weight->plain(), IsEqualTo(counting({5000})));
    CHECK(second.expired());
}

}  // namespace
}  // namespace gyre::test
