#include "kernels/activation.hpp"

#include "support/catch.hpp"
#include "support/simd.hpp"

#include <bit>
#include <cmath>

namespace gyre::test {
namespace {

using engine::Activation;
using enum Activation::Kind;

/// Floats of every size and both signs, NaN among them, and a close grid where the functions bend.
std::vector<float> probes() {
    std::vector<float> values{INFINITY, -INFINITY};
    for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 1'000'003) {
        values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    }
    for (float x = -100; x < 100; x += 0.037f) values.push_back(x);
    return values;
}

TEST_CASE("Activations in float64 have their textbook values", "[activation]") {
    const auto at = [](const Activation& activation, double x) {
        return Approx(kernels::activate(activation, x)).epsilon(1e-9);
    };
    CHECK(at({Relu}, -2) == 0);
    CHECK(at({Clip, -1, 3}, 5) == 3);
    CHECK(at({LeakyRelu, 0.25}, -2) == -0.5);
    CHECK(at({ThresholdedRelu, 1}, 1) == 0);
    CHECK(at({Affine, 2, 3}, 4) == 11);
    CHECK(at({HardSigmoid, 0.25, 0.5}, 1) == 0.75);
    CHECK(at({HardSwish}, 1.5) == 1.125);
    CHECK(at({Sigmoid}, std::log(3)) == 0.75);
    CHECK(at({Swish, 2}, std::log(3)) == 0.9 * std::log(3));
    CHECK(at({Tanh}, std::log(2)) == 0.6);
    CHECK(at({ScaledTanh, 5, 0.5}, std::log(4)) == 3);
    CHECK(at({Elu, 2}, std::log(0.25)) == -1.5);
    CHECK(at({Softsign}, -3) == -0.75);
    CHECK(at({Softplus}, std::log(2)) == std::log(3));
    CHECK(at({Softplus}, 1000) == 1000);
    CHECK(at({Gelu}, 1) == 0.8413447461);
    CHECK(at({GeluTanh}, 1) == 0.8411919906);
}

TEST_CASE("Activations in float32 are within a few ulp of those in float64, everywhere", "[activation]") {
    const std::vector<float> inputs = probes();
    for (int kind = 0; kind <= static_cast<int>(GeluTanh); ++kind) {
        const Activation activation{static_cast<Activation::Kind>(kind), 0.25f, 0.5f};
        // These have a sum that cancels, or a tail that is only accurate absolutely.
        const bool isAbsolute = activation.kind == Affine || activation.kind == HardSigmoid ||
                                activation.kind == HardSwish || activation.kind == Gelu || activation.kind == GeluTanh;
        forEachSimdTarget([&] {
            std::vector<float> results(inputs.size());
            kernels::activate(activation, inputs.data(), results.data(), std::ssize(inputs));
            for (size_t k = 0; k < inputs.size(); ++k) {
                const double expected = kernels::activate(activation, inputs[k]);
                if (results[k] == expected || (std::isnan(results[k]) && std::isnan(expected))) continue;
                if (std::abs(results[k] - expected) <= 4e-7 * std::abs(expected) + (isAbsolute ? 2e-7 : 1e-35))
                    continue;
                FAIL("kind " << kind << " at " << inputs[k] << " is " << results[k] << ", expected " << expected);
            }
            SUCCEED();
        });
    }
}

TEST_CASE("Activating rows leaves what lies between them alone", "[activation]") {
    constexpr int64_t kStride = 40;
    forEachSimdTarget([] {
        for (int64_t count = 0; count < kStride; ++count) {
            std::vector<float> values(2 * kStride, -1);
            std::vector<float> expected = values;
            std::fill_n(expected.begin(), count, 0);
            std::fill_n(expected.begin() + kStride, count, 0);
            kernels::activateRows({Relu}, values.data(), 2, count, kStride);
            CHECK(values == expected);
        }
    });
}

}  // namespace
}  // namespace gyre::test
