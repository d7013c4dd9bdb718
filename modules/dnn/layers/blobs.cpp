#include "dnn/layers/blobs.hpp"

#include <gyre/tensor_io.hpp>

#include "core/types.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace gyre {

using engine::failModel;

namespace {

/// One step is a bijection of both arguments, so a change to a single word always changes the checksum.
uint64_t mix(uint64_t sum, uint64_t word) {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    constexpr int kRotation = 29;
    return std::rotl((sum ^ word) * kGoldenRatio, kRotation);
}

/// A held blob is read before every forward. Independent sums hide the latency of the multiplication, which makes this
/// about as fast as the memory.
uint64_t addToChecksum(uint64_t sum, const uchar* bytes, size_t count) {
    constexpr size_t kLanes = 8;
    constexpr size_t kWord = sizeof(uint64_t);
    const auto wordAt = [&](size_t offset, size_t size) {
        uint64_t word = 0;
        std::memcpy(&word, bytes + offset, size);
        return word;
    };
    std::array<uint64_t, kLanes> lanes{};
    size_t offset = 0;
    for (; offset + kLanes * kWord <= count; offset += kLanes * kWord) {
#pragma GCC unroll 8
        for (size_t lane = 0; lane < kLanes; ++lane)
            lanes[lane] = mix(lanes[lane], wordAt(offset + lane * kWord, kWord));
    }
    for (const uint64_t lane : lanes) sum = mix(sum, lane);
    for (; offset < count; offset += kWord) sum = mix(sum, wordAt(offset, std::min(kWord, count - offset)));
    return sum;
}

uint64_t checksum(const cv::Mat& blob) {
    if (blob.empty()) return 0;
    if (blob.isContinuous()) return addToChecksum(0, blob.data, blob.total() * blob.elemSize());
    const cv::Mat* arrays[] = {&blob, nullptr};
    uchar* run = nullptr;
    cv::NAryMatIterator runs(arrays, &run);
    uint64_t sum = 0;
    for (size_t k = 0; k < runs.nplanes; ++k, ++runs) sum = addToChecksum(sum, run, runs.size * blob.elemSize());
    return sum;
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

BlobSnapshot::BlobSnapshot(const std::vector<cv::Mat>& blobs) {
    std::vector<Blob> all;
    all.reserve(blobs.size());
    for (const cv::Mat& blob : blobs) all.push_back({blob, checksum(blob)});
    blobs_ = std::make_shared<const std::vector<Blob>>(std::move(all));
}

bool BlobSnapshot::matches(const std::vector<cv::Mat>& blobs, Depth depth) const {
    return std::ranges::equal(blobs, remembered(), [&](const cv::Mat& now, const Blob& before) {
        if (now.data != before.mat.data || now.flags != before.mat.flags || now.size != before.mat.size) return false;
        return depth == Depth::Headers || checksum(now) == before.checksum;
    });
}

bool BlobSnapshot::areBlobsHeld() const {
    return std::ranges::any_of(remembered(), [&](const Blob& blob) {
        if (blob.mat.empty()) return false;
        cv::UMatData* const memory = blob.mat.u;
        if (memory == nullptr || (memory->flags & cv::UMatData::USER_ALLOCATED) != 0) return true;
        // Several blobs may lie in one allocation. Each has a reference in the layer, and one here.
        const auto sharers = std::ranges::count(remembered(), memory, [](const Blob& other) { return other.mat.u; });
        return CV_XADD(&memory->refcount, 0) > 2 * sharers;
    });
}

cv::Mat copyToBlob(const Tensor& weight) { return weight.empty() ? toMat(weight) : toMat(weight).clone(); }

}  // namespace gyre
