#include "graph/passes/loops/step_algebra.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gyre::engine {
namespace {

/// These are far above what a stack of cells needs, and bound the work on any other body.
constexpr size_t kMostTerms = 16;
constexpr size_t kMostFactors = 4;
constexpr size_t kMostAtoms = 512;
constexpr size_t kMostCuts = 4096;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The functions that ONNX's recurrent layers know, with the defaults of their operators.
constexpr NamedFunction kFunctions[] = {{"Sigmoid"},
                                        {"Tanh"},
                                        {"Softsign"},
                                        {"Softplus"},
                                        {"LeakyRelu", 0.01F},
                                        {"Elu", 1.0F},
                                        {"HardSigmoid", 0.2F, 0.5F}};

/// Thrown for a node whose result has no normal form.
struct Formless {};

void require(bool holds) {
    if (!holds) throw Formless();
}

float numberOr(const Node& node, std::string_view name, float fallback) {
    const auto* value = findAttribute<float>(node.attributes, name);
    return value != nullptr ? *value : fallback;
}

bool isColumnAxis(int64_t axis) { return axis == 1 || axis == -1; }
bool isNumber(const Sum& sum) { return sum.monomials.empty() && sum.projections.empty() && sum.bias.size() == 1; }

int64_t commonWidth(const Sum& left, const Sum& right) {
    require(left.width == right.width || left.width == kUnknownWidth || right.width == kUnknownWidth);
    return std::max(left.width, right.width);
}

void addMonomial(Sum& sum, const Monomial& monomial) {
    const auto place = std::ranges::lower_bound(sum.monomials, monomial.factors, {}, &Monomial::factors);
    if (place == sum.monomials.end() || place->factors != monomial.factors) {
        sum.monomials.insert(place, monomial);
    } else {
        place->scale += monomial.scale;
    }
    require(sum.monomials.size() <= kMostTerms && monomial.factors.size() <= kMostFactors);
}

Sum added(Sum left, const Sum& right) {
    left.width = commonWidth(left, right);
    for (const Monomial& monomial : right.monomials) addMonomial(left, monomial);
    left.projections.insert(left.projections.end(), right.projections.begin(), right.projections.end());
    require(left.projections.size() <= kMostTerms);
    std::vector<float> bias(std::max(left.bias.size(), right.bias.size()));
    for (int64_t k = 0; k < std::ssize(bias); ++k) bias[k] = left.biasAt(k) + right.biasAt(k);
    left.bias = std::move(bias);
    return left;
}

std::optional<AtomId> soleAtom(const Sum& sum) {
    const bool isSole = sum.isPolynomial() && sum.monomials.size() == 1 && sum.monomials[0].factors.size() == 1 &&
                        isFactor(sum.monomials[0].scale, 1);
    return isSole ? std::optional(sum.monomials[0].factors[0]) : std::nullopt;
}

}  // namespace

bool isFactor(float scale, float expected) { return std::abs(scale - expected) <= 3e-7F; }

Sum scaled(Sum sum, float factor) {
    for (Monomial& monomial : sum.monomials) monomial.scale *= factor;
    for (Projection& projection : sum.projections) projection.scale *= factor;
    for (float& number : sum.bias) number *= factor;
    return sum;
}

StepAlgebra::StepAlgebra(const Graph& body, std::span<const std::optional<int64_t>> widths, SymbolicFacts& facts)
    : facts_(facts) {
    for (size_t k = 0; k < widths.size(); ++k) {
        atoms_.push_back({.position = k});
        if (widths[k]) sums_[body.inputs[k].value] = {*widths[k], {{{k}}}};
    }
    for (const Node& node : body.nodes) {
        if (atoms_.size() > kMostAtoms) return;
        try {
            if (!node.op->info.isRandom) read(node);
        } catch (const Formless&) {
            // What is computed from the node has no form either, unless it is a constant.
            continue;
        }
    }
}

const Sum* StepAlgebra::sumOf(ValueId value) const {
    const auto found = sums_.find(value);
    return found != sums_.end() ? &found->second : nullptr;
}

AtomId StepAlgebra::asAtom(const Sum& sum) {
    const std::optional<AtomId> sole = soleAtom(sum);
    return sole ? *sole : sumOfAtom({.kind = Atom::Kind::Group, .argument = sum}).monomials[0].factors[0];
}

Sum StepAlgebra::sumOfAtom(Atom atom) {
    const int64_t width = atom.argument.width;
    const auto id = static_cast<AtomId>(std::ranges::find(atoms_, atom) - atoms_.begin());
    if (id == atoms_.size()) atoms_.push_back(std::move(atom));
    return {width, {{{id}}}};
}

