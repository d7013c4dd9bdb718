#include "dnn/layers/blobs.hpp"

#include <gyre/tensor_io.hpp>

#include "core/types.hpp"

namespace gyre {

using engine::failModel;

namespace {

size_t checksum(const cv::Mat& blob) {
    const Tensor dense = toTensor(blob);
    return std::hash<std::string_view>()({static_cast<const char*>(dense.data()), dense.byteSize()});
}

}  // namespace

BlobList::BlobList(const std::vector<cv::Mat>& blobs, size_t least, size_t most, std::string_view names) {
    if (blobs.size() < least || blobs.size() > most) failModel("it has {} blobs, expected {}", blobs.size(), names);
    for (const cv::Mat& blob : blobs) tensors_.push_back(toTensor(blob));
    for (size_t k = 0; k < tensors_.size(); ++k) {
        if (!has(k)) continue;
        if (!engine::contains(engine::kFloats, tensors_[k].type())) {
            failModel("blob {} is {}, expected a floating-point type", k, toString(tensors_[k]));
        }
        if (has(0) && tensors_[k].type() != tensors_[0].type()) {
            failModel("blob {} is {}, but blob 0 is {}: they must share a type", k, toString(tensors_[k]),
                      toString(tensors_[0]));
        }
    }
}

const Tensor& BlobList::get(size_t index, std::string_view name) const {
    if (!has(index)) failModel("{} (blob {}) is missing or empty", name, index);
    return tensors_[index];
}

const Tensor& BlobList::matrix(size_t index, std::string_view name, int64_t rows, int64_t columns,
                               std::string_view meaning) const {
    const Shape& shape = get(index, name).shape();
    if (shape.size() != 2) failModel("{} is {}, expected {}", name, shape, meaning);
    const Shape expected{rows < 0 ? shape[0] : rows, columns < 0 ? shape[1] : columns};
    if (shape != expected) failModel("{} is {}, expected {} = {}", name, shape, meaning, expected);
    return tensors_[index];
}

Tensor BlobList::values(size_t index, std::string_view name, int64_t count, std::string_view meaning) const {
    const Tensor& tensor = get(index, name);
    if (tensor.total() != count) failModel("{} is {}, expected {} = {} values", name, tensor.shape(), meaning, count);
    return tensor.reshaped({count});
}

Tensor BlobList::state(size_t index, std::string_view name, int64_t directions, int64_t hidden) const {
    if (!has(index)) return {};
    const Shape& shape = tensors_[index].shape();
    if (shape.empty() || shape[shape.size() - 1] != hidden || shape.total() % (directions * hidden) != 0) {
        failModel("{} is {}, expected [directions * batch, hidden] = [{} * batch, {}]", name, shape, directions,
                  hidden);
    }
    return tensors_[index].reshaped({directions, shape.total() / (directions * hidden), hidden});
}

BlobSnapshot::BlobSnapshot(const std::vector<cv::Mat>& blobs) : blobs_(blobs) {
    for (const cv::Mat& blob : blobs) checksums_.push_back(checksum(blob));
}

bool BlobSnapshot::matches(const std::vector<cv::Mat>& blobs, Depth depth) const {
    if (blobs.size() != blobs_.size()) return false;
    for (size_t k = 0; k < blobs.size(); ++k) {
        const cv::Mat& now = blobs[k];
        const cv::Mat& before = blobs_[k];
        if (now.data != before.data || now.flags != before.flags || now.size != before.size) return false;
        if (depth == Depth::Elements && checksum(now) != checksums_[k]) return false;
    }
    return true;
}

}  // namespace gyre
