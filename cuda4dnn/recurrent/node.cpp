#include "cuda4dnn/recurrent/node.hpp"

#include "cuda4dnn/recurrent/library.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::cuda4dnn {
namespace recurrent {
namespace {

int64_t columnsOf(const Work& work) { return work.directions * work.input.gates * work.units; }

size_t mailboxBytes(const Schedule& schedule) {
    if (!schedule.team || schedule.team->exchange != Exchange::Grid) return 0;
    return sizeof(uint64_t) * static_cast<size_t>(schedule.teams) * static_cast<size_t>(schedule.team->slots());
}

bool isUsual(const Cell& cell) {
    return std::isinf(cell.clip) && std::isinf(cell.cellClip) && cell.activations[0] == Cell::Activations{} &&
           cell.activations[1] == Cell::Activations{};
}

Scan::Layout narrowed(const Work::Layout& layout) {
    return {static_cast<int>(layout.step), static_cast<int>(layout.sample), static_cast<int>(layout.direction)};
}

/// X seen as one matrix.
struct InputRows {
    int64_t stride;
    bool areStepsOuter;
};

/// Nothing unless cuBLAS can read X where it lies.
std::optional<InputRows> rowsOfInput(const Work& work) {
    const Work::Layout& x = work.x.layout;
    const int64_t features = work.input.depth;
    if (work.inputMask != Work::kNone || (x.feature != 1 && features != 1)) return std::nullopt;
    InputRows rows{x.sample, true};
    if (work.batch == 1) {
        rows.stride = work.steps == 1 ? features : x.step;
    } else if (work.steps != 1 && x.step != work.batch * x.sample) {
        if (x.sample != work.steps * x.step) return std::nullopt;
        rows = {x.step, false};
    }
    return rows.stride >= features ? std::optional(rows) : std::nullopt;
}

/// Each direction's vectors, one for each sample, times some gates of a weight.
struct StepProduct {
    /// `count` of the weight's gates from `first` on, into the sums of as many from `firstOfSums` on.
    Gemm of(int64_t first, int64_t count, int64_t firstOfSums) const {
        const int64_t gateStride = work.units * weightStride;
        const int64_t sumStride = work.input.gates * work.units;
        return {.rows = work.batch,
                .columns = count * work.units,
                .depth = work.units,
                .batch = work.directions,
                .a = {vectors.data, vectorStride, false, work.batch * vectorStride},
                .b = {(weights + first * gateStride).data, weightStride, true, weightGates * gateStride},
                .halfOperands = weights.type == DataType::Float16,
                .c = sums + firstOfSums * work.units,
                .cRowStride = sumStride,
                .cBatchStride = work.batch * sumStride,
                .beta = beta};
    }

