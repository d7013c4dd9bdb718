#include "layers/resampling/resize_axis.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Coordinates = ResizeMethod::Coordinates;
using Rounding = ResizeMethod::Rounding;

/// Where an output lies, in the input's pixels.
template <typename Real>
double sourceOf(int64_t index, const ResizeAxis& axis, Coordinates coordinates) {
    const auto x = static_cast<Real>(index), scale = static_cast<Real>(axis.scale);
    const auto last = static_cast<Real>(axis.input - 1), length = static_cast<Real>(axis.exactOutput);
    const auto start = static_cast<Real>(axis.cropStart), end = static_cast<Real>(axis.cropEnd);
    const Real half = 0.5;
    const Real centred = (x + half) / scale - half;
    switch (coordinates) {
        case Coordinates::HalfPixel: return centred;
        case Coordinates::PyTorchHalfPixel: return axis.output > 1 ? centred : 0;
        case Coordinates::AlignCorners: return axis.output > 1 ? x * last / (length - 1) : 0;
        case Coordinates::Asymmetric: return x / scale;
        case Coordinates::HalfPixelForNearest: return (x + half) / scale;
        case Coordinates::HalfPixelSymmetric:
            return (last + 1) / 2 * (1 - static_cast<Real>(axis.output) / length) + (x + half) / scale - half;
        case Coordinates::CropAndResize: break;
    }
    return axis.output > 1 ? start * last + x * (end - start) * last / (length - 1) : half * (start + end) * last;
}

double rounded(double position, Rounding rounding, double scale) {
    if (rounding == Rounding::HalfDown) return std::ceil(position - 0.5);
    if (rounding == Rounding::HalfUp) return std::floor(position + 0.5);
    const bool up = rounding == Rounding::Ceil || (rounding == Rounding::ByScale && scale < 1);
    return up ? std::ceil(position) : std::floor(position);
}

/// Antialiasing widens the filter by as much as the axis shrinks.
double narrowingOf(const ResizeAxis& axis, const ResizeMethod& method) {
    return method.antialias && axis.output > 0 ? std::min(axis.scale, 1.0) : 1;
}

int64_t reachOf(const ResizeAxis& axis, const ResizeMethod& method) {
    return static_cast<int64_t>(
        std::ceil(static_cast<double>(radiusOf(method.interpolation)) / narrowingOf(axis, method)));
}

}  // namespace

int64_t AxisFilter::tapsFor(const ResizeAxis& axis, const ResizeMethod& method) {
    if (method.interpolation == Interpolation::Nearest || !axis.changes()) return 1;
    return std::clamp<int64_t>(axis.input, 1, 2 * reachOf(axis, method));
}

AxisFilter::AxisFilter(const ResizeAxis& axis, const ResizeMethod& method)
    : taps(tapsFor(axis, method)), firsts(static_cast<size_t>(axis.output)) {
    const bool nearest = method.interpolation == Interpolation::Nearest;
    const int64_t last = axis.input - 1;
    const int64_t reach = reachOf(axis, method);
    const double narrowing = narrowingOf(axis, method);
    if (!nearest) weights.resize(static_cast<size_t>(taps * axis.output));

    // Which pixel is nearest, or inside, often hangs on the last bit. Models are made and checked with float32
    // coordinates, so those decide wherever they can count the pixels.
    const bool fitsFloat = std::max(axis.input, axis.output) <= 1 << 22;
    for (int64_t x = 0; x < axis.output; ++x) {
        const double exact = sourceOf<double>(x, axis, method.coordinates);
        const double coarse = fitsFloat ? sourceOf<float>(x, axis, method.coordinates) : exact;
        if (method.coordinates == Coordinates::CropAndResize && !(coarse >= 0 && coarse <= static_cast<double>(last))) {
            continue;
        }
        inside = {inside.size() == 0 ? x : inside.first, x + 1};
        if (nearest) {
            const double position = rounded(coarse, method.rounding, axis.scale);
            firsts[x] = static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(last)));
            continue;
        }

        // Taps past an end repeat the pixel there, so their weights join its own.
        const double centre = std::clamp(exact, -1.0, static_cast<double>(axis.input));
        const int64_t lowest = static_cast<int64_t>(std::floor(centre)) - reach + 1;
        firsts[x] = std::clamp<int64_t>(lowest, 0, axis.input - taps);
        double total = 0;
        for (int64_t pixel = lowest; pixel < lowest + 2 * reach; ++pixel) {
            const int64_t taken = std::clamp<int64_t>(pixel, 0, last);
            if (method.excludeOutside && taken != pixel) continue;
            const double distance = (static_cast<double>(pixel) - centre) * narrowing;
            const double weight = weightAt(distance, method.interpolation, method.cubicParameter);
            weights[(taken - firsts[x]) * axis.output + x] += weight;
            total += weight;
        }
        for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[tap * axis.output + x] /= total;
    }
}

}  // namespace gyre::engine
