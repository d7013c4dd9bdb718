// The float32 kernels of the instance, group and local response normalisations, in both layouts.

#include <gyre/net.hpp>

#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace gyre::test {
namespace {

/// Checks what `layers` make of x [batch, channels, pixels] in both layouts on each target, and gives their last step.
std::string checkInBothLayouts(const Tensor& x, const std::function<std::string(ModelBuilder&, std::string)>& layers,
                               const Tensor& expected, double tolerance) {
    const Attributes swap{{"perm", Ints{0, 2, 1}}};
    std::string step;
    for (const bool channelsLast : {false, true}) {
        CAPTURE(channelsLast);
        ModelBuilder model(21);
        model.input("x");
        model.output(layers(model, channelsLast ? model.node("Transpose", {"x"}, swap) : "x"));
        const Tensor fed = channelsLast ? runOperator("Transpose", {x}, swap) : x;
        forEachSimdTarget([&] {
            Net net = model.load();
            net.setNumThreads(static_cast<int>(randomInt(1, 3)));
            CHECK_THAT(run(net, {fed})[0], IsCloseTo(expected, tolerance));
            for (const LayerProfile& layer : net.profile()) step = layer.type == "Convert" ? step : layer.type;
        });
    }
    return step;
}

TEST_CASE("Group norms keep their precision under a large mean, and apply the activation after them",
          "[normalization]") {
    // Each is [batch, channels, pixels, groups]. They straddle the chunks, spans and parts of the kernel.
    for (const Shape& sizes : {Shape{2, 3, 37, 3}, Shape{3, 21, 64, 7}, Shape{1, 264, 131, 8}, Shape{2, 6, 1, 2},
                               Shape{1, 4, 9000, 1}, Shape{1, 2, 4100, 2}}) {
        const int64_t channels = sizes[1], pixels = sizes[2], groups = sizes[3], size = channels / groups * pixels;
        CAPTURE(sizes);
        const Tensor x = randomTensor({sizes[0], channels, pixels}, DataType::Float32, 998, 1002);
        const Tensor scale = randomTensor({channels}), bias = randomTensor({channels});
        Tensor expected = x.convertedTo(DataType::Float64);
        auto* const values = expected.data<double>();
        for (int64_t first = 0; first < x.total(); first += size) {
            double mean = 0, variance = 0;
            for (int64_t k = first; k < first + size; ++k) mean += values[k] / size;
            for (int64_t k = first; k < first + size; ++k) variance += (values[k] - mean) * (values[k] - mean) / size;
            for (int64_t k = first; k < first + size; ++k) {
                const int64_t channel = k / pixels % channels;
                const double y = (values[k] - mean) / std::sqrt(variance + 0.5) * scale.data<float>()[channel] +
                                 bias.data<float>()[channel];
                values[k] = y < 0 ? y / 2 : y;
            }
        }
        const std::string type = groups == channels ? "InstanceNormalization" : "GroupNormalization";
        const auto layers = [&](ModelBuilder& model, const std::string& input) {
            Attributes attributes{{"epsilon", 0.5}};
            if (groups != channels) attributes.emplace_back("num_groups", groups);
            const std::string y = model.node(type, {input, model.constant(scale), model.constant(bias)}, attributes);
            return model.node("LeakyRelu", {y}, {{"alpha", 0.5}});
        };
        // The mean, as a float32 near 1000, may be wrong by 3e-5.
        CHECK(checkInBothLayouts(x, layers, expected, 5e-5) == type + "+LeakyRelu");
    }
}

TEST_CASE("A NaN spoils only its own instance, and its own windows of channels", "[normalization]") {
    Tensor x(DataType::Float32, {2, 3, 4});
    x.data<float>()[9] = NAN;
    const Tensor ones = floats({3}, {1, 1, 1});
    Tensor instances = x.clone();
    std::fill_n(instances.data<float>() + 8, 4, NAN);
    const auto instanceNorm = [&](ModelBuilder& model, const std::string& input) {
        return model.node("InstanceNormalization",
                          {input, model.constant(ones), model.constant(Tensor(ones.type(), {3}))});
    };
    checkInBothLayouts(x, instanceNorm, instances, 0);

    Tensor windows = x.clone();
    windows.data<float>()[5] = NAN;
    checkInBothLayouts(
        x,
        [](ModelBuilder& model, const std::string& input) {
            return model.node("LRN", {input}, {{"size", 3}});
        },
        windows, 0);
}

TEST_CASE("LRN is right for any exponent, and for windows wider than the channels", "[normalization]") {
    for (int round = 0; round < 9; ++round) {
        const int64_t channels = randomChoice({1, 3, 17, 40}), pixels = round == 0 ? 530 : randomInt(1, 35);
        const int64_t size = randomChoice({1, 2, 5, 9});
        const double beta = std::array{0.75, 0.5, 0.625}[round % 3];
        const Tensor x = randomTensor({2, channels, pixels}, DataType::Float32, -3, 3);
        CAPTURE(x, size, beta);
        Tensor expected(DataType::Float64, x.shape());
        const auto* const values = x.data<float>();
        for (int64_t k = 0; k < x.total(); ++k) {
            double sum = 0;
            for (int64_t shift = -(size - 1) / 2; shift <= size / 2; ++shift) {
                const int64_t channel = k / pixels % channels + shift;
                if (channel >= 0 && channel < channels) sum += std::pow(values[k + shift * pixels], 2);
            }
            expected.data<double>()[k] = values[k] / std::pow(1 + 0.5 * sum / size, beta);
        }
        const auto layers = [&](ModelBuilder& model, const std::string& input) {
            return model.node("LRN", {input}, {{"size", size}, {"alpha", 0.5}, {"beta", beta}});
        };
        checkInBothLayouts(x, layers, expected, 1e-6);
    }
}

}  // namespace
}  // namespace gyre::test
