#include "layers/linear/rounded_matrix.hpp"

#include "core/memory.hpp"
#include "kernels/strips/digits.hpp"
#include "kernels/strips/packing.hpp"

namespace gyre::engine {

using kernels::kStripColumns;
using kernels::Matrix;
using kernels::Storage;

std::shared_ptr<const RoundedMatrix> RoundedMatrix::of(const Weight& weight, const Matrix<float>& layout,
                                                       Storage storage) {
    const WeightFormat format{
        "rounded strips",
        {layout.rows, layout.columns, layout.rowStride, layout.columnStride, static_cast<int64_t>(storage)}};
    const auto rounded = weight.packed<RoundedMatrix>(
        format, [&](const Tensor& plain) { return std::make_shared<RoundedMatrix>(plain, layout, storage); });
    return rounded->memory_ ? rounded : nullptr;
}

RoundedMatrix::RoundedMatrix(const Tensor& plain, const Matrix<float>& layout, Storage storage) {
    if (!kernels::canRound({plain.data<float>(), static_cast<size_t>(plain.total())}, storage)) return;
    const int64_t strips = kernels::stripsOf(layout.columns);
    const int64_t stride = kernels::stripStride(storage, layout.rows);
    const int64_t scaleCount = kernels::isInteger(storage) ? kStripColumns : 0;
    bytes_ = static_cast<size_t>(strips * (stride + scaleCount * int64_t{sizeof(float)}));
    memory_ = allocateBytes(bytes_);
    auto* const data = static_cast<std::byte*>(memory_.get());
    auto* const scales = reinterpret_cast<float*>(data + strips * stride);
    for (int64_t strip = 0; strip < strips; ++strip) {
        Matrix<float> own = layout;
        own.data = plain.data<float>() + strip * kStripColumns * layout.columnStride;
        own.columns = std::min(kStripColumns, layout.columns - strip * kStripColumns);
        kernels::packStrip(own, storage, data + strip * stride, scales + strip * scaleCount);
    }
    matrix_ = {kernels::describeStrips(storage, layout.rows, data, scales), layout.columns, kernels::kUnrangedBits};
}

}  // namespace gyre::engine
