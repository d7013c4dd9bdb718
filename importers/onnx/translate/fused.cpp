// The norms and products that ONNX Runtime's optimiser fuses, and the operators that ONNX has withdrawn. They are taken
// apart into standard operators, which the planner then fuses in its own way.

#include "importer/translate/translation.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// The default of com.microsoft's norms. That of the default domain is 1e-5.
constexpr float kFusedEpsilon = 1e-12F;

/// 1 / sqrt(mean(x^2) + epsilon) over the axes from `axis` on, as float32.
ValueId inverseRootMeanSquare(Translation& t, ValueId x, int64_t axis, float epsilon) {
    const ValueId axes = t.add({"Range", {t.integer(axis), axis < 0 ? t.integer(0) : t.rankOf(x), t.integer(1)}});
    const ValueId meanSquare = t.add({"ReduceMean", {t.add({"Mul", {x, x}}), axes}});
    const ValueId root = t.add({"Sqrt", {t.plus(meanSquare, t.number(epsilon))}});
    return t.add({"Cast", {t.add({"Reciprocal", {root}})}, {{"to", static_cast<int64_t>(DataType::Float32)}}});
}

/// ONNX Runtime's own LayerNormalization, whose output has the type of the scale.
void translateEarlyLayerNorm(Translation& t) {
    const std::vector<ValueId> results = t.add(
        {"LayerNormalization", {t.input(0), t.input(1), t.input(2)}, t.forwarded({"axis", "epsilon", "stash_type"})},
        t.attributes.outputCount());
    t.give(0, t.add({"CastLike", {results[0], t.input(1)}}));
    for (size_t output = 1; output < results.size(); ++output) t.give(output, results[output]);
}

void translateSimplifiedNorm(Translation& t) {
    t.give(0, t.add({"RMSNormalization", {t.input(0), t.input(1)}, t.forwarded({"axis", "epsilon", "stash_type"})}));
    if (!t.wants(1)) return;
    t.give(1, inverseRootMeanSquare(t, t.input(0), t.attributes.integer("axis", -1),
                                    t.attributes.number("epsilon", 1e-5F)));
}

enum SkipInput { X, Skip, Gamma };
enum SkipOutput { Y, Mean, InverseDeviation, Sum };

/// The bias comes first, so that the product before the norm can absorb it.
ValueId skipSum(Translation& t, size_t bias) { return t.plus(t.plus(t.input(X), t.input(bias)), t.input(Skip)); }

void translateSkipNorm(Translation& t) {
    enum { Beta = Gamma + 1, Bias };
    const ValueId sum = skipSum(t, Bias);
    const std::vector<ValueId> results = t.add({"LayerNormalization",
                                                {sum, t.input(Gamma), t.input(Beta)},
                                                {{"epsilon", t.attributes.number("epsilon", kFusedEpsilon)}}},
                                               t.wants(Mean) || t.wants(InverseDeviation) ? 3 : 1);
    for (size_t output = 0; output < results.size(); ++output) t.give(output, results[output]);
    t.give(Sum, sum);
}

void translateSkipSimplifiedNorm(Translation& t) {
    const ValueId sum = skipSum(t, Gamma + 1);
    const float epsilon = t.attributes.number("epsilon", kFusedEpsilon);
    t.give(Y, t.add({"RMSNormalization", {sum, t.input(Gamma)}, {{"epsilon", epsilon}}}));
    t.give(Sum, sum);
    if (!t.wants(Mean) && !t.wants(InverseDeviation)) return;
    const ValueId inverse = inverseRootMeanSquare(t, sum, -1, epsilon);
    t.give(Mean, t.add({"ConstantOfShape", {t.add({"Shape", {inverse}})}}));
    t.give(InverseDeviation, inverse);
}

/// BERT's embeddings of words, positions and segments, and their norm. mask_index counts the ones of each sample's
/// mask.
void translateEmbedNorm(Translation& t) {
    enum Input { Ids, SegmentIds, Words, Positions, Segments, Scale, Shift, Mask, PositionIds };
    enum Output { Normalized, MaskIndex, Embedded };
    t.attributes.ignore("mask_index_type");
    if (t.has(SegmentIds) != t.has(Segments)) failModel("segment_ids and segment_embedding must be given together");
    const ValueId places = t.has(PositionIds)
                               ? t.input(PositionIds)
                               : t.add({"Range", {t.integer(0), t.sizeOfAxis(t.input(Ids), 1), t.integer(1)}});
    ValueId sum = t.add({"Gather", {t.input(Words), t.input(Ids)}});
    sum = t.plus(sum, t.add({"Gather", {t.input(Positions), places}}));
    if (t.has(Segments)) sum = t.plus(sum, t.add({"Gather", {t.input(Segments), t.input(SegmentIds)}}));
    t.give(Normalized, t.add({"LayerNormalization",
                              {sum, t.input(Scale), t.input(Shift)},
                              {{"epsilon", t.attributes.number("epsilon", kFusedEpsilon)}}}));
    t.give(Embedded, sum);
    if (!t.wants(MaskIndex)) return;
    if (!t.has(Mask)) {
        const ValueId batch = t.add({"Shape", {t.input(Ids)}, {{"end", int64_t{1}}}});
        return t.give(MaskIndex, t.add({"ConstantOfShape", {batch}, {{"value", Tensor(DataType::Int32, {1})}}}));
    }
    const Attributes toInt32 = {{"to", static_cast<int64_t>(DataType::Int32)}};
    const ValueId one = t.constant(Tensor(Shape(), std::vector<int32_t>{1}));
    const ValueId isOne = t.add({"Equal", {t.add({"Cast", {t.input(Mask)}, toInt32}), one}});
    t.give(MaskIndex,
           t.add({"ReduceSum", {t.add({"Cast", {isOne}, toInt32}), t.ints({1})}, {{"keepdims", int64_t{0}}}}));
}

