#pragma once

#include <gyre/tensor.hpp>

#include <opencv2/core.hpp>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace gyre {

/// A layer's blobs, with checks of their shapes. A blob that doesn't fit is a Model fault that gives the blob's `name`.
class BlobList {
public:
    /// The blobs that aren't empty must share a floating-point type.
    BlobList(const std::vector<cv::Mat>& blobs, size_t least, size_t most, std::string_view names);

    bool has(size_t index) const { return index < tensors_.size() && !tensors_[index].empty(); }
    const Tensor& get(size_t index, std::string_view name) const;

    /// A size of -1 is free. `meaning` is like "[4 * hidden, input]".
    const Tensor& matrix(size_t index, std::string_view name, int64_t rows, int64_t columns,
                         std::string_view meaning) const;
    /// `count` values of any shape, as a vector.
    Tensor values(size_t index, std::string_view name, int64_t count, std::string_view meaning) const;
    /// [directions * samples, hidden] as [directions, samples, hidden], or a default Tensor if there is none.
    Tensor state(size_t index, std::string_view name, int64_t directions, int64_t hidden) const;

private:
    std::vector<Tensor> tensors_;
};

/// Remembers a layer's blobs, to tell when they have changed. It is immutable, and cheap to copy.
class BlobSnapshot {
public:
    /// Headers tell whether a blob was replaced. Elements also tell whether it was written to, and cost a pass over it.
    enum class Depth { Headers, Elements };

    BlobSnapshot() = default;
    explicit BlobSnapshot(const std::vector<cv::Mat>& blobs);

    bool matches(const std::vector<cv::Mat>& blobs, Depth depth) const;
    /// Whether anything can reach the blobs' elements besides the layer and this snapshot. Memory that OpenCV didn't
    /// allocate has no count of references, so it always counts as held.
    bool areBlobsHeld() const;

private:
    struct Blob {
        /// Holding it keeps its address from being used again.
        cv::Mat mat;
        uint64_t checksum;
    };

    std::span<const Blob> remembered() const { return blobs_ ? std::span(*blobs_) : std::span<const Blob>(); }

    /// Copies of the snapshot share these, so that together they hold one reference to each blob.
    std::shared_ptr<const std::vector<Blob>> blobs_;
};

/// A copy of a weight, in memory whose references OpenCV counts.
cv::Mat copyToBlob(const Tensor& weight);

}  // namespace gyre
