#include "runtime/stream/analysis/batch_layout.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// How many streams the proof joins. Any number above 1 would be sound.
constexpr int64_t kProbeStreams = 7;

}  // namespace

BatchLayout findBatchLayout(const TraceSubject& subject, std::span<const size_t> separate) {
    const InputAxes inputs(subject, separate);
    std::vector<std::vector<size_t>> candidates;
    for (size_t k = 0; k < inputs.count(); ++k) {
        if (inputs.shape(k).total() == 0) return {fmt::format("the input '{}' is empty", inputs.name(k))};
        if (candidates.emplace_back(inputs.freeAxes(k)).empty()) {
            return {fmt::format("the input '{}' has a fixed shape", inputs.name(k))};
        }
    }
    const std::vector<AxisChoice> choices = inputs.choices(candidates);
    if (choices.size() > InputAxes::kMostChoices)
        return {"the inputs have too many unnamed axes that could be the batch"};

    LikeliestObstacle likeliest;
    for (const AxisChoice& choice : choices) {
        const ModelFacts facts = inputs.resized(choice, 1, kProbeStreams).walk();
        const Trace trace = traceAxis(subject.model, facts, inputs.traced(choice, 1), {TraceGoal::Batch, kProbeStreams},
                                      subject.evaluate);
        const auto hasBatch = [&](const Port& output) { return trace.values[output.value].isAlong(); };
        if (!trace.obstacle.empty() || !std::ranges::all_of(subject.model.graph.outputs, hasBatch)) {
            // Of two choices that stop at one node, the one whose shapes fit says more.
            const size_t progress = 2 * trace.nodes.size() + (facts.failure.empty() ? 1 : 0);
            likeliest.add(trace.obstacle.empty() ? "an output has no batch axis" : trace.obstacle, progress);
            continue;
        }
        BatchLayout layout{.inputs = std::vector<Interleaving>(subject.inputs.size())};
        for (size_t k = 0; k < separate.size(); ++k) {
            layout.inputs[separate[k]] = {choice[k], totalOf(inputs.shape(k), 0, choice[k])};
        }
        for (const Port& output : subject.model.graph.outputs) {
            const AxisFacts& batch = trace.values[output.value];
            layout.outputs.push_back({batch.axis, totalOf(facts.shape(output.value), 0, batch.axis) * batch.outer});
        }
        return layout;
    }
    return {likeliest.text().empty() ? "the inputs have no free axis in common" : likeliest.text()};
}

}  // namespace gyre::engine
