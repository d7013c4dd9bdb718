// Exporters spell attention as
//     MatMul(Softmax(masks and scales of MatMul(Q, K')), V)
// This makes it one node of the internal Attention operator, which never writes the scores. The match runs backwards
// from the last product. It also looks past the scales of Q and K, the transposition of K, and the copies that repeat
// the heads of K and V for their groups, so that the layer reads a cache where it lies.

#include "graph/attention_node.hpp"
#include "graph/passes/attention/mask_terms.hpp"
#include "graph/passes/attention/neighbours.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

/// No spelling has more nodes in a row, and the bound keeps the pass linear.
constexpr int kLongestChain = 16;

Shape leadingAxes(const Shape& shape) { return {shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2)}; }

bool endAlike(const Shape* left, const Shape* right) {
    return left != nullptr && right != nullptr && left->size() >= 2 && right->size() >= 2 &&
           std::equal(left->end() - 2, left->end(), right->end() - 2);
}

bool isModerate(double factor) { return std::isnormal(static_cast<float>(factor)); }

/// A node between the two products that masks the scores.
struct Masking {
    const Node* node;
    /// The input that has the scores.
    size_t side;
    /// By which later nodes multiply its result.
    double factor;
};

struct Match {
    const Node* product = nullptr;
    /// The last comes first.
    std::vector<Masking> masks{};
    double scale = 1;
    double softcap = 0;
    /// Mul and Div nodes by one number that only a run gives, each with the input that has that number.
    std::vector<std::pair<const Node*, size_t>> lateScales{};
    bool isReshaped = false;
    bool isCast = false;
};

/// K or V as the layer will take it.
struct Source {
    ValueId value;
    bool isTransposed = false;
    /// The same before its heads were repeated, or kNoValue.
    ValueId ungrouped = kNoValue;
};

class Matcher {
public:
    Matcher(Rewriter& graph, const Evidence& evidence, const Registry& registry)
        : graph_(graph), evidence_(evidence), registry_(registry), terms_(graph, evidence) {}

    void visit(Node& node) {
        if (node.is("MatMul")) fuse(node);
        if (node.is("Attention") && AttentionNode::matches(node)) refine(node);
    }

private:
    /// The producer of a value that nothing else needs.
    const Node* soleProducer(ValueId value) const {
        return evidence_.readerCount(value) == 1 ? graph_.producer(value) : nullptr;
    }

    bool regroupsHeads(const Node* node) const {
        return node != nullptr && node->is("Reshape") &&
               endAlike(evidence_.trialShape(node->input(0)), evidence_.trialShape(node->outputs[0]));
    }

    /// Whether the node hands scores or weights on as they are. The layer computes them in float32 throughout.
    bool passesOn(const Node& node, Match& match) const {
        const bool isCast =
            node.is("Cast") && (targetOf(node) == DataType::Float32 || targetOf(node) == DataType::Float16);
        const bool isReshape = regroupsHeads(&node);
        match.isCast = match.isCast || isCast;
        match.isReshaped = match.isReshaped || isReshape;
        const bool isIdleDropout =
            node.is("Dropout") && (node.input(2) == kNoValue || evidence_.number(node.input(2)) == 0.0);
        return isCast || isReshape || isIdleDropout || node.is("Identity");
    }

    /// Takes a Mul or Div by one number into `match`, and gives its other input. Otherwise kNoValue.
    ValueId takeScale(const Node& node, Match& match) const {
        for (size_t side = node.is("Mul") ? 0 : node.is("Div") ? 1 : 2; side < 2; ++side) {
            const ValueId operand = node.input(1 - side);
            const Shape* shape = evidence_.trialShape(node.input(side));
            const std::optional<double> number = evidence_.number(node.input(side));
            if (!number && (shape == nullptr || shape->total() != 1)) continue;
            if (evidence_.leastRank(node.input(side)) > std::max<size_t>(evidence_.leastRank(operand), 1)) continue;
            if (!number) {
                match.lateScales.emplace_back(&node, side);
                return operand;
            }
            const double scale = node.is("Mul") ? match.scale * *number : match.scale / *number;
            if (!isModerate(scale) || !isModerate(*number)) continue;
            match.scale = scale;
            return operand;
        }
        return kNoValue;
    }