Sum StepAlgebra::operand(ValueId value) {
    if (const Sum* sum = sumOf(value)) return *sum;
    const WeightPtr weight = facts_.constant(value);
    require(weight && weight->type() == DataType::Float32);
    const Shape& shape = weight->shape();
    const int64_t count = shape.total();
    require(count > 0 && shape.size() <= 2 && (shape.empty() || shape[shape.size() - 1] == count));
    return {.width = count == 1 ? kUnknownWidth : count, .bias = weight->plain().toVector<float>()};
}

float StepAlgebra::number(ValueId value) {
    const Sum sum = operand(value);
    require(isNumber(sum));
    return sum.bias[0];
}

void StepAlgebra::read(const Node& node) {
    const auto isStepValue = [&](ValueId value) { return sums_.contains(value) || concatenations_.contains(value); };
    if (std::ranges::none_of(node.inputs, isStepValue) || node.outputs.empty()) return;
    if (node.is("Split")) return split(node);
    if (node.is("Concat")) {
        require(isColumnAxis(attributeOr(node, "axis", 0)) && node.inputs.size() <= kMostTerms);
        std::vector<Sum> parts;
        for (const ValueId input : node.inputs) {
            require(sums_.contains(input));
            parts.push_back(operand(input));
        }
        concatenations_[node.outputs[0]] = std::move(parts);
        return;
    }
    Sum result = compute(node);
    sums_[node.outputs[0]] = std::move(result);
}

Sum StepAlgebra::compute(const Node& node) {
    const auto in = [&](size_t k) { return operand(node.input(k)); };
    const bool isBinary = node.inputs.size() == 2;
    if (node.is("Identity")) return in(0);
    if (node.is("Add") || (node.is("Sum") && isBinary)) return added(in(0), in(1));
    if (node.is("Sub")) return added(in(0), scaled(in(1), -1));
    if (node.is("Neg")) return scaled(in(0), -1);
    if (node.is("Mul")) return multiply(in(0), in(1));
    if (node.is("Div")) {
        const float factor = 1 / number(node.inputs[1]);
        require(std::isnormal(factor));
        return scaled(in(0), factor);
    }
    if (node.is("MatMul")) return project(node, false);
    if (node.is("Gemm")) {
        require(attributeOr(node, "transA", 0) == 0);
        const Sum product = scaled(project(node, attributeOr(node, "transB", 0) != 0), numberOr(node, "alpha", 1));
        return node.input(2) == kNoValue ? product : added(product, scaled(in(2), numberOr(node, "beta", 1)));
    }
    if (node.is("Slice")) return slice(node);
    if (node.is("Relu")) return clip(in(0), 0, kInfinity);
    if (node.is("Clip")) {
        const auto bound = [&](size_t k, std::string_view name, float none) {
            return node.input(k) != kNoValue ? number(node.inputs[k]) : numberOr(node, name, none);
        };
        return clip(in(0), bound(1, "min", -kInfinity), bound(2, "max", kInfinity));
    }
    if ((node.is("Min") || node.is("Max")) && isBinary) {
        const size_t data = sums_.contains(node.inputs[0]) ? 0 : 1;
        const float bound = number(node.inputs[1 - data]);
        return node.is("Min") ? clip(in(data), -kInfinity, bound) : clip(in(data), bound, kInfinity);
    }
    for (NamedFunction function : kFunctions) {
        if (!node.is(function.name)) continue;
        if (function.alpha) function.alpha = numberOr(node, "alpha", *function.alpha);
        if (function.beta) function.beta = numberOr(node, "beta", *function.beta);
        return activate(function, in(0));
    }
    throw Formless();
}

Sum StepAlgebra::multiply(const Sum& left, const Sum& right) {
    Sum product{commonWidth(left, right)};
    if (isNumber(left)) return added(product, scaled(right, left.bias[0]));
    if (isNumber(right)) return added(product, scaled(left, right.bias[0]));
    // Products of polynomials are multiplied out, and any other sum is put in brackets.
    const auto termsOf = [&](const Sum& sum) {
        if (!sum.projections.empty() || sum.bias.size() > 1) return std::vector<Monomial>{{{asAtom(sum)}}};
        std::vector<Monomial> terms = sum.monomials;
        if (sum.bias[0] != 0) terms.push_back({{}, sum.bias[0]});
        return terms;
    };
    const std::vector<Monomial> others = termsOf(right);
    for (const Monomial& one : termsOf(left)) {
        for (const Monomial& other : others) {
            Monomial both{{}, one.scale * other.scale};
            std::ranges::merge(one.factors, other.factors, std::back_inserter(both.factors));
            if (both.factors.empty()) {
                product.bias[0] += both.scale;
            } else {
                addMonomial(product, both);
            }
        }
    }
    return product;
}

