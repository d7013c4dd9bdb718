#include "layers/recurrent/recurrent_layer.hpp"

#include "core/subnormals.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

namespace recurrent = kernels::recurrent;
using recurrent::PackedGates;
using recurrent::Weights;

constexpr size_t kNone = RecurrentPositions::kNone;

constexpr std::pair<RecurrentWeight RecurrentGeometry::*, PackedGates Weights::*> kWeights[] = {
    {&RecurrentGeometry::input, &Weights::input},         {&RecurrentGeometry::recurrent, &Weights::recurrent},
    {&RecurrentGeometry::inputBias, &Weights::inputBias}, {&RecurrentGeometry::recurrentBias, &Weights::recurrentBias},
    {&RecurrentGeometry::peepholes, &Weights::peepholes},
};

recurrent::Schedule scheduleFor(const RecurrentGeometry& geometry, const Settings& settings) {
    const recurrent::Problem& problem = geometry.problem;
    const RecurrentWeight& decisive = problem.hasRecurrentProduct() ? geometry.recurrent : geometry.input;
    return recurrent::chooseSchedule(problem, settings.threads, storageOf(decisive, problem.type, settings));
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

    shapes.internals = {recurrent::scratchBytes(problem, scheduleFor(geometry, in.settings()), in.settings().threads)};
    shapes.access.resize(in.size(), Access::Dense);
    shapes.access[at_.x] = problem.ranges == Ranges::None ? Access::Strided : Access::Dense;
    for (const auto& [source, target] : kWeights) {
        if ((geometry.*source).input != kNone) WeightSource::plan(geometry.*source, in, shapes);
    }
    return shapes;
}

void RecurrentLayer::finalize(const Inputs& in, const Outputs& out) {
    const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
    problem_ = geometry.problem;
    schedule_ = scheduleFor(geometry, in.settings());

    for (const auto& [source, target] : kWeights) {
        if ((geometry.*source).input == kNone) continue;
        sources_.emplace_back(WeightSource(geometry.*source, in), target);
        weights_.*target = sources_.back().first.constant();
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
    for (size_t index = 0; index < sources_.size(); ++index) {
        const auto& [source, target] = sources_[index];
        if (source.changes()) weights_.*target = source.fetch(in, internals[1 + index]);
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
    const kernels::Storage narrowest = std::max(weights_.input.early[0].storage, weights_.recurrent.early[0].storage);
    if (narrowest == kernels::Storage::Float16) name += ", float16 weights";
    if (narrowest == kernels::Storage::UInt8 || problem_.ranges != Ranges::None) name += ", 8-bit weights";
    return name;
}

int64_t RecurrentLayer::flops(const Inputs& /*in*/, const Outputs& /*out*/) const {
    const int64_t depth = problem_.inputSize + (problem_.hasRecurrentProduct() ? problem_.units : 0);
    const double multiplies = static_cast<double>(problem_.steps * problem_.batch) *
                              static_cast<double>(problem_.directions * problem_.gates * problem_.units * depth);
    return static_cast<int64_t>(std::min(2 * multiplies, 0x1p62));
}

}  // namespace gyre::engine
