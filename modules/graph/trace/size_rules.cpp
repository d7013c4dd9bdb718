// Exporters compute the shapes for Reshape, Expand and their kin from the shapes of tensors. These rules keep each such
// number a straight line in the number of parts, and refuse whatever would bend it.

#include "graph/trace/rules.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr uint32_t kEveryInput = ~uint32_t{0};

/// An operator that only moves elements, or adds them, does to the slopes what it does to the values.
struct LinearOperator {
    std::string_view name;
    /// A bit for each input that holds elements.
    uint32_t operands;
};

constexpr LinearOperator kLinearOperators[] = {
    {"Add", kEveryInput}, {"Sub", kEveryInput}, {"Concat", kEveryInput},
    {"Where", 0b110},     {"Neg", 1},           {"Identity", 1},
    {"Gather", 1},        {"Slice", 1},         {"Split", 1},
    {"Reshape", 1},       {"Squeeze", 1},       {"Unsqueeze", 1},
    {"Transpose", 1},     {"Expand", 1},        {"Tile", 1},
};

void setSlopes(Fact& fact, std::vector<int64_t> slopes) {
    if (std::ranges::any_of(slopes, [](int64_t slope) { return slope != 0; })) fact.slopes = std::move(slopes);
}

bool applyLinear(Site& site, uint32_t operands, const NodeEvaluator& evaluate) {
    const auto isOperand = [&](size_t input) { return (operands >> std::min<size_t>(input, 31) & 1) != 0; };
    for (size_t k = 0; k < site.in.size(); ++k) {
        if (site.isSloped(k) && !isOperand(k)) return false;
    }
    std::vector<WeightPtr> inputs(site.in.size());
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (!site.has(k)) continue;
        inputs[k] = site.in[k]->known;
        if (!isOperand(k)) continue;
        std::vector<int64_t> slopes;
        for (const Size size : site.sizes({}, k)) slopes.push_back(size.slope);
        inputs[k] = makeWeight(Tensor(site.shape(k), slopes));
    }
    const std::vector<Tensor> results = evaluate(site.node, inputs);
    auto result = results.begin();
    for (size_t k = 0; k < site.out.size(); ++k) {
        if (site.node.outputs[k] != kNoValue) setSlopes(site.out[k], (result++)->toVector<int64_t>());
    }
    return true;
}

/// `combine` gives the slope of the result for each pair of elements.
void applyPairwise(Site& site, FunctionRef<int64_t(Size, Size)> combine) {
    const std::vector<Size> left = site.sizes({}, 0);
    const std::vector<Size> right = site.sizes({}, 1);
    std::vector<int64_t> slopes(static_cast<size_t>(site.out[0].spec.total()));
    for (const size_t count : {left.size(), right.size()}) {
        if (count != 1 && count != slopes.size()) site.refuseSizeUse();
    }
    for (size_t k = 0; k < slopes.size(); ++k) slopes[k] = combine(left[k % left.size()], right[k % right.size()]);
    setSlopes(site.out[0], std::move(slopes));
}

void multiply(Site& site) {
    applyPairwise(site, [&](Size left, Size right) {
        if (left.slope != 0 && right.slope != 0) site.refuseSizeUse();
        return checkedMultiply(left.slope, right.value) + checkedMultiply(right.slope, left.value);
    });
}

void divide(Site& site) {
    applyPairwise(site, [&](Size left, Size right) -> int64_t {
        if (left.slope == 0 && right.slope == 0) return 0;
        const bool isExact =
            right.slope == 0 && right.value > 0 && left.slope % right.value == 0 && left.value % right.value == 0;
        if (!isExact) site.refuseSizeUse();
        return left.slope / right.value;
    });
}

/// The answer is a constant where the two sides move apart from the first part on.
void compare(Site& site) {
    applyPairwise(site, [&](Size left, Size right) -> int64_t {
        const double slope = static_cast<double>(left.slope) - static_cast<double>(right.slope);
        const double gap = static_cast<double>(left.value) - static_cast<double>(right.value);
        const double firstGap = gap - slope * static_cast<double>(site.options.parts - 1);
        if (slope != 0 && slope * firstGap <= 0) site.refuseSizeUse();
        return 0;
    });
}

void cast(Site& site) {
    constexpr TypeSet kWideEnough = kIndices | typeSet(DataType::Float32, DataType::Float64);
    if (!contains(kWideEnough, site.out[0].spec.type)) site.refuseSizeUse();
    site.sizes({}, 0);
    site.out[0].slopes = site.in[0]->slopes;
}

void multiplyAll(Site& site) {
    const std::vector<Size> factors = site.sizes({}, 0);
    if (site.out[0].spec.total() != 1) site.refuseSizeUse();
    int64_t slope = 1;
    size_t growing = 0;
    for (const Size factor : factors) {
        growing += factor.slope != 0 ? 1 : 0;
        slope = checkedMultiply(slope, factor.slope != 0 ? factor.slope : factor.value);
    }
    if (growing != 1) site.refuseSizeUse();
    setSlopes(site.out[0], {slope});
}

constexpr std::pair<std::string_view, void (*)(Site&)> kOtherOperators[] = {
    {"Mul", multiply}, {"Div", divide},          {"Cast", cast},       {"ReduceProd", multiplyAll}, {"Equal", compare},
    {"Less", compare}, {"LessOrEqual", compare}, {"Greater", compare}, {"GreaterOrEqual", compare},
};

}  // namespace

bool applyMeasureRule(Site& site) {
    if (!site.node.is("Shape") && !site.node.is("Size")) return false;
    const Fact& input = *site.in[0];
    const bool grows = site.isAlong(0) && !site.options.isFixed;
    std::vector<int64_t> values;
    std::vector<int64_t> slopes;
    const auto add = [&](int64_t size, bool holdsParts) {
        values.push_back(size);
        slopes.push_back(holdsParts ? size / site.options.parts : 0);
    };

    Fact& result = site.out[0];
    if (site.node.is("Size")) {
        add(input.spec.total(), grows);
    } else {
        const auto rank = static_cast<int64_t>(site.rank(0));
        const int64_t start = std::clamp(site.integer("start", 0), -rank, rank);
        const auto first = static_cast<size_t>(start < 0 ? start + rank : start);
        for (size_t axis = first; axis < first + static_cast<size_t>(result.spec.total()); ++axis) {
            add(input.spec.shape[axis], grows && axis == input.axis);
        }
    }
    result.known = makeWeight(Tensor(result.spec.shape, values));
    setSlopes(result, std::move(slopes));
    return true;
}

bool applySizeRule(Site& site, const NodeEvaluator& evaluate) {
    for (const LinearOperator& linear : kLinearOperators) {
        if (site.node.is(linear.name)) return applyLinear(site, linear.operands, evaluate);
    }
    for (const auto& [name, apply] : kOtherOperators) {
        if (!site.node.is(name)) continue;
        apply(site);
        return true;
    }
    return false;
}

}  // namespace gyre::engine
