#pragma once

#include "core/tensor_view.hpp"
#include "core/weight.hpp"
#include "kernels/gemm.hpp"

#include <memory>

namespace gyre::engine {

/// Where the float32 matrices [depth, columns] of a batch lie in a tensor, in elements.
struct MatrixLayout {
    /// The floats that one matrix takes when packed, and the bytes that all do.
    int64_t packedFloats() const;
    size_t packedBytes() const;

    /// Packs them all into `target`, and returns the first. The others follow packedFloats() apart.
    kernels::Panels pack(const float* source, float* target, ThreadPool& pool) const;

    int64_t depth = 0;
    int64_t depthStride = 0;
    int64_t columns = 0;
    int64_t columnStride = 1;
    int64_t count = 1;
    int64_t matrixStride = 0;
    /// A matrix may be several such blocks of `columns`, side by side.
    int64_t blocks = 1;
    int64_t blockStride = 0;
    /// Whether to pack them as Panels::narrowLayoutFor says.
    bool isNarrow = false;
};

/// A weight's matrices as the right-hand side of products.
class PackedMatrices final : public PackedWeight {
public:
    /// Packs them on first use. `layout` refers to the weight's dense elements, and covers each once.
    static std::shared_ptr<const PackedMatrices> of(const Weight& weight, const MatrixLayout& layout);

    PackedMatrices(const Tensor& plain, const MatrixLayout& layout);

    kernels::Panels operator[](int64_t index) const;

    size_t byteSize() const override { return layout_.packedBytes(); }
    bool canUnpack() const override { return true; }
    void unpack(Tensor& plain) const override;

private:
    MatrixLayout layout_;
    int64_t packedFloats_;
    std::shared_ptr<void> memory_;
    kernels::Panels first_;
};

}  // namespace gyre::engine
