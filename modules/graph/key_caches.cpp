// Two walks, with caches that differ by one step, show which values move with their length. They only choose where the
// graph is cut: each node computes what it did wherever it ends up, and a bad choice would cost a new plan.

#include "graph/key_caches.hpp"

#include "graph/attention_node.hpp"
#include "graph/passes.hpp"
#include "graph/rewriter.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>
#include <map>
#include <set>

namespace gyre::engine {
namespace {

using enum AttentionNode::Input;

/// A node's inputs and captures.
std::vector<ValueId> readsOf(const Node& node) {
    std::vector<ValueId> reads = node.inputs;
    reads.insert(reads.end(), node.captures.begin(), node.captures.end());
    std::erase(reads, kNoValue);
    return reads;
}

/// How an Attention node reaches the cache of its keys, or of its values.
struct CacheUse {
    PairedPorts pair;
    /// The steps that it adds.
    ValueId fresh;
};

/// Finds the caches of the main graph.
class Wiring {
public:
    Wiring(const Model& model, std::span<const PairedPorts> pairs)
        : model_(model), pairs_(pairs), producers_(model.values.size()) {
        for (const Node& node : model.graph.nodes) {
            for (const ValueId output : node.outputs) {
                if (output != kNoValue) producers_[output] = &node;
            }
        }
    }

    /// For the keys and then the values, if both are cached.
    std::optional<std::array<CacheUse, 2>> cachesOf(const Node& node) const {
        if (!AttentionNode::matches(node) || isSet(node, "transposed_k")) return std::nullopt;
        if (node.input(Lengths) != kNoValue && groupCacheOf(node) == nullptr) return std::nullopt;
        const std::optional<CacheUse> keys = useOf(node, 0);
        const std::optional<CacheUse> values = useOf(node, 1);
        return keys && values ? std::optional(std::array{*keys, *values}) : std::nullopt;
    }

    /// The node that holds the cache of an Attention node, if the two are a GroupQueryAttention that only appends.
    const Node* groupCacheOf(const Node& node) const {
        if (!AttentionNode::matches(node) || node.input(Lengths) == kNoValue) return nullptr;
        const Node* cache = producers_[node.input(Lengths)];
        return cache != nullptr && GroupCacheNode::onlyAppends(*cache) ? cache : nullptr;
    }

private:
    static bool isSet(const Node& node, std::string_view flag) {
        const auto* value = findAttribute<int64_t>(node.attributes, flag);
        return value != nullptr && *value != 0;
    }

    ValueId source(ValueId value) const {
        while (producers_[value] != nullptr && producers_[value]->is("Identity")) value = producers_[value]->input(0);
        return value;
    }

    std::optional<CacheUse> useOf(const Node& node, size_t side) const {
        if (const Node* cache = groupCacheOf(node)) {
            return paired(cache->input(GroupCacheNode::PastKey + side), cache->outputs[side],
                          cache->input(side == 0 ? GroupCacheNode::Key : GroupCacheNode::Value));
        }
        if (node.input(PastKey) != kNoValue) {
            const size_t present = AttentionNode::PresentKey + side;
            if (present >= node.outputs.size()) return std::nullopt;
            return paired(node.input(PastKey + side), node.outputs[present], node.input(K + side));
        }
        // Without a past of its own, a causal node puts its first query at the first key of all.
        const Node* join = producers_[source(node.input(K + side))];
        if (join == nullptr || !join->is("Concat") || join->inputs.size() != 2 || isSet(node, "is_causal"))
            return std::nullopt;
        const int64_t axis = *findAttribute<int64_t>(join->attributes, "axis");
        return axis == 2 || axis == -2 ? paired(join->input(0), join->outputs[0], join->input(1)) : std::nullopt;
    }

    std::optional<CacheUse> paired(ValueId past, ValueId present, ValueId fresh) const {
        for (const PairedPorts& pair : pairs_) {
            const Port& port = model_.graph.inputs[pair.input];
            const bool mayGrow = !port.shape || (port.shape->size() == 4 && (*port.shape)[kCacheStepAxis] == -1);
            if (mayGrow && port.value == source(past) && source(model_.graph.outputs[pair.output].value) == present) {
                return CacheUse{pair, fresh};
            }
        }
        return std::nullopt;
    }

    const Model& model_;
    std::span<const PairedPorts> pairs_;
    std::vector<const Node*> producers_;
};

class Splitter {
public:
    Splitter(const Model& decoder, std::span<const PairedPorts> pairs, const ModelFacts& facts,
             const Registry& registry)
        : decoder_(decoder),
          wiring_(decoder, pairs),
          facts_(facts),
          registry_(registry),
          isEarly_(decoder.values.size()) {
        split_.caches = findCaches(decoder, pairs);
    }

