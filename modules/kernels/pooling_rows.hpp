#pragma once

// The inner loops of pooling: a run of outputs along the last spatial axis.

#include "kernels/pooling.hpp"

#include <span>

namespace gyre::kernels {

enum class PoolingMethod {
    /// Every tap of every window, with vectors across the channels.
    Direct,
    /// The window's rows are first reduced to one line, which is then pooled like an image of one row.
    Separable,
    /// The same for few channels, in float32. The line is padded, and vectors run along it.
    Flat,
    /// For one channel and long strides: each window of the line is folded across the lanes.
    Folded,
};

/// No target's vectors hold more, of any type that is pooled.
inline constexpr int64_t kMostPooledLanes = 32;

struct PooledRow {
    /// What the sum for one of its outputs is divided by.
    double divisor(int64_t x, IndexRange taps) const {
        if (pooling.kind != Pooling::Kind::AverageWithPadding) {
            return countedRows * static_cast<double>(std::max<int64_t>(taps.size(), 1));
        }
        return countedRows * static_cast<double>(withPadding(axis).tapsInside(x).size());
    }

    /// The axis with its stated padding, which ceil_mode may overshoot, as part of its input.
    static WindowAxis withPadding(WindowAxis along) {
        along.input += along.padBefore + along.padAfter;
        along.padBefore = 0;
        return along;
    }

    const Pooling& pooling;
    const WindowAxis& axis;
    PoolingMethod method;
    IndexRange outputs{};
    const void* image = nullptr;
    /// The first pixels of the image's rows that the windows cover, and how many rows an average counts.
    std::span<const int64_t> sourceRows{};
    double countedRows = 1;
    /// Both are for the row's output 0.
    void* output = nullptr;
    int64_t* winners = nullptr;
    /// Room for the lines.
    void* scratch;

    /// Flat and Folded pool the same row of several images, which lie so many elements apart.
    int64_t images = 1;
    int64_t imageLength;
    int64_t outputLength;
    /// For their averages: the taps that each element of the outputs counts along the axis.
    const float* countedTaps;
};

/// A maximum without winners or an average, of any type but float64.
void poolInVectors(const PooledRow& row);

}  // namespace gyre::kernels
