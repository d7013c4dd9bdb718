#include "layers/recurrent/conventions.hpp"

#include <cstdlib>

namespace gyre::engine {
namespace {

using kernels::recurrent::GateLayout;
using kernels::recurrent::Layout;
using kernels::recurrent::Problem;

constexpr size_t kNone = RecurrentPositions::kNone;

/// Which axis of a tensor is which. One that it lacks is kNone.
struct Axes {
    size_t step;
    size_t sample;
    size_t feature;
    size_t direction = kNone;
};

Axes inputAxes(const RecurrentOptions& options) {
    constexpr Axes kByFormat[] = {{0, 1, 2}, {1, 0, 2}, {2, 0, 1}};
    return kByFormat[static_cast<size_t>(options.format)];
}

bool isOnnxBatchFirst(const RecurrentOptions& options) {
    return options.convention == Convention::Onnx && options.format == SequenceFormat::NTC;
}

Axes sequenceAxes(const RecurrentOptions& options) {
    if (isOnnxBatchFirst(options)) return {1, 0, 3, 2};
    if (options.convention == Convention::Onnx || options.direction == Direction::Stack) return {0, 2, 3, 1};
    return inputAxes(options);
}

/// A sequence's shape or strides, from the value for each of its axes.
Shape arrange(const Axes& axes, int64_t step, int64_t sample, int64_t direction, int64_t feature) {
    Shape values = filledShape(axes.direction == kNone ? 3 : 4, direction);
    values[axes.step] = step;
    values[axes.sample] = sample;
    values[axes.feature] = feature;
    return values;
}

int64_t gatesOf(CellKind kind) { return kind == CellKind::Lstm ? 4 : kind == CellKind::Gru ? 3 : 1; }

/// Checks one node's weights, once `problem` has X's sizes, and completes the geometry from them.
class WeightChecker {
public:
    WeightChecker(const RecurrentOptions& options, const Inputs& in, RecurrentGeometry& geometry)
        : options_(options), in_(in), at_(positionsOf(options)), geometry_(geometry), problem_(geometry.problem) {}

    void checkOnnx() {
        const int64_t gates = problem_.gates = gatesOf(options_.cell.kind);
        const bool isQuantized = options_.ranges != Ranges::None;
        const int64_t hidden = isQuantized ? checkIntegerMatrices() : checkOnnxMatrices();
        const int64_t columns = gates * hidden;

        // The LSTM's gates come as i o f g, and its peepholes as i o f.
        const bool isLstm = options_.cell.kind == CellKind::Lstm;
        const auto reordered = [&](GateLayout layout) {
            if (isLstm) layout.order = {0, 2, 3, 1};
            return layout;
        };
        const auto matrixOf = [&](int64_t depth) {
            return reordered(isQuantized ? depthFirst(gates, depth) : unitsFirst(gates, depth));
        };
        geometry_.input = {at_.w, matrixOf(problem_.inputSize), at_.wScales};
        geometry_.recurrent = {at_.r, matrixOf(hidden), at_.rScales};
        if (in_.has(at_.bias)) {
            in_.expect(at_.bias, {problem_.directions, 2 * columns},
                       fmt::format("[directions, {} * hidden]", 2 * gates));
            GateLayout half = reordered(unitsFirst(gates, 1));
            half.directionStride *= 2;
            geometry_.inputBias = {at_.bias, half};
            half.first = columns;
            geometry_.recurrentBias = {at_.bias, half};
        }
        if (in_.has(at_.peepholes)) {
            checkPeepholeVectors();
            geometry_.peepholes.layout.order = {0, 2, 1, 3};
        }
        geometry_.recurrent.layout.lastGateIsLate = problem_.takesTwoPasses();
        geometry_.recurrentBias.layout.lastGateIsLate = problem_.takesTwoPasses();
    }