    std::optional<SplitDecoder> split(std::span<const ValueFacts> inputs, const NodeEvaluator& evaluate) && {
        if (!walkLonger({inputs.begin(), inputs.end()}, evaluate)) return std::nullopt;
        choosePrologue();
        if (!buildPrologue() || !buildLayers()) return std::nullopt;
        removeDeadCode(split_.prologue);
        return std::move(split_);
    }

private:
    enum class Need : uint8_t { Nothing, Shape, Elements };

    /// The caches get a step more, and so does each input whose last axis is free and as long as they will be.
    bool walkLonger(std::vector<ValueFacts> inputs, const NodeEvaluator& evaluate) {
        const Graph& graph = decoder_.graph;
        split_.growingAxes.assign(inputs.size(), kNoPosition);
        int64_t total = 0;
        for (const PairedPorts& cache : split_.caches) {
            const TensorSpec& present = facts_.spec(graph.outputs[cache.output].value);
            const bool isSingle = present.type == DataType::Float32 || present.type == DataType::Float16;
            if (!isSingle || present.rank() != 4 || inputs[cache.input].spec.rank() != 4) return false;
            total = present.shape[kCacheStepAxis];
            split_.growingAxes[cache.input] = kCacheStepAxis;
        }
        for (size_t k = 0; k < inputs.size(); ++k) {
            Shape shape = inputs[k].spec.shape;
            size_t& axis = split_.growingAxes[k];
            const size_t last = shape.size() - 1;
            const std::optional<Shape>& declared = graph.inputs[k].shape;
            if (axis == kNoPosition && !shape.empty() && shape[last] == total && (!declared || (*declared)[last] == -1))
                axis = last;
            if (axis == kNoPosition) continue;
            ++shape[axis];
            inputs[k] = {{inputs[k].spec.type, shape}};
        }
        longer_ = walkShapes(decoder_, inputs, evaluate, ForeignCode::Skipped);
        return longer_.failure.empty();
    }

    bool grows(ValueId value) const { return facts_.shape(value) != longer_.shape(value); }

    /// Whether the value may give a shape to a node that reads it, and that shape moves with the length.
    bool moves(ValueId value) const {
        const WeightPtr& known = facts_.values[value].known;
        const WeightPtr& other = longer_.values[value].known;
        if (grows(value) || known == other) return grows(value);
        if (contains(kFloats, facts_.spec(value).type) && facts_.spec(value).total() > 1) return false;
        if (!known || !other) return true;
        const Tensor elements = known->plain();
        return !elements.empty() && std::memcmp(elements.data(), other->plain().data(), elements.byteSize()) != 0;
    }

    static bool measures(const Node& node) { return node.is("Shape") || node.is("Size"); }

    /// A value is early if it can be computed without attention and without the caches' elements. The prologue has the
    /// nodes that give early values from moving ones.
    void choosePrologue() {
        for (size_t value = 0; value < isEarly_.size(); ++value)
            isEarly_[value] = decoder_.values[value].constant != nullptr;
        for (const Port& input : decoder_.graph.inputs) isEarly_[input.value] = true;
        for (const PairedPorts& cache : split_.caches) isEarly_[decoder_.graph.inputs[cache.input].value] = false;
        for (const Node& node : decoder_.graph.nodes) {
            const std::vector<ValueId> reads = readsOf(node);
            const bool isPlain = node.subgraphs.empty() && !node.op->info.isRandom && !AttentionNode::matches(node);
            const bool isEarly =
                measures(node) ? facts_.spec(reads[0]).present()
                               : isPlain && std::ranges::all_of(reads, [&](ValueId value) { return isEarly_[value]; });
            for (const ValueId output : node.outputs) {
                if (output != kNoValue) isEarly_[output] = isEarly;
            }
            isInPrologue_.push_back(isEarly && std::ranges::any_of(reads, [&](ValueId value) { return moves(value); }));
        }
    }

