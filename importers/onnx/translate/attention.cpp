// com.microsoft's attention operators, as the standard Attention and RotaryEmbedding. What depends on ranks or lengths
// is left to an If on shapes, or to the internal layers of layers/attention/contrib.hpp.

#include "importer/translate/translation.hpp"

#include <limits>

namespace gyre::engine {
namespace {

using Values = std::vector<ValueId>;

int64_t readHeads(Translation& t, std::string_view name) {
    const int64_t heads = t.attributes.required<int64_t>(name);
    if (heads < 1 || heads > std::numeric_limits<int32_t>::max()) {
        failModel("the attribute {} is {}, expected 1 to 2^31 - 1", name, heads);
    }
    return heads;
}

/// The standard Attention's attributes. In com.microsoft a scale of 0 stands for the default.
Attributes standardAttributes(Translation& t, int64_t queryHeads, int64_t keyHeads) {
    Attributes attributes = {{"q_num_heads", queryHeads}, {"kv_num_heads", keyHeads}};
    if (const float scale = t.attributes.number("scale", 0); scale != 0) attributes.push_back({"scale", scale});
    return attributes;
}

/// From [batch, steps, heads * size] to [batch, heads, steps, size].
ValueId splitHeads(Translation& t, ValueId x, int64_t heads) {
    return t.add({"Transpose",
                  {t.add({"Reshape", {x, t.ints({0, 0, heads, -1})}})},
                  {{"perm", std::vector<int64_t>{0, 2, 1, 3}}}});
}

/// Joins all axes after [batch, steps].
ValueId flattenTokens(Translation& t, ValueId x) { return t.add({"Reshape", {x, t.ints({0, 0, -1})}}); }

ValueId joinHeads(Translation& t, ValueId x) {
    return flattenTokens(t, t.add({"Transpose", {x}, {{"perm", std::vector<int64_t>{0, 2, 1, 3}}}}));
}

Values splitEvenly(Translation& t, ValueId x, int64_t axis, int64_t count) {
    return t.add({"Split", {x}, {{"axis", axis}, {"num_outputs", count}}}, count);
}

/// What Attention and MultiHeadAttention have in common, once they have their queries, keys and values.
struct MaskedAttention {
    explicit MaskedAttention(Translation& translation)
        : t(translation),
          heads(readHeads(t, "num_heads")),
          attributes(standardAttributes(t, heads, heads)),
          padding(t.attributes.number("mask_filter_value", -10000)),
          causal(t.attributes.flag("unidirectional")) {}

    /// Gives the first `outputCount` outputs of the standard Attention. With `masksFuture`, the mask hides the later
    /// keys in place of is_causal.
    Values attend(ValueId query, ValueId key, ValueId value, bool masksFuture = false) const {
        ValueId additive = bias;
        if (mask != kNoValue || masksFuture) {
            additive =
                t.plus(t.addInternal({"PaddingMask",
                                      {query, key, pastKey, mask},
                                      {{"mask_filter_value", padding}, {"unidirectional", int64_t{masksFuture}}}}),
                       bias);
        }
        Attributes all = attributes;
        if (causal && !masksFuture) all.push_back({"is_causal", int64_t{1}});
        return t.add({"Attention", {query, key, value, additive, pastKey, pastValue}, std::move(all)}, outputCount);
    }

    /// The same where there may be more keys than queries, as when a model joins its cache outside the operator.
    /// is_causal would then hide keys from the last query, which ONNX Runtime never does.
    Values attendAcross(ValueId query, ValueId key, ValueId value) const {
        if (!causal || pastKey != kNoValue) return attend(query, key, value);
        return t.addIf(
            t.add({"Equal", {t.sizeOfAxis(query, -2), t.sizeOfAxis(key, -2)}}),
            [&] { return attend(query, key, value); }, [&] { return attend(query, key, value, true); });
    }

