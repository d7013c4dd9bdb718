#include "layers/recurrent/recurrent_layer.hpp"

#include "core/memory.hpp"
#include "core/subnormals.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

namespace recurrent = kernels::recurrent;
using recurrent::GateLayout;
using recurrent::PackedGates;
using recurrent::Weights;

constexpr size_t kNone = RecurrentPositions::kNone;

constexpr std::pair<RecurrentWeight RecurrentGeometry::*, PackedGates Weights::*> kWeights[] = {
    {&RecurrentGeometry::input, &Weights::input},         {&RecurrentGeometry::recurrent, &Weights::recurrent},
    {&RecurrentGeometry::inputBias, &Weights::inputBias}, {&RecurrentGeometry::recurrentBias, &Weights::recurrentBias},
    {&RecurrentGeometry::peepholes, &Weights::peepholes},
};

bool fitsFloat16(const Tensor& weight) {
    constexpr float kLargest = 65504;
    const float* values = weight.data<float>();
    return std::none_of(values, values + weight.total(), [](float value) { return std::abs(value) > kLargest; });
}

class PackedRecurrentWeight final : public PackedWeight {
public:
    PackedRecurrentWeight(const Tensor& plain, const GateLayout& layout, bool prefersHalf)
        : layout_(layout),
          stored_(prefersHalf && fitsFloat16(plain) ? DataType::Float16 : plain.type()),
          isWhole_(stored_ == plain.type() && layout.total() == plain.total()),
          memory_(allocateBytes(recurrent::packedBytes(layout, stored_))),
          gates_(recurrent::packGates(layout, plain.data(), stored_, memory_.get())) {}

    static std::shared_ptr<const PackedRecurrentWeight> of(const Weight& weight, const GateLayout& layout,
                                                           bool prefersHalf) {
        int64_t choices = 0;
        for (const int64_t choice :
             {layout.directions, layout.gates, int64_t{layout.lastGateIsLate}, int64_t{prefersHalf}}) {
            choices = choices * 8 + choice;
        }
        for (const int8_t position : layout.order) choices = choices * 8 + position;
        const WeightFormat format{"recurrent strips",
                                  {layout.units, layout.depth, layout.first, layout.directionStride, layout.gateStride,
                                   layout.unitStride, layout.depthStride, choices}};
        return weight.packed<PackedRecurrentWeight>(format, [&](const Tensor& plain) {
            return std::make_shared<PackedRecurrentWeight>(plain, layout, prefersHalf);
        });
    }

    const PackedGates& gates() const { return gates_; }

    size_t byteSize() const override { return recurrent::packedBytes(layout_, stored_); }
    bool canUnpack() const override { return isWhole_; }
    void unpack(Tensor& plain) const override { recurrent::unpackGates(layout_, memory_.get(), stored_, plain.data()); }

private:
    GateLayout layout_;
    DataType stored_;
    bool isWhole_;
    std::shared_ptr<void> memory_;
    PackedGates gates_;
};

recurrent::Schedule scheduleFor(const recurrent::Problem& problem, const Settings& settings) {
    return recurrent::chooseSchedule(problem, settings.threads, settings.weightPrecision == WeightPrecision::Float16);
}

}  // namespace

RecurrentLayer::RecurrentLayer(NodeReader& node, CellKind kind, Convention convention)
    : options_(readRecurrentOptions(node, kind, convention)), at_(positionsOf(options_)) {}

MemoryShapes RecurrentLayer::getMemoryShapes(const Inputs& in) const {
    const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
    const recurrent::Problem& problem = geometry.problem;
    MemoryShapes shapes;

    shapes.outputs.resize(in.outputCount());
    for (size_t output = 0; output < in.outputCount(); ++output) {
        if (!in.wantsOutput(output)) continue;
        shapes.outputs[output] =
            output == at_.everyH || output == at_.everyC
                ? TensorSpec(problem.type, geometry.sequenceShape, sequenceStrides(options_, geometry, in[at_.x]))
                : TensorSpec(problem.type, geometry.stateShape);
    }

    shapes.internals = {recurrent::scratchBytes(problem, scheduleFor(problem, in.settings()), in.settings().threads)};
    shapes.access.resize(in.size(), Access::Dense);
    shapes.access[at_.x] = Access::Strided;
    for (const auto& [source, target] : kWeights) {
        const RecurrentWeight& weight = geometry.*source;
        if (in.isKnown(weight.input)) {
            shapes.access[weight.input] = Access::Packed;
        } else if (weight.input != kNone) {
            shapes.internals.push_back(recurrent::packedBytes(weight.layout, problem.type));
        }
    }
    return shapes;
}