    /// Gives the prologue its nodes, with copies of those that they depend on. Where it needs only the shape of a
    /// value, and that is steady, the value becomes an input.
    bool buildPrologue() {
        std::vector<Need> needs(decoder_.values.size());
        const std::vector<Node>& nodes = decoder_.graph.nodes;
        Model& prologue = split_.prologue = {.values = decoder_.values, .graph = {decoder_.graph.inputs, {}, {}}};
        for (size_t index = nodes.size(); index-- > 0;) {
            const Node& node = nodes[index];
            if (const Node* cache = wiring_.groupCacheOf(node)) {
                if (!isEarly_[cache->input(GroupCacheNode::SeqLens)]) return false;
                needs[cache->input(GroupCacheNode::SeqLens)] = Need::Elements;
            }
            Need need = isInPrologue_[index] ? Need::Elements : Need::Nothing;
            bool isKept = false;
            for (const ValueId output : node.outputs) {
                if (output == kNoValue) continue;
                need = std::max(need, needs[output]);
                isKept = isKept || (needs[output] == Need::Shape && grows(output));
            }
            if (need != Need::Elements && !isKept) {
                std::ranges::copy_if(node.outputs, std::back_inserter(split_.measured), [&](ValueId output) {
                    return output != kNoValue && needs[output] == Need::Shape;
                });
                continue;
            }
            if (!node.subgraphs.empty()) return false;
            for (const ValueId input : readsOf(node)) {
                const bool isRead = !measures(node) && (need == Need::Elements || facts_.values[input].known);
                if (isRead ? !isEarly_[input] : !facts_.spec(input).present()) return false;
                needs[input] = std::max(needs[input], isRead ? Need::Elements : Need::Shape);
            }
            prologue.graph.nodes.push_back(node);
        }
        std::ranges::reverse(prologue.graph.nodes);
        for (const ValueId value : split_.measured) prologue.graph.inputs.push_back({value});
        return true;
    }

    ValueId addNode(Model& model, const std::string& name, NodeRecipe recipe) const {
        const ValueId output = model.addValue(name);
        model.graph.nodes.push_back(makeNode(registry_, name, std::move(recipe), {output}));
        return output;
    }

    /// Makes `value`, which the prologue has, the layers' input `local`.
    void handOver(ValueId value, ValueId local, Handover kind) {
        split_.prologue.graph.outputs.push_back({value});
        split_.handovers.push_back(kind);
        split_.layers.graph.inputs.push_back({local});
    }

    /// Takes from the node the mask and lengths that `cache` made, and splits the new keys and values by head.
    void bypassGroupCache(Node& node, const Node& cache) {
        Model& layers = split_.layers;
        const int64_t heads = *findAttribute<int64_t>(cache.attributes, "kv_num_heads");
        const ValueId byHead =
            layers.addValue(node.name, makeWeight(Tensor({4}, std::vector<int64_t>{0, 0, heads, -1})));
        for (const size_t input : {K, V}) {
            const ValueId split = addNode(layers, node.name, {"Reshape", {node.inputs[input], byHead}});
            node.inputs[input] =
                addNode(layers, node.name, {"Transpose", {split}, {{"perm", std::vector<int64_t>{0, 2, 1, 3}}}});
        }
        node.inputs.resize(FirstOperand);
        node.inputs[Mask] = node.inputs[Lengths] = kNoValue;
        std::erase_if(node.attributes, [](const Attribute& entry) { return entry.name.starts_with("mask_"); });

        split_.groupKeys.push_back(cache.input(GroupCacheNode::Key));
        const ValueId lastKeys = cache.input(GroupCacheNode::SeqLens);
        if (!checkedLastKeys_.insert(lastKeys).second) return;
        const Attributes widening = {{"to", static_cast<int64_t>(DataType::Int64)}};
        handOver(addNode(split_.prologue, node.name, {"Cast", {lastKeys}, widening}), layers.addValue("last keys"),
                 Handover::LastKeys);
    }

    /// Makes the node append to its caches, and read their masks with room.
    bool appendInPlace(Node& node, const std::array<CacheUse, 2>& uses, ValueId filled) {
        const Node* groupCache = wiring_.groupCacheOf(node);
        AttentionNode::makeInternal(node, registry_);
        for (size_t side = 0; side < 2; ++side) {
            const Attributes rounding = {{"to", static_cast<int64_t>(DataType::Float16)}};
            const ValueId fresh = uses[side].fresh;
            const bool isHalf = facts_.spec(fresh).type == DataType::Float16;
            node.inputs[K + side] = isHalf ? addNode(split_.layers, node.name, {"Cast", {fresh}, rounding}) : fresh;
            node.inputs[PastKey + side] = decoder_.graph.inputs[uses[side].pair.input].value;
        }
        if (groupCache != nullptr) bypassGroupCache(node, *groupCache);
        node.inputs[Filled] = filled;
        node.outputs.resize(1);
        for (size_t k = Mask; k < node.inputs.size(); k = std::max<size_t>(k + 1, FirstOperand)) {
            ValueId& mask = node.inputs[k];
            if (mask == kNoValue || (facts_.spec(mask).present() && !grows(mask))) continue;
            if (!isEarly_[mask] || !grows(mask)) return false;
            const auto [entry, isNew] = masks_.try_emplace(mask);
            if (isNew)
                handOver(mask, entry->second = split_.layers.addValue(decoder_.values[mask].name), Handover::Mask);
            mask = entry->second;
        }
        prepareLayer(node);
        return true;
    }