    void checkGyreLstm() {
        constexpr std::string_view kShapeOfR = "[directions, hidden, 4 * hidden]";
        const int64_t directions = problem_.directions;
        const int64_t hidden = setUnits(at_.r, in_.dims<3>(at_.r, kShapeOfR)[1]);
        problem_.gates = 4;
        in_.expect(at_.r, {directions, hidden, 4 * hidden}, kShapeOfR);
        in_.expect(at_.w, {directions, problem_.inputSize, 4 * hidden}, "[directions, input, 4 * hidden]");
        geometry_.input = {at_.w, depthFirst(4, problem_.inputSize)};
        geometry_.recurrent = {at_.r, depthFirst(4, hidden)};
        if (in_.has(at_.bias)) {
            in_.expect(at_.bias, {directions, 4 * hidden}, "[directions, 4 * hidden]");
            geometry_.inputBias = {at_.bias, depthFirst(4, 1)};
        }
        if (!in_.has(at_.peepholes)) return;
        if (in_[at_.peepholes].rank() <= 2) return checkPeepholeVectors();
        in_.expect(at_.peepholes, {directions, 3, hidden, hidden}, "[directions, 3, hidden, hidden]");
        GateLayout matrices = unitsFirst(3, hidden);
        std::swap(matrices.unitStride, matrices.depthStride);
        matrices.lastGateIsLate = problem_.hasPeepholeMatrices = true;
        geometry_.peepholes = {at_.peepholes, matrices};
    }

    void checkSru() {
        constexpr std::string_view kShapeOfB = "[2 * directions * hidden]";
        const int64_t directions = problem_.directions;
        const int64_t inputSize = problem_.inputSize;
        const int64_t hidden = setUnits(at_.bias, ceilDiv(in_.dims<1>(at_.bias, kShapeOfB)[0], 2 * directions));
        const int64_t allUnits = directions * hidden;
        in_.expect(at_.bias, {2 * allUnits}, kShapeOfB);
        GateLayout pair = depthFirst(2, 1);
        pair.directionStride = hidden;
        pair.gateStride = allUnits;
        geometry_.inputBias = {at_.bias, pair};
        if (in_.has(at_.peepholes)) {
            in_.expect(at_.peepholes, {2 * allUnits}, kShapeOfB);
            geometry_.peepholes = {at_.peepholes, pair};
        }

        const bool inBlocks = options_.weightLayout == SruWeightLayout::Blocks;
        const auto shapeOfW = [&](int64_t k) {
            return inBlocks ? Shape{k * allUnits, inputSize} : Shape{inputSize, k * allUnits};
        };
        const Shape& given = in_[at_.w].shape;
        if (given != shapeOfW(3) && given != shapeOfW(4)) {
            failInput("W is {}, expected {} = {} or {}", given,
                      inBlocks ? "[k * directions * hidden, input]" : "[input, directions * hidden * k]", shapeOfW(3),
                      shapeOfW(4));
        }
        const int64_t k = problem_.gates = given == shapeOfW(3) ? 3 : 4;
        if (k == 3 && options_.cell.highwayScale != 0 && inputSize != allUnits) {
            failInput(
                "X is {}, expected directions * hidden = {} features: W is {}, which has no fourth part for the "
                "highway, and highway_scale is not 0",
                in_[at_.x].shape, allUnits, given);
        }
        GateLayout w = inBlocks ? unitsFirst(k, inputSize) : depthFirst(k, inputSize);
        w.directionStride = inBlocks ? hidden * inputSize : hidden * k;
        w.gateStride = inBlocks ? allUnits * inputSize : 1;
        w.unitStride = inBlocks ? inputSize : k;
        w.depthStride = inBlocks ? 1 : allUnits * k;
        geometry_.input = {at_.w, w};
    }

private:
    /// These two check W and R, and return the hidden size.
    int64_t checkOnnxMatrices() {
        const int64_t gates = problem_.gates;
        const std::string rows = gates == 1 ? "hidden" : fmt::format("{} * hidden", gates);
        const std::string shapeOfR = fmt::format("[directions, {}, hidden]", rows);
        const int64_t hidden = setUnits(at_.r, options_.hiddenSize.value_or(in_.dims<3>(at_.r, shapeOfR)[2]));
        const int64_t columns = checkedMultiply(gates, hidden);
        in_.expect(at_.r, {problem_.directions, columns, hidden},
                   options_.hiddenSize ? shapeOfR + ", by hidden_size" : shapeOfR);
        in_.expect(at_.w, {problem_.directions, columns, problem_.inputSize},
                   fmt::format("[directions, {}, input]", rows));
        return hidden;
    }

