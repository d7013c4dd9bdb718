#include "graph/shape_walk.hpp"

#include "core/widening.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

Shape withoutAxis(const Shape& shape, size_t axis) {
    Shape rest(shape.begin(), shape.begin() + axis);
    for (size_t k = axis + 1; k < shape.size(); ++k) rest.push_back(shape[k]);
    return rest;
}

Shape withAxis(const Shape& shape, size_t axis, int64_t size) {
    Shape longer = shape;
    longer.push_back(size);
    std::rotate(longer.begin() + axis, longer.end() - 1, longer.end());
    return longer;
}

std::span<const Recurrence::State> statesOf(const NodeFacts& entry) {
    return entry.recurrence ? std::span(entry.recurrence->states) : std::span<const Recurrence::State>();
}

class ShapeWalker {
public:
    ShapeWalker(const Model& model, const NodeEvaluator& evaluate, ForeignCode foreignCode)
        : model_(model), evaluate_(evaluate), foreignCode_(foreignCode) {
        facts_.values.resize(model.values.size());
        for (size_t value = 0; value < model.values.size(); ++value) {
            const WeightPtr& weight = model.values[value].constant;
            if (weight) facts_.values[value] = {{weight->type(), weight->shape()}, weight};
        }
    }

    ModelFacts walk(std::span<const ValueFacts> inputs) && {
        for (size_t k = 0; k < inputs.size(); ++k) facts_.values[model_.graph.inputs[k].value] = inputs[k];
        walk(model_.graph, false);
        return std::move(facts_);
    }

private:
    void walk(const Graph& graph, bool isNested) {
        for (const Node& node : graph.nodes) {
            NodeFacts entry{.node = &node, .isNested = isNested};
            try {
                visit(entry);
            } catch (...) {
                const std::string fault = caughtFault().message;
                entry = {.node = &node, .isNested = isNested, .recurrence = std::move(entry.recurrence)};
                for (const ValueId output : node.outputs) define(output, {});
                if (!isNested && facts_.failure.empty()) facts_.failure = fmt::format("{}: {}", describe(node), fault);
            }
            facts_.nodes.push_back(std::move(entry));
            if (facts_.failure.empty()) facts_.nodesPassed = facts_.nodes.size();
        }
    }

    void define(ValueId value, ValueFacts facts) {
        if (value != kNoValue) facts_.values[value] = std::move(facts);
    }

    void visit(NodeFacts& entry) {
        const Node& node = *entry.node;
        if (node.op->info.isRandom && foreignCode_ == ForeignCode::Skipped) return;
        const std::unique_ptr<Layer> layer = node.prototype->instantiate();
        entry.recurrence = layer->recurrence();
        const auto hasShape = [&](ValueId value) { return value == kNoValue || facts_.spec(value).present(); };
        const std::optional<MemoryShapes> shapes =
            std::ranges::all_of(node.inputs, hasShape) ? askLayer(*layer, entry) : std::nullopt;
        if (shapes && shapes->inlinedSubgraph) return enterBranch(entry, node.subgraphs[*shapes->inlinedSubgraph]);
        if (shapes && entry.recurrence && !node.subgraphs.empty()) return enterSteps(entry);
        if (!node.subgraphs.empty()) return enterBodies(node);
        if (!shapes || shapes->sizeDependsOnData) return;

        entry.hasShapes = true;
        for (size_t k = 0; k < std::min(node.outputs.size(), shapes->outputs.size()); ++k) {
            define(node.outputs[k], {shapes->outputs[k]});
        }
        for (const Recurrence::State& state : statesOf(entry))
            entry.states.push_back(shapes->outputs[state.finalOutput]);
        if (const auto* measuring = entry.axes.as<Measuring>()) return measure(node, *measuring);
        compute(entry);
    }

