// Work that is huge but allowed is no fault, so loops are cut short here and tensors are kept small.

#include <gyre/stream.hpp>

#include "fuzz/message_tree.hpp"
#include "fuzz/targets.hpp"
#include "importer/onnx.hpp"
#include "kernels/simd_targets.hpp"
#include "support/fuzz_seed.hpp"
#include "support/tensors.hpp"
#include "support/wire.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>

namespace gyre::fuzz {
namespace {

namespace wire = test::wire;

constexpr size_t kMemoryLimit = 1 << 20;
constexpr double kMaxElements = 1 << 14;
constexpr int64_t kMaxTrips = 4;

/// Gives each Loop among the owner's nodes the trip count min(M, kMaxTrips).
void boundLoops(Field& owner, int nodeField, int& count) {
    const std::string value = wire::bytes(OfAttribute::Name, "value") +
                              wire::bytes(OfAttribute::Tensor, wire::tensor(test::scalar(kMaxTrips)));
    std::vector<Field> added;
    for (Field* node : owner.all(nodeField)) {
        const std::vector<Field*> inputs = node->all(OfNode::Input);
        if (node->text(OfNode::Operator) != "Loop") continue;
        std::string trips = "fuzz/trips_" + std::to_string(count++);
        added.push_back(makeNode(nodeField, "Constant", {}, trips, wire::bytes(OfNode::Attribute, value)));
        if (!inputs.empty() && !inputs[0]->bytes.empty()) {
            added.push_back(makeNode(nodeField, "Min", {inputs[0]->bytes, trips}, trips + "/least"));
            trips += "/least";
        }
        (inputs.empty() ? node->children.emplace_back() : *inputs[0]) = Field::ofBytes(OfNode::Input, trips);
    }
    owner.children.insert(owner.children.end(), added.begin(), added.end());
}

void boundLoops(Field& field, int& count) {
    for (Field& child : field.children) boundLoops(child, count);
    if (field.kind == Kind::Graph) boundLoops(field, OfGraph::Node, count);
    if (field.kind == Kind::Function) boundLoops(field, OfFunction::Node, count);
}

/// Sparse tensors are made dense while loading, before the Net has a memory limit.
bool hasLargeSparseTensor(Field& model) {
    for (Field* sparse : model.descendants(Kind::Sparse)) {
        double total = 1;
        for (const Field* size : sparse->all(OfSparse::Dims)) {
            if (size->wireType != Field::Varint) return true;
            total *= static_cast<double>(size->integer);
        }
        if (total > kMaxElements) return true;
    }
    return false;
}

bool isTooLarge(const Shape& shape) {
    double total = 1;
    for (const int64_t size : shape) total *= static_cast<double>(size);
    return total > kMaxElements;
}

Tensor makeInput(const TensorInfo& input) {
    Shape shape = input.shape.value_or(Shape{2, 3});
    std::ranges::replace_if(
        shape, [](int64_t size) { return size < 0; }, 2);
    if (isTooLarge(shape)) throw ResourceError("the input is too large to fuzz");
    return test::randomTensor(shape, input.type, -1, 1);
}

/// The length of the fuzzer's input picks these, so that any finding replays from its file alone.
struct Choices {
    explicit Choices(size_t length)
        : fusion(length % 7 != 0), arena(length % 11 < 2), stream(length % 5 < 2), axis(length / 11) {}

