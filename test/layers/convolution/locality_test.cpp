// An output depends on its own window alone, whichever method computes it.

#include "reference/convolution.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"
#include "support/threads.hpp"

#include <gyre/net.hpp>

#include <cmath>
#include <set>

namespace gyre::test {
namespace {

/// A 3x3 convolution in sizes that suit one of Winograd's forms, or sometimes another method.
struct Problem {
    Tensor drawInput(double low, double high) const {
        return randomTensor({batch, channels, height, width}, DataType::Float32, low, high);
    }
    Tensor drawWeights(double low, double high) const {
        return randomTensor({filters, channels, 3, 3}, DataType::Float32, low, high);
    }

    /// Sets a random rectangle of pixels in one image, in one channel or in all.
    void paint(Tensor& x, int64_t largestSide, bool allChannels, float value) const {
        const int64_t image = randomInt(0, batch - 1);
        const int64_t top = randomInt(0, height - 1);
        const int64_t left = randomInt(0, width - 1);
        const int64_t bottom = std::min(height, top + randomInt(1, largestSide));
        const int64_t columns = std::min(width - left, randomInt(1, largestSide));
        const int64_t first = allChannels ? 0 : randomChoice({int64_t{0}, channels - 1, randomInt(0, channels - 1)});
        for (int64_t channel = first; channel < (allChannels ? channels : first + 1); ++channel) {
            for (int64_t row = top; row < bottom; ++row) {
                std::fill_n(x.data<float>() + ((image * channels + channel) * height + row) * width + left, columns,
                            value);
            }
        }
    }

    Tensor reference(const Tensor& x, const Tensor& w) const {
        return reference::Convolution{{1, 1}, dilations, pads}(x, w, Tensor());
    }

    /// Calls check(y) for each SIMD target, and notes the kernels that ran.
    void run(const Tensor& x, const Tensor& w, std::set<std::string>& kernels,
             const std::function<void(const Tensor&)>& check) const {
        forEachSimdTarget([&] {
            CAPTURE(x, w, pads, dilations);
            ModelBuilder model;
            const bool isConstant = randomInt(0, 3) > 0;
            const Names inputs{model.input("x"), isConstant ? model.constant(w) : model.input("w")};
            model.output(model.node("Conv", inputs, {{"pads", pads}, {"dilations", dilations}}));
            Net net = model.load();
            net.setNumThreads(testThreads(randomInt(1, 3)));
            check(test::run(net, isConstant ? std::vector{x} : std::vector{x, w})[0]);
            for (const LayerProfile& layer : net.profile()) kernels.insert(layer.kernel);
        });
    }

