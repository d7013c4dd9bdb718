// How each operator treats the axes of its inputs. One that is missing from the table at the end stops a trace, which
// is always safe. A layer has checked its node's shapes and attributes before a rule sees them.

#include "graph/trace/recurrence.hpp"
#include "graph/trace/rules.hpp"

#include <algorithm>
#include <limits>
#include <map>

namespace gyre::engine {
namespace {

/// Those of an input that is broadcast against the output.
Labels broadcastLabels(const Site& site, size_t input) {
    if (!site.has(input) || site.rank(input) > site.outputRank()) return {};
    return countedLabels(site.rank(input), static_cast<int64_t>(site.outputRank() - site.rank(input)));
}

/// For outputs whose axes are those of input 0, which alone has data.
void keepAxes(Site& site, const Labels& labels) { site.follow({labels}, std::vector(site.out.size(), labels)); }

Labels mixedFrom(size_t rank, size_t first) {
    Labels labels = countedLabels(rank);
    for (size_t axis = first; axis < rank; ++axis) labels[axis] = kMixed;
    return labels;
}

Labels mixedAt(size_t rank, int64_t axis) {
    Labels labels = countedLabels(rank);
    labels[resolveAxis(axis, rank)] = kMixed;
    return labels;
}

/// The axes that a list refers to: those named, or the first `count`.
std::vector<size_t> listedAxes(const std::vector<int64_t>& named, size_t count, size_t rank) {
    std::vector<size_t> axes;
    for (size_t k = 0; k < (named.empty() ? count : named.size()); ++k) {
        axes.push_back(resolveAxis(named.empty() ? static_cast<int64_t>(k) : named[k], rank));
    }
    return axes;
}

void elementwise(Site& site) {
    std::vector<Labels> inputs;
    for (size_t k = 0; k < site.in.size(); ++k) inputs.push_back(broadcastLabels(site, k));
    site.follow(inputs, std::vector(site.out.size(), countedLabels(site.outputRank())));
}

void dropout(Site& site) {
    if (site.ints({}, 2) == std::vector<int64_t>{1}) throw Obstacle{"draws random numbers"};
    elementwise(site);
}

void castLike(Site& site) {
    const Fact& input = *site.in[0];
    site.out[0] = {site.out[0].spec, input.dependence, input.axis, input.inner};
}

void quantize(Site& site) {
    const bool isPerTensor = site.shape(1).total() == 1;
    if (!isPerTensor && site.rank(1) > 1) site.refuseMixing();
    keepAxes(site, isPerTensor ? countedLabels(site.rank(0)) : mixedAt(site.rank(0), site.integer("axis", 1)));
}

template <size_t Count>
void leadingAxes(Site& site) {
    keepAxes(site, mixedFrom(site.rank(0), Count));
}

void samples(Site& site) { site.follow({{0}}, {{0}}); }
void samplesOfTwoInputs(Site& site) { site.follow({{0}, {0}}, {{0}}); }

/// A window of one element, moving one at a time, leaves its axis alone.
void slide(Site& site, const std::vector<int64_t>& kernel) {
    const std::vector<int64_t> strides = site.ints("strides");
    const std::vector<int64_t> pads = site.ints("pads");
    Labels labels = mixedFrom(site.rank(0), 1);
    for (size_t k = 0; k < kernel.size() && k + 2 < labels.size(); ++k) {
        const bool isPlain = (k >= strides.size() || strides[k] == 1) && (k >= pads.size() || pads[k] == 0);
        if (kernel[k] == 1 && isPlain) labels[k + 2] = static_cast<int64_t>(k + 2);
    }
    site.follow({labels}, {labels});
}

template <size_t W>
void convolution(Site& site) {
    slide(site, {site.shape(W).begin() + 2, site.shape(W).end()});
}

void pooling(Site& site) { slide(site, site.ints("kernel_shape")); }

void batchNormalization(Site& site) {
    if (site.integer("training_mode", 0) != 0 || site.out.size() > 1) site.refuseMixing();
    keepAxes(site, site.rank(1) == 1 && site.rank(0) > 1 ? mixedAt(site.rank(0), 1) : mixedFrom(site.rank(0), 1));
}

void layerNormalization(Site& site) {
    const Labels labels = mixedFrom(site.rank(0), resolveAxis(site.integer("axis", -1), site.rank(0)));
    site.follow({labels, broadcastLabels(site, 1), broadcastLabels(site, 2)}, {labels, labels, labels});
}

void alongOneAxis(Site& site) { keepAxes(site, mixedAt(site.rank(0), site.integer("axis", -1))); }

void softmax(Site& site) {
    constexpr int kFirstOpsetWithOneAxis = 13;
    if (site.node.opset >= kFirstOpsetWithOneAxis) return alongOneAxis(site);
    keepAxes(site, mixedFrom(site.rank(0), resolveAxis(site.integer("axis", 1), site.rank(0))));
}

void cumulative(Site& site) { keepAxes(site, mixedAt(site.rank(0), site.ints({}, 1).front())); }

void reduceAxes(Site& site, const std::vector<int64_t>& named) {
    const size_t rank = site.rank(0);
    Labels input = countedLabels(rank);
    const size_t unnamed = site.integer("noop_with_empty_axes", 0) != 0 ? 0 : rank;
    for (const size_t axis : listedAxes(named, unnamed, rank)) input[axis] = kMixed;
    Labels output;
    for (const int64_t label : input) {
        if (label != kMixed || site.outputRank() == rank) output.push_back(label);
    }
    site.follow({input}, {output});
}

void reduction(Site& site) { reduceAxes(site, site.ints("axes", 1)); }
void argReduction(Site& site) { reduceAxes(site, {site.integer("axis", 0)}); }

/// The labels of a MatMul's operands.
std::vector<Labels> productLabels(const Site& site, size_t a, size_t b) {
    const size_t matrixAxes = (site.rank(a) > 1 ? 1 : 0) + (site.rank(b) > 1 ? 1 : 0);
    const auto batchAxes = static_cast<int64_t>(site.outputRank() - matrixAxes);
    const auto labelsOf = [&](size_t input, int64_t rows, int64_t columns) -> Labels {
        const size_t rank = site.rank(input);
        if (rank == 1) return {kMixed};
        Labels labels = countedLabels(rank - 2, batchAxes - static_cast<int64_t>(rank - 2));
        labels.push_back(rows);
        labels.push_back(columns);
        return labels;
    };
    return {labelsOf(a, batchAxes, kMixed), labelsOf(b, kMixed, static_cast<int64_t>(site.outputRank()) - 1)};
}

void matMul(Site& site) { site.follow(productLabels(site, 0, 1), {countedLabels(site.outputRank())}); }

template <size_t B>
void quantizedMatMul(Site& site) {
    constexpr size_t kZeroPointOfA = 2;
    if (site.rank(B) > 2 || (site.has(kZeroPointOfA) && site.shape(kZeroPointOfA).total() != 1)) site.refuseMixing();
    site.follow({productLabels(site, 0, B)[0]}, {countedLabels(site.outputRank())});
}

void gemm(Site& site) {
    site.follow({site.integer("transA", 0) != 0 ? Labels{kMixed, 0} : Labels{0, kMixed},
                 site.integer("transB", 0) != 0 ? Labels{1, kMixed} : Labels{kMixed, 1}, broadcastLabels(site, 2)},
                {{0, 1}});
}

/// A letter is its own label. The axes of an ellipsis count back from beyond the letters.
Labels termLabels(std::string_view term, size_t rank) {
    constexpr int64_t kBeyondLetters = 256;
    const auto isLetter = [](char sign) { return sign != '.' && sign != ' '; };
    int64_t unnamed = static_cast<int64_t>(rank) - std::ranges::count_if(term, isLetter);
    Labels labels;
    for (const char sign : term) {
        if (isLetter(sign)) labels.push_back(static_cast<unsigned char>(sign));
        for (; sign == '.' && unnamed > 0; --unnamed) labels.push_back(kBeyondLetters + unnamed);
    }
    return labels;
}

void einsum(Site& site) {
    std::string_view terms = site.text("equation", {});
    const size_t arrow = terms.find("->");
    if (arrow == std::string_view::npos) throw Obstacle{"doesn't spell out the axes of its result"};
    const Labels output = termLabels(terms.substr(arrow + 2), site.outputRank());
    terms = terms.substr(0, arrow);
    std::vector<Labels> inputs;
    for (size_t k = 0; k < site.in.size(); ++k) {
        const std::string_view term = terms.substr(0, terms.find(','));
        inputs.push_back(termLabels(term, site.rank(k)));
        terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    }
    site.follow(inputs, {output});
}

void transpose(Site& site) {
    const size_t rank = site.rank(0);
    const std::vector<int64_t> order = site.ints("perm");
    Labels output;
    for (const size_t axis : listedAxes(order, rank, rank)) output.push_back(static_cast<int64_t>(axis));
    if (order.empty()) std::ranges::reverse(output);
    site.follow({countedLabels(rank)}, {output});
}

void concat(Site& site) {
    const Labels labels = mixedAt(site.outputRank(), site.integer("axis", 1));
    site.follow(std::vector(site.in.size(), labels), {labels});
}

void split(Site& site) { keepAxes(site, mixedAt(site.rank(0), site.integer("axis", 0))); }

bool isLastIndex(const Site& site, Size index, int64_t axisSize) {
    return index.is(-1) || (index.value == axisSize - 1 && site.isSizeOfAxis({axisSize, index.slope}, axisSize));
}

bool reachesEnd(const Site& site, Size end, int64_t axisSize) {
    // Exporters write an open end as the largest int32 or int64.
    if (end.slope == 0 && end.value >= std::numeric_limits<int32_t>::max()) return true;
    return end.value >= axisSize && site.isSizeOfAxis({axisSize, end.slope}, axisSize);
}

void slice(Site& site) {
    if (!site.isAlong(0)) site.refuseSizeUse();
    const std::vector<Size> starts = site.sizes("starts", 1);
    const std::vector<Size> ends = site.sizes("ends", 2);
    const std::vector<size_t> axes = listedAxes(site.ints("axes", 3), starts.size(), site.rank(0));
    const std::vector<int64_t> steps = site.ints({}, 4);
    bool selectsLast = false;
    for (size_t k = 0; k < axes.size(); ++k) {
        if (axes[k] != site.in[0]->axis) {
            if (starts[k].slope != 0 || ends[k].slope != 0) site.refuseSizeUse();
            continue;
        }
        const int64_t size = site.shape(0)[axes[k]];
        selectsLast = isLastIndex(site, starts[k], size);
        const bool runsToEnd = (steps.empty() || steps[k] == 1) && reachesEnd(site, ends[k], size);
        if (!runsToEnd || !(selectsLast || starts[k].is(0))) {
            throw Obstacle{fmt::format("selects by position in {}", site.axisName())};
        }
    }
    selectsLast ? site.giveLatest() : keepAxes(site, countedLabels(site.rank(0)));
}

void gather(Site& site) {
    const size_t axis = resolveAxis(site.integer("axis", 0), site.rank(0));
    if (site.isAlong(0) && site.in[0]->axis == axis) {
        const auto isLast = [&](Size index) { return isLastIndex(site, index, site.shape(0)[axis]); };
        if (site.in[1]->known && std::ranges::all_of(site.sizes({}, 1), isLast)) return site.giveLatest();
        throw Obstacle{fmt::format("selects by position in {}", site.axisName())};
    }
    Labels data = mixedFrom(site.rank(0), axis);
    for (size_t k = axis + 1; k < data.size(); ++k) data[k] = static_cast<int64_t>(k + site.rank(1)) - 1;
    site.follow({data, countedLabels(site.rank(1), static_cast<int64_t>(axis))}, {countedLabels(site.outputRank())});
}

void oneHot(Site& site) {
    const size_t added = resolveAxis(site.integer("axis", -1), site.outputRank());
    Labels indices = countedLabels(site.rank(0));
    for (size_t axis = added; axis < indices.size(); ++axis) ++indices[axis];
    site.follow({indices}, {countedLabels(site.outputRank())});
}

void pad(Site& site) {
    const std::vector<int64_t> pads = site.ints("pads", 1);
    const std::vector<size_t> axes = listedAxes(site.ints({}, 3), site.rank(0), site.rank(0));
    Labels labels = countedLabels(site.rank(0));
    for (size_t k = 0; k < axes.size(); ++k) {
        if (pads[k] != 0 || pads[k + axes.size()] != 0) labels[axes[k]] = kMixed;
    }
    keepAxes(site, labels);
}

void resize(Site& site) {
    constexpr int kFirstOpsetWithRoi = 11;
    if (!site.isAlong(0)) site.refuseSizeUse();
    const bool isShifted = site.text("coordinate_transformation_mode", {}).starts_with("tf_");
    if (isShifted || site.text("keep_aspect_ratio_policy", "stretch") != "stretch") site.refuseMixing();
    std::vector<double> scales = site.numbers(site.node.opset < kFirstOpsetWithRoi || site.node.is("Upsample") ? 1 : 2);
    if (const auto* listed = findAttribute<std::vector<float>>(site.node.attributes, "scales")) {
        scales.assign(listed->begin(), listed->end());
    }
    const std::vector<Size> sizes = site.sizes({}, 3);
    const std::vector<size_t> axes = listedAxes(site.ints("axes"), site.rank(0), site.rank(0));
    for (size_t k = 0; k < axes.size(); ++k) {
        if (axes[k] != site.in[0]->axis) {
            if (!sizes.empty() && sizes[k].slope != 0) site.refuseSizeUse();
        } else if (sizes.empty() ? scales[k] != 1 : !site.isSizeOfAxis(sizes[k], site.shape(0)[axes[k]])) {
            site.refuseMixing();
        }
    }
    keepAxes(site, countedLabels(site.rank(0)));
}

/// The elements keep their order, so the parts must fall within one axis of the result.
void regroup(Site& site) {
    if (!site.isAlong(0)) site.refuseSizeUse();
    const Fact& input = *site.in[0];
    const int64_t stride = input.inner * totalOf(input.spec.shape, input.axis + 1, input.spec.rank());
    Fact& result = site.out[0];
    for (size_t axis = 0; axis < result.spec.rank() && result.spec.total() > 0; ++axis) {
        const int64_t within = totalOf(result.spec.shape, axis + 1, result.spec.rank());
        if (stride % within != 0 || result.spec.shape[axis] % (stride / within * site.options.parts) != 0) continue;
        result = {result.spec, Dependence::Along, axis, stride / within};
        return;
    }
    site.refuseMixing();
}

void reshape(Site& site) {
    regroup(site);
    const Fact& result = site.out[0];
    const std::vector<Size> sizes = site.sizes("shape", 1);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
        const Size size = sizes[axis];
        const bool grows = size.slope != 0 || (size.is(0) && axis == site.in[0]->axis);
        const bool isRight = axis != result.axis ? !grows
                                                 : size.is(-1) || (grows && size.is(0)) ||
                                                       site.isSizeOfAxis(size, result.spec.shape[axis]);
        if (!isRight) site.refuseSizeUse();
    }
}

void squeeze(Site& site) {
    regroup(site);
    const bool mayVanish = !site.options.isFixed && site.shape(0)[site.in[0]->axis] == site.options.parts;
    if (mayVanish && site.ints("axes", 1).empty()) {
        throw Obstacle{
            fmt::format("names no axes, so it would drop that of {} whenever its size is 1", site.axisName())};
    }
}

/// Of sizes for the result's last axes, the one that grows with the parts. It then repeats one value for each.
std::optional<size_t> repeatingAxis(Site& site, const std::vector<Size>& sizes) {
    std::optional<size_t> found;
    for (size_t k = 0; k < sizes.size(); ++k) {
        if (sizes[k].slope == 0) continue;
        if (found || !site.isProportional(sizes[k])) site.refuseSizeUse();
        found = site.outputRank() - sizes.size() + k;
    }
    return found;
}

void repeatAlong(Site& site, std::optional<size_t> axis) {
    if (!axis) site.refuseSizeUse();
    Fact& result = site.out[0];
    result = {result.spec, Dependence::Along, *axis, result.spec.shape[*axis] / site.options.parts};
}

void constantOfShape(Site& site) { repeatAlong(site, repeatingAxis(site, site.sizes({}, 0))); }

void expand(Site& site) {
    const std::vector<Size> sizes = site.sizes({}, 1);
    const std::optional<size_t> repeating = repeatingAxis(site, sizes);
    const Labels labels = broadcastLabels(site, 0);
    if (!site.isAlong(0)) {
        for (size_t axis = 0; axis < labels.size(); ++axis) {
            if (repeating == static_cast<size_t>(labels[axis]) && site.shape(0)[axis] != 1) site.refuseSizeUse();
        }
        return repeatAlong(site, repeating);
    }
    site.follow({labels}, {countedLabels(site.outputRank())});
    const size_t fromEnd = site.outputRank() - site.out[0].axis;
    const bool isLeftAlone = fromEnd > sizes.size() || sizes[sizes.size() - fromEnd].is(1) || site.options.isFixed;
    if (repeating ? *repeating != site.out[0].axis : !isLeftAlone) site.refuseSizeUse();
}

void tile(Site& site) {
    const std::vector<Size> repeats = site.sizes({}, 1);
    const std::optional<size_t> repeating = repeatingAxis(site, repeats);
    if (!site.isAlong(0)) return repeatAlong(site, repeating);
    if (repeating) site.refuseSizeUse();
    keepAxes(site, countedLabels(site.rank(0)));
}

struct Rule {
    void (*apply)(Site&);
    /// Each followed by a space.
    std::string_view operators;
    std::string_view domain{};
};

constexpr Rule kRules[] = {
    {elementwise,
     "Abs Acos Acosh Add And Asin Asinh Atan Atanh BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast "
     "Ceil Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity "
     "IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round "
     "Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor "},
    {dropout, "Dropout "},
    {castLike, "CastLike "},
    {quantize, "QuantizeLinear DequantizeLinear "},
    {samples, "InstanceNormalization GroupNormalization LRN DepthToSpace SpaceToDepth STFT "},
    {samples, "Conv2D ", kGyreDomain},
    {samplesOfTwoInputs, "GridSample "},
    {leadingAxes<2>, "GlobalAveragePool GlobalMaxPool GlobalLpPool "},
    {convolution<1>, "Conv ConvInteger "},
    {convolution<3>, "QLinearConv "},
    {samples, "ConvTranspose "},
    {pooling, "AveragePool MaxPool LpPool "},
    {batchNormalization, "BatchNormalization "},
    {layerNormalization, "LayerNormalization RMSNormalization "},
    {softmax, "Softmax LogSoftmax Hardmax "},
    {alongOneAxis, "LpNormalization TopK "},
    {cumulative, "CumSum CumProd "},
    {reduction,
     "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare "},
    {argReduction, "ArgMax ArgMin "},
    {matMul, "MatMul "},
    {quantizedMatMul<1>, "MatMulInteger "},
    {quantizedMatMul<3>, "QLinearMatMul "},
    {gemm, "Gemm "},
    {einsum, "Einsum "},
    {transpose, "Transpose "},
    {concat, "Concat "},
    {split, "Split "},
    {slice, "Slice "},
    {gather, "Gather "},
    {oneHot, "OneHot "},
    {pad, "Pad "},
    {resize, "Resize Upsample "},
    {regroup, "Flatten Unsqueeze "},
    {reshape, "Reshape "},
    {squeeze, "Squeeze "},
    {constantOfShape, "ConstantOfShape "},
    {expand, "Expand "},
    {tile, "Tile "},
};

const Rule* findRule(const OperatorInfo& info) {
    static const auto kByName = [] {
        std::map<std::pair<std::string_view, std::string_view>, const Rule*> rules;
        for (const Rule& rule : kRules) {
            for (std::string_view rest = rule.operators; !rest.empty(); rest.remove_prefix(rest.find(' ') + 1)) {
                rules[{rule.domain, rest.substr(0, rest.find(' '))}] = &rule;
            }
        }
        return rules;
    }();
    const auto found = kByName.find({info.domain, info.name});
    return found == kByName.end() ? nullptr : found->second;
}

}  // namespace

void applyAxisRule(Site& site) {
    if (const std::optional<Recurrence> recurrence = recurrenceOf(site.node))
        return followRecurrence(site, *recurrence);
    if (const Rule* rule = findRule(site.node.op->info)) return rule->apply(site);
    for (size_t k = 0; k < site.in.size(); ++k) {
        if (site.isAlong(k)) throw Obstacle{fmt::format("may mix values across {}", site.axisName())};
    }
    site.refuseSizeUse();
}

}  // namespace gyre::engine