    int64_t checkIntegerMatrices() {
        constexpr std::string_view kShapeOfR = "[directions, hidden, 4 * hidden]";
        const int64_t directions = problem_.directions;
        const int64_t hidden = setUnits(at_.r, options_.hiddenSize.value_or(in_.dims<3>(at_.r, kShapeOfR)[1]));
        const int64_t columns = checkedMultiply(4, hidden);
        in_.expect(at_.w, {directions, problem_.inputSize, columns}, "[directions, input, 4 * hidden]");
        in_.expect(at_.r, {directions, hidden, columns}, kShapeOfR);
        for (const auto& [weight, scales] : {std::pair{at_.w, at_.wScales}, std::pair{at_.r, at_.rScales}}) {
            in_.expectType(weight, typeSet(DataType::Int8, DataType::UInt8));
            in_.expectType(scales, typeSet(DataType::Float32));
            in_.expectSameType(scales + 1, weight);
            for (const size_t input : {scales, scales + 1}) {
                if (in_[input].shape == Shape{directions}) continue;
                in_.expect(input, {directions, columns}, "[directions] or [directions, 4 * hidden]");
            }
        }
        return hidden;
    }

    int64_t setUnits(size_t source, int64_t units) {
        if (units == 0) failInput("{} is {}, expected at least one hidden unit", in_.name(source), in_[source].shape);
        return problem_.units = units;
    }

    /// [directions, gates * hidden, depth]
    GateLayout unitsFirst(int64_t gates, int64_t depth) const {
        const int64_t hidden = problem_.units;
        return {problem_.directions, gates, hidden, depth, 0, gates * hidden * depth, hidden * depth, depth, 1};
    }
    /// [directions, depth, gates * hidden]
    GateLayout depthFirst(int64_t gates, int64_t depth) const {
        const int64_t hidden = problem_.units;
        return {problem_.directions, gates, hidden, depth, 0, gates * hidden * depth, hidden, 1, gates * hidden};
    }

    void checkPeepholeVectors() {
        in_.expect(at_.peepholes, {problem_.directions, 3 * problem_.units}, "[directions, 3 * hidden]");
        geometry_.peepholes = {at_.peepholes, unitsFirst(3, 1)};
    }

