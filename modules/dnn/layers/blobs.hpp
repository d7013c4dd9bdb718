#pragma once

#include <gyre/tensor.hpp>

#include <opencv2/core.hpp>

#include <string_view>
#include <vector>

namespace gyre {

/// A layer's blobs, with the checks that it makes. What doesn't fit is a Model fault that gives the blob's `name`.
class BlobList {
public:
    /// Those that aren't empty must share a floating-point type.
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

/// Remembers blobs, to tell when they have changed.
class BlobSnapshot {
public:
    /// Looking at the elements costs a pass over them.
    enum class Depth { Headers, Elements };

    BlobSnapshot() = default;
    explicit BlobSnapshot(const std::vector<cv::Mat>& blobs);

    bool matches(const std::vector<cv::Mat>& blobs, Depth depth) const;

private:
    /// Holding them keeps their addresses from being used again.
    std::vector<cv::Mat> blobs_;
    std::vector<size_t> checksums_;
};

}  // namespace gyre