/// alpha * function(beta * x), as ScaledTanh and ParametricSoftplus are.
ValueId scaledFunction(Translation& t, std::string_view function, ValueId x, std::string_view prefix = {}) {
    const float alpha = t.attributes.required<float>(fmt::format("{}alpha", prefix));
    const float beta = t.attributes.required<float>(fmt::format("{}beta", prefix));
    return t.times(t.add({function, {t.times(x, beta)}}), alpha);
}

/// An activation that a fused node may name, and its attributes in the order of activation_params.
struct FusedActivation {
    std::string_view name;
    std::array<std::string_view, 2> parameters{};
};

const FusedActivation& findActivation(std::string_view name) {
    static constexpr FusedActivation kActivations[] = {{"Relu"},
                                                       {"Tanh"},
                                                       {"Sigmoid"},
                                                       {"Softplus"},
                                                       {"Softsign"},
                                                       {"HardSwish"},
                                                       {"LeakyRelu", {"alpha"}},
                                                       {"Elu", {"alpha"}},
                                                       {"ThresholdedRelu", {"alpha"}},
                                                       {"HardSigmoid", {"alpha", "beta"}},
                                                       {"Selu", {"alpha", "gamma"}}};
    const FusedActivation* found = std::ranges::find(kActivations, name, &FusedActivation::name);
    if (found == std::end(kActivations)) failUnsupported("the activation '{}'", name);
    return *found;
}

