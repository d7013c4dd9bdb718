#pragma once

// What the operators that read between pixels share.

#include "core/layer.hpp"
#include "kernels/blend.hpp"

#include <cmath>

namespace gyre::engine {

/// In the order of ONNX's names.
enum class Interpolation { Nearest, Linear, Cubic };

/// How far to each side a pixel has weight.
inline int64_t radiusOf(Interpolation interpolation) { return interpolation == Interpolation::Cubic ? 2 : 1; }

/// The weight of a pixel at some distance, for linear interpolation or for Keys' cubic with parameter `a`.
inline double weightAt(double distance, Interpolation interpolation, double a = -0.75) {
    const double x = std::abs(distance);
    if (interpolation != Interpolation::Cubic) return std::max(1 - x, 0.0);
    if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

/// A list of taps in one thread's share of scratch memory, built up as a product over axes.
template <typename T>
class TapList {
public:
    static size_t scratchBytes(int64_t capacity, int threads) {
        return static_cast<size_t>(checkedMultiply(shareBytes(capacity), threads));
    }

    TapList(void* scratch, int64_t capacity, int worker)
        : offsets_(static_cast<int64_t*>(scratch) + worker * shareBytes(capacity) / sizeof(int64_t)),
          weights_(reinterpret_cast<T*>(offsets_ + capacity)) {}

    /// Leaves one tap.
    void reset(int64_t offset, T weight = 1) {
        offsets_[0] = offset;
        weights_[0] = weight;
        count_ = 1;
    }

    /// Replaces each tap by `count` taps, moved by offsetOf(k) and scaled by weightOf(k). A weight of 0 makes no tap,
    /// so that an infinity there does no harm, and its offset is never asked for.
    template <typename OffsetOf, typename WeightOf>
    void spread(int64_t count, const OffsetOf& offsetOf, const WeightOf& weightOf) {
        int64_t firstKept = -1;
        int64_t end = count_;
        const auto copyTo = [&](int64_t place, int64_t offset, T weight) {
            for (int64_t tap = 0; tap < count_; ++tap) {
                offsets_[place + tap] = offsets_[tap] + offset;
                weights_[place + tap] = weights_[tap] * weight;
            }
        };
        for (int64_t k = 0; k < count; ++k) {
            const auto weight = static_cast<T>(weightOf(k));
            if (weight == 0) continue;
            if (firstKept < 0) {
                firstKept = k;
            } else {
                copyTo(end, offsetOf(k), weight);
                end += count_;
            }
        }
        if (firstKept >= 0) copyTo(0, offsetOf(firstKept), static_cast<T>(weightOf(firstKept)));
        count_ = firstKept >= 0 ? end : 0;
    }

    kernels::Taps<T> taps() const { return {offsets_, weights_, count_}; }

private:
    static int64_t shareBytes(int64_t capacity) { return roundUp(capacity * 2 * int64_t{sizeof(int64_t)}, 64); }

    int64_t* offsets_;
    T* weights_;
    int64_t count_ = 0;
};

/// Integers and bools are interpolated as float64. This is the scratch memory for a tensor's copy.
inline size_t widenedBytes(const TensorSpec& tensor) {
    return contains(kFloats, tensor.type) ? 0 : static_cast<size_t>(tensor.total()) * sizeof(double);
}

enum class IntegerResults { Rounded, Truncated };

/// Calls `compute(const T* input, T* output)` with T float or double, for compact tensors of one type.
template <typename Compute>
void computeInFloats(const TensorView& input, const TensorView& output, void* wideInput, void* wideOutput,
                     IntegerResults integers, const Compute& compute) {
    if (input.type == DataType::Float32) return compute(input.as<const float>(), output.as<float>());
    if (input.type == DataType::Float64) return compute(input.as<const double>(), output.as<double>());
    const std::span results(static_cast<double*>(wideOutput), static_cast<size_t>(output.total()));
    convertElements(input.data, input.type, wideInput, DataType::Float64, input.total());
    compute(static_cast<const double*>(wideInput), results.data());
    for (double& result : results) {
        // A flat region must not drop to the integer below through the weights' rounding.
        constexpr double kNoise = 1e-9;
        const double nearest = std::nearbyint(result);
        result =
            integers == IntegerResults::Rounded || std::abs(result - nearest) < kNoise ? nearest : std::trunc(result);
    }
    convertElements(results.data(), DataType::Float64, output.data, output.type, output.total());
}

}  // namespace gyre::engine
