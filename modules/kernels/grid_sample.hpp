#pragma once

#include "core/thread_pool.hpp"

namespace gyre::kernels {

/// Bilinear sampling of channels-last images [batch, height, width, channels], at points [batch, points, 2] that hold x
/// and y in [-1, 1]. A pixel whose weight is 0 has no effect, even if it is infinite. NaN lies far before the image.
struct BilinearSampling {
    /// Offsets into an image are held in 32-bit lanes, and positions in float32.
    bool isSupported() const {
        constexpr int64_t kLongestSide = 1 << 22;
        const int64_t elements = height * width * channels;
        return elements > 0 && elements <= INT32_MAX && height <= kLongestSide && width <= kLongestSide;
    }

    int64_t batch;
    int64_t height;
    int64_t width;
    int64_t channels;
    int64_t points;
    /// Whether -1 and 1 are the centres of the corner pixels, and not their outer edges.
    bool alignCorners;
    /// Whether the border goes on outside the image, and not zeros.
    bool extendsBorder;
};

/// The result is [batch, points, channels]. Up to a vector is read past the end of the images.
void sampleBilinearly(const BilinearSampling& form, const float* images, const float* grid, float* result,
                      engine::ThreadPool& pool);

}  // namespace gyre::kernels
