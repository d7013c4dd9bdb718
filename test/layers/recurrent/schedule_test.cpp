// A Net picks its schedule by the sizes and the machine's caches. These tests force each one on small layers.

#include "core/memory.hpp"
#include "kernels/recurrent/engine.hpp"
#include "layers/recurrent/nodes.hpp"
#include "reference/rounding.hpp"
#include "support/catch.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <cmath>
#include <cstring>

namespace gyre::test {
namespace {

using namespace kernels::recurrent;
using kernels::Storage;

/// Memory full of NaN, so that reading what was never written shows.
std::shared_ptr<void> poisonedBytes(size_t bytes) {
    const std::shared_ptr<void> memory = engine::allocateBytes(bytes);
    std::memset(memory.get(), 0xFF, bytes);
    return memory;
}

/// Y of a time-major ONNX node with a bias and default activations.
Tensor runScheduled(RecurrentNode node, const Problem& problem, const Schedule& schedule, int threads,
                    Storage matrices) {
    const int64_t units = problem.units;
    const int64_t columns = problem.gates * units;
    std::vector<std::shared_ptr<void>> packed;
    const auto pack = [&](const Tensor& tensor, int64_t depth, int64_t first, bool isRecurrent) {
        GateLayout layout{problem.directions, problem.gates, units, depth, first, tensor.total() / problem.directions,
                          units * depth,      depth,         1};
        if (node.isLstm()) layout.order = {0, 2, 3, 1};
        layout.lastGateIsLate = isRecurrent && problem.takesTwoPasses();
        const Storage storage = tensor.shape().size() == 3 ? matrices : kernels::exactStorage(problem.type);
        packed.push_back(poisonedBytes(packedBytes(layout, storage)));
        return packGates(layout, tensor.data(), storage, packed.back().get());
    };
    const Weights weights{pack(node.w, problem.inputSize, 0, false),
                          pack(node.r, units, 0, true),
                          pack(node.bias, 1, 0, false),
                          pack(node.bias, 1, columns, true),
                          {}};

    Tensor y = randomTensor({problem.steps, problem.directions, problem.batch, units}, problem.type);
    const Layout state{.sample = units, .direction = problem.batch * units};
    Operands operands;
    operands.x = {node.x.data(), {.step = problem.batch * problem.inputSize, .sample = problem.inputSize}};
    operands.lengths = node.lengths.data();
    operands.initialH = {node.initialH.data(), state};
    operands.initialC = {node.initialC.data(), state};
    operands.everyH = {y.data(), {problem.directions * state.direction, state.sample, state.direction}};
    operands.startsBackwards = randomFlag();
    engine::ThreadPool pool(threads);
    run(problem, schedule, weights, operands, poisonedBytes(scratchBytes(problem, schedule, threads)).get(), pool);
    return y;
}

Schedule randomSchedule(const Problem& problem) {
    Schedule schedule{.groups = randomInt(1, std::min<int64_t>(3, problem.batch)), .scansInParallel = randomFlag()};
    if (!schedule.scansInParallel) {
        schedule.stepSlices = randomInt(1, 3);
        schedule.inputSlices = randomInt(1, 3);
    }
    schedule.inputRows = engine::ceilDiv(problem.batch, schedule.groups) + randomInt(0, 20);
    if (!problem.takesTwoPasses()) schedule.stageBlocks = randomInt(0, 3);
    return schedule;
}

TEST_CASE("Every schedule of the recurrent engine matches the reference", "[recurrent]") {
    for (int trial = 0; trial < 150; ++trial) {
        const auto kind = static_cast<size_t>(randomInt(0, 2));
        const RecurrentSizes sizes{randomInt(1, 7), randomInt(1, 11), randomInt(1, 9), randomInt(1, 90)};
        const DataType type = randomInt(0, 4) == 0 ? DataType::Float64 : DataType::Float32;
        RecurrentNode node{kRecurrentOperators[kind], randomChoice({"forward", "bidirectional"})};
        node.linearBeforeReset = randomFlag();
        node = withTensors(node, sizes, type);
        if (randomFlag()) node.initialH = {};
        if (randomFlag())
            node.lengths = randomTensor({sizes.batch}, DataType::Int32, 0, static_cast<double>(sizes.steps));

        const Problem problem{
            .cell = {.kind = static_cast<CellKind>(kind), .linearBeforeReset = node.linearBeforeReset},
            .type = type,
            .steps = sizes.steps,
            .batch = sizes.batch,
            .inputSize = sizes.input,
            .units = sizes.hidden,
            .gates = node.r.shape()[1] / sizes.hidden,
            .directions = node.directions()};
        // These weights are on the grid of 8 bits already, so only the rounding of x and h to 16 bits shows.
        const bool isInBytes = type == DataType::Float32 && trial % 3 == 0;
        if (isInBytes) {
            node.w = reference::roundedToBytes(node.w, 2);
            node.r = reference::roundedToBytes(node.r, 2);
        }
        const Storage storage = isInBytes ? Storage::UInt8 : kernels::exactStorage(type);
        const Tensor expected = reference::recurrent(node)[0];
        INFO(describe(node));
        forEachSimdTarget([&] {
            const Schedule schedule = randomSchedule(problem);
            const auto threads = static_cast<int>(randomInt(1, 3));
            CAPTURE(threads, schedule.groups, schedule.scansInParallel, schedule.stepSlices, schedule.inputRows,
                    schedule.stageBlocks);
            CHECK_THAT(runScheduled(node, problem, schedule, threads, storage),
                       IsCloseTo(expected, type == DataType::Float64 ? 1e-13
                                           : isInBytes               ? 1e-4
                                                                     : 1e-5));
        });
    }
}

TEST_CASE("Packed gates unpack to the same elements", "[recurrent]") {
    const DataType type = GENERATE(DataType::Float32, DataType::Float64);
    GateLayout layout{2, 3, 19, 6, 0, 3 * 19 * 6, 19, 1, 3 * 19, {2, 0, 1, 3}};
    layout.lastGateIsLate = GENERATE(false, true);
    const Tensor plain = randomTensor({2, 6, 3 * 19}, type);
    const Storage storage = kernels::exactStorage(type);
    const std::shared_ptr<void> packed = poisonedBytes(packedBytes(layout, storage));
    packGates(layout, plain.data(), storage, packed.get());
    Tensor restored(type, plain.shape());
    unpackGates(layout, packed.get(), storage, restored.data());
    CHECK_THAT(restored, IsEqualTo(plain));
}

}  // namespace
}  // namespace gyre::test
