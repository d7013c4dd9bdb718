#include "layers/attention/attention_form.hpp"

#include "layers/attention/heads.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

using kernels::MaskTerm;
using enum AttentionForm::Input;

int64_t rowsOf(const TensorSpec& matrices) { return matrices.shape[matrices.rank() - 2]; }
int64_t columnsOf(const TensorSpec& matrices) { return matrices.shape[matrices.rank() - 1]; }
Shape headsOf(const TensorSpec& matrices) { return axesOf(matrices.shape, 0, matrices.rank() - 2); }

/// Sets allKeys and allValues.
void joinPast(const Inputs& in, AttentionShapes& shapes) {
    shapes.allKeys = shapes.k;
    shapes.allValues = shapes.v;
    if (!in.has(PastKey)) return;
    const int64_t past = in.dims<4>(PastKey, "[batch, heads, steps, size]")[2];
    const auto join = [&](size_t input, const TensorSpec& fresh) {
        in.expect(input, joined(headsOf(fresh), {past, columnsOf(fresh)}), "[batch, heads, steps, size]");
        Shape shape = in[input].shape;
        if (!in.has(Filled)) shape[2] += rowsOf(fresh);
        return TensorSpec(fresh.type, shape);
    };
    shapes.allKeys = join(PastKey, shapes.k);
    shapes.allValues = join(PastValue, shapes.v);
}

/// A mask with too few keys hides the rest, and so does one with a single key if `padsOneKey`.
kernels::HeadMatrices fitMask(const TensorSpec& mask, bool padsOneKey, const Shape& scores, int64_t& seenKeys) {
    const size_t last = scores.size() - 1;
    bool fits = mask.rank() <= scores.size();
    const Shape shape = fits ? joined(filledShape(scores.size() - mask.rank(), 1), mask.shape) : scores;
    for (size_t axis = 0; axis < last; ++axis) fits = fits && (shape[axis] == 1 || shape[axis] == scores[axis]);
    if (!fits || shape[last] > std::max<int64_t>(scores[last], 1)) {
        failInput("attn_mask is {}, expected a shape that broadcasts to [batch, heads, queries, keys] = {}", mask.shape,
                  scores);
    }
    if (shape[last] != 1 || (padsOneKey && mask.rank() > 0)) seenKeys = std::min(seenKeys, shape[last]);
    return {.strides = broadcastStrides(mask, scores.size())};
}

}  // namespace

AttentionForm::AttentionForm(NodeReader& node, bool isInternal)
    : queryHeads_(node.integer("q_num_heads", 0)),
      keyHeads_(node.integer("kv_num_heads", 0)),
      scale_(node.find<float>("scale")),
      softcap_(node.number("softcap", 0)),
      causal_(node.flag("is_causal")),
      padsMask_(node.opset() >= 24) {
    const int64_t mode = node.integer("qk_matmul_output_mode", 0);
    if (mode < 0 || mode > 3) failModel("the attribute qk_matmul_output_mode is {}, expected 0 to 3", mode);
    reported_ = static_cast<kernels::ScorePoint>(mode);
    // The softmax has the precision of Q, and float32 at the least.
    const int64_t precision = node.integer("softmax_precision", 1);
    if (precision != 1 && precision != 10 && precision != 11 && precision != 16) {
        failModel("the attribute softmax_precision is {}, expected a floating-point type", precision);
    }
    if (node.hasInput(PastKey) != node.hasInput(PastValue)) failModel("past_key and past_value must be given together");
    if (node.hasInput(PastKey) && node.hasInput(Lengths)) failModel("nonpad_kv_seqlen can't be used with past_key");
    if (isInternal) readInternalAttributes(node);
}

void AttentionForm::readInternalAttributes(NodeReader& node) {
    static constexpr std::array<std::string_view, 7> kKinds = {"Bias",     "IsSet",   "IsClear", "IsLess",
                                                               "IsAtMost", "AddFill", "SetFill"};
    const std::vector<std::string> kinds = node.texts("mask_terms");
    const std::vector<float> numbers = node.numbers("mask_numbers");
    if (kinds.size() > MaskTerm::kMostTerms) failUnsupported("the mask has {} terms", kinds.size());
    for (size_t k = 0; k < kinds.size(); ++k) {
        terms_.push_back(
            {static_cast<MaskTerm::Kind>(std::ranges::find(kKinds, kinds[k]) - kKinds.begin()), numbers.at(k)});
    }
    spelledOut_ = node.flag("spelled_out");
    softmaxAxis_ = node.integer("softmax_axis", -1);
    transposedKeys_ = node.flag("transposed_k");
    groupedHeads_ = node.flag("grouped_heads");
    zerosForNaN_ = node.flag("zeros_for_nan");
}

