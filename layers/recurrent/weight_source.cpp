#include "layers/recurrent/weight_source.hpp"

#include "core/memory.hpp"

namespace gyre::engine {
namespace {

namespace recurrent = kernels::recurrent;
using kernels::Storage;
using recurrent::ByteGates;
using recurrent::GateLayout;
using recurrent::PackedGates;

bool holdsIntegers(const RecurrentWeight& weight) { return weight.scales != RecurrentPositions::kNone; }

bool isConstant(const RecurrentWeight& weight, const Inputs& in) {
    return in.isKnown(weight.input) &&
           (!holdsIntegers(weight) || (in.isKnown(weight.scales) && in.isKnown(weight.scales + 1)));
}

size_t scalingBytes(const GateLayout& layout) {
    return static_cast<size_t>(ByteGates::scalingFloats(layout)) * sizeof(float);
}

WeightFormat formatOf(std::string_view name, const GateLayout& layout, Storage storage) {
    int64_t choices = 0;
    for (const int64_t choice :
         {layout.directions, layout.gates, int64_t{layout.lastGateIsLate}, static_cast<int64_t>(storage)}) {
        choices = choices * 8 + choice;
    }
    for (const int8_t position : layout.order) choices = choices * 8 + position;
    return {name,
            {layout.units, layout.depth, layout.first, layout.directionStride, layout.gateStride, layout.unitStride,
             layout.depthStride, choices}};
}

/// `wanted`, unless rounding would spoil the values.
Storage allowedStorage(const Tensor& plain, Storage wanted) {
    const Storage exact = kernels::exactStorage(plain.type());
    if (wanted == exact) return exact;
    return kernels::canRound({plain.data<float>(), static_cast<size_t>(plain.total())}, wanted) ? wanted : exact;
}

class PackedFloatGates final : public PackedWeight {
public:
    PackedFloatGates(const Tensor& plain, const GateLayout& layout, Storage wanted)
        : layout_(layout),
          storage_(allowedStorage(plain, wanted)),
          isWhole_(storage_ == kernels::exactStorage(plain.type()) && layout.total() == plain.total()),
          memory_(allocateBytes(recurrent::packedBytes(layout, storage_))),
          gates_(recurrent::packGates(layout, plain.data(), storage_, memory_.get())) {}

    const PackedGates& gates() const { return gates_; }

    size_t byteSize() const override { return recurrent::packedBytes(layout_, storage_); }
    bool canUnpack() const override { return isWhole_; }
    void unpack(Tensor& plain) const override {
        recurrent::unpackGates(layout_, memory_.get(), storage_, plain.data());
    }

private:
    GateLayout layout_;
    Storage storage_;
    bool isWhole_;
    std::shared_ptr<void> memory_;
    PackedGates gates_;
};

class PackedByteGates final : public PackedWeight {
public:
    PackedByteGates(const Tensor& plain, const GateLayout& layout)
        : bytes_(recurrent::packedBytes(layout, Storage::UInt8)),
          memory_(allocateBytes(bytes_)),
          gates_(layout, plain.data(), plain.type(), memory_.get()) {}

    const ByteGates& gates() const { return gates_; }

    size_t byteSize() const override { return bytes_; }
    bool canUnpack() const override { return true; }
    void unpack(Tensor& plain) const override { gates_.unpack(plain.data()); }

private:
    size_t bytes_;
    std::shared_ptr<void> memory_;
    ByteGates gates_;
};

PackedGates scaled(const ByteGates& gates, const TensorView& scales, const TensorView& zeroPoints, void* target) {
    return gates.scaled({scales.data, scales.rank() == 2}, {zeroPoints.data, zeroPoints.rank() == 2},
                        static_cast<float*>(target));
}

}  // namespace

Storage storageOf(const RecurrentWeight& weight, DataType type, const Settings& settings) {
    if (holdsIntegers(weight)) return Storage::UInt8;
    if (type == DataType::Float64) return Storage::Float64;
    const GateLayout& layout = weight.layout;
    return kernels::narrowStorage(settings.weightPrecision, layout.depth, layout.gates * layout.units);
}

void WeightSource::plan(const RecurrentWeight& weight, const Inputs& in, MemoryShapes& shapes) {
    const bool isKnown = in.isKnown(weight.input);
    if (isKnown) shapes.access[weight.input] = Access::Packed;
    const Storage storage = holdsIntegers(weight) ? Storage::UInt8 : kernels::exactStorage(in[weight.input].type);
    const size_t scaling = holdsIntegers(weight) && !isConstant(weight, in) ? scalingBytes(weight.layout) : 0;
    shapes.internals.push_back(scaling + (isKnown ? 0 : recurrent::packedBytes(weight.layout, storage)));
}

WeightSource::WeightSource(const RecurrentWeight& weight, const Inputs& in)
    : weight_(weight), changes_(!isConstant(weight, in)) {
    if (!in.isKnown(weight.input)) return;
    const Weight& source = *in[weight.input].weight;
    const GateLayout& layout = weight.layout;
    const Storage storage = storageOf(weight, source.type(), in.settings());
    if (!holdsIntegers(weight)) {
        const auto packed = source.packed<PackedFloatGates>(
            formatOf("recurrent strips", layout, storage),
            [&](const Tensor& plain) { return std::make_shared<PackedFloatGates>(plain, layout, storage); });
        constant_ = packed->gates();
        form_ = packed;
        return;
    }
    const auto packed = source.packed<PackedByteGates>(
        formatOf("recurrent bytes", layout, storage),
        [&](const Tensor& plain) { return std::make_shared<PackedByteGates>(plain, layout); });
    form_ = packed;
    if (changes_) return;
    scaling_ = allocateBytes(scalingBytes(layout));
    constant_ = scaled(packed->gates(), TensorView(in.value(weight.scales)), TensorView(in.value(weight.scales + 1)),
                       scaling_.get());
}

PackedGates WeightSource::fetch(const Inputs& in, void* scratch) const {
    const TensorView& values = in[weight_.input];
    const GateLayout& layout = weight_.layout;
    if (!holdsIntegers(weight_)) {
        return recurrent::packGates(layout, values.data, kernels::exactStorage(values.type), scratch);
    }
    const ByteGates gates =
        form_ ? static_cast<const PackedByteGates&>(*form_).gates()
              : ByteGates(layout, values.data, values.type, static_cast<std::byte*>(scratch) + scalingBytes(layout));
    return scaled(gates, in[weight_.scales], in[weight_.scales + 1], scratch);
}

}  // namespace gyre::engine