    bool isDeep = randomFlag();
    int64_t batch = randomChoice({1, 1, 2});
    int64_t channels = isDeep ? randomInt(65, 100) : randomInt(24, 40);
    int64_t filters = randomInt(0, 7) == 0 ? 2 : isDeep ? randomInt(65, 150) : randomInt(24, 50);
    int64_t height = randomInt(6, isDeep ? 8 : 22);
    int64_t width = randomInt(6, isDeep ? 12 : 22);
    Ints pads{randomChoice({0, 1, 1, 2}), randomChoice({0, 1, 1}), randomChoice({0, 1, 1}), randomChoice({0, 1, 1, 3})};
    Ints dilations{height > 6 ? randomChoice({1, 1, 2}) : 1, width > 6 ? randomChoice({1, 1, 2, 3}) : 1};
};

Tensor magnitudes(const Tensor& tensor) {
    std::vector<float> values = tensor.toVector<float>();
    for (float& value : values) value = std::abs(value);
    return floats(tensor.shape(), values);
}

/// The outputs that are further from `expected` than rounding explains, given the sums of their terms' magnitudes.
int64_t countWrong(const Tensor& y, const Tensor& expected, const Tensor& sumsOfMagnitudes) {
    constexpr double kRounding = 5e-6;
    const auto* got = y.data<float>();
    const auto* want = expected.data<double>();
    const auto* scale = sumsOfMagnitudes.data<double>();
    int64_t wrong = 0;
    for (int64_t k = 0, total = y.total(); k < total; ++k) {
        const bool isRight = std::isnan(want[k])   ? std::isnan(got[k])
                             : std::isinf(want[k]) ? got[k] == want[k]
                                                   : std::abs(got[k] - want[k]) <= kRounding * scale[k];
        wrong += isRight ? 0 : 1;
    }
    return wrong;
}

void checkBothFormsRan(const std::set<std::string>& kernels) {
    CHECK(kernels.contains("Winograd"));
    CHECK(kernels.contains("lean Winograd"));
}

TEST_CASE("A NaN, an infinity, an outlier or a blank region reaches only its own windows", "[conv]") {
    std::set<std::string> kernels;
    for (int round = 0; round < 4; ++round) {
        for (const float value : {NAN, INFINITY, -3.4e38F, 1e6F, -9999.F, 0.F}) {
            const Problem problem;
            Tensor x = problem.drawInput(0, 1);
            const bool isRegion = value == 0 || round % 2 == 1;
            for (int k = 0; k < 2; ++k) problem.paint(x, isRegion ? 9 : 1, isRegion, value);
            // Small enough that no sum of finite terms overflows.
            const Tensor w = problem.drawWeights(-1e-3, 1e-3);
            const Tensor expected = problem.reference(x, w);
            const Tensor scale = problem.reference(magnitudes(x), magnitudes(w));
            CAPTURE(value, isRegion);
            problem.run(x, w, kernels, [&](const Tensor& y) { CHECK(countWrong(y, expected, scale) == 0); });
        }
    }
    checkBothFormsRan(kernels);
}

TEST_CASE("Filters of small integers count a mask exactly", "[conv]") {
    std::set<std::string> kernels;
    for (int round = 0; round < 40; ++round) {
        const Problem problem;
        const auto whole = [](const Tensor& t) {
            return t.convertedTo(DataType::Int32).convertedTo(DataType::Float32);
        };
        const Tensor mask = whole(problem.drawInput(0, 1.9));
        const Tensor w = whole(round % 2 == 0 ? problem.drawWeights(1, 1.5) : problem.drawWeights(-3, 3));
        const Tensor expected = problem.reference(mask, w);
        problem.run(mask, w, kernels, [&](const Tensor& y) { CHECK_THAT(y, IsEqualTo(expected)); });
    }
    checkBothFormsRan(kernels);
}

TEST_CASE("Tiles that are convolved directly get the same bias, residual and activation", "[conv]") {
    std::set<std::string> kernels;
    for (int round = 0; round < 10; ++round) {
        Problem problem;
        problem.pads = {1, 1, 1, 1};
        Tensor x = problem.drawInput(-1, 1);
        problem.paint(x, 1, false, NAN);
        ModelBuilder model;
        const auto convolve = [&](const Tensor& w) {
            const Names inputs{"x", model.constant(w), model.constant(randomTensor({problem.filters}))};
            return model.node("Conv", inputs, {{"pads", problem.pads}, {"dilations", problem.dilations}});
        };
        model.input("x");
        const std::string sum =
            model.node("Add", {convolve(problem.drawWeights(-0.1, 0.1)), convolve(problem.drawWeights(-0.1, 0.1))});
        model.output(model.node(round % 2 == 0 ? "Relu" : "Tanh", {sum}));
        Net plain = model.load();
        plain.enableWinograd(false);
        plain.enableFusion(false);
        Net net = model.load();
        CHECK_THAT(run(net, {x})[0], IsCloseTo(run(plain, {x})[0], 5e-5));
        for (const LayerProfile& layer : net.profile()) kernels.insert(layer.kernel);
    }
    CHECK((kernels.contains("Winograd") || kernels.contains("lean Winograd")));
}

}  // namespace
}  // namespace gyre::test