    const Work& work;
    Address vectors;
    int64_t vectorStride;
    Address weights;
    int64_t weightStride;
    int64_t weightGates;
    float* sums;
    float beta = 0;
};

Schedule scheduleFor(const Work& work, const Site& site) {
    if (work.cell.kind == Cell::Kind::Sru || work.batch == 0) return {};
    return chooseSchedule(work, Capacity::of(site.device.properties(), work.cell),
                          site.operandType() == DataType::Float16);
}

}  // namespace

RecurrentNode::RecurrentNode(const Work& work, const Site& site)
    : work_(work),
      operandType_(site.operandType()),
      schedule_(scheduleFor(work, site)),
      input_(work, work.input, operandType_, site, workspace_),
      recurrent_(work, work.recurrent, operandType_, site, workspace_),
      inputBias_(work, work.inputBias, DataType::Float32, site, workspace_),
      recurrentBias_(work, work.recurrentBias, DataType::Float32, site, workspace_),
      peepholes_(work, work.peepholes, DataType::Float32, site, workspace_) {
    const auto reserve = [&](DataType type, const Shape& shape) {
        const TensorSpec part(type, shape);
        expectWithinReach(part);
        return workspace_.reserve(part.byteSize());
    };
    if (!rowsOfInput(work) || site.in[work.x.position].type != operandType_) {
        gathered_ = reserve(operandType_, {work.steps, work.batch, alignedRowStride(work.input.depth)});
    }
    fromInput_ = reserve(DataType::Float32, {work.steps, work.batch, columnsOf(work)});
    if (schedule_.team) {
        mailboxes_ = workspace_.reserve(mailboxBytes(schedule_));
    } else if (work.cell.kind != Cell::Kind::Sru) {
        fromH_ = reserve(DataType::Float32, {work.batch, columnsOf(work)});
        h_ = reserve(DataType::Float32, {work.directions, work.batch, work.units});
        c_ = reserve(DataType::Float32, {work.directions, work.batch, work.units});
        factor_ = reserve(operandType_, {work.directions, work.batch, alignedRowStride(work.units)});
    }
}

std::string RecurrentNode::kernelName() const {
    const std::string name = work_.cell.kind == Cell::Kind::Sru ? "a thread for each unit" : toString(schedule_);
    return operandType_ == DataType::Float16 ? name + ", float16 weights" : name;
}

bool RecurrentNode::reads(size_t input) const {
    // Both biases are parts of one input.
    return !(input_.hasPacked(input) || recurrent_.hasPacked(input) || inputBias_.hasPacked(input) ||
             peepholes_.hasPacked(input));
}

std::string RecurrentNode::describeFault(int64_t value) const {
    return fmt::format("sequence_lens holds {}, expected 0 to {}, the number of steps", value, work_.steps);
}

bool RecurrentNode::givesHalf(size_t output) const { return output == work_.everyH.position && !work_.sumsDirections; }

void RecurrentNode::enqueue(const NodeArgs& args, CudaQueue& queue) {
    if (work_.batch == 0) return;
    Scan scan = bind(args, queue.stream());
    for (const size_t position : {work_.everyH.position, work_.everyC.position}) {
        const engine::TensorView& sequence = args.out[position];
        if (sequence.present() && work_.steps != 0 && (canFault() || work_.sumsDirections)) {
            check(cudaMemsetAsync(sequence.data, 0, sequence.byteSize(), queue.stream()), "clearing a sequence");
        }
    }
    if (work_.steps != 0) multiplyInputs(args, queue, scan);
    if (work_.cell.kind == Cell::Kind::Sru) {
        SruKernel{scan, maskedInput(args)}.enqueue(queue.stream());
    } else if (schedule_.team) {
        runPersistent(args, scan, queue.stream());
    } else {
        runStepwise(args, scan, queue);
    }
}

MaskedInput RecurrentNode::maskedInput(const NodeArgs& args) const {
    return {Address(args.in[work_.x.position]).elements(), work_.x.layout, static_cast<int>(work_.input.depth),
            args.in[work_.inputMask].as<float>()};
}

Scan RecurrentNode::bind(const NodeArgs& args, cudaStream_t stream) const {
    const auto vectors = [&](const GateRows& rows) {
        return static_cast<const float*>(rows.prepare(args, stream).data);
    };
    const auto elements = [](const engine::TensorView& view) { return Elements{view.data, view.type}; };
    const auto sequence = [&](const Work::Sequence& output) {
        return Scan::Sequence{elements(args.out[output.position]), narrowed(output.layout)};
    };
    return {.cell = work_.cell,
            .isUsual = isUsual(work_.cell),
            .steps = static_cast<int>(work_.steps),
            .batch = static_cast<int>(work_.batch),
            .units = static_cast<int>(work_.units),
            .gates = static_cast<int>(work_.input.gates),
            .directions = static_cast<int>(work_.directions),
            .reverses = work_.reverses,
            .sumsDirections = work_.sumsDirections,
            .alignsRight = work_.alignsRight,
            .inputBias = vectors(inputBias_),
            .recurrentBias = vectors(recurrentBias_),
            .peepholeVectors = work_.cell.hasPeepholeMatrices ? nullptr : vectors(peepholes_),
            .lengths = elements(args.in[work_.lengths]),
            .isRaised = canFault() ? &args.fault->isRaised : nullptr,
            .culprit = canFault() ? &args.fault->value : nullptr,
            .initialH = args.in[work_.initialH].as<float>(),
            .initialC = args.in[work_.initialC].as<float>(),
            .cellMask = args.in[work_.cellMask].as<float>(),
            .finalH = args.out[work_.finalH].as<float>(),
            .finalC = args.out[work_.finalC].as<float>(),
            .stateLayout = narrowed(work_.states),
            .everyH = sequence(work_.everyH),
            .everyC = sequence(work_.everyC)};
}

void RecurrentNode::multiplyInputs(const NodeArgs& args, CudaQueue& queue, Scan& scan) const {
    Address x = args.in[work_.x.position];
    std::optional<InputRows> rows = rowsOfInput(work_);
    if (!rows || x.type != operandType_) {
        x = {Workspace::at(args.workspace, gathered_), operandType_};
        rows = {alignedRowStride(work_.input.depth), true};
        GatherKernel{maskedInput(args), scan.steps, scan.batch, x.elements(), static_cast<int>(rows->stride)}.enqueue(
            queue.stream());
    }
    const int64_t columns = columnsOf(work_);
    void* sums = Workspace::at(args.workspace, fromInput_);
    queue.blas().multiply({.rows = work_.steps * work_.batch,
                           .columns = columns,
                           .depth = work_.input.depth,
                           .a = {x.data, rows->stride},
                           .b = {input_.prepare(args, queue.stream()).data, input_.rowStride(), true},
                           .halfOperands = operandType_ == DataType::Float16,
                           .c = sums,
                           .cRowStride = columns});
    scan.fromInput = static_cast<const float*>(sums);
    scan.fromInputLayout = narrowed({.step = rows->areStepsOuter ? work_.batch * columns : columns,
                                     .sample = rows->areStepsOuter ? columns : work_.steps * columns,
                                     .direction = columns / work_.directions});
}

void RecurrentNode::runPersistent(const NodeArgs& args, const Scan& scan, cudaStream_t stream) const {
    PersistentKernel kernel{.scan = scan,
                            .team = *schedule_.team,
                            .weights = recurrent_.prepare(args, stream).elements(),
                            .rowStride = recurrent_.rowStride()};
    if (const size_t bytes = mailboxBytes(schedule_); bytes != 0) {
        kernel.mailboxes = static_cast<uint64_t*>(Workspace::at(args.workspace, mailboxes_));
        check(cudaMemsetAsync(kernel.mailboxes, 0, bytes, stream), "clearing mailboxes");
    }
    for (; kernel.firstTeam < schedule_.teams; kernel.firstTeam += kernel.teams) {
        kernel.teams = std::min(schedule_.teamsPerLaunch, schedule_.teams - kernel.firstTeam);
        kernel.enqueue(stream);
    }
}

void RecurrentNode::runStepwise(const NodeArgs& args, const Scan& scan, CudaQueue& queue) const {
    const auto floats = [&](size_t offset) { return static_cast<float*>(Workspace::at(args.workspace, offset)); };
    const int64_t units = work_.units, gates = work_.input.gates;
    const Address factor(floats(factor_), operandType_);
    StepKernel kernel{.scan = scan,
                      .fromH = floats(fromH_),
                      .h = floats(h_),
                      .c = floats(c_),
                      .factor = factor.elements(),
                      .factorStride = static_cast<int>(alignedRowStride(units))};

    const auto run = [&](Pass pass) {
        kernel.pass = pass;
        kernel.enqueue(queue.stream());
    };
    const bool peepsByMatrices = work_.cell.hasPeepholeMatrices;
    const StepProduct withR{
        work_, factor,      kernel.factorStride, recurrent_.prepare(args, queue.stream()), recurrent_.rowStride(),
        gates, kernel.fromH};
    const StepProduct withP{work_,
                            {kernel.c, DataType::Float32},
                            units,
                            peepsByMatrices ? peepholes_.prepare(args, queue.stream()) : Address(),
                            peepholes_.rowStride(),
                            3,
                            kernel.fromH,
                            1};
    Blas& blas = queue.blas();
    run(Pass::Start);
    for (; kernel.step < scan.steps; ++kernel.step) {
        if (!takesTwoPasses(work_.cell)) {
            blas.multiply(withR.of(0, gates, 0));
            run(Pass::Only);
            continue;
        }
        blas.multiply(withR.of(0, peepsByMatrices ? 4 : 2, 0));
        if (peepsByMatrices) blas.multiply(withP.of(0, 2, 0));
        run(Pass::First);
        blas.multiply(peepsByMatrices ? withP.of(2, 1, 3) : withR.of(2, 1, 2));
        run(Pass::Second);
    }
}

}  // namespace recurrent

NodePtr nodeFor(const work::Recurrent& layer, const Site& site) {
    if (site.in[layer.input.position].type != DataType::Float32) throw Declined{"it computes in float64"};
    for (const TensorSpec& input : site.in) expectWithinReach(input);
    for (const TensorSpec& output : site.out) expectWithinReach(output);
    // Empty tensors may have huge axes.
    if (std::max(layer.steps, layer.batch) > kMostElements / 2) throw Declined{"X has too many steps or samples"};
    return recurrent::quickerOfLibraryAnd(std::make_shared<recurrent::RecurrentNode>(layer, site), layer, site);
}

}  // namespace gyre::cuda4dnn