bool AttentionForm::convertsMask(const Inputs& in) {
    return in.has(Mask) && in[Mask].type != DataType::Bool && in[Mask].type != in[Q].type;
}

AttentionShapes AttentionForm::shapesFor(const Inputs& in) const {
    in.expectSameType(K, Q);
    in.expectSameType(PastKey, K);
    in.expectSameType(PastValue, V);
    if (in[V].type != in[Q].type)
        failUnsupported("V is {} and Q is {}: they must have one type", in[V].type, in[Q].type);
    AttentionShapes shapes;
    spelledOut_ ? checkProducts(in, shapes) : checkHeads(in, shapes);

    kernels::AttentionProblem& problem = shapes.problem;
    problem.keys = rowsOf(shapes.allValues);
    problem.depth = columnsOf(shapes.k);
    problem.valueSize = columnsOf(shapes.v);
    problem.k.strides = broadcastStrides(shapes.allKeys, problem.heads.size() + 2);
    problem.v.strides = broadcastStrides(shapes.allValues, problem.heads.size() + 2);
    problem.scale = scale_ ? *scale_ : 1 / std::sqrt(static_cast<double>(std::max<int64_t>(problem.depth, 1)));
    problem.softcap = softcap_;
    // Under is_causal the first query stands at the first new key.
    if (causal_) problem.causalOffset = problem.keys - rowsOf(shapes.k);
    addMask(in, shapes);
    return shapes;
}

void AttentionForm::checkHeads(const Inputs& in, AttentionShapes& shapes) const {
    for (const size_t input : {K, V}) in.expectRank(input, in[Q].rank(), "that of Q");
    const TensorSpec queries = splitHeads(in[Q], "Q", queryHeads_, "q_num_heads");
    shapes.k = splitHeads(in[K], "K", keyHeads_, "kv_num_heads");
    shapes.v = splitHeads(in[V], "V", keyHeads_, "kv_num_heads");
    const Shape& q = queries.shape;
    const Shape& k = shapes.k.shape;
    const int64_t valueSize = shapes.v.shape[3];
    if (k[0] != q[0] || k[3] != q[3] || k[1] == 0 || q[1] % k[1] != 0) {
        failInput("K is {} and Q is {}, expected one batch, one head size, and heads of K that divide those of Q",
                  in[K].shape, in[Q].shape);
    }
    if (shapes.v.shape != Shape{k[0], k[1], k[2], valueSize}) {
        failInput("V is {}, expected the batch, heads and steps of K, {}", in[V].shape, in[K].shape);
    }
    joinPast(in, shapes);
    in.expectType(Lengths, typeSet(DataType::Int64));
    if (in.has(Lengths)) in.expect(Lengths, {q[0]}, "[batch]");

    // The heads of a step lie side by side, so that merging them afterwards costs no copy.
    const TensorSpec merged(in[Q].type, {q[0], q[2], checkedMultiply(q[1], valueSize)});
    const TensorSpec y(merged.type, {q[0], q[1], q[2], valueSize},
                       {merged.strides[0], valueSize, merged.strides[1], 1});
    shapes.output = in[Q].rank() == 4 ? y : merged;
    shapes.problem = {.heads = {q[0], q[1]},
                      .groupSize = q[1] / k[1],
                      .queries = q[2],
                      .q = {.strides = queries.strides},
                      .y = {.strides = y.strides}};
}

