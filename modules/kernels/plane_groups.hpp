#pragma once

#include "core/thread_pool.hpp"

namespace gyre::kernels {

/// Lets a channels-last kernel work on a dense float32 tensor whose rows are too short for vectors of their own. A
/// group of planes at a time becomes the channels of a small image, which stays in the cache on its way in and out.
class PlaneGroups {
public:
    /// Both images have size() channels.
    using Compute = engine::FunctionRef<void(const float* input, float* output, int worker)>;

    /// Whether there are planes enough, and they are small enough.
    static bool suits(int64_t planes, int64_t inputPixels, int64_t outputPixels);

    PlaneGroups(int64_t planes, int64_t inputPixels, int64_t outputPixels, int threads);

    int64_t size() const { return size_; }
    size_t scratchBytes(int threads) const { return static_cast<size_t>(threadFloats() * threads) * sizeof(float); }
    void run(const float* input, float* output, void* scratch, const engine::ThreadPool& pool, Compute compute) const;

private:
    /// Each image is followed by a readable pixel.
    int64_t threadFloats() const { return (inputPixels_ + outputPixels_ + 2) * size_; }

    int64_t planes_;
    int64_t inputPixels_;
    int64_t outputPixels_;
    int64_t size_;
};

}  // namespace gyre::kernels
