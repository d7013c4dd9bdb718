#pragma once

// Pooling over channels-last tensors with any number of spatial axes. A dense tensor is a batch of one-channel images.

#include "core/thread_pool.hpp"
#include "core/types.hpp"
#include "kernels/window_axis.hpp"

#include <vector>

namespace gyre::kernels {

struct Pooling {
    enum class Kind { Max, Average, AverageWithPadding, Norm };

    /// The scratch memory that pool() needs.
    size_t scratchBytes(int threads) const;
    /// Whether images of one channel would be pooled with vectors along their rows.
    bool suitsPlanes() const;

    Kind kind = Kind::Max;
    /// The p of a norm.
    double power = 2;
    /// float32 or float64, or for a maximum int8 or uint8.
    DataType type = DataType::Float32;
    int64_t batch = 0;
    int64_t channels = 0;
    std::vector<WindowAxis> window{};
};

/// A maximum keeps NaN. For one, `winners` may ask for the element that gave each output: the first of the largest, as
/// its pixel's row-major position in the image, or -1 for a window that is all padding.
void pool(const Pooling& pooling, const void* input, void* output, int64_t* winners, void* scratch,
          engine::ThreadPool& threads);

}  // namespace gyre::kernels
