#include "graph/passes/attention/evidence.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// No exporter's spelling is deeper, and the bound keeps the pass linear in the size of the graph.
constexpr int kDeepestSearch = 16;

}  // namespace

DataType targetOf(const Node& cast) { return dataTypeFromOnnx(*findAttribute<int64_t>(cast.attributes, "to")); }

Evidence::Evidence(const Rewriter& graph, const NodeEvaluator& evaluate)
    : graph_(graph),
      trial_(walkWithTrialSizes(graph.model(), evaluate).values),
      elementReaders_(graph.model().values.size()) {
    const Model& model = graph.model();
    for (const Port& port : model.graph.inputs) {
        mayHaveFloat64_ = mayHaveFloat64_ || port.type == DataType::Float64 || port.type == DataType::Undefined;
        const Shape* sizes = trialShape(port.value);
        for (size_t axis = 0; sizes != nullptr && axis < sizes->size(); ++axis) {
            if ((*port.shape)[axis] == -1 && (*sizes)[axis] == 1) showsSizes_ = false;
        }
    }
    for (const Value& value : model.values) {
        mayHaveFloat64_ = mayHaveFloat64_ || (value.constant && value.constant->type() == DataType::Float64);
    }
    survey(model.graph);
}

void Evidence::survey(const Graph& graph) {
    for (const Node& node : graph.nodes) {
        for (const Graph& subgraph : node.subgraphs) survey(subgraph);
        mayHaveFloat64_ = mayHaveFloat64_ || (node.is("Cast") && targetOf(node) == DataType::Float64);
        for (const ValueId input : node.inputs) {
            if (input != kNoValue && !node.is("Shape")) ++elementReaders_[input];
        }
    }
    for (const Port& output : graph.outputs) ++elementReaders_[output.value];
}

const Shape* Evidence::trialShape(ValueId value) const {
    const bool isWalked = value >= 0 && value < std::ssize(trial_) && trial_[value].spec.present();
    return isWalked && showsSizes_ ? &trial_[value].spec.shape : nullptr;
}

std::vector<int64_t> Evidence::trialIntegers(ValueId value) const {
    if (trialShape(value) == nullptr || !trial_[value].known) return {};
    return trial_[value].known->plain().convertedTo(DataType::Int64).toVector<int64_t>();
}

DataType Evidence::type(ValueId value) const {
    const bool isWalked = value < std::ssize(trial_) && trial_[value].spec.present();
    return isWalked ? trial_[value].spec.type : graph_.value(value).type;
}

bool Evidence::isSinglePrecision(ValueId value) const {
    const DataType known = type(value);
    return known == DataType::Undefined ? !mayHaveFloat64_ : known == DataType::Float32 || known == DataType::Float16;
}

size_t Evidence::leastRank(ValueId value) const {
    size_t dropped = 0;
    const auto after = [&](size_t rank) { return rank - std::min(rank, dropped); };
    for (int depth = 0; depth < kDeepestSearch; ++depth) {
        if (value < std::ssize(trial_) && trial_[value].spec.present()) return after(trial_[value].spec.rank());
        if (const std::optional<Shape>& shape = graph_.value(value).shape) return after(shape->size());
        const Node* node = graph_.producer(value);
        if (node == nullptr) break;
        if (node->is("Transpose")) return after(integers(*node, 1, "perm").size());
        if (node->is("Reshape")) {
            const Node* sizes = graph_.producer(node->input(1), "Concat");
            return after(sizes != nullptr ? sizes->inputs.size() : integers(*node, 1, "shape").size());
        }
        const size_t squeezed = node->is("Squeeze") ? integers(*node, 1, "axes").size() : node->is("Gather") ? 1 : 0;
        const bool keepsRank = node->is("Mul") || node->is("Div") || node->is("Add") || node->is("Cast") ||
                               node->is("Concat") || node->is("Split") || node->is("Slice") || node->is("Identity") ||
                               node->is("LayerNormalization") || node->is("Rotation", kInternalDomain);
        if (squeezed == 0 && !keepsRank) break;
        dropped += squeezed;
        value = node->input(0);
    }
    return 0;
}

int32_t Evidence::readerCount(ValueId value) const {
    return value < std::ssize(elementReaders_) ? elementReaders_[value] : 0;
}

std::optional<double> Evidence::number(ValueId value) const {
    const Weight* weight = graph_.constant(value);
    if (weight == nullptr || weight->shape().total() != 1) return std::nullopt;
    if (weight->unrounded()) weight = weight->unrounded().get();
    return *weight->plain().convertedTo(DataType::Float64).data<double>();
}

ValueId Evidence::source(ValueId value) const {
    for (int depth = 0; depth < kDeepestSearch; ++depth) {
        const Node* node = graph_.producer(value);
        // A Cast to float16 rounds, even where its input has that type in the model.
        const bool isIdle =
            node != nullptr && (node->is("Identity") || (node->is("Cast") && targetOf(*node) != DataType::Float16 &&
                                                         targetOf(*node) == type(node->input(0))));
        if (!isIdle) break;
        value = node->input(0);
    }
    return value;
}

std::vector<int64_t> Evidence::integers(const Node& node, size_t input, std::string_view attribute) const {
    if (const auto* listed = findAttribute<std::vector<int64_t>>(node.attributes, attribute)) return *listed;
    const Weight* weight = graph_.constant(node.input(input));
    if (weight == nullptr || !contains(kIndices, weight->type())) return {};
    return weight->plain().convertedTo(DataType::Int64).toVector<int64_t>();
}

}  // namespace gyre::engine
