#include "layers/common/packed_matrices.hpp"

#include "core/memory.hpp"
#include "kernels/simd.hpp"

namespace gyre::engine {
namespace {

using kernels::Panels;

Panels panelsOf(const MatrixLayout& layout) {
    return (layout.isNarrow ? Panels::narrowLayoutFor : Panels::layoutFor)(layout.depth,
                                                                           layout.columns * layout.blocks);
}

}  // namespace

int64_t MatrixLayout::packedFloats() const { return panelsOf(*this).size(); }

size_t MatrixLayout::packedBytes() const {
    return static_cast<size_t>(checkedMultiply(checkedMultiply(packedFloats(), count), sizeof(float)));
}

Panels MatrixLayout::pack(const float* source, float* target, ThreadPool& pool) const {
    Panels panels = panelsOf(*this);
    for (int64_t index = 0; index < count && panels.size() > 0; ++index) {
        kernels::Matrix<float> block{source + index * matrixStride, depth, columns, depthStride, columnStride};
        float* const packed = target + index * panels.size();
        if (blocks == 1) {
            kernels::packPanels(block, panels, packed, pool);
            continue;
        }
        for (int64_t position = 0; position < blocks; ++position) {
            block.data = source + index * matrixStride + position * blockStride;
            kernels::packColumns(block, panels, position * columns, packed);
        }
    }
    panels.data = target;
    return panels;
}

std::shared_ptr<const PackedMatrices> PackedMatrices::of(const Weight& weight, const MatrixLayout& layout) {
    // The layout covers the weight, so the count follows from the rest.
    const WeightFormat format{
        .name = layout.isNarrow ? "narrow panels" : "panels",
        .parameters = {kernels::vectorLanes(), layout.depth, layout.depthStride, layout.columns, layout.columnStride,
                       layout.matrixStride, layout.blocks, layout.blockStride}};
    return weight.packed<PackedMatrices>(
        format, [&](const Tensor& plain) { return std::make_shared<PackedMatrices>(plain, layout); });
}

PackedMatrices::PackedMatrices(const Tensor& plain, const MatrixLayout& layout)
    : layout_(layout),
      packedFloats_(layout.packedFloats()),
      memory_(allocateBytes(layout.packedBytes())),
      first_(layout.pack(plain.data<float>(), static_cast<float*>(memory_.get()), ThreadPool::serial())) {}

Panels PackedMatrices::operator[](int64_t index) const {
    Panels panels = first_;
    panels.data += index * packedFloats_;
    return panels;
}

void PackedMatrices::unpack(Tensor& plain) const {
    const kernels::Matrix<float> block{nullptr, layout_.depth, layout_.columns, layout_.depthStride,
                                       layout_.columnStride};
    for (int64_t index = 0; index < layout_.count; ++index) {
        for (int64_t position = 0; position < layout_.blocks; ++position) {
            float* const target = plain.data<float>() + index * layout_.matrixStride + position * layout_.blockStride;
            kernels::unpackColumns((*this)[index], position * layout_.columns, block, target);
        }
    }
}

}  // namespace gyre::engine