    bool buildLayers() {
        Model& layers =
            split_.layers = {.values = decoder_.values, .graph = {decoder_.graph.inputs, decoder_.graph.outputs, {}}};
        const ValueId filled = layers.graph.inputs.emplace_back(Port{layers.addValue("cached steps")}).value;
        for (size_t index = 0; index < isInPrologue_.size(); ++index) {
            if (isInPrologue_[index]) continue;
            Node node = decoder_.graph.nodes[index];
            const auto uses = wiring_.cachesOf(node);
            if (uses && !appendInPlace(node, *uses, filled)) return false;
            layers.graph.nodes.push_back(std::move(node));
        }
        const ValueId nothing = layers.addValue("nothing", makeWeight(Tensor(DataType::Float32, {0})));
        for (const PairedPorts& cache : split_.caches) layers.graph.outputs[cache.output] = {nothing};
        for (const ValueId value : split_.measured) {
            layers.graph.outputs.push_back({addNode(layers, decoder_.values[value].name, {"Shape", {value}})});
        }
        removeDeadCode(layers);
        return importFromPrologue(filled);
    }

    /// Makes inputs of the values that the layers read and no longer compute. False if something other than attention
    /// needs a cache's elements.
    bool importFromPrologue(ValueId filled) {
        const Model& layers = split_.layers;
        std::vector<bool> isAtHand(layers.values.size());
        for (const Port& input : layers.graph.inputs) isAtHand[input.value] = true;
        for (const PairedPorts& cache : split_.caches) isAtHand[layers.graph.inputs[cache.input].value] = false;
        const auto provide = [&](ValueId value) {
            if (isAtHand[value] || layers.values[value].constant) return true;
            if (isEarly_[value]) handOver(value, value, Handover::Plain);
            isAtHand[value] = true;
            return static_cast<bool>(isEarly_[value]);
        };
        for (const Node& node : layers.graph.nodes) {
            std::vector<ValueId> reads = readsOf(node);
            if (node.input(Filled) == filled) {
                for (const size_t cache : {PastKey, PastValue})
                    reads.erase(std::ranges::find(reads, node.inputs[cache]));
            }
            if (!std::ranges::all_of(reads, provide)) return false;
            for (const ValueId output : node.outputs) {
                if (output != kNoValue) isAtHand[output] = true;
            }
        }
        // Each cache must still be appended to.
        const auto isAppended = [&](const PairedPorts& cache) {
            const ValueId past = layers.graph.inputs[cache.input].value;
            return std::ranges::any_of(layers.graph.nodes,
                                       [&](const Node& node) { return std::ranges::count(node.inputs, past) > 0; });
        };
        return std::ranges::all_of(split_.caches, isAppended) &&
               std::ranges::all_of(layers.graph.outputs, provide, &Port::value);
    }

    const Model& decoder_;
    Wiring wiring_;
    const ModelFacts& facts_;
    ModelFacts longer_;
    const Registry& registry_;
    /// By ValueId.
    std::vector<bool> isEarly_;
    /// For each node of the main graph.
    std::vector<bool> isInPrologue_;
    /// The layers' input for each growing mask.
    std::map<ValueId, ValueId> masks_;
    std::set<ValueId> checkedLastKeys_;
    SplitDecoder split_;
};

}  // namespace

std::vector<PairedPorts> findCaches(const Model& decoder, std::span<const PairedPorts> pairs) {
    const Wiring wiring(decoder, pairs);
    std::vector<PairedPorts> caches;
    for (const Node& node : decoder.graph.nodes) {
        const auto uses = wiring.cachesOf(node);
        if (!uses) continue;
        for (const CacheUse& use : *uses) {
            if (std::ranges::count(caches, use.pair.input, &PairedPorts::input) == 0) caches.push_back(use.pair);
        }
    }
    return caches;
}

std::optional<SplitDecoder> splitDecoder(const Model& decoder, std::span<const PairedPorts> pairs,
                                         std::span<const ValueFacts> inputs, const ModelFacts& facts,
                                         const Registry& registry, const NodeEvaluator& evaluate) {
    return Splitter(decoder, pairs, facts, registry).split(inputs, evaluate);
}

bool addKeyCount(Model& model, ValueId attended, const Registry& registry) {
    std::vector<Node>& nodes = model.graph.nodes;
    const auto node =
        std::ranges::find_if(nodes, [&](const Node& own) { return own.outputs == std::vector{attended}; });
    if (node == nodes.end() || !AttentionNode::matches(*node) ||
        std::ranges::any_of(nodes, [](const Node& other) { return other.is("Softmax"); })) {
        return false;
    }
    AttentionNode::makeInternal(*node, registry);
    node->inputs[Filled] = model.graph.inputs.emplace_back(Port{model.addValue("keys")}).value;
    prepareLayer(*node);
    return true;
}

}  // namespace gyre::engine
