// Gives each value the type, rank and sizes that it has in every run. The shapes come from one walk with a trial size
// for each free axis, and the layers' descriptions of their axes then say which of them don't depend on that choice.

#include "graph/passes.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

struct Trial {
    int64_t size;
    bool emptiesCaches = false;
};

/// Models of pictures take most multiples of 32, and models of sound need a whole window. A decoder's mask is as long
/// as its cache and its tokens together, which equal sizes give only with an empty cache.
constexpr Trial kTrials[] = {{64}, {64, true}, {1024}, {1}};

/// Whether an input is declared like a cache of keys: [batch, heads, free, fixed].
bool isLikeCache(const Port& port) {
    return port.type != DataType::Undefined && port.shape && port.shape->size() == 4 && (*port.shape)[2] == -1 &&
           (*port.shape)[3] != -1;
}

class Annotator {
public:
    Annotator(Model& model, const ModelFacts& facts) : model_(model), facts_(facts), varies_(model.values.size()) {}

    void run() {
        for (Value& value : model_.values) {
            if (!value.constant) continue;
            value.type = value.constant->type();
            value.shape = value.constant->shape();
        }
        declareInputs(model_.graph);
        for (const NodeFacts& entry : facts_.nodes) {
            if (entry.hasShapes) visit(entry);
        }
    }

private:
    void declareInputs(const Graph& graph) {
        for (const Port& port : graph.inputs) {
            model_.values[port.value].type = port.type;
            model_.values[port.value].shape = port.shape;
        }
        for (const Node& node : graph.nodes) {
            for (const Graph& body : node.subgraphs) declareInputs(body);
        }
    }

    bool hasRank(ValueId value) const { return value == kNoValue || model_.values[value].shape.has_value(); }
    bool hasSizes(ValueId value) const {
        return value == kNoValue || (hasRank(value) && std::ranges::count(*model_.values[value].shape, -1) == 0);
    }
    bool varies(ValueId value) const { return value != kNoValue && varies_[value]; }

    void visit(const NodeFacts& entry) {
        const Node& node = *entry.node;
        const bool isSteady = std::ranges::none_of(node.inputs, [&](ValueId value) { return varies(value); });
        const bool allSized = std::ranges::all_of(node.inputs, [&](ValueId value) { return hasSizes(value); });
        for (size_t k = 0; k < node.outputs.size(); ++k) {
            const ValueId output = node.outputs[k];
            if (output == kNoValue || !facts_.spec(output).present()) continue;
            Value& value = model_.values[output];
            value.type = facts_.spec(output).type;
            varies_[output] = facts_.values[output].known && !(isSteady && allSized);
            if (entry.branch != nullptr) {
                const ValueId source = entry.branch->outputs[k].value;
                if (isSteady) value.shape = model_.values[source].shape;
                varies_[output] = !isSteady || varies(source);
            } else if (keepsRank(entry, allSized)) {
                const bool isFixed =
                    (isSteady && allSized && node.subgraphs.empty()) || entry.axes.as<Measuring>() != nullptr;
                value.shape = isFixed ? facts_.shape(output) : sizesByLabels(entry, k);
            }
        }
    }

    bool keepsRank(const NodeFacts& entry, bool allSized) const {
        const Node& node = *entry.node;
        return std::ranges::all_of(node.inputs, [&](ValueId value) { return hasRank(value); }) &&
               hasSizes(node.input(entry.axes.sizes.input)) && (allSized || !entry.axes.dropsUnitAxes);
    }

    /// An axis keeps the size that the walk found if each input axis with its label has a known size.
    Shape sizesByLabels(const NodeFacts& entry, size_t output) const {
        const Node& node = *entry.node;
        Shape shape = facts_.shape(node.outputs[output]);
        for (size_t axis = 0; axis < shape.size(); ++axis) {
            const bool isLabelled = output < entry.axes.outputs.size() && axis < entry.axes.outputs[output].size();
            const int64_t label = isLabelled ? entry.axes.outputs[output][axis] : kMixed;
            size_t knownSources = 0;
            bool isKnown = !varies(node.input(entry.axes.sizes.input)) && entry.axes.windowAlong(axis) == nullptr;
            for (size_t k = 0; k < std::min(node.inputs.size(), entry.axes.inputs.size()); ++k) {
                const size_t source = axisLabelled(entry.axes.inputs[k], label);
                if (node.inputs[k] == kNoValue || source >= facts_.spec(node.inputs[k]).rank()) continue;
                isKnown = isKnown && (*model_.values[node.inputs[k]].shape)[source] >= 0;
                ++knownSources;
            }
            if (!isKnown || knownSources == 0) shape[axis] = -1;
        }
        return shape;
    }

    Model& model_;
    const ModelFacts& facts_;
    /// The walk knew the value's elements, but they would differ for other sizes.
    std::vector<bool> varies_;
};

}  // namespace

ModelFacts walkWithTrialSizes(const Model& model, const NodeEvaluator& evaluate) {
    const auto isFree = [](const Port& port) { return port.shape && std::ranges::count(*port.shape, -1) > 0; };
    ModelFacts best;
    for (const auto& [size, emptiesCaches] : kTrials) {
        if (emptiesCaches && (model.graph.inputs.size() < 2 || std::ranges::none_of(model.graph.inputs, isLikeCache)))
            continue;
        std::vector<ValueFacts> inputs;
        try {
            for (Port port : model.graph.inputs) {
                if (emptiesCaches && isLikeCache(port)) (*port.shape)[2] = 0;
                inputs.push_back({declaredSpec(port, size)});
            }
        } catch (...) {
            caughtFault();  // too many elements for a tensor
            continue;
        }
        ModelFacts facts = walkShapes(model, inputs, evaluate, ForeignCode::Skipped);
        if (best.values.empty() || facts.nodesPassed > best.nodesPassed) best = std::move(facts);
        if (best.failure.empty() || std::ranges::none_of(model.graph.inputs, isFree)) break;
    }
    return best;
}

void annotate(Model& model, const PassContext& context) {
    const ModelFacts facts = walkWithTrialSizes(model, context.evaluate);
    Annotator(model, facts).run();
}

}  // namespace gyre::engine
