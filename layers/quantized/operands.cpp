#include "layers/quantized/operands.hpp"

#include "core/memory.hpp"

#include <cstring>

namespace gyre::engine {
namespace {

size_t packedBytes(const IntegerLayout& layout) {
    return static_cast<size_t>(
        checkedMultiply(checkedMultiply(layout.packedLength(), layout.matrices), sizeof(int16_t)));
}

void pack(const TensorView& weights, const TensorView& zeroPoints, const IntegerLayout& layout, int16_t* target) {
    constexpr int64_t kWidth = kernels::kIntegerPanelColumns;
    if (weights.total() == 0) return;
    std::memset(target, 0, packedBytes(layout));
    visitType<int8_t, uint8_t>(weights.type, [&]<typename T>(T) {
        for (int64_t matrix = 0; matrix < layout.matrices; ++matrix, target += layout.packedLength()) {
            for (int64_t column = 0; column < layout.columns; ++column) {
                const T* source = weights.as<T>() + matrix * layout.matrixStride + column * layout.columnStride;
                int16_t* pairs = target + 2 * (column / kWidth * kWidth * layout.pairs() + column % kWidth);
                const int32_t zeroPoint = integerAt(zeroPoints, layout.zeroPoints.at(matrix, column));
                int64_t place = 0, runLeft = layout.runLength;
                for (int64_t tap = 0; tap < layout.taps; ++tap) {
                    for (int64_t channel = 0; channel < layout.channels; ++channel) {
                        const int32_t value = source[tap + channel * layout.channelStride] - zeroPoint;
                        pairs[place / 2 * 2 * kWidth + place % 2] = static_cast<int16_t>(value);
                        ++place;
                        if (--runLeft > 0) continue;
                        place += place % 2;
                        runLeft = layout.runLength;
                    }
                }
            }
        }
    });
}

/// FNV-1a, to tell apart the packed forms of a weight that nodes use with different zero points.
int64_t fingerprint(const TensorView& tensor) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t k = 0; k < tensor.byteSize(); ++k) hash = (hash ^ tensor.as<uint8_t>()[k]) * 0x100000001b3;
    return static_cast<int64_t>(hash);
}

}  // namespace

int32_t integerAt(const TensorView& tensor, int64_t index) {
    if (!tensor.present()) return 0;
    return visitType<uint8_t, int8_t, uint16_t, int16_t, int32_t>(
        tensor.type, [&]<typename T>(T) -> int32_t { return tensor.as<T>()[tensor.total() == 1 ? 0 : index]; });
}

float scaleAt(const TensorView& scales, int64_t index) {
    return scales.present() ? scales.as<float>()[scales.total() == 1 ? 0 : index] : 1;
}

void Operand::checkTypes(const Inputs& in) const {
    in.expectType(values, kBytes);
    in.expectType(scale, kFloat32);
    in.expectType(zeroPoint, kBytes);
    in.expectSameType(zeroPoint, values);
}

void Operand::checkPerTensor(const Inputs& in) const {
    checkTypes(in);
    for (const size_t index : {scale, zeroPoint}) {
        if (in.has(index) && in[index].total() != 1) {
            failInput("{} is {}, expected one element", in.name(index), in[index].shape);
        }
    }
}

Quantization Operand::form(const Inputs& in, int64_t index, DataType type) const {
    if (in.has(values)) type = in[values].type;
    if (in.has(zeroPoint)) type = in[zeroPoint].type;
    return {type, scaleAt(in[scale], index), integerAt(in[zeroPoint], index)};
}

std::optional<Quantization> Operand::knownForm(const Inputs& in, DataType type) const {
    if (!in.isKnown(scale) || (in.has(zeroPoint) && !in.isKnown(zeroPoint))) return std::nullopt;
    return Quantization{type, static_cast<float>(in.number(scale)),
                        in.has(zeroPoint) ? static_cast<int32_t>(in.number(zeroPoint)) : 0};
}

struct IntegerWeights::Packed final : PackedWeight {
    size_t byteSize() const override { return bytes; }

    size_t bytes = 0;
    std::shared_ptr<void> memory;
};

bool IntegerWeights::isKnown(const Inputs& in) const {
    return in.isKnown(operand_.values) && (!in.has(operand_.zeroPoint) || in.isKnown(operand_.zeroPoint));
}

void IntegerWeights::plan(const Inputs& in, const IntegerLayout& layout, MemoryShapes& memory) const {
    memory.internals.push_back(isKnown(in) ? 0 : packedBytes(layout));
    memory.access.resize(in.size(), Access::Dense);
    if (isKnown(in)) memory.access[operand_.values] = Access::Packed;
}

void IntegerWeights::prepare(const Inputs& in, const IntegerLayout& layout) {
    layout_ = layout;
    if (!isKnown(in)) return;
    const Tensor zeroPoints = in.has(operand_.zeroPoint) ? in.value(operand_.zeroPoint) : Tensor();
    const TensorView zeros(zeroPoints);
    const WeightFormat format{
        "integer panels",
        {layout.matrices, layout.columns, layout.columnStride, layout.channelStride, layout.runLength,
         layout.zeroPoints.perMatrix, layout.zeroPoints.perItem, fingerprint(zeros)}};
    packed_ = in[operand_.values].weight->packed<Packed>(format, [&](const Tensor& plain) {
        auto packed = std::make_shared<Packed>();
        packed->bytes = packedBytes(layout);
        packed->memory = allocateBytes(packed->bytes);
        pack(TensorView(plain), zeros, layout, static_cast<int16_t*>(packed->memory.get()));
        return packed;
    });
}

const int16_t* IntegerWeights::panels(const Inputs& in, void* scratch) const {
    if (packed_) return static_cast<const int16_t*>(packed_->memory.get());
    pack(in[operand_.values], in[operand_.zeroPoint], layout_, static_cast<int16_t*>(scratch));
    return static_cast<const int16_t*>(scratch);
}

std::vector<int64_t> evenOffsets(const Inputs& in, int64_t count, int64_t step) {
    checkMemory(static_cast<size_t>(count) * sizeof(int64_t), in.settings().memoryLimit);
    std::vector<int64_t> offsets(static_cast<size_t>(count));
    for (int64_t k = 0; k < count; ++k) offsets[k] = k * step;
    return offsets;
}

}  // namespace gyre::engine
