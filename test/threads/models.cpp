#include "threads/models.hpp"

#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <future>
#include <latch>

namespace gyre::test {
namespace {

constexpr int64_t kChannels = 24;
constexpr int64_t kUnits = 96;

std::string weights(ModelBuilder& model, const Shape& shape) {
    return model.constant(randomTensor(shape, DataType::Float32, -0.1, 0.1));
}

Net load(const ModelBuilder& model, int threads) {
    Net net = model.load();
    net.setNumThreads(threads);
    return net;
}

}  // namespace

Net pictureNet(int threads) {
    ModelBuilder model;
    const Attribute pads("pads", Ints{1, 1, 1, 1});
    std::string value = model.input("x");
    value = model.node("Relu", {model.node("Conv", {value, weights(model, {32, kChannels, 3, 3})}, {pads})});
    value = model.node("Conv", {value, weights(model, {32, 1, 3, 3})}, {pads, {"group", 32}});
    value = model.node("Sigmoid", {model.node("Conv", {value, weights(model, {48, 32, 1, 1})})});
    value = model.node("MaxPool", {value}, {{"kernel_shape", Ints{2, 2}}});
    value = model.node("Flatten", {model.node("GlobalAveragePool", {value})});
    model.output(model.node("MatMul", {value, weights(model, {48, 200})}));
    return load(model, threads);
}

Tensor randomPicture(int64_t side) { return randomTensor({1, kChannels, side, side}); }

Net sequenceNet(int threads) {
    ModelBuilder model;
    const Names inputs{model.input("x", DataType::Float32, Shape{-1, -1, kUnits}),
                       weights(model, {1, 4 * kUnits, kUnits}), weights(model, {1, 4 * kUnits, kUnits})};
    model.output(
        model.node("Squeeze", {model.node("LSTM", inputs, {{"hidden_size", kUnits}}), model.constant(ints({1}))}));
    return load(model, threads);
}

Tensor randomSequence(int64_t steps) { return randomTensor({steps, 1, kUnits}); }

void onThreads(int count, const std::function<void(int)>& work) {
    std::latch start(count);
    std::vector<std::future<void>> results;
    results.reserve(static_cast<size_t>(count));
    for (int index = 0; index < count; ++index) {
        results.push_back(std::async(std::launch::async, [&, index] {
            start.arrive_and_wait();
            work(index);
        }));
    }
    for (std::future<void>& result : results) result.get();
}

}  // namespace gyre::test
