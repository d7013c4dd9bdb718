#include "graph/trace/recurrence.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr size_t kStateRank = 3;
/// Of any recurrent operator.
constexpr size_t kWeightsInput = 1;
constexpr size_t kMostInputs = 8;
constexpr size_t kMostOutputs = 4;

std::string_view textOf(const Node& node, std::string_view attribute, std::string_view fallback) {
    const auto* value = findAttribute<std::string>(node.attributes, attribute);
    return value != nullptr ? *value : fallback;
}

Recurrence onnxAxes(const Node& node) {
    const auto* layout = findAttribute<int64_t>(node.attributes, "layout");
    if (layout == nullptr || *layout == 0) return {.outputSampleAxis = 2};
    return {.stepAxis = 1, .sampleAxis = 0, .outputStepAxis = 1, .outputSampleAxis = 0, .stateSampleAxis = 0};
}

Recurrence gyreAxes(const Node& node) {
    const std::string_view format = textOf(node, "data_format", "TNC");
    const bool stacks = textOf(node, "direction", {}) == "stack";
    return {.stepAxis = format.find('T'),
            .sampleAxis = format.find('N'),
            .outputStepAxis = stacks ? 0 : format.find('T'),
            .outputSampleAxis = stacks ? 2 : format.find('N')};
}

ValueId& slotAt(std::vector<ValueId>& values, size_t index) {
    values.resize(std::max(values.size(), index + 1), kNoValue);
    return values[index];
}

/// Labels for a tensor whose only axis that isn't mixed is `axis`.
Labels only(size_t axis) {
    Labels labels = filledShape(axis + 1, kMixed);
    labels[axis] = 0;
    return labels;
}

bool isState(const Recurrence& recurrence, size_t Recurrence::State::*side, size_t index) {
    return std::ranges::find(recurrence.states, index, side) != recurrence.states.end();
}

bool runsEveryStep(Site& site, const Recurrence& recurrence) {
    if (!site.has(recurrence.lengthsInput)) return true;
    if (!site.in[recurrence.lengthsInput]->known) return false;
    const int64_t steps = site.shape(0)[recurrence.stepAxis];
    return std::ranges::all_of(site.sizes({}, recurrence.lengthsInput), [&](Size length) {
        return site.isAlong(0) ? site.isSizeOfAxis(length, steps) : length.is(steps);
    });
}

/// `start` is what the initial state may depend on.
std::string obstacleToContinuing(Site& site, const Recurrence& recurrence, Dependence start) {
    if (!recurrence.isForward) return "runs backwards through time";
    if (!runsEveryStep(site, recurrence)) return "has sequence_lens that may differ from the chunk's length";
    for (size_t k = 1; k < site.in.size(); ++k) {
        const bool isInitial = isState(recurrence, &Recurrence::State::initialInput, k);
        if (site.has(k) && site.in[k]->dependence != (isInitial ? start : Dependence::None)) {
            return fmt::format("takes its {} from what changes with each chunk",
                               Signature(site.node.op->info.inputs).name(k));
        }
    }
    return {};
}

void followSteps(Site& site, const Recurrence& recurrence) {
    const Fact& x = *site.in[0];
    if (!site.tracesTime() || x.inner * site.options.parts != site.shape(0)[x.axis]) site.refuseMixing();
    const bool isCarrier = std::ranges::find(site.options.carriers, &site.node) != site.options.carriers.end();
    const auto isPaired = [&](const Recurrence::State& state) {
        return site.has(state.initialInput) && site.in[state.initialInput]->dependence == Dependence::Paired;
    };
    if (!isCarrier && !std::ranges::all_of(recurrence.states, isPaired)) {
        throw Obstacle{"runs through time, but is not among the layers that carry their state"};
    }
    std::string obstacle = obstacleToContinuing(site, recurrence, isCarrier ? Dependence::None : Dependence::Paired);
    if (!obstacle.empty()) throw Obstacle{std::move(obstacle)};

    for (size_t k = 0; k < site.out.size(); ++k) {
        const bool isFinal = isState(recurrence, &Recurrence::State::finalOutput, k);
        site.out[k] = {site.out[k].spec, isFinal ? Dependence::Latest : Dependence::Along, recurrence.outputStepAxis,
                       x.inner};
    }
}

