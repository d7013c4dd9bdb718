#include "kernels/fft.hpp"

#include <algorithm>
#include <bit>
#include <numbers>

namespace gyre::kernels {
namespace {

using Complex = Fft::Complex;

/// A butterfly costs its radix for each value, so beyond this the convolution's two longer transforms are cheaper.
constexpr int64_t kLargestRadix = 31;

/// std::complex's own product calls a library function, for the sake of infinities.
Complex times(Complex a, Complex b) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// e^(-2 pi i * step / steps), exact at the quarter turns.
Complex rootOfUnity(int64_t step, int64_t steps) {
    const int64_t quarters = 4 * step / steps;
    const double angle = std::numbers::pi / 2 * static_cast<double>(4 * step % steps) / static_cast<double>(steps);
    Complex root = std::polar(1.0, -angle);
    for (int64_t k = 0; k < quarters; ++k) root = {root.imag(), -root.real()};
    return root;
}

int64_t lengthOfPasses(int64_t length) {
    int64_t rest = length;
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
        while (rest > 1 && rest % radix == 0) rest /= radix;
    }
    return rest <= 1 ? length : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
}

/// One pass turns `groups` interleaved transforms of length radix * span into radix * groups ones of length span.
struct Pass {
    const Complex* roots;
    int64_t radix;
    int64_t span;
    int64_t groups;

    void runFours(const Complex* x, Complex* y) const {
        const int64_t gap = span * groups;
        for (int64_t p = 0; p < span; ++p, x += groups, y += 4 * groups) {
            for (int64_t q = 0; q < groups; ++q) {
                const Complex evenSum = x[q] + x[q + 2 * gap];
                const Complex evenDifference = x[q] - x[q + 2 * gap];
                const Complex oddSum = x[q + gap] + x[q + 3 * gap];
                const Complex oddDifference = x[q + gap] - x[q + 3 * gap];
                const Complex turned(oddDifference.imag(), -oddDifference.real());
                y[q] = evenSum + oddSum;
                y[q + groups] = times(evenDifference + turned, roots[p * groups]);
                y[q + 2 * groups] = times(evenSum - oddSum, roots[2 * p * groups]);
                y[q + 3 * groups] = times(evenDifference - turned, roots[3 * p * groups]);
            }
        }
    }

    void runAny(const Complex* x, Complex* y) const {
        const int64_t gap = span * groups;
        Complex factors[kLargestRadix];
        for (int64_t k = 0; k < radix; ++k) {
            for (int64_t j = 0; j < radix; ++j) factors[j] = roots[j * k % radix * gap];
            for (int64_t p = 0; p < span; ++p) {
                for (int64_t q = 0; q < groups; ++q) {
                    Complex sum = x[p * groups + q];
                    for (int64_t j = 1; j < radix; ++j) sum += times(x[p * groups + q + j * gap], factors[j]);
                    y[(p * radix + k) * groups + q] = times(sum, roots[k * p * groups]);
                }
            }
        }
    }
};

}  // namespace

Fft::Fft(int64_t length) : length_(length), roots_(static_cast<size_t>(lengthOfPasses(length))) {
    const int64_t size = std::ssize(roots_);
    for (int64_t k = 0; k < size; ++k) roots_[k] = rootOfUnity(k, size);
    for (int64_t rest = size; rest > 1; rest /= radices_.back()) {
        int64_t radix = rest % 4 == 0 ? 4 : 2;
        while (rest % radix != 0) ++radix;
        radices_.push_back(radix);
    }
    if (size == length) return;

    // 2jk = j^2 + k^2 - (k - j)^2 turns the transform into a convolution with a chirp.
    std::vector<Complex> filter(static_cast<size_t>(2 * size));
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
        chirp_.push_back(rootOfUnity(square, 2 * length));
        filter[k] = filter[(size - k) % size] = std::conj(chirp_.back()) / static_cast<double>(size);
    }
    const Complex* spectrum = runPasses(filter.data(), filter.data() + size);
    chirpSpectrum_.assign(spectrum, spectrum + size);
}

int64_t Fft::bufferSize(int64_t length) { return 2 * lengthOfPasses(length); }

Complex* Fft::forward(Complex* buffer) const {
    const int64_t size = std::ssize(roots_);
    if (chirp_.empty()) return runPasses(buffer, buffer + size);
    for (int64_t k = 0; k < length_; ++k) buffer[k] = times(buffer[k], chirp_[k]);
    std::fill(buffer + length_, buffer + size, Complex());
    const Complex* spectrum = runPasses(buffer, buffer + size);
    // The inverse transform is the conjugate of the transform of the conjugate.
    for (int64_t k = 0; k < size; ++k) buffer[k] = std::conj(times(spectrum[k], chirpSpectrum_[k]));
    Complex* result = runPasses(buffer, buffer + size);
    for (int64_t k = 0; k < length_; ++k) result[k] = times(std::conj(result[k]), chirp_[k]);
    return result;
}

Complex* Fft::runPasses(Complex* values, Complex* spare) const {
    Pass pass{roots_.data(), 1, std::ssize(roots_), 1};
    for (const int64_t radix : radices_) {
        pass = {pass.roots, radix, pass.span / radix, pass.groups * pass.radix};
        radix == 4 ? pass.runFours(values, spare) : pass.runAny(values, spare);
        std::swap(values, spare);
    }
    return values;
}

}  // namespace gyre::kernels