    const RecurrentOptions& options_;
    const Inputs& in_;
    RecurrentPositions at_;
    RecurrentGeometry& geometry_;
    Problem& problem_;
};

/// The input whose type the layer computes in.
size_t typeInputOf(const RecurrentPositions& at) { return at.wScales == kNone ? at.w : at.x; }

void checkTypes(const RecurrentPositions& at, const Inputs& in) {
    const size_t model = typeInputOf(at);
    in.expectType(model, typeSet(DataType::Float32, DataType::Float64));
    if (!contains(kIntegers, in[at.x].type)) in.expectSameType(at.x, model);
    if (model == at.w) in.expectSameType(at.r, model);
    for (const size_t input : {at.bias, at.initialH, at.initialC, at.peepholes, at.inputMask, at.cellMask}) {
        in.expectSameType(input, model);
    }
    in.expectType(at.lengths, kIndices);
}

Problem problemOf(const RecurrentOptions& options, const RecurrentPositions& at, const Inputs& in) {
    constexpr std::string_view kShapeOfX[] = {"[steps, batch, input]", "[batch, steps, input]",
                                              "[batch, input, steps]"};
    const auto sizes = in.dims<3>(at.x, kShapeOfX[static_cast<size_t>(options.format)]);
    const Axes axes = inputAxes(options);
    const TensorView& x = in[at.x];
    if (sizes[axes.feature] == 0) failInput("X is {}, expected at least one input feature", x.shape);
    const bool hasGaps = sizes[axes.feature] > 1 && x.strides[axes.feature] != 1;
    const DataType type = in[typeInputOf(at)].type;
    return {.cell = options.cell,
            .type = type,
            .steps = sizes[axes.step],
            .batch = sizes[axes.sample],
            .inputSize = sizes[axes.feature],
            .directions = options.directions(),
            .reverses = options.direction == Direction::Reverse,
            .sumsDirections = options.direction == Direction::Sum,
            .alignsRight = options.align == SequenceAlign::Right,
            // With ranges the layer asks for a dense X.
            .gathersInput = options.ranges == Ranges::None && (hasGaps || x.type != type || in.has(at.inputMask)),
            .ranges = options.ranges};
}

}  // namespace

RecurrentPositions positionsOf(const RecurrentOptions& options) {
    if (options.cell.kind == CellKind::Sru) {
        return {.bias = 2,
                .lengths = 3,
                .initialC = 4,
                .peepholes = 5,
                .inputMask = 6,
                .cellMask = 7,
                .inputCount = 8,
                .everyC = 2,
                .finalC = 1};
    }
    RecurrentPositions at{.r = 2, .bias = 3, .lengths = 4, .initialH = 5, .inputCount = 6, .finalH = 1};
    if (options.cell.kind == CellKind::Lstm) {
        at.initialC = 6;
        at.peepholes = 7;
        at.inputCount = 8;
        at.finalC = 2;
        if (options.convention == Convention::Gyre) at.everyC = 3;
    }
    if (options.ranges != Ranges::None) {
        at.wScales = 8;
        at.rScales = 10;
        at.inputCount = 12;
    }
    return at;
}

RecurrentGeometry checkRecurrentInputs(const RecurrentOptions& options, const Inputs& in) {
    const RecurrentPositions at = positionsOf(options);
    checkTypes(at, in);
    RecurrentGeometry geometry;
    geometry.problem = problemOf(options, at, in);
    WeightChecker weights(options, in, geometry);
    if (options.convention == Convention::Onnx) {
        weights.checkOnnx();
    } else {
        options.cell.kind == CellKind::Sru ? weights.checkSru() : weights.checkGyreLstm();
    }

    const Problem& problem = geometry.problem;
    const int64_t features = options.direction == Direction::Concat ? 2 * problem.units : problem.units;
    geometry.sequenceShape = arrange(sequenceAxes(options), problem.steps, problem.batch, problem.directions, features);
    geometry.stateShape = {problem.directions, problem.batch, problem.units};
    if (isOnnxBatchFirst(options)) std::swap(geometry.stateShape[0], geometry.stateShape[1]);
    for (const size_t state : {at.initialH, at.initialC, at.cellMask}) {
        if (!in.has(state)) continue;
        in.expect(state, geometry.stateShape,
                  isOnnxBatchFirst(options) ? "[batch, directions, hidden]" : "[directions, batch, hidden]");
    }
    if (in.has(at.lengths)) in.expect(at.lengths, {problem.batch}, "[batch]");
    if (in.has(at.inputMask)) in.expect(at.inputMask, {problem.batch, problem.inputSize}, "[batch, input]");
    return geometry;
}

Recurrence recurrenceOf(const RecurrentOptions& options) {
    const RecurrentPositions at = positionsOf(options);
    const auto outputAxis = static_cast<int64_t>(sequenceAxes(options).step);
    Recurrence recurrence{.inputs = {{at.x, static_cast<int64_t>(inputAxes(options).step)}},
                          .outputs = {{at.everyH, outputAxis}},
                          .isForward = options.direction == Direction::Forward,
                          .lengthsInput = at.lengths,
                          .stateShape = isOnnxBatchFirst(options) ? Shape{-1, 1, 1} : Shape{1, -1, 1},
                          .typeInput = typeInputOf(at)};
    if (at.everyC != kNone) recurrence.outputs.push_back({at.everyC, outputAxis});
    if (at.initialH != kNone) recurrence.states.push_back({"h", at.initialH, at.finalH});
    if (at.initialC != kNone) recurrence.states.push_back({"c", at.initialC, at.finalC});
    return recurrence;
}

AxisMap sampleAxesOf(const RecurrentOptions& options) {
    constexpr int64_t kSamples = 0;
    const RecurrentPositions at = positionsOf(options);
    const Labels state = isOnnxBatchFirst(options) ? Labels{kSamples} : Labels{kMixed, kSamples};
    const Labels sequence = arrange(sequenceAxes(options), kMixed, kSamples, kMixed, kMixed);
    constexpr size_t kMostOutputs = 4;
    AxisMap axes{.inputs = std::vector<Labels>(at.inputCount), .outputs = std::vector(kMostOutputs, sequence)};
    const auto label = [](std::vector<Labels>& list, size_t position, const Labels& labels) {
        if (position != kNone) list[position] = labels;
    };
    axes.inputs[at.x] = arrange(inputAxes(options), kMixed, kSamples, kMixed, kMixed);
    for (const size_t input : {at.lengths, at.inputMask}) label(axes.inputs, input, {kSamples});
    for (const size_t input : {at.initialH, at.initialC, at.cellMask}) label(axes.inputs, input, state);
    for (const size_t output : {at.finalH, at.finalC}) label(axes.outputs, output, state);
    if (options.ranges == Ranges::OfBatch) axes.kind = RangeFitting();
    return axes;
}

void checkSequenceLengths(const TensorView& lengths, int64_t steps) {
    for (int64_t sample = 0; sample < lengths.shape[0]; ++sample) {
        const int64_t length =
            lengths.type == DataType::Int32 ? lengths.as<int32_t>()[sample] : lengths.as<int64_t>()[sample];
        if (length < 0 || length > steps) {
            failInput("sequence_lens[{}] is {}, expected 0 to {}, the number of steps", sample, length, steps);
        }
    }
}

Layout inputLayout(const RecurrentOptions& options, const Strides& strides) {
    const Axes axes = inputAxes(options);
    return {.step = strides[axes.step], .sample = strides[axes.sample], .feature = strides[axes.feature]};
}

Layout sequenceLayout(const RecurrentOptions& options, int64_t units, const Strides& strides) {
    const Axes axes = sequenceAxes(options);
    Layout layout{.step = strides[axes.step], .sample = strides[axes.sample], .feature = strides[axes.feature]};
    if (axes.direction != kNone) layout.direction = strides[axes.direction];
    if (options.direction == Direction::Concat) layout.direction = units * layout.feature;
    return layout;
}

Layout stateLayout(const RecurrentOptions& options, const Strides& strides) {
    const size_t sampleAxis = isOnnxBatchFirst(options) ? 0 : 1;
    return {.sample = strides[sampleAxis], .direction = strides[1 - sampleAxis], .feature = strides[2]};
}

Strides sequenceStrides(const RecurrentOptions& options, const RecurrentGeometry& geometry, const TensorSpec& x) {
    checkedTotal(geometry.sequenceShape);
    const Problem& problem = geometry.problem;
    if (options.convention == Convention::Gyre && options.direction == Direction::Stack) {
        return denseStrides(geometry.sequenceShape);
    }
    const Layout input = inputLayout(options, x.strides);
    const int64_t row = (problem.sumsDirections ? 1 : problem.directions) * problem.units;
    const Axes axes = sequenceAxes(options);
    return std::abs(input.sample) > std::abs(input.step) ? arrange(axes, row, problem.steps * row, problem.units, 1)
                                                         : arrange(axes, problem.batch * row, row, problem.units, 1);
}

}  // namespace gyre::engine
