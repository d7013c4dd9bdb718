#include "kernels/plane_groups.hpp"

#include "kernels/copy.hpp"

#include <algorithm>

namespace gyre::kernels {
namespace {

/// From one cache line a pixel to the four vectors that the kernels take at once.
constexpr int64_t kSmallestGroup = 16;
constexpr int64_t kLargestGroup = 64;
/// A group grows while its two images take a small part of the second cache, and is of no use beyond the whole.
constexpr int64_t kUsualFloats = 48 * 1024;
constexpr int64_t kMostFloats = 256 * 1024;
constexpr double kNanosecondsPerFloat = 0.2;

}  // namespace

bool PlaneGroups::suits(int64_t planes, int64_t inputPixels, int64_t outputPixels) {
    return planes >= kSmallestGroup && inputPixels + outputPixels <= kMostFloats / kSmallestGroup;
}

PlaneGroups::PlaneGroups(int64_t planes, int64_t inputPixels, int64_t outputPixels, int threads)
    : planes_(planes), inputPixels_(inputPixels), outputPixels_(outputPixels), size_(kLargestGroup) {
    // The last group's missing planes are computed too, and the threads should finish together.
    const auto isWasteful = [&] { return 8 * engine::roundUp(planes, size_ * threads) > 9 * planes; };
    while (size_ > kSmallestGroup && (threadFloats() > kUsualFloats || isWasteful())) size_ /= 2;
}

void PlaneGroups::run(const float* input, float* output, void* scratch, const engine::ThreadPool& pool,
                      Compute compute) const {
    const auto computeGroups = [&](int64_t first, int64_t last, int worker) {
        float* const image = static_cast<float*>(scratch) + worker * threadFloats();
        float* const result = image + (inputPixels_ + 1) * size_;
        for (int64_t plane = first * size_; plane < last * size_; plane += size_) {
            const int64_t count = std::min(size_, planes_ - plane);
            // Whatever lay in the missing channels might be subnormal, and so slow.
            if (count < size_) std::fill(image, result, 0.0f);
            StridedCopy(sizeof(float), {count, inputPixels_}, {inputPixels_, 1}, {1, size_})
                .run(input + plane * inputPixels_, image);
            compute(image, result, worker);
            StridedCopy(sizeof(float), {count, outputPixels_}, {1, size_}, {outputPixels_, 1})
                .run(result, output + plane * outputPixels_);
        }
    };
    pool.parallelFor(engine::ceilDiv(planes_, size_), static_cast<double>(threadFloats()) * kNanosecondsPerFloat,
                     computeGroups);
}

}  // namespace gyre::kernels