    /// Gives dense outputs of the model's own types, and sets the entry's axes. Empty if the layer needs a value that
    /// only a run gives.
    std::optional<MemoryShapes> askLayer(const Layer& layer, NodeFacts& entry) const {
        const Node& node = *entry.node;
        std::vector<TensorView> views(node.inputs.size());
        const bool widens = !node.op->info.takesFloat16;
        Widening widening;
        for (size_t k = 0; k < views.size(); ++k) {
            if (node.inputs[k] == kNoValue) continue;
            views[k] = TensorView(facts_.spec(node.inputs[k]), nullptr);
            views[k].weight = facts_.values[node.inputs[k]].known.get();
            if (widens) widening.note(k, views[k].type);
        }
        LayerContext context{&node.op->info, &settings_, node.outputs.size()};
        for (size_t k = 0; k < std::min<size_t>(node.outputs.size(), 64); ++k) {
            if (node.outputs[k] == kNoValue) context.unwantedOutputs |= uint64_t{1} << k;
        }
        for (const Recurrence::State& state : statesOf(entry)) {
            context.outputCount = std::max(context.outputCount, state.finalOutput + 1);
            if (state.finalOutput < 64) context.unwantedOutputs &= ~(uint64_t{1} << state.finalOutput);
        }
        const Inputs in(views, context);
        in.expectType(0, node.op->info.types);
        for (TensorView& view : views) {
            if (!widens || view.type != DataType::Float16) continue;
            view.type = DataType::Float32;
            if (view.weight != nullptr) view.weight = view.weight->convertedTo(DataType::Float32).get();
        }

        MemoryShapes shapes;
        try {
            shapes = layer.getMemoryShapes(in);
        } catch (const ValueNeeded&) {
            return std::nullopt;
        } catch (const std::exception& error) {
            // A user's layer may refuse a trial shape with an exception of any type.
            if (!node.op->info.isRandom) throw;
            failInput("{}", error.what());
        }
        std::vector<TensorView> outputs;
        const uint64_t narrowed = widening.narrowedOutputs(shapes);
        for (TensorSpec& spec : shapes.outputs) {
            const bool narrows =
                spec.type == DataType::Float32 && (narrowed >> std::min<size_t>(outputs.size(), 63) & 1) != 0;
            if (spec.present()) spec = TensorSpec(narrows ? DataType::Float16 : spec.type, spec.shape);
            outputs.emplace_back(spec, nullptr);
        }
        try {
            if (!outputs.empty()) entry.axes = layer.describeAxes(in, Outputs(outputs));
        } catch (const ValueNeeded&) {
            entry.axes = {};
        }
        return shapes;
    }

    void enterBranch(NodeFacts& entry, const Graph& branch) {
        walk(branch, entry.isNested);
        entry.branch = &branch;
        entry.hasShapes = true;
        for (size_t k = 0; k < entry.node->outputs.size(); ++k) {
            define(entry.node->outputs[k], facts_.values[branch.outputs[k].value]);
        }
    }

    /// For a recurrent node with a body, which takes the node's inputs and gives its outputs one step at a time.
    void enterSteps(NodeFacts& entry) {
        const Node& node = *entry.node;
        const Graph& body = node.subgraphs[0];
        int64_t steps = 0;
        for (size_t k = 0; k < node.inputs.size(); ++k) define(body.inputs[k].value, {facts_.spec(node.inputs[k])});
        for (const Recurrence::Sequence& sequence : entry.recurrence->inputs) {
            const TensorSpec& whole = facts_.spec(node.inputs[sequence.position]);
            const size_t axis = resolveAxis(sequence.stepAxis, whole.rank());
            steps = whole.shape[axis];
            define(body.inputs[sequence.position].value, {{whole.type, withoutAxis(whole.shape, axis)}});
        }
        walk(body, true);
        if (!std::ranges::all_of(body.outputs, [&](const Port& port) { return facts_.spec(port.value).present(); })) {
            return;
        }
        // One step says nothing of the shapes of later ones if a state changes its shape.
        for (const Recurrence::State& state : statesOf(entry)) {
            if (facts_.shape(body.outputs[state.finalOutput].value) != facts_.shape(node.inputs[state.initialInput]))
                return;
        }
        entry.hasShapes = true;
        for (size_t k = 0; k < node.outputs.size(); ++k) define(node.outputs[k], {facts_.spec(body.outputs[k].value)});
        for (const Recurrence::State& state : statesOf(entry))
            entry.states.push_back(facts_.spec(node.inputs[state.initialInput]));
        for (const Recurrence::Sequence& sequence : entry.recurrence->outputs) {
            if (sequence.position >= node.outputs.size()) continue;
            const TensorSpec& step = facts_.spec(body.outputs[sequence.position].value);
            const size_t axis = resolveAxis(sequence.stepAxis, step.rank() + 1);
            define(node.outputs[sequence.position], {{step.type, withAxis(step.shape, axis, steps)}});
        }
    }

