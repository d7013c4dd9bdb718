#include "graph/trace/tracer.hpp"

#include "core/widening.hpp"
#include "graph/trace/recurrence.hpp"
#include "graph/trace/rules.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// What the inputs of a node have among them.
struct Summary {
    void add(const Fact& fact) {
        hasAxis = hasAxis || fact.dependence == Dependence::Along;
        hasSlopes = hasSlopes || !fact.slopes.empty();
        hasShapes = hasShapes && fact.spec.present();
        isKnown = isKnown && fact.known && fact.spec.total() <= kMostTracedElements;
        if (fact.dependence != Dependence::Along) others = std::max(others, fact.dependence);
    }

    bool hasAxis = false;
    bool hasSlopes = false;
    bool hasShapes = true;
    bool isKnown = true;
    /// Of those without the axis.
    Dependence others = Dependence::None;
};

class Tracer {
public:
    Tracer(const Model& model, const TraceOptions& options, const NodeEvaluator& evaluate)
        : model_(model), options_(options), evaluate_(evaluate), facts_(model.values.size()) {
        for (size_t value = 0; value < facts_.size(); ++value) {
            const WeightPtr& weight = model.values[value].constant;
            if (weight) facts_[value] = {.spec = {weight->type(), weight->shape()}, .known = weight};
        }
    }

    Trace trace(std::span<const Fact> inputs) {
        const Graph& graph = model_.graph;
        for (size_t k = 0; k < inputs.size(); ++k) facts_[graph.inputs[k].value] = inputs[k];
        if (!walk(graph)) return std::move(trace_);
        for (const Port& output : graph.outputs) {
            trace_.outputs.push_back(facts_[output.value]);
            if (facts_[output.value].slopes.empty()) continue;
            trace_.obstacle = fmt::format("the output '{}' is computed from a size", model_.values[output.value].name);
        }
        return std::move(trace_);
    }

private:
    bool walk(const Graph& graph) {
        for (const Node& node : graph.nodes) {
            try {
                visit(node);
            } catch (const Obstacle& obstacle) {
                trace_.obstacle = fmt::format("{} {}", describe(node), obstacle.reason);
            } catch (...) {
                const std::string fault = caughtFault().message;
                trace_.obstacle = fmt::format("{} {}: {}", describe(node),
                                              options_.parts > 1 ? "is tied to one size" : "can't run", fault);
            }
            if (!trace_.obstacle.empty()) return false;
            ++trace_.nodesPassed;
        }
        return true;
    }

    void visit(const Node& node) {
        std::vector<const Fact*> inputs;
        Summary summary;
        for (const ValueId value : node.inputs) {
            inputs.push_back(value == kNoValue ? nullptr : &facts_[value]);
            if (value != kNoValue) summary.add(facts_[value]);
        }
        const std::optional<MemoryShapes> shapes = summary.hasShapes ? inferShapes(node, inputs) : std::nullopt;
        if (shapes && shapes->inlinedSubgraph) return enter(node, node.subgraphs[*shapes->inlinedSubgraph]);
        for (const ValueId value : node.captures) summary.add(facts_[value]);

        Site site(node, options_, std::move(inputs), std::vector<Fact>(node.outputs.size()));
        for (size_t k = 0; k < site.out.size(); ++k) {
            site.out[k].dependence = summary.others;
            if (shapes && k < shapes->outputs.size()) site.out[k].spec = shapes->outputs[k];
        }
        if (node.op->info.isRandom && options_.parts > 1) throw Obstacle{"draws random numbers"};
        if (shapes && !shapes->sizeDependsOnData) {
            deduce(site, summary);
        } else if (summary.hasAxis || summary.hasSlopes) {
            throw Obstacle{
                fmt::format("depends on data for its shapes, so its way with {} is unknown", site.axisName())};
        } else if (recurrenceOf(node)) {
            trace_.recurrent.push_back({.node = &node, .obstacle = "has a number of steps that depends on data"});
        }
        for (size_t k = 0; k < site.out.size(); ++k) {
            if (node.outputs[k] != kNoValue) facts_[node.outputs[k]] = std::move(site.out[k]);
        }
    }