void AttentionForm::checkProducts(const Inputs& in, AttentionShapes& shapes) const {
    for (const size_t input : {Q, K, V}) in.expectRankAtLeast(input, groupedHeads_ ? 3 : 2);
    shapes.k = in[K];
    shapes.v = in[V];
    if (transposedKeys_) {
        for (Shape* sizes : {&shapes.k.shape, &shapes.k.strides}) std::iter_swap(sizes->end() - 2, sizes->end() - 1);
    }
    if (columnsOf(shapes.k) != columnsOf(in[Q])) {
        failInput("the queries are {} and the keys {}, expected one depth", in[Q].shape, shapes.k.shape);
    }
    joinPast(in, shapes);

    kernels::AttentionProblem& problem = shapes.problem;
    Shape keyHeads = headsOf(shapes.k);
    Shape valueHeads = headsOf(shapes.v);
    if (groupedHeads_) {
        const int64_t wanted = in[Q].shape[in[Q].rank() - 3];
        const int64_t given = std::exchange(keyHeads[keyHeads.size() - 1], wanted);
        if (std::exchange(valueHeads[valueHeads.size() - 1], wanted) != given || given == 0 || wanted % given != 0) {
            failInput("K is {} and V is {}, expected heads that divide those of Q, {}", in[K].shape, in[V].shape,
                      in[Q].shape);
        }
        problem.groupSize = wanted / given;
    }
    Shape scores = joined(broadcastShapes(headsOf(in[Q]), keyHeads), {rowsOf(in[Q]), rowsOf(shapes.allKeys)});
    for (size_t input = FirstOperand; input < in.size(); ++input) scores = broadcastShapes(scores, in[input].shape);
    const size_t last = scores.size() - 1;
    if (resolveAxis(softmaxAxis_, scores.size()) != last) {
        failUnsupported("the softmax is along axis {} of {}: switch off the pass 'attention'", softmaxAxis_, scores);
    }
    if (scores[last] != rowsOf(shapes.allValues)) {
        failInput("the scores are {} and the values {}, expected a value for each key", scores, in[V].shape);
    }
    problem.heads = broadcastShapes(axesOf(scores, 0, last - 1), valueHeads);
    problem.queries = scores[last - 1];
    problem.blind = zerosForNaN_ ? kernels::BlindQuery::Zeros : kernels::BlindQuery::NaN;

    // The last axis of heads goes inside that of the queries, where the model will want to merge it with the columns.
    // Of [batch * heads, steps, size] that holds only if Q lies so too.
    const size_t rank = problem.heads.size() + 2;
    problem.q.strides = broadcastStrides(in[Q], rank);
    shapes.output = {in[Q].type, joined(problem.heads, {problem.queries, columnsOf(in[V])})};
    if (rank > 3 || (rank == 3 && problem.q.strides[0] != 0 && problem.q.strides[0] < problem.q.strides[1])) {
        shapes.output.strides[rank - 3] = columnsOf(in[V]);
        shapes.output.strides[rank - 2] = columnsOf(in[V]) * problem.heads[rank - 3];
    }
    problem.y.strides = shapes.output.strides;
}

void AttentionForm::addMask(const Inputs& in, AttentionShapes& shapes) const {
    kernels::AttentionProblem& problem = shapes.problem;
    const Shape scores = joined(problem.heads, {problem.queries, problem.keys});
    if (in.has(Mask)) {
        const TensorSpec mask = convertsMask(in) ? TensorSpec(in[Q].type, in[Mask].shape) : TensorSpec(in[Mask]);
        const bool isFlags = mask.type == DataType::Bool;
        shapes.mask = {{isFlags ? MaskTerm::Kind::IsSet : MaskTerm::Kind::Bias, 1,
                        fitMask(mask, padsMask_, scores, problem.keys)}};
        if (isFlags) shapes.mask.push_back({MaskTerm::Kind::AddFill, -std::numeric_limits<float>::infinity()});
    }
    size_t input = FirstOperand;
    for (MaskTerm term : terms_) {
        const DataType type = term.kind == MaskTerm::Kind::Bias ? DataType::Float32
                              : term.operandCount() == 1        ? DataType::Bool
                                                                : DataType::Int64;
        for (size_t k = 0; k < term.operandCount(); ++k, ++input) {
            in.expectType(input, typeSet(type));
            (k == 0 ? term.left : term.right) = fitMask(in[input], false, scores, problem.keys);
        }
        shapes.mask.push_back(term);
    }
}

}  // namespace gyre::engine