    /// Only a run can tell what the node gives, but its bodies have facts of their own.
    void enterBodies(const Node& node) {
        for (const Graph& body : node.subgraphs) {
            for (const Port& input : body.inputs) {
                const bool isFixed = input.shape && std::ranges::count(*input.shape, -1) == 0;
                if (isFixed) define(input.value, {declaredSpec(input, 0)});
            }
            walk(body, true);
        }
    }

    void measure(const Node& node, const Measuring& measuring) {
        const Shape& shape = facts_.shape(node.inputs[0]);
        ValueFacts& result = facts_.values[node.outputs[0]];
        const int64_t* first = shape.begin() + measuring.firstAxis;
        const std::vector<int64_t> sizes =
            measuring.isProduct ? std::vector{shape.total()} : std::vector(first, first + result.spec.total());
        result.known = makeWeight(Tensor(result.spec.shape, sizes));
    }

    void compute(const NodeFacts& entry) {
        const Node& node = *entry.node;
        if (node.op->info.isRandom || entry.axes.as<Randomness>() != nullptr) return;
        const auto isSmall = [&](ValueId value) {
            return value == kNoValue || facts_.spec(value).total() <= kMostComputedElements;
        };
        if (!std::ranges::all_of(node.inputs, isSmall) || !std::ranges::all_of(node.outputs, isSmall)) return;
        std::vector<WeightPtr> inputs(node.inputs.size());
        for (size_t k = 0; k < inputs.size(); ++k) {
            if (node.inputs[k] == kNoValue) continue;
            const ValueFacts& input = facts_.values[node.inputs[k]];
            inputs[k] = entry.axes.reads(k) ? input.known : makeWeight(Tensor(input.spec.type, Shape()));
            if (!inputs[k]) return;
        }
        const std::vector<Tensor> results = evaluate_(node, inputs);
        auto result = results.begin();
        for (const ValueId output : node.outputs) {
            if (output != kNoValue) facts_.values[output].known = makeWeight(*result++);
        }
    }

    const Model& model_;
    const NodeEvaluator& evaluate_;
    ForeignCode foreignCode_;
    Settings settings_;
    ModelFacts facts_;
};

}  // namespace

std::vector<int64_t> ModelFacts::integers(ValueId value) const {
    return values[value].known->plain().convertedTo(DataType::Int64).toVector<int64_t>();
}

int64_t ModelFacts::stepsOf(const NodeFacts& entry) const {
    if (!entry.hasShapes || !entry.recurrence) return -1;
    const auto [input, stepAxis] = entry.recurrence->inputs[0];
    const Shape& sizes = shape(entry.node->inputs[input]);
    return sizes[resolveAxis(stepAxis, sizes.size())];
}

ModelFacts walkShapes(const Model& model, std::span<const ValueFacts> inputs, const NodeEvaluator& evaluate,
                      ForeignCode foreignCode) {
    return ShapeWalker(model, evaluate, foreignCode).walk(inputs);
}

std::vector<bool> findDependents(const ModelFacts& facts, std::span<const ValueId> sources, bool countsShapes) {
    std::vector<bool> depends(facts.values.size());
    for (const ValueId source : sources) depends[source] = true;
    for (const NodeFacts& entry : facts.nodes) {
        const Node& node = *entry.node;
        if (!countsShapes && entry.axes.as<Measuring>() != nullptr) continue;
        bool readsAny = std::ranges::any_of(node.captures, [&](ValueId value) { return depends[value]; });
        for (size_t k = 0; k < node.inputs.size(); ++k) {
            readsAny = readsAny || (node.inputs[k] != kNoValue && entry.axes.reads(k) && depends[node.inputs[k]]);
        }
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            if (node.outputs[k] == kNoValue || depends[node.outputs[k]]) continue;
            depends[node.outputs[k]] = entry.branch != nullptr ? depends[entry.branch->outputs[k].value] : readsAny;
        }
    }
    return depends;
}

TensorSpec declaredSpec(const Port& port, int64_t freeSize) {
    if (!port.shape || port.type == DataType::Undefined) return {};
    Shape shape = *port.shape;
    std::ranges::replace(shape, -1, freeSize);
    return {port.type, shape};
}

}  // namespace gyre::engine