    /// Follows the input of a softmax back to the product of queries and keys.
    std::optional<Match> matchScores(ValueId scores, Match match, int& budget) const {
        const Node* node = --budget >= 0 ? soleProducer(scores) : nullptr;
        if (node == nullptr) return std::nullopt;
        if (node->is("MatMul")) {
            match.product = node;
            return match;
        }
        if (passesOn(*node, match)) return matchScores(node->input(0), std::move(match), budget);
        if (const ValueId operand = takeScale(*node, match); operand != kNoValue)
            return matchScores(operand, std::move(match), budget);
        // The layer masks last, and a scale that is not known yet can't be applied to a mask.
        if (match.softcap > 0 || !match.lateScales.empty()) return std::nullopt;
        if (node->is("Tanh") && match.scale > 0) {
            match.softcap = match.scale;
            return matchScores(node->input(0), std::move(match), budget);
        }
        for (const size_t side : {0, 1, 2}) {
            const bool isFill = node->is("Where") && side > 0 && evidence_.number(node->input(3 - side)) &&
                                evidence_.leastRank(node->input(3 - side)) <=
                                    std::max<size_t>(evidence_.leastRank(node->input(side)), 2);
            if (!isFill && !(node->is("Add") && side < 2)) continue;
            Match masked = match;
            masked.masks.push_back({node, side, match.scale});
            if (auto found = matchScores(node->input(side), std::move(masked), budget)) return found;
        }
        return std::nullopt;
    }

    /// PyTorch guards a softmax as Where(IsNaN(p), 0, p). This gives p, or kNoValue.
    ValueId guardedWeights(const Node& node) const {
        const Node* test = node.is("Where") ? soleProducer(node.input(0)) : nullptr;
        const bool isGuard = test != nullptr && test->is("IsNaN") && test->input(0) == node.input(2) &&
                             evidence_.number(node.input(1)) == 0.0 && evidence_.leastRank(node.input(1)) <= 2;
        return isGuard && evidence_.readerCount(node.input(2)) == 2 ? node.input(2) : kNoValue;
    }

    void fuse(Node& last) {
        Match start;
        bool isGuarded = false;
        const Node* softmax = soleProducer(last.input(0));
        for (int depth = 0; softmax != nullptr && !softmax->is("Softmax"); ++depth) {
            const ValueId guarded = guardedWeights(*softmax);
            if (depth == kLongestChain || (guarded == kNoValue && !passesOn(*softmax, start))) return;
            isGuarded = isGuarded || guarded != kNoValue;
            softmax = guarded != kNoValue ? graph_.producer(guarded) : soleProducer(softmax->input(0));
        }
        if (softmax == nullptr) return;
        start.isCast = false;
        int budget = 2 * kLongestChain;
        std::optional<Match> match = matchScores(softmax->input(0), start, budget);
        if (!match) return;

        const Node& product = *match->product;
        const size_t rank = std::max({evidence_.leastRank(softmax->input(0)), evidence_.leastRank(product.input(0)),
                                      evidence_.leastRank(product.input(1))});
        const auto* given = findAttribute<int64_t>(softmax->attributes, "axis");
        const int64_t axis = given != nullptr ? *given : softmax->opset < 13 ? 1 : -1;
        const bool isLastAxis =
            axis == -1 ||
            axis + 1 == static_cast<int64_t>(match->isReshaped ? evidence_.leastRank(softmax->input(0)) : rank);
        // A Cast might hide that the first product is of integers.
        if (!isLastAxis || (match->isCast && evidence_.type(product.input(0)) == DataType::Undefined)) return;
        for (const ValueId operand : {product.input(0), product.input(1), last.input(1)}) {
            if (evidence_.leastRank(operand) < 2 || !evidence_.isSinglePrecision(operand)) return;
        }
        rewrite(last, *match,
                {{"softmax_axis", match->isReshaped ? -1 : axis}, {"zeros_for_nan", int64_t{isGuarded ? 1 : 0}}});
    }

