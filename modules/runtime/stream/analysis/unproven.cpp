#include "runtime/stream/analysis/unproven.hpp"

#include "runtime/stream/analysis/time_axis.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

bool iterates(const Node& node) {
    return std::ranges::any_of(node.subgraphs, [](const Graph& body) { return !body.inputs.empty(); });
}

class ExposureTest {
public:
    ExposureTest(const TraceSubject& subject, const StreamRoles& roles, std::span<const size_t> sources,
                 const ModelFacts& facts)
        : graph_(subject.model.graph),
          sources_(sources),
          facts_(facts),
          followsState_(findDependents(facts, subject.inputValues(roles.states))) {}

    /// Whether each state of the node comes from the paired inputs, and goes back to the paired outputs.
    bool isExposed(const NodeFacts& entry) const {
        const Node& node = *entry.node;
        const auto isPaired = [&](ValueId value) { return value != kNoValue && followsState_[value]; };
        if (!entry.recurrence) return std::ranges::any_of(node.inputs, isPaired) && reachesState(node.outputs);
        const Recurrence& recurrence = *entry.recurrence;
        return std::ranges::all_of(recurrence.states, [&](const Recurrence::State& state) {
            std::vector<ValueId> results;
            for (size_t k = 0; k < node.outputs.size(); ++k) {
                const bool isSequence = std::ranges::count(recurrence.outputs, k, &Recurrence::Sequence::position) > 0;
                if (k == state.finalOutput || (isSequence && &state == recurrence.states.data()))
                    results.push_back(node.outputs[k]);
            }
            return isPaired(node.input(state.initialInput)) && reachesState(results);
        });
    }

private:
    bool reachesState(std::vector<ValueId> values) const {
        std::erase(values, kNoValue);
        const std::vector<bool> reached = findDependents(facts_, values);
        return std::ranges::any_of(sources_, [&](size_t output) { return reached[graph_.outputs[output].value]; });
    }

    const Graph& graph_;
    std::span<const size_t> sources_;
    const ModelFacts& facts_;
    std::vector<bool> followsState_;
};

/// The nodes in the bodies of loops, whose state is the loop's own affair.
void collectLooped(const Graph& graph, bool isLooped, std::vector<const Node*>& looped) {
    for (const Node& node : graph.nodes) {
        if (isLooped) looped.push_back(&node);
        for (const Graph& body : node.subgraphs) collectLooped(body, isLooped || iterates(node), looped);
    }
}

bool keepsItsSteps(const NodeFacts& entry, int64_t steps, const ObservedTime& time) {
    const auto doubled = std::ranges::find(time.doubled.nodes, entry.node, &NodeFacts::node);
    return doubled != time.doubled.nodes.end() && time.doubled.stepsOf(*doubled) == steps;
}

}  // namespace

ObservedTime observeTime(const TraceSubject& subject, const StreamRoles& roles, std::span<const size_t> sources,
                         const ModelFacts& facts) {
    const InputAxes frames(subject, roles.frames);
    ObservedTime found;
    const std::vector<AxisChoice> choices = timeCandidates(frames, roles);
    if (choices.size() > InputAxes::kMostChoices) return found;
    for (const AxisChoice& choice : choices) {
        ModelFacts doubled =
            walkShapes(subject.model, frames.resized(choice, 1, 2).inputs, subject.evaluate, ForeignCode::Skipped);
        bool keepsState = doubled.failure.empty();
        for (size_t state = 0; state < sources.size(); ++state) {
            const ValueId next = subject.model.graph.outputs[sources[state]].value;
            const bool grows = subject.inputs[roles.states[state]].spec.shape != facts.shape(next);
            keepsState = keepsState && (grows || doubled.shape(next) == facts.shape(next));
        }
        if (!keepsState) continue;
        if (!found.axes.empty()) return {};
        found = {choice, std::move(doubled)};
    }
    return found;
}

std::vector<const Node*> namedRecurrentNodes(const TraceSubject& subject, const StreamRoles& roles,
                                             const ModelFacts& facts) {
    std::vector<ValueId> changing = subject.inputValues(roles.frames);
    for (const ValueId state : subject.inputValues(roles.states)) changing.push_back(state);
    const std::vector<bool> changes = findDependents(facts, changing);
    const std::vector<Node>& main = subject.model.graph.nodes;
    std::vector<const Node*> named;
    for (const NodeFacts& entry : facts.nodes) {
        if (!entry.recurrence || !std::ranges::binary_search(roles.carriedNames, entry.node->name)) continue;
        const bool isInMain = std::ranges::any_of(main, [&](const Node& node) { return &node == entry.node; });
        const std::string obstacle = isInMain ? obstacleToCarrying(entry, changes) : "lies inside a subgraph";
        if (!obstacle.empty()) failUnsupported("{} can't carry its state: it {}", describe(*entry.node), obstacle);
        named.push_back(entry.node);
    }
    return named;
}

void refuseForgottenState(const TraceSubject& subject, const StreamRoles& roles, std::span<const size_t> sources,
                          const ModelFacts& facts, const ObservedTime& time) {
    const ExposureTest test(subject, roles, sources, facts);
    const std::vector<bool> followsFrames = findDependents(facts, subject.inputValues(roles.frames), true);
    const std::vector<bool> followsConstants = findDependents(facts, subject.inputValues(roles.constants));
    std::vector<const Node*> looped;
    collectLooped(subject.model.graph, false, looped);
    std::ranges::sort(looped);

    std::vector<const NodeFacts*> hidden;
    int64_t mostExposedSteps = 0;
    for (const NodeFacts& entry : facts.nodes) {
        const Node& node = *entry.node;
        const bool hasState = entry.recurrence ? !entry.recurrence->states.empty() : iterates(node);
        if (!hasState || std::ranges::binary_search(looped, &node)) continue;
        const auto outputIn = [&](const std::vector<bool>& set) {
            return std::ranges::any_of(node.outputs, [&](ValueId value) { return value != kNoValue && set[value]; });
        };
        if (std::ranges::binary_search(roles.carriedNames, node.name) || test.isExposed(entry)) {
            mostExposedSteps = std::max(mostExposedSteps, facts.stepsOf(entry));
        } else if (outputIn(followsFrames) || (entry.recurrence && !outputIn(followsConstants))) {
            hidden.push_back(&entry);
        }
    }
    for (const NodeFacts* entry : hidden) {
        // A layer runs within a frame if longer frames don't give it more steps, or if it goes both ways over many
        // steps while the layers with state take one.
        const int64_t steps = facts.stepsOf(*entry);
        if (steps > 1 &&
            (keepsItsSteps(*entry, steps, time) || (!entry->recurrence->isForward && mostExposedSteps == 1)))
            continue;
        failUnsupported(
            "the model exposes state, but not that of {}, which would start afresh with each frame: if it runs through "
            "time, carry its state with --carry (StreamOptions::carriedLayers); if it is meant to start afresh, say so "
            "with --independent (StreamOptions::independentFrames)",
            describe(*entry->node));
    }
}

}  // namespace gyre::engine
