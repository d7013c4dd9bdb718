// The queries, keys and values of self-attention are products of one input with three weights. As one product with the
// weights side by side, and a Split that costs nothing, they read that input once and wake the threads once.
//
// The imported model keeps its own weights for later programs. So that their elements aren't held twice, each of them
// gets a packed form that is just its columns of the joint weight. All programs find the joint weight through it.

#include "core/memory.hpp"
#include "core/packed_forms.hpp"
#include "graph/rewriter.hpp"

#include <algorithm>
#include <cstring>
#include <map>

namespace gyre::engine {
namespace {

/// Copies the narrower of two matrices of one height to or from the wider one's columns from `firstColumn` on.
void copyColumns(const Tensor& source, Tensor& target, int64_t firstColumn) {
    const size_t size = sizeOf(source.type());
    const size_t sourceRow = source.shape()[1] * size;
    const size_t targetRow = target.shape()[1] * size;
    const auto* from = static_cast<const std::byte*>(source.data()) + (sourceRow > targetRow ? firstColumn * size : 0);
    auto* to = static_cast<std::byte*>(target.data()) + (targetRow > sourceRow ? firstColumn * size : 0);
    for (int64_t row = 0; row < source.shape()[0]; ++row) {
        std::memcpy(to + row * targetRow, from + row * sourceRow, std::min(sourceRow, targetRow));
    }
}

struct JointColumns final : PackedWeight {
    JointColumns(WeightPtr whole, int64_t first) : joint(std::move(whole)), firstColumn(first) {}

    size_t byteSize() const override { return 0; }
    bool canUnpack() const override { return true; }

    /// Weight::plain would leave the joint weight with a plain copy. A form that nobody keeps doesn't.
    void unpack(Tensor& plain) const override {
        std::vector<PackedWeightPtr> passing;
        const FormRecorder recorder(passing);
        const WeightFormat once{.name = "columns", .parameters = {reinterpret_cast<intptr_t>(&passing)}};
        joint->packed<Reading>(once, [&](const Tensor& whole) {
            copyColumns(whole, plain, firstColumn);
            return std::make_shared<Reading>();
        });
    }

    struct Reading final : PackedWeight {
        size_t byteSize() const override { return 0; }
    };

    WeightPtr joint;
    int64_t firstColumn;
};

/// The weights side by side. Null if an earlier program joined one of them with others.
WeightPtr joinWeights(std::vector<WeightPtr> parts, int64_t columns) {
    // Pages that are never written cost nothing.
    Tensor elements = TensorStorage::uninitialized(parts[0]->type(), {parts[0]->shape()[0], columns});
    const WeightPtr fresh = makeWeight(elements);
    WeightPtr joint;
    int64_t first = 0;
    for (const WeightPtr& part : parts) {
        const auto form =
            part->packed<JointColumns>({.name = "joined", .parameters = {first, columns}}, [&](const Tensor& plain) {
                copyColumns(plain, elements, first);
                return std::make_shared<JointColumns>(fresh, first);
            });
        if (joint && joint != form->joint) return nullptr;
        joint = form->joint;
        first += part->shape()[1];
    }
    // A part that was folded from other constants lasts only while some program holds it.
    return {std::make_shared<std::vector<WeightPtr>>(std::move(parts)), joint.get()};
}

struct Projection {
    const Node* product;
    /// The Add of a bias, or else the product.
    const Node* last;
    ValueId bias = kNoValue;
};

class Joiner {
public:
    Joiner(Rewriter& graph, Model& model) : graph_(graph), model_(model), producers_(model.values.size()) {}

    /// Notes the projections that feed an attention node.
    void collect(const Graph& graph) {
        for (const Node& node : graph.nodes) {
            for (const Graph& subgraph : node.subgraphs) collect(subgraph);
            for (const ValueId output : node.outputs) {
                if (output != kNoValue) producers_[output] = {&node, &graph};
            }
            if (!node.is("Attention") && !node.is("Attention", kInternalDomain)) continue;
            std::map<ValueId, std::vector<Projection>> byInput;
            for (size_t input = 0; input < 3; ++input) {
                const std::optional<Projection> found = trace(node.input(input), graph);
                if (found && !groupOf_.contains(found->product)) {
                    groupOf_[found->product] = kNoPosition;
                    byInput[found->product->input(0)].push_back(*found);
                }
            }
            for (auto& [input, group] : byInput) {
                if (group.size() < 2) continue;
                for (const Projection& member : group) groupOf_[member.product] = groups_.size();
                groups_.push_back(std::move(group));
            }
        }
    }

