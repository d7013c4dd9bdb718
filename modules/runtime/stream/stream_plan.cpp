#include "runtime/stream/stream_plan.hpp"

#include "runtime/stream/analysis/pairing.hpp"
#include "runtime/stream/analysis/time_axis.hpp"
#include "runtime/stream/analysis/unproven.hpp"
#include "runtime/stream/pipeline/segmenter.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

Tensor emptyLike(const TensorSpec& spec, size_t axis) {
    Shape shape = axis == kNoPosition ? Shape{0} : spec.shape;
    shape[axis == kNoPosition ? 0 : axis] = 0;
    return {spec.present() ? spec.type : DataType::Float32, shape};
}

/// For a model that is taken at its word.
void planUnproven(TraceSubject& subject, const StreamRoles& roles, StreamPlan& plan) {
    Pairing pairing = pairStates(subject, roles);
    for (const size_t state : roles.states) plan.states.push_back(subject.inputs[state].spec);
    plan.sources = std::move(pairing.sources);
    plan.reasons = std::move(pairing.reasons);
    plan.framesMisfit = !pairing.facts.failure.empty();
    if (!pairing.obstacle.empty() && plan.framesMisfit) {
        failInput("{}\n  the inputs that were given no value were taken for state that begins as zeros",
                  pairing.facts.failure);
    }
    if (!pairing.obstacle.empty()) failInput("the state doesn't pair up: {}; {}", pairing.obstacle, kHowToPair);

    const ModelFacts& facts = pairing.facts;
    const ObservedTime time = observeTime(subject, roles, plan.sources, facts);
    if (!time.axes.empty()) plan.timeAxes = time.axes;
    for (size_t k = 0; k < plan.outputs.size(); ++k) {
        const ValueId output = subject.model.graph.outputs[k].value;
        const Shape& shape = facts.shape(output);
        OutputTiming& timing = plan.outputs[k];
        if (!time.axes.empty() && time.axes[0] != kNoPosition && time.doubled.shape(output).size() == shape.size()) {
            const auto axis =
                static_cast<size_t>(std::ranges::mismatch(shape, time.doubled.shape(output)).in1 - shape.begin());
            const auto added = static_cast<double>(plan.frames[0].shape[time.axes[0]]);
            if (axis < shape.size())
                timing = {axis, 1, static_cast<double>(time.doubled.shape(output)[axis] - shape[axis]) / added};
        }
        timing.nothing = emptyLike(facts.spec(output), timing.axis);
    }
    plan.carried = namedRecurrentNodes(subject, roles, facts);
    if (!roles.framesAreIndependent && facts.failure.empty())
        refuseForgottenState(subject, roles, plan.sources, facts, time);
}

/// Whether each chunk can run through the model as it is, apart from the state of recurrent nodes of the main graph.
bool runsWhole(const Model& model, const TimeProof& proof) {
    const auto isInMain = [&](const Node* node) {
        return std::ranges::any_of(model.graph.nodes, [&](const Node& own) { return &own == node; });
    };
    const auto isSimple = [](const NodeTrace& node) {
        const Treatment treatment = node.treatment;
        return node.ticks.period() == 1 && (treatment == Treatment::Timeless || treatment == Treatment::Pointwise ||
                                            treatment == Treatment::Recur || treatment == Treatment::Last);
    };
    const auto isProportional = [](const AxisFacts& value) {
        return !value.isAlong() || (value.length.at(0) == 0 && !value.hasKeys());
    };
    return std::ranges::all_of(proof.trace.nodes, isSimple) &&
           std::ranges::all_of(proof.trace.values, isProportional) && std::ranges::all_of(proof.carried, isInMain);
}