    Translation& t;
    int64_t heads;
    Attributes attributes;
    float padding;
    bool causal;
    ValueId mask = kNoValue;
    ValueId bias = kNoValue;
    ValueId pastKey = kNoValue;
    ValueId pastValue = kNoValue;
    size_t outputCount = 1;
};

/// Self-attention with its projection. The past and the present hold keys and values along a first axis of 2.
void translateAttention(Translation& t) {
    enum Input { X, Weights, Bias, Mask, Past, AttentionBias, PastLength };
    enum Output { Y, Present };
    MaskedAttention attention(t);
    if (t.attributes.flag("do_rotary")) failUnsupported("do_rotary = 1, which only ONNX Runtime's GPU kernel has");
    if (t.attributes.flag("past_present_share_buffer") || t.has(PastLength)) {
        failUnsupported("a buffer that past and present share, which only ONNX Runtime's GPU kernel has");
    }
    t.attributes.ignore("rotary_embedding_dim");
    const std::vector<int64_t> sizes = t.attributes.ints("qkv_hidden_sizes");
    if (!sizes.empty() && sizes.size() != 3) failModel("qkv_hidden_sizes has {} entries, expected 3", sizes.size());

    const ValueId projected = t.plus(t.add({"MatMul", {t.input(X), t.input(Weights)}}), t.input(Bias));
    const Values qkv = sizes.empty() ? splitEvenly(t, projected, 2, 3)
                                     : t.add({"Split", {projected, t.ints(sizes)}, {{"axis", int64_t{2}}}}, 3);
    const ValueId firstAxis = t.ints({0});
    if (t.has(Past)) {
        const Values halves = splitEvenly(t, t.input(Past), 0, 2);
        attention.pastKey = t.add({"Squeeze", {halves[0], firstAxis}});
        attention.pastValue = t.add({"Squeeze", {halves[1], firstAxis}});
    }
    attention.mask = t.input(Mask);
    attention.bias = t.input(AttentionBias);
    attention.outputCount = t.wants(Present) ? 3 : 1;
    const Values results = attention.attend(qkv[0], qkv[1], qkv[2]);
    t.give(Y, results[0]);
    if (!t.wants(Present)) return;
    const Values halves = {t.add({"Unsqueeze", {results[1], firstAxis}}),
                           t.add({"Unsqueeze", {results[2], firstAxis}})};
    t.give(Present, t.add({"Concat", halves, {{"axis", int64_t{0}}}}));
}

/// The parts of [batch, steps, heads, count, size], each as [batch, steps, heads * size].
Values unpackHeads(Translation& t, ValueId packed, int64_t count) {
    Values parts = splitEvenly(t, packed, 3, count);
    for (ValueId& part : parts) part = flattenTokens(t, part);
    return parts;
}

/// The biases of the query, the key and the value, or kNoValue for each. The value's may have another size.
Values splitBias(Translation& t, ValueId bias, ValueId query) {
    if (bias == kNoValue) return Values(3, kNoValue);
    const ValueId width = t.add({"Shape", {query}, {{"start", int64_t{-1}}}});
    const ValueId rest = t.add({"Sub", {t.add({"Shape", {bias}}), t.add({"Add", {width, width}})}});
    return t.add({"Split", {bias, t.add({"Concat", {width, width, rest}, {{"axis", int64_t{0}}}})}}, 3);
}

void translateMultiHeadAttention(Translation& t) {
    enum Input { Query, Key, Value, Bias, Mask, AttentionBias, PastKey, PastValue, PastLength, Indirection };
    enum Output { Y, PresentKey, PresentValue, Scores };
    MaskedAttention attention(t);
    if (t.has(Indirection)) failUnsupported("cache_indirection, which serves ONNX Runtime's own beam search");
    if (t.has(Value) && !t.has(Key)) failModel("value is given without key");
    if (t.has(PastKey) != t.has(PastValue)) failModel("past_key and past_value must be given together");
    attention.mask = t.input(Mask);
    attention.bias = t.input(AttentionBias);
    attention.outputCount = t.attributes.outputCount();
    constexpr int64_t kScoresWithMask = 2;
    if (t.wants(Scores)) attention.attributes.push_back({"qk_matmul_output_mode", kScoresWithMask});

    // With past_sequence_length, the past is a buffer that is filled up to there, and the present keeps its size.
    const bool isBuffer = t.has(PastLength) && t.has(PastKey);
    const auto steps = [&](ValueId cache, ValueId start, ValueId end) {
        return t.add({"Slice", {cache, start, end, t.ints({2})}});
    };
    const auto filledPart = [&](size_t past) {
        return isBuffer ? steps(t.input(past), t.ints({0}), t.input(PastLength)) : t.input(past);
    };
    attention.pastKey = filledPart(PastKey);
    attention.pastValue = filledPart(PastValue);

    Values qkv = {t.input(Query), t.input(Key), t.input(Value)};
    if (!t.has(Key)) {
        qkv = unpackHeads(t, qkv[0], 3);
    } else if (!t.has(Value)) {
        const Values parts = unpackHeads(t, qkv[1], 2);
        qkv = {qkv[0], parts[0], parts[1]};
    }
    const Values biases = splitBias(t, t.input(Bias), qkv[0]);
    const ValueId query = t.plus(qkv[0], biases[0]);
    const auto withTokens = [&] {
        const ValueId key = t.plus(qkv[1], biases[1]);
        return attention.attendAcross(query, key, t.plus(qkv[2], biases[2]));
    };
    // A key and a value of rank 4 are the cache of a cross-attention, and have their biases already.
    const auto withHeads = [&] {
        Values results = attention.attendAcross(splitHeads(t, query, attention.heads), qkv[1], qkv[2]);
        results[0] = joinHeads(t, results[0]);
        return results;
    };
    Values results = t.has(Value) && !t.has(PastKey)
                         ? t.addIf(t.add({"Equal", {t.rankOf(qkv[1]), t.integer(4)}}), withHeads, withTokens)
                         : withTokens();
    for (size_t output = PresentKey; isBuffer && output <= PresentValue && output < results.size(); ++output) {
        const ValueId past = t.input(PastKey + output - PresentKey);
        const ValueId filled = t.add({"Shape", {results[output]}, {{"start", int64_t{2}}, {"end", int64_t{3}}}});
        const ValueId rest = steps(past, filled, t.ints({std::numeric_limits<int64_t>::max()}));
        results[output] = t.add({"Concat", {results[output], rest}, {{"axis", int64_t{2}}}});
    }
    for (size_t output = 0; output < results.size(); ++output) t.give(output, results[output]);
}

/// GroupQueryAttention's output_qk, from the scores of the standard Attention. It has a column for each position up to
/// total_sequence_length, and zeros where a key is hidden.
ValueId reportedScores(Translation& t, ValueId scores, ValueId total, int64_t sinkColumns) {
    const ValueId first = t.ints({sinkColumns});
    const ValueId count = t.add({"CastLike", {t.add({"Reshape", {total, t.ints({1})}}), first}});
    const ValueId columns = t.add({"Slice", {scores, first, t.add({"Add", {first, count}}), t.ints({3})}});
    const ValueId zero = t.add({"CastLike", {t.number(0), columns}});
    return t.add({"Where", {t.add({"IsInf", {columns}, {{"detect_positive", int64_t{0}}}}), zero, columns}});
}

void translateGroupQueryAttention(Translation& t) {
    // clang-format off
    enum Input { Query, Key, Value, PastKey, PastValue, SeqLens, Total, Cos, Sin, Positions, Bias, Sinks, KeyScale,
                 ValueScale, QueryNorm, KeyNorm, QueryLens };
    // clang-format on
    enum Output { Y, PresentKey, PresentValue, Scores };
    NodeReader& node = t.attributes;
    const int64_t heads = readHeads(t, "num_heads");
    const int64_t keyHeads = readHeads(t, "kv_num_heads");
    if (node.text("k_quant_type", "NONE") != "NONE" || node.text("v_quant_type", "NONE") != "NONE") {
        failUnsupported("a quantised cache");
    }
    if (t.has(QueryNorm) || t.has(KeyNorm)) {
        failUnsupported("q_norm_weight and k_norm_weight, which only ONNX Runtime's GPU kernels have");
    }
    for (const std::string_view unused :
         {"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}) {
        node.ignore(unused);
    }
    if (t.has(Key) != t.has(Value)) failModel("key and value must be given together");
    const bool causal = node.flag("causal", true);
    if (!causal && node.integer("local_window_size", -1) >= 0) failModel("local_window_size needs causal = 1");
    const bool slides = node.flag("sliding_window_cache");
    const int64_t reported = node.integer("qk_output", 0);
    if (reported < 0 || reported > 2 || (t.wants(Scores) && reported == 0)) {
        failModel("the attribute qk_output is {}, expected 1 or 2 with output_qk, and otherwise 0 to 2", reported);
    }
    if (slides && t.wants(Scores)) failUnsupported("output_qk together with sliding_window_cache");

    Values qkv = {t.input(Query), t.input(Key), t.input(Value)};
    if (!t.has(Key)) {
        const ValueId allHeads = t.add({"Reshape", {qkv[0], t.ints({0, 0, heads + 2 * keyHeads, -1})}});
        qkv = t.add({"Split", {allHeads, t.ints({heads, keyHeads, keyHeads})}, {{"axis", int64_t{2}}}}, 3);
        for (ValueId& part : qkv) part = flattenTokens(t, part);
    }
    const int64_t interleaved = node.flag("rotary_interleaved") ? 1 : 0;
    if (node.flag("do_rotary")) {
        const Values positions =
            t.addInternal({"GroupPositions",
                           {qkv[0], qkv[1], t.input(SeqLens), t.input(Total), t.input(QueryLens), t.input(Positions)}},
                          2);
        for (const size_t k : {Query, Key}) {
            qkv[k] = t.addInternal({"RotaryEmbedding",
                                    {qkv[k], t.input(Cos), t.input(Sin), positions[k]},
                                    {{"num_heads", k == Query ? heads : keyHeads}, {"interleaved", interleaved}}});
        }
    }

    // A smooth softmax is one whose sinks are 0. ONNX Runtime's exporters write -1 for none.
    const bool isSmooth = node.integer("smooth_softmax", 0) == 1;
    const ValueId sinks = isSmooth && !t.has(Sinks) ? t.numbers({1}, {0}) : t.input(Sinks);
    const bool attendsToPresent = sinks == kNoValue && !slides;
    enum Cache { Presents, Lengths = 2, Mask, Attended };
    const Values cache = t.addInternal({"GroupCache",
                                        {qkv[0], qkv[1], t.input(SeqLens), t.input(Total), t.input(QueryLens), qkv[2],
                                         t.input(PastKey), t.input(PastValue), t.input(Bias), sinks},
                                        t.forwarded({"kv_num_heads", "local_window_size", "sliding_window_cache"})},
                                       attendsToPresent ? 4 : 6);

    Attributes attributes = standardAttributes(t, heads, keyHeads);
    attributes.push_back({"is_causal", int64_t{causal}});
    attributes.push_back({"softcap", node.number("softcap", 0)});
    if (t.wants(Scores)) attributes.push_back({"qk_matmul_output_mode", reported + 1});
    const size_t keys = attendsToPresent ? Presents : Attended;
    const Values results = t.add(
        {"Attention",
         {splitHeads(t, qkv[0], heads), cache[keys], cache[keys + 1], cache[Mask], kNoValue, kNoValue, cache[Lengths]},
         std::move(attributes)},
        t.wants(Scores) ? 4 : 1);
    t.give(Y, joinHeads(t, results[Y]));
    t.give(PresentKey, cache[Presents]);
    t.give(PresentValue, cache[Presents + 1]);
    if (t.wants(Scores)) t.give(Scores, reportedScores(t, results[Scores], t.input(Total), sinks == kNoValue ? 0 : 1));
}

void translateRotaryEmbedding(Translation& t) {
    enum Input { X, Positions, Cos, Sin };
    // Neither has an effect on ONNX Runtime's results.
    t.attributes.ignore("scale");
    t.attributes.ignore("is_packed_batching");
    const ValueId positions = t.addInternal({"TokenPositions", {t.input(Positions), t.input(X)}});
    t.give(0, t.addInternal({"RotaryEmbedding",
                             {t.input(X), t.input(Cos), t.input(Sin), positions},
                             t.forwarded({"num_heads", "rotary_embedding_dim", "interleaved"})}));
}

}  // namespace

void listAttentionOperators(std::vector<TranslatedOperator>& list) {
    const auto add = [&](std::string_view name, std::string_view inputs, std::string_view outputs,
                         void (*translate)(Translation&)) {
        constexpr TypeSet kTypes = typeSet(DataType::Float16, DataType::Float32);
        list.push_back({{{name, inputs, outputs, kTypes, 1, kNewestOpset, kMicrosoftDomain}, {}}, translate});
    };
    add("Attention", "input weights bias? mask_index? past? attention_bias? past_sequence_length?", "output present?",
        translateAttention);
    add("MultiHeadAttention",
        "query key? value? bias? key_padding_mask? attention_bias? past_key? past_value? past_sequence_length? "
        "cache_indirection?",
        "output present_key? present_value? qk?", translateMultiHeadAttention);
    add("GroupQueryAttention",
        "query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache? sin_cache? position_ids? "
        "attention_bias? head_sink? k_scale? v_scale? q_norm_weight? k_norm_weight? query_seqlens?",
        "output present_key? present_value? output_qk?", translateGroupQueryAttention);
    add("RotaryEmbedding", "input position_ids cos_cache sin_cache", "output", translateRotaryEmbedding);
}

}  // namespace gyre::engine
