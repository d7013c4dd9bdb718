#include "reference/arithmetic.hpp"
#include "support/catch.hpp"
#include "support/scrambled.hpp"
#include "support/tensors.hpp"

#include <complex>
#include <numbers>

namespace gyre::test {
namespace {

using namespace reference;

/// The first `bins` bins of the transform of [batch, samples, columns, 1 or 2] along its samples, by the definition.
Tensor plainTransform(const Tensor& x, int64_t length, int64_t bins, bool inverse) {
    const int64_t samples = x.shape()[1];
    const int64_t parts = x.shape()[3];
    Group factors;
    for (int64_t bin = 0; bin < bins; ++bin) {
        for (int64_t k = 0; k < samples; ++k) {
            const double angle =
                2 * std::numbers::pi * static_cast<double>(bin * k % length) / static_cast<double>(length);
            const double size = k >= length ? 0 : inverse ? 1 / static_cast<double>(length) : 1;
            const std::complex<double> factor = std::polar(size, inverse ? angle : -angle);
            factors.insert(factors.end(), {factor.real(), factor.imag()});
            if (parts == 2) factors.insert(factors.end(), {-factor.imag(), factor.real()});
        }
    }
    return einsum({"nscp", "bspq"}, "nbcq", {x, Tensor({bins, samples, parts, 2}, factors)});
}

}  // namespace

TEST_CASE("DFT matches its definition at lengths of every kind", "[signal]") {
    for (const int64_t length : {1, 2, 3, 8, 12, 31, 32, 37, 60, 74, 101, 128}) {
        const int inverse = randomFlag() ? 1 : 0;
        const DataType type = randomChoice({DataType::Float32, DataType::Float64});
        const Tensor x = randomTensor({2, std::max<int64_t>(1, length + randomInt(-2, 2)), 2, randomInt(1, 2)}, type);
        CAPTURE(x, length, inverse);
        const Tensor expected = plainTransform(x, length, length, inverse == 1);
        const double tolerance = type == DataType::Float32 ? 1e-6 : 1e-12;
        CHECK_THAT(runScrambled({"DFT", {x, scalar(length)}, {{"inverse", inverse}}, 17})[0],
                   IsCloseTo(expected, tolerance));
        CHECK_THAT(runScrambled({"DFT", {x, scalar(length), scalar<int64_t>(-3)}, {{"inverse", inverse}}, 20})[0],
                   IsCloseTo(expected, tolerance));

        const Tensor real = randomTensor({2, length, 2, 1}, type);
        const Tensor half = runOperator("DFT", {real}, {{"onesided", 1}});
        CHECK_THAT(half, IsCloseTo(plainTransform(real, length, length / 2 + 1, false), tolerance));
        CHECK_THAT(runOperator("DFT", {half, scalar(length)}, {{"onesided", 1}, {"inverse", 1}}),
                   IsCloseTo(real, tolerance));
    }
}

TEST_CASE("STFT transforms windowed frames", "[signal]") {
    const Tensor signal = randomTensor({2, 50, 1});
    const Tensor window = randomTensor({12});
    const Tensor starts = multiply(counting({8, 1, 1}), scalar(5.0));
    const Tensor picks = combineEach(add(starts, counting({12, 1})), counting({50}), std::equal_to());
    const Tensor frames = einsum({"fks", "nsp", "k"}, "nfkp", {picks, signal, window}).reshaped({16, 12, 1, 1});
    const Tensor expected = plainTransform(frames, 12, 7, false).reshaped({2, 8, 7, 2});
    CHECK_THAT(runScrambled({"STFT", {signal, scalar<int64_t>(5), window}})[0], IsCloseTo(expected, 1e-6));
    CHECK_THAT(runOperator("STFT", {signal.reshaped({2, 50}), scalar<int64_t>(5), window, scalar<int64_t>(12)}),
               IsCloseTo(expected, 1e-6));
}

TEST_CASE("Windows and mel filters have their known values", "[signal]") {
    CHECK_THAT(runOperator("HannWindow", {scalar(4)}), IsCloseTo(floats({4}, {0, 0.5F, 1, 0.5F}), 1e-7));
    CHECK_THAT(runOperator("HammingWindow", {scalar(3)}, {{"periodic", 0}}),
               IsCloseTo(floats({3}, {2 / 23.F, 1, 2 / 23.F}), 1e-7));
    CHECK_THAT(runOperator("BlackmanWindow", {scalar(4)}), IsCloseTo(floats({4}, {0, 0.34F, 1, 0.34F}), 1e-7));
    // The corners lie at 0, 426, 1114 and 2220 Hz: bins 0, 0, 2 and 4.
    CHECK_THAT(runOperator("MelWeightMatrix", {scalar(2), scalar(16), scalar(8000), scalar(0.F), scalar(4000.F)}),
               IsEqualTo(floats({9, 2}, {1, 0, 0.5F, 0.5F, 0, 1, 0, 0.5F, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0})));
}

TEST_CASE("Signal operators refuse sizes that don't fit", "[signal]") {
    const Tensor real = randomTensor({1, 8, 1});
    CHECK_REFUSED(runOperator("DFT", {randomTensor({1, 8, 3})}), InputError, "[..., 2] if complex");
    CHECK_REFUSED(runOperator("DFT", {real}, {{"axis", 2}}), InputError, "axis is the last");
    CHECK_REFUSED(runOperator("DFT", {real, scalar(0)}), InputError, "length of the transform is 0");
    CHECK_REFUSED(runOperator("DFT", {real, scalar(int64_t{1} << 44)}), ResourceError, "memory");
    CHECK_REFUSED(runOperator("DFT", {randomTensor({1, 8, 2})}, {{"onesided", 1}}), InputError, "needs real");
    CHECK_REFUSED(runOperator("STFT", {real, scalar(0)}), InputError, "frame_step is 0");
    CHECK_REFUSED(runOperator("STFT", {real, scalar(1), randomTensor({9})}), InputError, "a frame has 9 samples");
    CHECK_REFUSED(runOperator("HannWindow", {scalar(-1)}), InputError, "negative");
    CHECK_REFUSED(runOperator("MelWeightMatrix", {scalar(2), scalar(16), scalar(8000), scalar(0.F), scalar(9000.F)}),
                  InputError, "half the sample rate");
}

}  // namespace gyre::test
