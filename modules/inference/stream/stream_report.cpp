#include "inference/stream/stream_report.hpp"

namespace gyre::engine {
namespace {

int axisOrNone(size_t axis) { return axis == kNoPosition ? -1 : static_cast<int>(axis); }

}  // namespace

StreamInfo describePlan(const StreamModel& owner, const StreamPlan& plan) {
    const Model& model = owner.model();
    const StreamRoles& roles = owner.roles();
    StreamInfo info;
    for (const Port& port : model.graph.inputs)
        info.inputs.push_back({model.values[port.value].name, StreamInfo::Role::Constant});
    for (size_t k = 0; k < plan.outputs.size(); ++k) {
        const OutputTiming& timing = plan.outputs[k];
        info.outputs.push_back({model.values[model.graph.outputs[k].value].name, false, axisOrNone(timing.axis),
                                timing.runs, timing.rate, timing.delay});
    }
    for (size_t k = 0; k < roles.frames.size(); ++k) {
        info.inputs[roles.frames[k]].role = StreamInfo::Role::Frame;
        info.inputs[roles.frames[k]].timeAxis = axisOrNone(plan.timeAxes[k]);
    }
    for (size_t k = 0; k < roles.states.size(); ++k) {
        StreamInfo::Input& input = info.inputs[roles.states[k]];
        input.role = StreamInfo::Role::State;
        if (k >= plan.sources.size() || plan.sources[k] == kNoPosition) continue;
        StreamInfo::Output& output = info.outputs[plan.sources[k]];
        output = {output.name, true};
        input.output = output.name;
        input.evidence = plan.reasons[k];
    }
    for (const Node* node : plan.carried) info.carriedLayers.push_back(node->name);
    for (const Node* node : plan.buffered) info.bufferedLayers.push_back(node->name);
    for (const Node* node : plan.quantizing) info.quantizingLayers.push_back(node->name);
    info.equalsWhole = plan.isProven;
    info.takesAnyLength = plan.takesAnyLength;
    if (plan.refusal) info.obstacle = plan.refusal->message;
    return info;
}

}  // namespace gyre::engine
