// Describes a recurrent layer to a device, whose code can't see the CPU engine's terms.

#include "core/device.hpp"
#include "core/work/recurrent.hpp"
#include "layers/recurrent/recurrent_layer.hpp"

namespace gyre::engine {
namespace {

using work::Recurrent;

static_assert(Recurrent::kNone == RecurrentPositions::kNone);

work::Cell::Kind kindForDevice(CellKind kind) {
    switch (kind) {
        case CellKind::Lstm: return work::Cell::Kind::Lstm;
        case CellKind::Gru: return work::Cell::Kind::Gru;
        case CellKind::Rnn: return work::Cell::Kind::Rnn;
        case CellKind::Sru: break;
    }
    return work::Cell::Kind::Sru;
}

Recurrent::Gates gatesForDevice(const RecurrentWeight& weight) {
    if (weight.input == Recurrent::kNone) return {};
    const kernels::recurrent::GateLayout& layout = weight.layout;
    Recurrent::Gates gates{.position = weight.input,
                           .gates = layout.gates,
                           .depth = layout.depth,
                           .directionStride = layout.directionStride,
                           .unitStride = layout.unitStride,
                           .depthStride = layout.depthStride};
    for (int64_t gate = 0; gate < layout.gates; ++gate) gates.firsts[gate] = layout.offset(0, gate, 0);
    return gates;
}

Recurrent::Layout layoutForDevice(const kernels::recurrent::Layout& layout) {
    return {layout.step, layout.sample, layout.direction, layout.feature};
}

size_t positionIfPresent(const TensorList& tensors, size_t position) {
    return tensors.has(position) ? position : Recurrent::kNone;
}

work::Cell cellForDevice(const kernels::recurrent::Problem& problem) {
    const kernels::recurrent::CellOptions& options = problem.cell;
    const auto activations = [&](size_t direction) {
        const kernels::recurrent::CellActivations& own = options.activations[direction];
        return work::Cell::Activations{own.gate, own.candidate, own.output};
    };
    return {.kind = kindForDevice(options.kind),
            .activations = {activations(0), activations(1)},
            .clip = options.clip,
            .cellClip = options.cellClip,
            .forgetBias = options.forgetBias,
            .inputForget = options.inputForget,
            .linearBeforeReset = options.linearBeforeReset,
            .hasPeepholeMatrices = problem.hasPeepholeMatrices,
            .highwayScale = options.highwayScale};
}

}  // namespace

BackendChoice RecurrentLayer::initCUDA(Device& device, const Inputs& in, const Outputs& out) {
    if (options_.ranges != Ranges::None) return Layer::initCUDA(device, in, out);
    const RecurrentGeometry geometry = checkRecurrentInputs(options_, in);
    problem_ = geometry.problem;
    const auto sequence = [&](size_t output) -> Recurrent::Sequence {
        if (!out.has(output)) return {};
        return {output, layoutForDevice(sequenceLayout(options_, problem_.units, out[output].strides))};
    };
    const Recurrent layer{.cell = cellForDevice(problem_),
                          .steps = problem_.steps,
                          .batch = problem_.batch,
                          .units = problem_.units,
                          .directions = problem_.directions,
                          .reverses = problem_.reverses,
                          .sumsDirections = problem_.sumsDirections,
                          .alignsRight = problem_.alignsRight,
                          .input = gatesForDevice(geometry.input),
                          .recurrent = gatesForDevice(geometry.recurrent),
                          .inputBias = gatesForDevice(geometry.inputBias),
                          .recurrentBias = gatesForDevice(geometry.recurrentBias),
                          .peepholes = gatesForDevice(geometry.peepholes),
                          .x = {at_.x, layoutForDevice(inputLayout(options_, in[at_.x].strides))},
                          .lengths = positionIfPresent(in, at_.lengths),
                          .initialH = positionIfPresent(in, at_.initialH),
                          .initialC = positionIfPresent(in, at_.initialC),
                          .inputMask = positionIfPresent(in, at_.inputMask),
                          .cellMask = positionIfPresent(in, at_.cellMask),
                          .everyH = sequence(at_.everyH),
                          .everyC = sequence(at_.everyC),
                          .finalH = positionIfPresent(out, at_.finalH),
                          .finalC = positionIfPresent(out, at_.finalC),
                          .states = layoutForDevice(stateLayout(options_, denseStrides(geometry.stateShape)))};
    return device.makeNode(layer, in, out);
}

}  // namespace gyre::engine