    bool fusion;
    /// Without it each buffer is an allocation of its own, whose bounds the sanitizer sees.
    bool arena;
    bool stream;
    /// Of the first input, modulo its rank.
    size_t axis;
};

/// All the outputs, or none if the inputs are refused.
std::vector<Tensor> outputsFor(Net& net, const std::vector<Tensor>& inputs) {
    std::vector<Tensor> outputs;
    try {
        for (size_t k = 0; k < inputs.size(); ++k) net.setInput(inputs[k], net.inputs()[k].name);
        net.forward(outputs);
    } catch (const Error&) {
        outputs.clear();
    }
    return outputs;
}

bool haveSameBytes(const Tensor& left, const Tensor& right) {
    return left.type() == right.type() && left.shape() == right.shape() &&
           (left.empty() || std::memcmp(left.data(), right.data(), left.byteSize()) == 0);
}

/// Varies each axis that has this size, and compares the results with those of a Net that has seen no other size.
void resize(Net& net, const std::vector<Tensor>& inputs, int64_t varied) {
    for (const int64_t size : {2, 9, 17, 1, 10}) {
        std::vector<Tensor> resized = inputs;
        for (Tensor& input : resized) {
            Shape shape = input.shape();
            std::ranges::replace(shape, varied, size);
            if (isTooLarge(shape)) return;
            if (shape != input.shape()) input = test::randomTensor(shape, input.type(), 0, 1);
        }
        const std::vector<Tensor> outputs = outputsFor(net, resized);
        Net fresh = net.clone();
        if (!std::ranges::equal(outputs, outputsFor(fresh, resized), haveSameBytes)) {
            throw std::logic_error("a result depends on the sizes that ran before");
        }
    }
}

bool isRandom(std::string_view model) {
    const auto names = [&](std::string_view op) { return model.find(op) != std::string_view::npos; };
    return names("Random") || names("Bernoulli") || names("Multinomial") || names("Dropout");
}

/// Has the first input's axes traced, as time and as a batch.
void stream(const Net& net, const std::vector<Tensor>& inputs) {
    StreamOptions options;
    for (size_t k = 1; k < inputs.size(); ++k) options.inputs[net.inputs()[k].name] = inputs[k];
    Stream first = net.openStream(options);
    first.step(inputs[0]);
    Stream second = net.openStream(options);
    second.restore(first.save());
    Stream::stepTogether({&first, &second}, {inputs[0], inputs[0]});
}

void run(const std::string& bytes, const std::vector<Field*>& givenInputs, Choices choices) {
    Net net = readNetFromONNX(bytes.data(), bytes.size());
    net.setNumThreads(1);
    net.setMemoryLimit(kMemoryLimit);
    net.enableFusion(choices.fusion);
    net.enablePass("arena", choices.arena);
    test::seedRandom("");
    std::vector<Tensor> inputs;
    for (size_t k = 0; k < net.inputs().size(); ++k) {
        const TensorInfo& input = net.inputs()[k];
        const std::string given = k < givenInputs.size() ? givenInputs[k]->encodeChildren() : "";
        engine::ByteSource source(given);
        inputs.push_back(given.empty() ? makeInput(input) : engine::readTensorProto(source));
        net.setInput(inputs.back(), input.name);
    }
    std::vector<Tensor> outputs;
    net.forward(outputs);
    net.forward(outputs);
    net.profile();
    if (choices.stream && !inputs.empty()) stream(net, inputs);
    if (choices.arena && !inputs.empty() && !inputs[0].shape().empty() && !isRandom(bytes)) {
        resize(net, inputs, inputs[0].shape()[choices.axis % inputs[0].shape().size()]);
    }
}

}  // namespace

void model(std::string_view bytes) {
    hwy::SetSupportedTargetsForTest(0);
    static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    hwy::SetSupportedTargetsForTest(targets[bytes.size() % targets.size()]);
    try {
        if (std::optional<Field> tree = parseModel(bytes); !tree) {
            readNetFromONNX(bytes.data(), bytes.size());
        } else if (!hasLargeSparseTensor(*tree)) {
            int loops = 0;
            boundLoops(*tree, loops);
            run(tree->encodeChildren(), tree->all(test::kFuzzInputField), Choices(bytes.size()));
        }
    } catch (const Error&) {
        // A refusal is a right answer.
    }
    hwy::SetSupportedTargetsForTest(0);
}

}  // namespace gyre::fuzz
