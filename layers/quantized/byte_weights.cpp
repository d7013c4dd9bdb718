#include "layers/quantized/byte_weights.hpp"

#include "core/memory.hpp"
#include "kernels/integer/dot_path.hpp"

namespace gyre::engine {
namespace {

using kernels::ByteMatrix, kernels::BytePanels;
using Layout = ByteWeights::Layout;

size_t packedBytes(const Layout& layout) {
    return static_cast<size_t>(
        checkedMultiply(static_cast<int64_t>(BytePanels::bytesFor(layout.matrix)), layout.count));
}

int64_t offsetOfMatrix(const Layout& layout, int64_t index) {
    return index * layout.matrix.depth() * layout.matrix.columns;
}

ByteMatrix matrixAt(const Layout& layout, int64_t index, const TensorView& weights, const TensorView& zeroPoints) {
    ByteMatrix matrix = layout.matrix;
    matrix.data = weights.as<uint8_t>() + offsetOfMatrix(layout, index);
    matrix.isSigned = weights.type == DataType::Int8;
    if (!zeroPoints.present()) return matrix;
    const ParameterSteps steps = zeroPoints.total() == 1 ? ParameterSteps() : layout.zeroPoints;
    matrix.zeroPoints = zeroPoints.as<uint8_t>() + steps.at(index, 0);
    matrix.zeroPointStep = steps.perItem;
    return matrix;
}

void pack(const Layout& layout, const TensorView& weights, const TensorView& zeroPoints, void* target) {
    const size_t bytes = BytePanels::bytesFor(layout.matrix);
    for (int64_t index = 0; index < layout.count; ++index) {
        BytePanels::pack(matrixAt(layout, index, weights, zeroPoints),
                         static_cast<std::byte*>(target) + static_cast<size_t>(index) * bytes);
    }
}

BytePanels panelsIn(const void* memory, const Layout& layout) {
    return {memory, layout.matrix.quads(), layout.matrix.columns};
}

/// FNV-1a, to tell apart the packed forms of a weight that nodes use with different zero points.
int64_t fingerprint(const TensorView& tensor) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t k = 0; k < tensor.byteSize(); ++k) hash = (hash ^ tensor.as<uint8_t>()[k]) * 0x100000001b3;
    return static_cast<int64_t>(hash);
}

}  // namespace

struct ByteWeights::Packed final : PackedWeight {
    size_t byteSize() const override { return packedBytes(layout); }
    bool canUnpack() const override { return true; }

    void unpack(Tensor& plain) const override {
        const TensorView weights(plain);
        for (int64_t index = 0; index < layout.count; ++index) {
            const BytePanels panels = panelsIn(memory.get(), layout).advanced(index);
            panels.unpack(matrixAt(layout, index, weights, TensorView(zeroPoints)),
                          weights.as<uint8_t>() + offsetOfMatrix(layout, index));
        }
    }

    Layout layout;
    Tensor zeroPoints;
    std::shared_ptr<void> memory;
};

bool ByteWeights::isKnown(const Inputs& in) const {
    return in.isKnown(operand_.values) && (!in.has(operand_.zeroPoint) || in.isKnown(operand_.zeroPoint));
}

void ByteWeights::plan(const Inputs& in, const Layout& layout, MemoryShapes& memory) const {
    memory.internals.push_back(isKnown(in) ? 0 : packedBytes(layout));
    memory.access.resize(in.size(), Access::Dense);
    if (isKnown(in)) memory.access[operand_.values] = Access::Packed;
}

void ByteWeights::prepare(const Inputs& in, const Layout& layout) {
    layout_ = layout;
    if (!isKnown(in)) return;
    const Tensor zeroPoints = in.has(operand_.zeroPoint) ? in.value(operand_.zeroPoint) : Tensor();
    const TensorView zeros(zeroPoints);
    const ByteMatrix& matrix = layout.matrix;
    const WeightFormat format{"byte panels",
                              {layout.count, matrix.columnStride, matrix.channelStride, matrix.taps, matrix.runLength,
                               layout.zeroPoints.perMatrix, layout.zeroPoints.perItem, fingerprint(zeros)}};
    packed_ = in[operand_.values].weight->packed<Packed>(format, [&](const Tensor& plain) {
        auto packed = std::make_shared<Packed>();
        packed->layout = layout;
        packed->zeroPoints = zeroPoints;
        packed->memory = allocateBytes(packedBytes(layout));
        pack(layout, TensorView(plain), zeros, packed->memory.get());
        return packed;
    });
}

BytePanels ByteWeights::panels(const Inputs& in, void* scratch) const {
    if (packed_) return panelsIn(packed_->memory.get(), layout_);
    pack(layout_, in[operand_.values], in[operand_.zeroPoint], scratch);
    return panelsIn(scratch, layout_);
}

std::string ByteWeights::kernelName() const {
    const bool isNarrow = packed_ && panelsIn(packed_->memory.get(), layout_).isNarrow();
    return fmt::format("int8 {}", nameOf(kernels::chooseDotPath(isNarrow)));
}

}  // namespace gyre::engine
