#pragma once

#include "core/weight.hpp"
#include "kernels/strips/gemm.hpp"

#include <memory>

namespace gyre::engine {

/// A float32 weight, rounded to float16 or to 8 bits, as the right-hand side of products.
class RoundedMatrix final : public PackedWeight {
public:
    /// `layout`, which has no data, covers the weight's dense elements. Null if rounding would spoil the values.
    static std::shared_ptr<const RoundedMatrix> of(const Weight& weight, const kernels::Matrix<float>& layout,
                                                   kernels::Storage storage);

    RoundedMatrix(const Tensor& plain, const kernels::Matrix<float>& layout, kernels::Storage storage);

    const kernels::NarrowMatrix& matrix() const { return matrix_; }
    size_t byteSize() const override { return bytes_; }

private:
    size_t bytes_ = 0;
    std::shared_ptr<void> memory_;
    kernels::NarrowMatrix matrix_;
};

}  // namespace gyre::engine
