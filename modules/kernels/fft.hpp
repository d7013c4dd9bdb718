#pragma once

#include "core/sizes.hpp"

#include <complex>
#include <vector>

namespace gyre::kernels {

/// The discrete Fourier transform of one length, in O(n log n) for every n: by Stockham's passes where n has only small
/// factors, and otherwise as a convolution of a power-of-two length (Bluestein).
class Fft {
public:
    using Complex = std::complex<double>;

    Fft() = default;
    explicit Fft(int64_t length);

    /// How many values the buffer of `forward` needs.
    static int64_t bufferSize(int64_t length);

    /// Transforms the first `length` values of the buffer, and returns where in it the spectrum lies.
    Complex* forward(Complex* buffer) const;

private:
    Complex* runPasses(Complex* values, Complex* spare) const;

    int64_t length_ = 0;
    /// Of the passes, whose length is roots_.size().
    std::vector<int64_t> radices_;
    std::vector<Complex> roots_;
    /// Empty without the convolution.
    std::vector<Complex> chirp_;
    std::vector<Complex> chirpSpectrum_;
};

}  // namespace gyre::kernels