void planProven(const TraceSubject& subject, const StreamRoles& roles, int64_t likelyProbe, const Compiler& compiler,
                const DisabledPasses& disabled, StreamPlan& plan) {
    const TimeProof proof = proveTime(subject, roles, likelyProbe);
    plan.timeAxes = proof.axes;
    plan.carried = proof.carried;
    plan.probe = proof.probe;
    std::vector<Progress> progress;
    if (!runsWhole(subject.model, proof)) {
        if (!proof.takesAnyLength)
            refuseStream("a recurrent layer lies inside a branch, which streams only with a free length");
        SegmentedModel segmented = cutIntoSegments(TracedModel(subject.model, proof, compiler), roles.frames, disabled);
        plan.pipeline = std::move(segmented.pipeline);
        progress = std::move(segmented.outputs);
    }
    for (size_t k = 0; k < proof.trace.nodes.size(); ++k) {
        const NodeTrace& node = proof.trace.nodes[k];
        const bool keepsPast =
            node.treatment == Treatment::Attend || (node.treatment == Treatment::Window && node.window.span > 1);
        if (keepsPast) plan.buffered.push_back(proof.facts.nodes[k].node);
        if (node.treatment != Treatment::Timeless && proof.facts.nodes[k].axes.as<RangeFitting>() != nullptr) {
            plan.quantizing.push_back(proof.facts.nodes[k].node);
        }
    }

    const InputAxes frames(subject, roles.frames);
    const int64_t length = proof.takesAnyLength ? frames.commonLength(proof.axes) : proof.probe;
    const auto unit = static_cast<double>(proof.axes[0] == kNoPosition ? 1 : frames.shape(0)[proof.axes[0]] / length);
    for (size_t k = 0; k < frames.count() && proof.takesAnyLength; ++k) {
        plan.frames[k] = frames.resized(proof.axes, length, 1).inputs[roles.frames[k]].spec;
    }
    for (size_t k = 0; k < plan.outputs.size(); ++k) {
        const ValueId output = subject.model.graph.outputs[k].value;
        const AxisFacts& time = proof.trace.values[output];
        OutputTiming& timing = plan.outputs[k];
        if (time.isAlong()) {
            timing = {time.axis, time.outer,
                      static_cast<double>(time.length.gain()) / static_cast<double>(time.length.period()) / unit};
            const Size held = progress.empty() ? Size() : time.length - progress[k].amount;
            timing.delay = held.isKnown() ? held.highest() : 0;
        }
        timing.nothing = emptyLike(proof.facts.spec(output), timing.axis);
    }
    plan.isProven = true;
    plan.takesAnyLength = proof.takesAnyLength;
}

}  // namespace

int64_t StreamPlan::positionsIn(std::span<const TensorView> inputs, std::span<const size_t> frameInputs) const {
    int64_t positions = takesAnyLength ? 0 : 1;
    for (size_t k = 0; k < frames.size(); ++k) {
        const TensorView& frame = inputs[frameInputs[k]];
        Shape expected = frames[k].shape;
        if (frame.type != frames[k].type || frame.rank() != expected.size()) return 0;
        if (const size_t axis = timeAxes[k]; takesAnyLength && axis != kNoPosition) {
            if (positions == 0) positions = frame.shape[axis] / expected[axis];
            expected[axis] *= positions;
        }
        if (frame.shape != expected) return 0;
    }
    return positions;
}

std::shared_ptr<const StreamPlan> planStream(TraceSubject subject, const StreamRoles& roles, int64_t likelyProbe,
                                             const Compiler& compiler, const DisabledPasses& disabled) {
    const auto plan = std::make_shared<StreamPlan>();
    plan->timeAxes.assign(roles.frames.size(), kNoPosition);
    plan->outputs.resize(subject.model.graph.outputs.size());
    for (const size_t frame : roles.frames) plan->frames.push_back(subject.inputs[frame].spec);
    try {
        if (roles.states.empty() && !roles.framesAreIndependent) {
            planProven(subject, roles, likelyProbe, compiler, disabled, *plan);
        } else {
            planUnproven(subject, roles, *plan);
        }
    } catch (...) {
        plan->refusal = caughtFault();
        if (plan->refusal->fault == Fault::Resource) throw;
    }
    return plan;
}

}  // namespace gyre::engine