void translateFusedConv(Translation& t) {
    const ValueId convolved =
        t.add({"Conv",
               {t.input(0), t.input(1), t.input(2)},
               t.forwarded({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"})});
    const ValueId sum = t.plus(convolved, t.input(3));
    const std::string name = t.attributes.text("activation", "");
    const std::vector<float> values = t.attributes.numbers("activation_params");
    const auto expectValues = [&](size_t count) {
        if (values.size() == count || count == 0) return;
        failModel("activation_params has {} entries, expected {} for {}", values.size(), count, name);
    };
    if (name.empty()) return t.give(0, sum);
    if (name == "Clip") {
        expectValues(2);
        return t.give(0, t.add({"Clip", {sum, t.number(values[0]), t.number(values[1])}}));
    }
    const FusedActivation& activation = findActivation(name);
    const size_t count = activation.parameters.size() - std::ranges::count(activation.parameters, "");
    expectValues(count);
    Attributes attributes;
    for (size_t k = 0; k < count; ++k) attributes.push_back({std::string(activation.parameters[k]), values[k]});
    t.give(0, t.add({activation.name, {sum}, std::move(attributes)}));
}

void translateFusedGemm(Translation& t) {
    const ValueId product =
        t.add({"Gemm", {t.input(0), t.input(1), t.input(2)}, t.forwarded({"alpha", "beta", "transA", "transB"})});
    const std::string name = t.attributes.text("activation", "");
    for (const std::string_view given : {"activation_alpha", "activation_beta", "activation_gamma"}) {
        t.attributes.ignore(given);
    }
    if (name.empty()) return t.give(0, product);
    if (name == "ScaledTanh") return t.give(0, scaledFunction(t, "Tanh", product, "activation_"));
    if (name == "ParametricSoftplus") return t.give(0, scaledFunction(t, "Softplus", product, "activation_"));
    const FusedActivation& activation = findActivation(name);
    Attributes attributes;
    for (const std::string_view parameter : activation.parameters) {
        if (parameter.empty()) continue;
        const std::optional<float> value = t.attributes.find<float>(fmt::format("activation_{}", parameter));
        if (value) attributes.push_back({std::string(parameter), *value});
    }
    t.give(0, t.add({activation.name, {product}, std::move(attributes)}));
}

/// transBatch moves the first axis to the last but one, and then trans swaps the last two.
void translateFusedMatMul(Translation& t) {
    const auto operand = [&](size_t input, char letter) {
        ValueId value = t.input(input);
        if (t.attributes.integer(fmt::format("transBatch{}", letter), 0) != 0) value = t.moveAxis(value, 0, -2);
        return t.attributes.integer(fmt::format("trans{}", letter), 0) != 0 ? t.moveAxis(value, -1, -2) : value;
    };
    const ValueId product = t.add({"MatMul", {operand(0, 'A'), operand(1, 'B')}});
    t.give(0, t.times(product, t.attributes.number("alpha", 1)));
}

void translateAffine(Translation& t) {
    const ValueId scaled = t.times(t.input(0), t.attributes.number("alpha", 1));
    t.give(0, t.plus(scaled, t.number(t.attributes.number("beta", 0))));
}

void translateImageScaler(Translation& t) {
    const std::vector<float> bias = t.attributes.numbers("bias");
    const ValueId scaled = t.times(t.input(0), t.attributes.number("scale", 1));
    t.give(0, t.plus(scaled, bias.empty() ? kNoValue : t.numbers({std::ssize(bias), 1, 1}, bias)));
}

/// border is (left, top, right, bottom). scale, if given, is the (height, width) to keep from the top left.
void translateCrop(Translation& t) {
    const std::vector<int64_t> border = t.attributes.required<std::vector<int64_t>>("border");
    const std::vector<int64_t> kept = t.attributes.ints("scale");
    const auto isBelow = [](int64_t least) { return [least](int64_t size) { return size < least; }; };
    if (border.size() != 4 || std::ranges::any_of(border, isBelow(0))) {
        failModel("the attribute border needs 4 entries of 0 or more");
    }
    if (!kept.empty() && (kept.size() != 2 || std::ranges::any_of(kept, isBelow(1)))) {
        failModel("the attribute scale needs 2 entries of 1 or more");
    }
    // Slice would cut a wrong crop short in silence. Pad and Reshape refuse it.
    if (kept.empty()) {
        return t.give(
            0, t.add({"Pad", {t.input(0), t.ints({0, 0, -border[1], -border[0], 0, 0, -border[3], -border[2]})}}));
    }
    const ValueId ends = t.ints({checkedAdd(border[1], kept[0]), checkedAdd(border[0], kept[1])});
    const ValueId window = t.add({"Slice", {t.input(0), t.ints({border[1], border[0]}), ends, t.ints({2, 3})}});
    t.give(0, t.add({"Reshape", {window, t.ints({0, 0, kept[0], kept[1]})}}));
}

}  // namespace

void listFusedOperators(std::vector<TranslatedOperator>& list) {
    const auto add = [&](OperatorInfo info, void (*translate)(Translation&)) {
        list.push_back({{info, {}}, translate});
    };
    const auto microsofts = [](OperatorInfo info) {
        info.domain = kMicrosoftDomain;
        return info;
    };
    constexpr std::string_view kSkipOutputs = "output mean? inv_std_var? input_skip_bias_sum?";
    add(microsofts({"SkipLayerNormalization", "input skip gamma beta? bias?", kSkipOutputs}), translateSkipNorm);
    add(microsofts({"EmbedLayerNormalization",
                    "input_ids segment_ids? word_embedding position_embedding segment_embedding? gamma beta mask? "
                    "position_ids?",
                    "output mask_index? embedding_sum?", kIndices}),
        translateEmbedNorm);
    add(microsofts({"FusedConv", "X W B? Z?"}), translateFusedConv);
    add(microsofts({"FusedGemm", "A B C?"}), translateFusedGemm);
    add(microsofts({"FusedMatMul", "A B"}), translateFusedMatMul);
    add(microsofts({"TransposeMatMul", "A B"}), translateFusedMatMul);
    // Tools disagree on the domain of these two.
    for (const std::string_view domain : {std::string_view(), kMicrosoftDomain}) {
        add({.name = "SimplifiedLayerNormalization",
             .inputs = "X scale",
             .outputs = "Y inv_std_var?",
             .domain = domain},
            translateSimplifiedNorm);
        add({.name = "SkipSimplifiedLayerNormalization",
             .inputs = "input skip gamma bias?",
             .outputs = kSkipOutputs,
             .domain = domain},
            translateSkipSimplifiedNorm);
    }
    add({.name = "LayerNormalization", .inputs = "X Scale B?", .outputs = "Y Mean? InvStdDev?", .until = 16},
        translateEarlyLayerNorm);

    add({"Affine", "X"}, translateAffine);
    add({"Crop", "input", "output"}, translateCrop);
    add({"ImageScaler", "input", "output"}, translateImageScaler);
    add({"ParametricSoftplus", "X"}, [](Translation& t) { t.give(0, scaledFunction(t, "Softplus", t.input(0))); });
    add({"ScaledTanh", "input", "output"}, [](Translation& t) { t.give(0, scaledFunction(t, "Tanh", t.input(0))); });
}

}  // namespace gyre::engine