Sum StepAlgebra::project(const Node& node, bool isTransposed) {
    const WeightPtr weights = facts_.constant(node.inputs[1]);
    require(weights && weights->type() == DataType::Float32 && weights->shape().size() == 2);
    const int64_t rows = weights->shape()[isTransposed ? 1 : 0];
    const auto joined = concatenations_.find(node.inputs[0]);
    const std::vector<Sum> parts =
        joined != concatenations_.end() ? joined->second : std::vector{operand(node.inputs[0])};
    require(std::ranges::count(parts, kUnknownWidth, &Sum::width) <= 1);
    int64_t rest = rows;
    for (const Sum& part : parts) rest -= std::max<int64_t>(part.width, 0);

    Sum product{weights->shape()[isTransposed ? 0 : 1]};
    int64_t row = 0;
    for (const Sum& part : parts) {
        const int64_t depth = part.width == kUnknownWidth ? rest : part.width;
        require(depth > 0);
        product.projections.push_back({asAtom(part), weights, isTransposed, row, depth});
        row += depth;
    }
    require(row == rows);
    return product;
}

Sum StepAlgebra::activate(const NamedFunction& function, Sum argument) {
    return sumOfAtom({.kind = Atom::Kind::Activation, .function = function, .argument = std::move(argument)});
}

Sum StepAlgebra::clip(Sum argument, float low, float high) {
    if (const std::optional<AtomId> id = soleAtom(argument)) {
        const Atom& inner = atoms_[*id];
        if (inner.function.name == "Relu" || inner.function.name == kHalfClip) {
            low = std::max(low, inner.function.alpha.value_or(0));
            high = std::min(high, inner.function.beta.value_or(kInfinity));
            argument = inner.argument;
        }
    }
    require(low < high);
    if (low == 0 && high == kInfinity) return activate({"Relu"}, std::move(argument));
    const float range = high - low;
    if (!std::isfinite(range)) return activate({kHalfClip, low, high}, std::move(argument));
    const Sum unit = activate({"HardSigmoid", 1.0F, 0.0F}, scaled(added(argument, {.bias = {-low}}), 1 / range));
    return added(scaled(unit, range), {.bias = {low}});
}

Sum StepAlgebra::columns(const Sum& sum, int64_t first, int64_t last) {
    require(sum.width != kUnknownWidth && last <= sum.width && ++cuts_ <= kMostCuts);
    if (first == 0 && last == sum.width) return sum;
    Sum part{last - first, {}, sum.projections, sum.bias};
    if (sum.bias.size() > 1) part.bias.assign(sum.bias.begin() + first, sum.bias.begin() + last);
    for (Projection& projection : part.projections) projection.firstColumn += first;
    for (Monomial monomial : sum.monomials) {
        for (AtomId& factor : monomial.factors) {
            Atom cut = atoms_[factor];
            require(cut.kind != Atom::Kind::Input);
            cut.argument = columns(cut.argument, first, last);
            factor = asAtom(sumOfAtom(std::move(cut)));
        }
        std::ranges::sort(monomial.factors);
        addMonomial(part, monomial);
    }
    return part;
}

Sum StepAlgebra::slice(const Node& node) {
    const auto starts = facts_.integers(node, 1, "starts"), ends = facts_.integers(node, 2, "ends");
    const auto axes = facts_.integers(node, 3, "axes"), steps = facts_.integers(node, 4, "steps");
    require(starts && ends && axes && steps && ends->size() == starts->size() &&
            (axes->empty() || axes->size() == starts->size()) && std::ranges::count(*steps, 1) == std::ssize(*steps));
    Sum result = operand(node.inputs[0]);
    std::array<bool, 2> isListed{};
    for (int64_t k = 0; k < std::ssize(*starts); ++k) {
        const int64_t axis = axes->empty() ? k : (*axes)[k];
        require(axis >= -2 && axis < 2 && !std::exchange(isListed[isColumnAxis(axis) ? 1 : 0], true));
        if ((*starts)[k] == 0 && (*ends)[k] >= std::numeric_limits<int32_t>::max()) continue;
        require(isColumnAxis(axis) && result.width != kUnknownWidth);
        const auto [first, last] = clampedRange((*starts)[k], (*ends)[k], result.width);
        require(first < last);
        result = columns(result, first, last);
    }
    return result;
}

void StepAlgebra::split(const Node& node) {
    const Sum whole = operand(node.inputs[0]);
    std::optional<std::vector<int64_t>> widths = facts_.integers(node, 1, "split");
    require(widths && isColumnAxis(attributeOr(node, "axis", 0)));
    if (widths->empty()) {
        const int64_t count = std::ssize(node.outputs);
        require(whole.width % count == 0 && attributeOr(node, "num_outputs", count) == count);
        widths->assign(node.outputs.size(), whole.width / count);
    }
    require(widths->size() == node.outputs.size());
    int64_t first = 0;
    for (size_t k = 0; k < widths->size(); ++k) {
        const int64_t width = (*widths)[k];
        require(width >= 0 && width <= whole.width - first);
        if (width > 0 && node.outputs[k] != kNoValue) {
            Sum part = columns(whole, first, first + width);
            sums_[node.outputs[k]] = std::move(part);
        }
        first += width;
    }
}

}  // namespace gyre::engine