    void visit(Node& node) {
        if (const auto group = groupOf_.find(&node); group != groupOf_.end() && group->second != kNoPosition) {
            join(std::exchange(groups_[group->second], {}));
        }
        if (const auto part = parts_.find(&node); part != parts_.end())
            graph_.replace(node, {"Identity", {part->second}});
    }

private:
    const Node* producer(ValueId value, const Graph& graph) const {
        return value != kNoValue && producers_[value].second == &graph ? producers_[value].first : nullptr;
    }

    /// A weight that was rounded from float32 would lose its unrounded values.
    bool isWeight(ValueId value, size_t rank) const {
        const Weight* weight = graph_.constant(value);
        return weight != nullptr && weight->shape().size() == rank && weight->shape().total() > 0 &&
               !weight->unrounded() && (weight->type() == DataType::Float32 || weight->type() == DataType::Float16);
    }

    /// Goes back from an input of attention, past the nodes that split its heads, scale, turn or cache it.
    std::optional<Projection> trace(ValueId value, const Graph& graph) const {
        constexpr int kLongestPath = 12;
        const Node* reader = nullptr;
        for (int depth = 0; depth < kLongestPath; ++depth) {
            const Node* node = producer(value, graph);
            if (node == nullptr || node->inputs.empty() || node->is("Split") || node->op->info.name == "Attention")
                break;
            if (node->is("MatMul")) return projection(*node, reader);
            reader = node;
            value =
                node->is("Concat") || graph_.constant(node->input(0)) != nullptr ? node->inputs.back() : node->input(0);
        }
        return std::nullopt;
    }

    std::optional<Projection> projection(const Node& product, const Node* reader) const {
        if (!isWeight(product.input(1), 2)) return std::nullopt;
        if (reader != nullptr && reader->is("Add") && graph_.hasOneReader(product.outputs[0])) {
            const ValueId bias = reader->input(reader->input(0) == product.outputs[0] ? 1 : 0);
            if (isWeight(bias, 1) &&
                graph_.constant(bias)->shape()[0] == graph_.constant(product.input(1))->shape()[1]) {
                return Projection{&product, reader, bias};
            }
        }
        return Projection{&product, &product};
    }

    /// Inserts the joint product before the first of the group.
    void join(const std::vector<Projection>& group) {
        if (group.empty()) return;
        std::vector<WeightPtr> weights;
        std::vector<int64_t> widths;
        std::vector<float> biases;
        for (const Projection& member : group) {
            const WeightPtr& weight = weights.emplace_back(graph_.value(member.product->input(1)).constant);
            if (weight->shape()[0] != weights[0]->shape()[0] || weight->type() != weights[0]->type()) return;
            widths.push_back(weight->shape()[1]);
            const std::vector<double> bias =
                graph_.numbers(member.bias, kFloats).value_or(std::vector<double>(widths.back()));
            biases.insert(biases.end(), bias.begin(), bias.end());
        }
        const int64_t columns = std::ssize(biases);
        const DataType type = weights[0]->type();
        WeightPtr joint = joinWeights(std::move(weights), columns);
        if (!joint) return;

        ValueId result = graph_.insert({"MatMul", {group[0].product->input(0), addWeight(std::move(joint))}})[0];
        if (std::ranges::any_of(group, [](const Projection& member) { return member.bias != kNoValue; })) {
            result =
                graph_.insert({"Add", {result, graph_.addConstant(Tensor({columns}, biases).convertedTo(type))}})[0];
        }
        const ValueId sizes = graph_.addConstant(Tensor({std::ssize(widths)}, widths));
        const std::vector<ValueId> parts =
            graph_.insert({"Split", {result, sizes}, {{"axis", int64_t{-1}}}}, group.size());
        for (size_t k = 0; k < group.size(); ++k) parts_[group[k].last] = parts[k];
    }

    ValueId addWeight(WeightPtr weight) {
        const ValueId added = graph_.addValue();
        model_.values[added].constant = std::move(weight);
        return added;
    }

    Rewriter& graph_;
    Model& model_;
    /// By ValueId.
    std::vector<std::pair<const Node*, const Graph*>> producers_;
    std::vector<std::vector<Projection>> groups_;
    /// For each product that feeds attention: its position in groups_, or kNoPosition.
    std::map<const Node*, size_t> groupOf_;
    /// For the last node of each projection: the output of the Split that stands for it.
    std::map<const Node*, ValueId> parts_;
};

}  // namespace

void joinProjections(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    Joiner joiner(graph, model);
    joiner.collect(model.graph);
    graph.forEachNode([&](Node& node) { joiner.visit(node); });
}

}  // namespace gyre::engine
