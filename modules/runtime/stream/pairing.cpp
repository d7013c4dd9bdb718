#include "runtime/stream/pairing.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace gyre::engine {
namespace {

using NamedSizes = std::map<std::string, int64_t, std::less<>>;

std::string_view axisName(const Port& port, size_t axis) {
    return axis < port.axisNames.size() ? port.axisNames[axis] : std::string_view();
}

TensorSpec declaredSpec(const Port& port, const NamedSizes& named, int64_t fallback) {
    if (!port.shape || port.type == DataType::Undefined) return {};
    Shape shape = *port.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
        const auto known = named.find(axisName(port, axis));
        if (shape[axis] < 0) shape[axis] = known == named.end() ? fallback : known->second;
    }
    return {port.type, shape};
}

bool isAlike(const TensorSpec& left, const TensorSpec& right) {
    return left.type == right.type && left.shape == right.shape;
}

/// Whether the output has an axis that follows a frame's where the state doesn't, so that they agree only by chance.
bool followsOtherAxis(const Graph& graph, std::span<const size_t> frames, const Port& output, const Port& state) {
    for (size_t axis = 0; axis < output.axisNames.size(); ++axis) {
        const std::string_view name = axisName(output, axis);
        if (name.empty() || name == axisName(state, axis)) continue;
        for (const size_t frame : frames) {
            if (std::ranges::count(graph.inputs[frame].axisNames, name) > 0) return true;
        }
    }
    return false;
}

std::string listNames(const Model& model, const std::vector<Port>& ports, const std::vector<size_t>& chosen) {
    std::string list;
    for (const size_t k : chosen) {
        list += fmt::format("{}'{}'", list.empty() ? "" : ", ", model.values[ports[k].value].name);
    }
    return list.empty() ? "none" : list;
}

}  // namespace

bool fitsPort(const TensorSpec& spec, const Port& port) {
    const auto fits = [](int64_t size, int64_t declared) { return declared < 0 || size == declared; };
    return (port.type == DataType::Undefined || spec.type == port.type) &&
           (!port.shape || std::ranges::equal(spec.shape, *port.shape, fits));
}

void shapeStates(TraceSubject& subject, std::span<const size_t> frames, std::span<const size_t> states) {
    const std::vector<Port>& ports = subject.model.graph.inputs;
    NamedSizes named;
    std::vector<int64_t> fallbacks = {1};
    for (size_t k = 0; k < ports.size(); ++k) {
        const Shape& shape = subject.inputs[k].spec.shape;
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            if (!axisName(ports[k], axis).empty()) named.emplace(axisName(ports[k], axis), shape[axis]);
            const bool isFree = !ports[k].shape || (*ports[k].shape)[axis] < 0;
            if (isFree && std::ranges::count(frames, k) > 0) fallbacks.push_back(shape[axis]);
        }
    }
    std::vector<size_t> open;
    bool isGuess = false;
    for (const size_t k : states) {
        if (subject.inputs[k].spec.present()) continue;
        open.push_back(k);
        isGuess = isGuess || !isAlike(declaredSpec(ports[k], named, 0), declaredSpec(ports[k], named, 1));
    }
    const auto shapeWith = [&](int64_t fallback) {
        for (const size_t k : open) subject.inputs[k].spec = declaredSpec(ports[k], named, fallback);
    };
    for (const int64_t fallback : fallbacks) {
        shapeWith(fallback);
        if (!isGuess || subject.trace(subject.inputs).obstacle.empty()) return;
    }
    shapeWith(1);
}

Pairing pairByShape(const TraceSubject& subject, std::span<const size_t> frames, std::span<const size_t> states,
                    std::span<const TensorSpec> outputs) {
    const Graph& graph = subject.model.graph;
    Pairing pairing;
    for (const size_t state : states) {
        const TensorSpec& spec = subject.inputs[state].spec;
        std::vector<size_t> rivals;
        std::vector<size_t> partners;
        for (const size_t k : states) {
            if (isAlike(subject.inputs[k].spec, spec)) rivals.push_back(k);
        }
        for (size_t k = 0; k < outputs.size(); ++k) {
            if (spec.present() && isAlike(outputs[k], spec)) partners.push_back(k);
        }
        if (partners.size() > rivals.size()) {
            std::erase_if(partners, [&](size_t k) {
                return followsOtherAxis(graph, frames, graph.outputs[k], graph.inputs[rivals.front()]);
            });
        }
        const bool matches = partners.size() == rivals.size();
        pairing.sources.push_back(matches ? partners[std::ranges::find(rivals, state) - rivals.begin()] : kNoSource);
        if (matches || !pairing.obstacle.empty()) continue;
        pairing.obstacle = fmt::format("of the type {}, the inputs without a value are {} and the outputs are {}", spec,
                                       listNames(subject.model, graph.inputs, rivals),
                                       listNames(subject.model, graph.outputs, partners));
    }
    return pairing;
}

std::vector<size_t> guessSources(const Model& model, const Registry& registry) {
    // Free sizes to try for the frame. A model of sound may need a whole window; 1 makes shapes agree by chance.
    constexpr int64_t kFrameSizes[] = {3, 256, 512, 1};
    constexpr size_t kFrames[] = {0};
    const Graph& graph = model.graph;
    if (graph.inputs.size() < 2) return {};
    std::vector<size_t> states(graph.inputs.size() - 1);
    std::iota(states.begin(), states.end(), 1);

    TraceSubject subject{model, registry, {}};
    std::vector<TensorSpec> outputs(graph.outputs.size());
    for (const int64_t size : kFrameSizes) {
        subject.inputs.assign(graph.inputs.size(), {});
        subject.inputs[0].spec = declaredSpec(graph.inputs[0], {}, size);
        // A scalar may choose a branch, as a sample rate does.
        for (const size_t k : states) {
            const TensorSpec spec = declaredSpec(graph.inputs[k], {}, 0);
            if (spec.present() && spec.rank() == 0)
                subject.inputs[k] = {.spec = spec, .known = makeWeight({spec.type, {}})};
        }
        shapeStates(subject, kFrames, states);
        const Trace trace = subject.trace(subject.inputs);
        for (size_t k = 0; k < trace.outputs.size(); ++k) outputs[k] = trace.outputs[k].spec;
        if (trace.obstacle.empty()) break;
    }
    for (size_t k = 0; k < outputs.size(); ++k) {
        if (!outputs[k].present()) outputs[k] = declaredSpec(graph.outputs[k], {}, 1);
    }
    return pairByShape(subject, kFrames, states, outputs).sources;
}

}  // namespace gyre::engine