    ValueId withoutScales(ValueId value, Match& match) const {
        for (int depth = 0; depth < kLongestChain; ++depth) {
            value = evidence_.source(value);
            const Node* node = graph_.producer(value);
            const ValueId operand = node != nullptr ? takeScale(*node, match) : kNoValue;
            if (operand == kNoValue) break;
            value = operand;
        }
        return value;
    }

    bool swapsLastAxes(const Node* node) const {
        if (node == nullptr || !node->is("Transpose")) return false;
        std::vector<int64_t> order = evidence_.integers(*node, 1, "perm");
        if (order.size() < 2) return false;
        std::iter_swap(order.end() - 2, order.end() - 1);
        return std::ranges::is_sorted(order) && order[0] == 0;
    }

    /// The input of Expand(Unsqueeze(x, 2)), if that makes [batch, heads, group, steps, size] of x for these heads.
    ValueId beforeRepeats(const Node* expand, const Shape& heads) const {
        const Node* unsqueeze =
            expand != nullptr && expand->is("Expand") ? evidence_.producer(expand->input(0), "Unsqueeze") : nullptr;
        if (unsqueeze == nullptr || heads.size() != 2) return kNoValue;
        const Shape* x = evidence_.trialShape(unsqueeze->input(0));
        const Shape* repeated = evidence_.trialShape(expand->outputs[0]);
        const std::vector<int64_t> axes = evidence_.integers(*unsqueeze, 1, "axes");
        if (!endAlike(x, repeated) || x->size() != 4 || repeated->size() != 5 || axes.size() != 1 ||
            (axes[0] != 2 && axes[0] != -3)) {
            return kNoValue;
        }
        const bool fits = (*x)[0] == heads[0] && (*repeated)[0] == heads[0] && (*repeated)[1] == (*x)[1] &&
                          (*x)[1] * (*repeated)[2] == heads[1];
        return fits ? evidence_.source(unsqueeze->input(0)) : kNoValue;
    }

    /// The earliest form of an operand that has these heads, behind Reshapes that only regroup them. Without `heads`,
    /// no Reshape is passed.
    std::optional<Source> trace(ValueId value, bool isTransposed, const std::optional<Shape>& heads) const {
        std::optional<Source> found;
        for (int depth = 0; depth < kLongestChain; ++depth) {
            value = evidence_.source(value);
            const Shape* shape = evidence_.trialShape(value);
            if (!heads || (shape != nullptr && leadingAxes(*shape) == *heads)) found = {value, isTransposed};
            const Node* node = graph_.producer(value);
            if (found && heads && !isTransposed) found->ungrouped = beforeRepeats(node, *heads);
            if (isTransposed && swapsLastAxes(node)) {
                isTransposed = false;
            } else if (!heads || !regroupsHeads(node)) {
                break;
            }
            value = node->input(0);
        }
        return found;
    }

    /// Where the scores are reshaped on their way, the layer works in the shape in which they are masked.
    std::optional<Shape> maskedShape(const Node& last, const Match& match) const {
        const Shape* product = evidence_.trialShape(match.product->outputs[0]);
        const Shape* weights = evidence_.trialShape(last.input(0));
        const Shape* result = evidence_.trialShape(last.outputs[0]);
        if (product == nullptr || weights == nullptr || result == nullptr || product->size() != 3 ||
            *weights != *product || leadingAxes(*result) != leadingAxes(*product)) {
            return std::nullopt;
        }
        const Shape* masked = match.masks.empty() ? product : evidence_.trialShape(match.masks[0].node->outputs[0]);
        const auto isMaskedSo = [&](const Masking& masking) {
            return *evidence_.trialShape(masking.node->input(masking.side)) == *masked &&
                   *evidence_.trialShape(masking.node->outputs[0]) == *masked;
        };
        return std::ranges::all_of(match.masks, isMaskedSo) ? std::optional(*masked) : std::nullopt;
    }