void followSamples(Site& site, const Recurrence& recurrence) {
    std::vector<Labels> inputs(kMostInputs);
    std::vector<Labels> outputs(kMostOutputs, only(recurrence.outputSampleAxis));
    inputs[0] = only(recurrence.sampleAxis);
    inputs[recurrence.lengthsInput] = only(0);
    for (const auto& [input, axis] : recurrence.masks) inputs[input] = only(axis);
    for (const Recurrence::State& state : recurrence.states) {
        inputs[state.initialInput] = outputs[state.finalOutput] = only(recurrence.stateSampleAxis);
    }
    site.follow(inputs, outputs);
}

}  // namespace

std::optional<Recurrence> recurrenceOf(const Node& node) {
    const bool isOnnx = node.is("LSTM") || node.is("GRU") || node.is("RNN");
    if (!isOnnx && !node.is("LSTM", kGyreDomain) && !node.is("SRU", kGyreDomain)) return std::nullopt;
    Recurrence recurrence = isOnnx ? onnxAxes(node) : gyreAxes(node);
    recurrence.isForward = textOf(node, "direction", "forward") == "forward";
    if (node.op->info.name == "SRU") {
        recurrence.lengthsInput = 3;
        recurrence.states = {{"c", 4, 1}};
        recurrence.masks = {{6, 0}, {7, 1}};
    } else {
        recurrence.states = {{"h", 5, 1}};
        if (node.op->info.name == "LSTM") recurrence.states.push_back({"c", 6, 2});
    }
    return recurrence;
}

bool hasOtherState(const Node& node) {
    const auto takes = [&](std::string_view name) { return node.op->info.inputs.find(name) != std::string_view::npos; };
    return (takes("initial_h") || takes("initial_c") || takes("past_state")) && !recurrenceOf(node);
}

const std::string& uniqueName(const Model& model, const Node& node) {
    const auto output = std::ranges::find_if(node.outputs, [](ValueId value) { return value != kNoValue; });
    return output == node.outputs.end() ? node.name : model.values[*output].name;
}

bool couldBeState(const Model& model, const Node& node, const TensorSpec& spec) {
    if (!contains(kFloats, spec.type) || spec.shape.size() != kStateRank) return false;
    const ValueId weights = node.inputs[kWeightsInput];
    if (const WeightPtr& constant = model.values[weights].constant) return spec.type == constant->type();
    const auto port = std::ranges::find(model.graph.inputs, weights, &Port::value);
    return port == model.graph.inputs.end() || port->type == DataType::Undefined || spec.type == port->type;
}

void exposeState(Model& model, std::span<const size_t> positions, bool resumes) {
    for (const size_t position : positions) {
        Node& node = model.graph.nodes[position];
        const Recurrence recurrence = recurrenceOf(node).value_or(Recurrence());
        for (const Recurrence::State& state : recurrence.states) {
            const std::string name = fmt::format("{} of {}", state.name, node.name);
            ValueId& last = slotAt(node.outputs, state.finalOutput);
            if (last == kNoValue) last = model.addValue("final " + name);
            model.graph.outputs.push_back({last});
            if (!resumes) continue;

            // The layer checks the sizes. These only say which axis holds the samples.
            Shape shape = filledShape(kStateRank, 1);
            shape[recurrence.stateSampleAxis] = -1;
            const ValueId initial = slotAt(node.inputs, state.initialInput) = model.addValue("carried " + name);
            model.graph.inputs.push_back({.value = initial, .shape = shape, .axisNames = {{}, {}, {}}});
        }
        prepareLayer(node);
    }
}

RecurrentVisit visitRecurrence(Site& site, const Recurrence& recurrence) {
    return {.node = &site.node,
            .steps = site.shape(0)[recurrence.stepAxis],
            .meetsAxis = site.isAlong(0),
            .runsAlongAxis = site.isAlong(0) && site.in[0]->axis == recurrence.stepAxis,
            .obstacle = obstacleToContinuing(site, recurrence, Dependence::None)};
}

void followRecurrence(Site& site, const Recurrence& recurrence) {
    const bool isOnSteps = site.isAlong(0) && site.in[0]->axis == recurrence.stepAxis;
    isOnSteps ? followSteps(site, recurrence) : followSamples(site, recurrence);
}

}  // namespace gyre::engine