    void enter(const Node& node, const Graph& branch) {
        if (!walk(branch)) return;
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            if (node.outputs[k] != kNoValue) facts_[node.outputs[k]] = facts_[branch.outputs[k].value];
        }
    }

    void deduce(Site& site, const Summary& summary) {
        if (applyMeasureRule(site)) {
            site.out[0].dependence = Dependence::None;
            return;
        }
        const std::optional<Recurrence> recurrence = recurrenceOf(site.node);
        if (recurrence && site.in[0]->dependence != Dependence::None) {
            trace_.recurrent.push_back(visitRecurrence(site, *recurrence));
        }
        if (!summary.hasAxis && !summary.hasSlopes) return compute(site, summary);

        if (summary.isKnown && isSmall(site) && applySizeRule(site, evaluate_)) {
            compute(site, summary);
        } else {
            applyAxisRule(site);
            // Along its steps a recurrent node has judged its own inputs.
            const bool isJudged = recurrence && site.isAlong(0) && site.in[0]->axis == recurrence->stepAxis;
            if (summary.others != Dependence::None && !isJudged) {
                throw Obstacle{"applies to every step a value that changes with each chunk"};
            }
        }
        site.finish();
    }

    static bool isSmall(const Site& site) {
        return std::ranges::all_of(site.out, [](const Fact& fact) { return fact.spec.total() <= kMostTracedElements; });
    }

    void compute(Site& site, const Summary& summary) const {
        if (!summary.isKnown || !isSmall(site) || site.node.op->info.isRandom || !site.node.subgraphs.empty()) return;
        std::vector<WeightPtr> inputs;
        for (const Fact* fact : site.in) inputs.push_back(fact != nullptr ? fact->known : nullptr);
        const std::vector<Tensor> results = evaluate_(site.node, inputs);
        auto result = results.begin();
        for (size_t k = 0; k < site.out.size(); ++k) {
            if (site.node.outputs[k] != kNoValue) site.out[k].known = makeWeight(*result++);
        }
    }

    /// Asks the layer, as the planner would. Empty if it needs a value that only a run gives.
    std::optional<MemoryShapes> inferShapes(const Node& node, const std::vector<const Fact*>& inputs) const {
        std::vector<TensorView> views(inputs.size());
        const bool widens = !node.op->info.takesFloat16;
        Widening widening;
        for (size_t k = 0; k < inputs.size(); ++k) {
            if (inputs[k] == nullptr) continue;
            views[k] = TensorView(inputs[k]->spec, nullptr);
            views[k].weight = inputs[k]->known.get();
            if (widens) widening.note(k, views[k].type);
        }
        const LayerContext context{&node.op->info, &settings_, node.outputs.size()};
        const Inputs in(views, context);
        in.expectType(0, node.op->info.types);
        for (TensorView& view : views) {
            if (!widens || view.type != DataType::Float16) continue;
            view.type = DataType::Float32;
            if (view.weight != nullptr) view.weight = view.weight->convertedTo(DataType::Float32).get();
        }

        MemoryShapes shapes;
        try {
            shapes = node.prototype->instantiate()->getMemoryShapes(in);
        } catch (const ValueNeeded&) {
            return std::nullopt;
        }
        const uint64_t narrowed = widening.narrowedOutputs(shapes);
        for (size_t k = 0; k < shapes.outputs.size(); ++k) {
            TensorSpec& spec = shapes.outputs[k];
            const bool narrows = spec.type == DataType::Float32 && (narrowed >> std::min<size_t>(k, 63) & 1) != 0;
            if (spec.present()) spec = TensorSpec(narrows ? DataType::Float16 : spec.type, spec.shape);
        }
        return shapes;
    }

    const Model& model_;
    const TraceOptions& options_;
    const NodeEvaluator& evaluate_;
    Settings settings_;
    std::vector<Fact> facts_;
    Trace trace_;
};

}  // namespace

Trace traceAxis(const Model& model, std::span<const Fact> inputs, const TraceOptions& options,
                const NodeEvaluator& evaluate) {
    return Tracer(model, options, evaluate).trace(inputs);
}

}  // namespace gyre::engine