    /// Takes K and V from before the repeats of their heads, if both are repeated alike.
    bool ungroup(Source& k, Source& v) const {
        if (k.ungrouped == kNoValue || v.ungrouped == kNoValue ||
            (*evidence_.trialShape(k.ungrouped))[1] != (*evidence_.trialShape(v.ungrouped))[1]) {
            return false;
        }
        k = {k.ungrouped};
        v = {v.ungrouped};
        return true;
    }

    void addMasks(const Match& match, const std::optional<Shape>& scores) {
        terms_.begin(scores ? &*scores : nullptr);
        for (auto masking = match.masks.rbegin(); masking != match.masks.rend(); ++masking) {
            const Node& node = *masking->node;
            const auto factor = static_cast<float>(masking->factor);
            if (node.is("Add")) {
                terms_.addBias(node.input(1 - masking->side), factor);
            } else {
                const auto fill = static_cast<float>(*evidence_.number(node.input(3 - masking->side)));
                terms_.addFill(node.input(0), masking->side == 1, fill * factor, true);
            }
        }
    }

    void rewrite(Node& last, Match& match, Attributes attributes) {
        std::optional<Shape> scores;
        if (const Shape* shape = evidence_.trialShape(match.product->outputs[0])) scores = *shape;
        if (match.isReshaped) scores = maskedShape(last, match);
        if (match.isReshaped && !scores) return;
        const std::optional<Shape> heads = scores ? std::optional(leadingAxes(*scores)) : std::nullopt;
        const auto traced = [&](ValueId value, bool isTransposed) {
            std::optional<Source> source = trace(value, isTransposed, heads);
            return source || match.isReshaped ? source : trace(value, isTransposed, std::nullopt);
        };
        const ValueId unscaled = withoutScales(match.product->input(0), match);
        std::optional<Source> q = traced(unscaled, false);
        std::optional<Source> k = traced(withoutScales(match.product->input(1), match), true);
        std::optional<Source> v = traced(last.input(1), false);
        if (!q || !k || !v) return;
        const Shape* queries = evidence_.trialShape(q->value);
        const bool isGrouped = queries != nullptr && leadingAxes(*queries) == heads && ungroup(*k, *v);

        for (const auto& [node, side] : match.lateScales) {
            // A Cast between the products may have changed the type.
            const ValueId number = graph_.insert({"CastLike", {node->input(side), q->value}})[0];
            q->value = graph_.insert({node->op->info.name, {q->value, number}})[0];
        }
        std::vector<ValueId> inputs = {q->value, k->value, v->value};
        inputs.resize(AttentionNode::FirstOperand, kNoValue);
        attributes.insert(attributes.end(), {{"spelled_out", int64_t{1}},
                                             {"scale", static_cast<float>(match.scale)},
                                             {"softcap", static_cast<float>(match.softcap)},
                                             {"transposed_k", int64_t{k->isTransposed ? 1 : 0}},
                                             {"grouped_heads", int64_t{isGrouped ? 1 : 0}}});
        addMasks(match, scores);
        if (!terms_.fitLayer()) return;
        terms_.appendTo(inputs, attributes);
        NodeRecipe recipe{"Attention", std::move(inputs), std::move(attributes), kInternalDomain};
        if (match.isReshaped) recipe = withMergedHeads(graph_.insert(std::move(recipe))[0]);
        graph_.replace(last, std::move(recipe));
    }

