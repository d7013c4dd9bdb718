#include "layers/quantized/operands.hpp"

namespace gyre::engine {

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

}  // namespace gyre::engine