void RecurrentLayer::finalize(const Inputs& in, const Outputs& out) {
    const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
    problem_ = geometry.problem;
    schedule_ = scheduleFor(problem_, in.settings());

    const bool allowsHalf =
        in.settings().weightPrecision == WeightPrecision::Float16 && problem_.type == DataType::Float32;
    for (const auto& [source, target] : kWeights) {
        const RecurrentWeight& weight = geometry.*source;
        if (in.isKnown(weight.input)) {
            const bool prefersHalf = allowsHalf && recurrent::gainsFromHalfPrecision(weight.layout);
            const auto packed = PackedRecurrentWeight::of(*in[weight.input].weight, weight.layout, prefersHalf);
            weights_.*target = packed->gates();
            packedForms_.push_back(packed);
        } else if (weight.input != kNone) {
            lateWeights_.push_back({weight, target});
        }
    }

    recurrent::Operands& operands = operands_;
    operands.x.layout = inputLayout(options_, in[at_.x].strides);
    operands.inputType = in[at_.x].type;
    operands.lengthType = in[at_.lengths].type;
    operands.inputMask.layout = {.sample = problem_.inputSize};
    operands.initialH.layout = operands.initialC.layout = operands.finalH.layout = operands.finalC.layout =
        operands.cellMask.layout = stateLayout(options_, denseStrides(geometry.stateShape));
    if (out.has(at_.everyH)) operands.everyH.layout = sequenceLayout(options_, problem_.units, out[at_.everyH].strides);
    if (out.has(at_.everyC)) operands.everyC.layout = sequenceLayout(options_, problem_.units, out[at_.everyC].strides);
}

void RecurrentLayer::forward(const ForwardArgs& args) {
    const auto& [in, out, internals, pool] = args;
    if (in.has(at_.lengths)) checkSequenceLengths(in[at_.lengths], problem_.steps);
    for (size_t index = 0; index < lateWeights_.size(); ++index) {
        const auto& [source, target] = lateWeights_[index];
        weights_.*target =
            recurrent::packGates(source.layout, in[source.input].data, problem_.type, internals[1 + index]);
    }
    operands_.x.data = in[at_.x].data;
    operands_.lengths = in[at_.lengths].data;
    operands_.initialH.data = in[at_.initialH].data;
    operands_.initialC.data = in[at_.initialC].data;
    operands_.inputMask.data = in[at_.inputMask].data;
    operands_.cellMask.data = in[at_.cellMask].data;
    operands_.everyH.data = out[at_.everyH].data;
    operands_.everyC.data = out[at_.everyC].data;
    operands_.finalH.data = out[at_.finalH].data;
    operands_.finalC.data = out[at_.finalC].data;
    // A state that decays, as in silence, would otherwise spend many slow steps among the subnormal numbers.
    std::optional<FlushSubnormals> flush;
    if (problem_.type == DataType::Float32) flush.emplace();
    recurrent::run(problem_, schedule_, weights_, operands_, internals[0], pool);
    if (problem_.steps % 2 == 1) operands_.startsBackwards = !operands_.startsBackwards;
}

std::string RecurrentLayer::kernelName() const {
    std::string name = "recurrent";
    if (schedule_.scansInParallel) name += ", scans in parallel";
    if (schedule_.stepSlices > 1) name += fmt::format(", {} slices", schedule_.stepSlices);
    if (schedule_.stageBlocks != 0) name += ", looking ahead";
    if (weights_.input.early[0].isHalf || weights_.recurrent.early[0].isHalf) name += ", float16 weights";
    return name;
}

int64_t RecurrentLayer::flops(const Inputs& /*in*/, const Outputs& /*out*/) const {
    const int64_t depth = problem_.inputSize + (problem_.hasRecurrentProduct() ? problem_.units : 0);
    const double multiplies = static_cast<double>(problem_.steps * problem_.batch) *
                              static_cast<double>(problem_.directions * problem_.gates * problem_.units * depth);
    return static_cast<int64_t>(std::min(2 * multiplies, 0x1p62));
}

}  // namespace gyre::engine