    /// Reshapes a result to [batch * heads, queries, size].
    NodeRecipe withMergedHeads(ValueId result) {
        const ValueId heads = graph_.insert({"Shape", {result}, {{"end", int64_t{-2}}}})[0];
        const ValueId matrix = graph_.insert({"Shape", {result}, {{"start", int64_t{-2}}}})[0];
        const ValueId count = graph_.insert({"ReduceProd", {heads}})[0];
        const ValueId shape = graph_.insert({"Concat", {count, matrix}, {{"axis", int64_t{0}}}})[0];
        return {"Reshape", {result, shape}, {{"allowzero", int64_t{1}}}};
    }

    /// ONNX's own operator gains from the same treatment of its mask and of repeated heads.
    void refine(Node& node) {
        using enum AttentionNode::Input;
        const Shape* q = evidence_.trialShape(node.input(Q));
        const Shape* k = evidence_.trialShape(node.input(K));
        if (evidence_.trialShape(node.outputs[0]) == nullptr || !evidence_.isSinglePrecision(node.input(Q))) return;
        const auto* headCount = findAttribute<int64_t>(node.attributes, "q_num_heads");
        const Shape* past = evidence_.trialShape(node.input(PastKey));
        const Shape scores = {(*q)[0], q->size() == 4 ? (*q)[1] : *headCount, (*q)[q->size() - 2],
                              (*k)[k->size() - 2] + (past != nullptr ? (*past)[2] : 0)};
        Node refined = node;
        AttentionNode::makeInternal(refined, registry_);

        if (q->size() == 4 && past == nullptr && node.outputs.size() == 1) {
            std::optional<Source> keys = trace(node.input(K), false, leadingAxes(scores));
            std::optional<Source> values = trace(node.input(V), false, leadingAxes(scores));
            if (keys && values && ungroup(*keys, *values)) {
                refined.inputs[K] = keys->value;
                refined.inputs[V] = values->value;
                std::erase_if(refined.attributes, [](const Attribute& own) { return own.name == "kv_num_heads"; });
            }
        }
        // A mask with fewer keys than the scores hides the rest, which its terms wouldn't.
        const ValueId mask = node.input(Mask);
        const Shape* shape = evidence_.trialShape(mask);
        if (shape != nullptr && !shape->empty() && (*shape)[shape->size() - 1] == scores[3]) {
            terms_.begin(&scores);
            if (evidence_.type(mask) == DataType::Bool) terms_.addFill(mask, true, -HUGE_VALF, false);
            const bool isBias = evidence_.type(mask) != DataType::Bool && evidence_.isSinglePrecision(mask);
            if (isBias) terms_.addBias(mask, 1);
            if ((isBias || evidence_.type(mask) == DataType::Bool) && terms_.fitLayer() && !terms_.areJust(mask)) {
                refined.inputs[Mask] = kNoValue;
                terms_.appendTo(refined.inputs, refined.attributes);
            }
        }
        if (refined.inputs[K] == node.input(K) && refined.inputs[Mask] == mask) return;
        prepareLayer(refined);
        node = std::move(refined);
    }

    Rewriter& graph_;
    const Evidence& evidence_;
    const Registry& registry_;
    MaskTerms terms_;
};

}  // namespace

void recognizeAttention(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    // Most models have no attention, and are spared the walk.
    bool followsSoftmax = false;
    bool hasCandidate = false;
    graph.forEachNode([&](const Node& node) {
        followsSoftmax = followsSoftmax || node.is("Softmax");
        hasCandidate = hasCandidate || (followsSoftmax && node.is("MatMul")) || node.is("Attention") ||
                       (node.is("Concat") && graph.producer(node.input(0), "Neg") != nullptr);
    });
    if (!hasCandidate) return;
    const Evidence evidence(graph, context.evaluate);
    Matcher matcher(graph, evidence, context.registry);
    graph.forEachNode([&](Node& node) {
        recognizeRotation(graph, evidence, node);
        unflattenProduct(graph, evidence, node);
        matcher.visit(node);
    });
}

}  // namespace gyre::engine
