// For a run of output pixels, with their windows copied out as the rows of `patches`:
//     dW += patches' @ dY        dPatches = dY @ W'
// and dPatches is added back to where the windows came from. A run is short enough to stay in the second cache.

#include "kernels/gradient/convolution.hpp"

#include "core/types.hpp"
#include "kernels/copy.hpp"
#include "kernels/gradient/matrices.hpp"

#include <array>

namespace gyre::kernels::gradient {
namespace {

/// The patches take at most half of a small second cache, and the fewest rows still fill the product's tiles.
constexpr int64_t kPatchElements = 64 * 1024;
constexpr int64_t kFewestRows = 48;
constexpr int64_t kMostRows = 384;
/// Each part of the batch sums its own dW, so more parts cost memory.
constexpr int kMostParts = 16;
constexpr int64_t kPadding = -1;

template <typename T>
class Backward {
public:
    Backward(const ConvolutionShape& shape, int threads, Scratch& scratch)
        : shape_(shape),
          taps_(shape.taps()),
          depth_(shape.depth()),
          runRows_(std::clamp(kPatchElements / std::max<int64_t>(depth_, 1) / kFewestRows * kFewestRows, kFewestRows,
                              kMostRows)),
          partCount_(shape.batch >= threads ? std::min(threads, kMostParts) : 1),
          weights_(scratch.block<T>(depth_, shape.groupFilters())),
          byWeights_(scratch, shape.groupFilters(), depth_) {
        for (int k = 0; k < partCount_; ++k) {
            parts_[k] = {scratch.take<int64_t>(engine::checkedMultiply(runRows_, taps_)),
                         scratch.block<T>(runRows_, depth_), scratch.block<T>(depth_ + 1, shape.groupFilters()),
                         Factor<T>(scratch, runRows_, shape.groupFilters())};
        }
    }

    void run(const ConvolutionGradients& in, engine::ThreadPool& pool) {
        in_ = &in;
        if (in.dX != nullptr) {
            std::fill_n(static_cast<T*>(in.dX), shape_.batch * shape_.inputPixels() * shape_.channels, T{0});
        }
        if (shape_.filters == 0 || (depth_ == 0 && in.dB == nullptr)) return;
        for (group_ = 0; group_ < shape_.groups; ++group_) runGroup(pool);
    }

private:
    struct Part {
        /// For each row and tap, its pixel in the image, or kPadding.
        int64_t* pixels = nullptr;
        Block<T> patches;
        /// dW, and in one more row dB.
        Block<T> sums;
        Factor<T> byGradient;
    };

    T* dY() const { return static_cast<T*>(const_cast<void*>(in_->dY)); }

    void runGroup(engine::ThreadPool& pool) {
        const int64_t firstWeight = group_ * shape_.groupFilters() * in_->weightStrides[0];
        if (in_->dX != nullptr && depth_ > 0) {
            weightCopy(false).run(static_cast<const T*>(in_->w) + firstWeight, weights_.data, pool);
            byWeights_.set(weights_.matrix().transposed(), pool);
        }
        const auto runPart = [&](int64_t index, engine::ThreadPool& inner) {
            parts_[index].sums.clear();
            const IndexRange images = IndexRange{0, shape_.batch}.part(index, partCount_);
            for (int64_t image = images.first; image < images.last; ++image) runImage(parts_[index], image, inner);
        };
        if (partCount_ == 1) {
            runPart(0, pool);
        } else {
            pool.run(partCount_, [&](int64_t index, int) { runPart(index, engine::ThreadPool::serial()); });
        }
        const Block<T>& sums = parts_[0].sums;
        for (int k = 1; k < partCount_; ++k) {
            for (int64_t row = 0; row < sums.rows; ++row) addRows(parts_[k].sums.rowsFrom(row, 1), sums[row]);
        }
        if (in_->dW != nullptr) weightCopy(true).run(sums.data, static_cast<T*>(in_->dW) + firstWeight, pool);
        if (in_->dB != nullptr)
            std::copy_n(sums[depth_], sums.columns, static_cast<T*>(in_->dB) + group_ * sums.columns);
    }

    /// Between one group of the model's weights and a matrix [taps * channels, filters].
    StridedCopy weightCopy(bool outwards) const {
        Shape sizes{shape_.groupFilters(), shape_.groupChannels()};
        for (const WindowAxis& axis : shape_.axes) sizes.push_back(axis.kernel);
        engine::Strides ours = engine::channelsLastStrides(sizes);
        for (int64_t& stride : ours) stride *= weights_.stride;
        ours[0] = 1;
        return {sizeof(T), sizes, outwards ? ours : in_->weightStrides, outwards ? in_->weightStrides : ours};
    }

    void runImage(Part& part, int64_t image, engine::ThreadPool& pool) const {
        const int64_t outputPixels = shape_.outputPixels();
        const int64_t channels = shape_.groupChannels();
        const int64_t start = image * shape_.inputPixels() * shape_.channels + group_ * channels;
        for (int64_t first = 0; first < outputPixels; first += runRows_) {
            const int64_t rows = std::min(runRows_, outputPixels - first);
            const int64_t filters = shape_.groupFilters();
            T* const firstOfDy = dY() + (image * outputPixels + first) * shape_.filters + group_ * filters;
            const Block<T> gradient{firstOfDy, rows, filters, shape_.filters};
            if (in_->dB != nullptr) addRows(gradient, part.sums[depth_]);
            if (depth_ == 0) continue;
            for (int64_t row = 0; row < rows; ++row) findPixels(first + row, part.pixels + row * taps_);
            const Block<T> patches = part.patches.rowsFrom(0, rows);
            const auto forEachTap = [&](const auto& visit) {
                const int64_t* pixel = part.pixels;
                for (int64_t row = 0; row < rows; ++row) {
                    for (int64_t tap = 0; tap < taps_; ++tap) visit(patches[row] + tap * channels, *pixel++);
                }
            };
            if (in_->dW != nullptr) {
                forEachTap([&](T* patch, int64_t pixel) {
                    if (pixel == kPadding) return void(std::fill_n(patch, channels, T{0}));
                    std::copy_n(static_cast<const T*>(in_->x) + start + pixel * shape_.channels, channels, patch);
                });
                part.byGradient.set(gradient.matrix(), pool);
                part.byGradient.accumulate(patches.matrix().transposed(), part.sums, pool);
            }
            if (in_->dX == nullptr) continue;
            byWeights_.multiply(gradient.matrix(), patches, pool);
            forEachTap([&](T* patch, int64_t pixel) {
                if (pixel == kPadding) return;
                addRows(Block<T>{patch, 1, channels}, static_cast<T*>(in_->dX) + start + pixel * shape_.channels);
            });
        }
    }

    /// Builds the list from the innermost axis outwards: each axis repeats the list so far once for each of its taps.
    void findPixels(int64_t outputPixel, int64_t* pixels) const {
        pixels[0] = 0;
        int64_t count = 1;
        int64_t pixelStride = 1;
        for (auto axis = shape_.axes.rbegin(); axis != shape_.axes.rend(); ++axis) {
            const int64_t start = axis->start(outputPixel % axis->output);
            for (int64_t tap = axis->kernel; tap-- > 0;) {
                const int64_t position = start + tap * axis->dilation;
                const bool isInside = position >= 0 && position < axis->input;
                for (int64_t k = 0; k < count; ++k) {
                    pixels[tap * count + k] =
                        isInside && pixels[k] != kPadding ? pixels[k] + position * pixelStride : kPadding;
                }
            }
            outputPixel /= axis->output;
            count *= axis->kernel;
            pixelStride *= axis->input;
        }
    }

    const ConvolutionShape& shape_;
    int64_t taps_;
    int64_t depth_;
    int64_t runRows_;
    int partCount_;
    Block<T> weights_;
    Factor<T> byWeights_;
    std::array<Part, kMostParts> parts_;
    int64_t group_ = 0;
    const ConvolutionGradients* in_ = nullptr;
};

}  // namespace

size_t convolutionScratchBytes(const ConvolutionShape& shape, DataType type, int threads) {
    Scratch scratch;
    engine::visitFloat(type, [&]<typename T>(T) { const Backward<T> measured(shape, threads, scratch); });
    return scratch.bytes();
}

void convolutionBackward(const ConvolutionShape& shape, DataType type, const ConvolutionGradients& operands,
                         void* buffer, engine::ThreadPool& pool) {
    Scratch scratch(buffer);
    engine::visitFloat(type, [&]<typename T>(T) { Backward<T>(shape, pool.threads(), scratch).run(operands, pool); });
}

}  // namespace gyre::kernels::gradient
