#include "graph/passes/attention/mask_terms.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace gyre::engine {
namespace {

/// The masks of Hugging Face's models take about twenty.
constexpr int kMostNodesOfMask = 64;

bool isElementwise(const Node& node) {
    static constexpr std::array<std::string_view, 16> kTypes = {
        "Identity", "Cast", "Not",   "Neg",   "Add",  "Sub",     "Mul",         "And",
        "Or",       "Xor",  "Where", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"};
    return std::ranges::any_of(kTypes, [&](std::string_view type) { return node.is(type); });
}

Tensor scalarOf(int64_t number) { return {Shape(), std::vector{number}}; }

}  // namespace

void MaskTerms::begin(const Shape* scores) {
    scores_ = scores;
    budget_ = kMostNodesOfMask;
    kinds_.clear();
    numbers_.clear();
    operands_.clear();
}

void MaskTerms::addTerm(std::string kind, float number, std::initializer_list<ValueId> operands) {
    kinds_.push_back(std::move(kind));
    numbers_.push_back(number);
    operands_.insert(operands_.end(), operands);
}

void MaskTerms::appendTo(std::vector<ValueId>& inputs, Attributes& attributes) const {
    inputs.insert(inputs.end(), operands_.begin(), operands_.end());
    attributes.push_back({"mask_terms", kinds_});
    attributes.push_back({"mask_numbers", numbers_});
}

bool MaskTerms::fitsScores(ValueId mask) const {
    const Shape* shape = evidence_.trialShape(mask);
    if (shape == nullptr || scores_ == nullptr || shape->size() > scores_->size()) return false;
    return std::equal(shape->begin(), shape->end(), scores_->end() - shape->size(),
                      [](int64_t size, int64_t whole) { return size == 1 || size == whole; });
}

void MaskTerms::addBias(ValueId bias, float factor) {
    mayDropShapes_ = fitsScores(bias);
    addBias(Part{bias}, factor);
}

void MaskTerms::addFill(ValueId condition, bool shows, float fill, bool replaces) {
    mayDropShapes_ = fitsScores(condition);
    addConditions({condition}, shows);
    addTerm(replaces ? "SetFill" : "AddFill", fill);
}

/// Moves `part` back past the nodes that only shape it, and returns the node that computes its elements, or null.
const Node* MaskTerms::lookInto(Part& part) {
    for (; mayDropShapes_ && budget_ > 0; --budget_) {
        part.value = evidence_.source(part.value);
        const Node* node = graph_.producer(part.value);
        const Shape* shape = evidence_.trialShape(part.value);
        if (node == nullptr || shape == nullptr) break;
        if (node->is("Unsqueeze")) {
            std::vector<size_t> added;
            for (const int64_t axis : evidence_.integers(*node, 1, "axes")) {
                added.push_back(shape->size() - 1 - resolveAxis(axis, shape->size()));
            }
            if (added.empty()) break;
            std::ranges::sort(added);
            part.addedAxes.insert(part.addedAxes.begin(), added.begin(), added.end());
        } else if (!node->is("Expand")) {
            --budget_;
            return node;
        }
        part.value = node->input(0);
    }
    return nullptr;
}

/// The ConstantOfShape, or the Expand of one number, that gives the value.
const Node* MaskTerms::uniformSource(ValueId value) const {
    const Node* expand = evidence_.producer(value, "Expand");
    return expand != nullptr && evidence_.number(expand->input(0)) ? expand
                                                                   : evidence_.producer(value, "ConstantOfShape");
}

/// The element of a value whose elements are all the same.
std::optional<double> MaskTerms::uniformValue(ValueId value) const {
    const Node* node = uniformSource(value);
    if (node == nullptr) return evidence_.number(evidence_.source(value));
    if (node->is("Expand")) return evidence_.number(node->input(0));
    const auto* element = findAttribute<Tensor>(node->attributes, "value");
    return element == nullptr ? 0 : *element->convertedTo(DataType::Float64).data<double>();
}

/// The Trilu that gives the value, if it cuts a matrix of equal elements whose sizes are at hand.
const Node* MaskTerms::filledTriangle(ValueId value) const {
    const Node* triangle = evidence_.producer(value, "Trilu");
    const Node* matrix = triangle != nullptr ? uniformSource(triangle->input(0)) : nullptr;
    const Shape* sizes = matrix != nullptr ? evidence_.trialShape(matrix->inputs.back()) : nullptr;
    return sizes != nullptr && sizes->total() >= 2 ? triangle : nullptr;
}

/// Whether the value is 1 where some condition holds, and 0 elsewhere.
bool MaskTerms::isIndicator(ValueId value) const {
    if (const Node* complement = evidence_.producer(value, "Sub")) {
        if (uniformValue(complement->input(0)) != 1.0) return false;
        value = complement->input(1);
    }
    if (const Node* triangle = filledTriangle(value)) return uniformValue(triangle->input(0)) == 1.0;
    const Node* cast = evidence_.producer(value, "Cast");
    return evidence_.type(cast != nullptr ? cast->input(0) : value) == DataType::Bool;
}

void MaskTerms::addBias(const Part& bias, float factor) {
    const size_t terms = kinds_.size();
    const size_t operands = operands_.size();
    if (std::optional<double> fill; mayDropShapes_ && addGate(bias, fill)) {
        if (fill) addTerm("AddFill", static_cast<float>(*fill) * factor);
        return;
    }
    kinds_.resize(terms);
    numbers_.resize(terms);
    operands_.resize(operands);

    Part part = bias;
    const Node* node = lookInto(part);
    if (node != nullptr && node->is("Add")) {
        for (const ValueId input : node->inputs) addBias(part.of(input), factor);
    } else if (node != nullptr && node->is("Mul") && evidence_.number(node->input(1)) == 1.0) {
        addBias(part.of(node->input(0)), factor);
    } else {
        addTerm("Bias", factor, {placed(unexpanded(bias.value), bias.addedAxes)});
    }
}

/// If each element is either 0 or one number, sets `fill` to that, and adds the conditions for 0.
bool MaskTerms::addGate(Part gate, std::optional<double>& fill) {
    if (uniformValue(gate.value) == 0.0) return true;
    const Node* node = lookInto(gate);
    if (node == nullptr) return false;
    const auto fills = [&](ValueId value) {
        const std::optional<double> number = uniformValue(value);
        if (!number || *number == 0 || fill.value_or(*number) != *number) return false;
        fill = number;
        return true;
    };
    if (filledTriangle(gate.value) != nullptr && fills(node->input(0))) {
        addTriangle(gate, *node, false);
        return true;
    }
    for (size_t side = 0; side < 2; ++side) {
        if (node->is("Where") && fills(node->input(1 + side))) {
            addConditions(gate.of(node->input(0)), side == 1);
            return addGate(gate.of(node->input(2 - side)), fill);
        }
        if (node->is("Mul") && isIndicator(node->input(side)) && fills(node->input(1 - side))) {
            addConditions(gate.of(node->input(side)), false);
            return std::isfinite(*fill);
        }
    }
    return false;
}

/// Adds the conditions under which a bool, or an indicator, is `holds`.
void MaskTerms::addConditions(const Part& condition, bool holds) {
    if (const std::optional<double> number = uniformValue(condition.value);
        mayDropShapes_ && number && (*number != 0) == holds)
        return;
    Part part = condition;
    if (const Node* node = lookInto(part)) {
        const Part first = part.of(node->input(0));
        if (node->is("Not")) return addConditions(first, !holds);
        if (node->is("Sub")) return addConditions(part.of(node->input(1)), !holds);
        if (node->is("Cast") && isIndicator(first.value)) return addConditions(first, holds);
        if (node->is("Equal") && uniformValue(node->input(1)) == 0.0 && isIndicator(first.value)) {
            return addConditions(first, !holds);
        }
        if (node->is(holds ? "And" : "Or")) {
            addConditions(first, holds);
            return addConditions(part.of(node->input(1)), holds);
        }
        if (filledTriangle(part.value) != nullptr && isIndicator(part.value)) return addTriangle(part, *node, holds);
        if (addComparison(part, *node, holds)) return;
    }
    ValueId flags = placed(unexpanded(condition.value), condition.addedAxes);
    if (const DataType type = evidence_.type(condition.value); type != DataType::Bool && type != DataType::Undefined) {
        flags = insert({"Cast", {flags}, {{"to", static_cast<int64_t>(DataType::Bool)}}});
    }
    addTerm(holds ? "IsSet" : "IsClear", 0, {flags});
}

/// For a comparison of two tensors of int64, or of their difference with a constant.
bool MaskTerms::addComparison(const Part& part, const Node& node, bool holds) {
    const bool isBelow = node.is("Less") || node.is("LessOrEqual");
    const bool isAbove = node.is("Greater") || node.is("GreaterOrEqual");
    if ((!isBelow && !isAbove && !(node.is("Equal") && holds)) || evidence_.type(node.input(0)) != DataType::Int64)
        return false;
    const bool hasConstant = evidence_.number(node.input(1)).has_value();
    const Node* difference = hasConstant ? evidence_.producer(node.input(0), "Sub") : nullptr;
    if (hasConstant && difference == nullptr) return false;

    const Node& pair = difference != nullptr ? *difference : node;
    ValueId left = placed(unexpanded(pair.input(0)), part.addedAxes);
    ValueId right = placed(unexpanded(pair.input(1)), part.addedAxes);
    if (difference != nullptr) right = insert({"Add", {right, node.input(1)}});
    if (node.is("Equal")) addTerm("IsAtMost", 0, {right, left});
    if (isAbove == holds) std::swap(left, right);
    addTerm((node.is("Less") || node.is("Greater")) == holds ? "IsLess" : "IsAtMost", 0, {left, right});
    return true;
}

/// Adds the condition under which an element lies inside the triangle, or outside.
void MaskTerms::addTriangle(const Part& part, const Node& triangle, bool holds) {
    const ValueId sizes = uniformSource(triangle.input(0))->inputs.back();
    const auto indices = [&](int64_t axis) {
        const ValueId size = insert({"Gather", {sizes, graph_.addConstant(scalarOf(axis))}});
        return insert({"Range", {graph_.addConstant(scalarOf(0)), size, graph_.addConstant(scalarOf(1))}});
    };
    ValueId rows = placed({indices(-2), 1}, {0});
    if (triangle.input(1) != kNoValue) rows = insert({"Add", {rows, triangle.input(1)}});
    ValueId left = placed({rows, 2}, part.addedAxes);
    ValueId right = placed({indices(-1), 1}, part.addedAxes);
    const auto* upper = findAttribute<int64_t>(triangle.attributes, "upper");
    if ((upper == nullptr || *upper != 0) != holds) std::swap(left, right);
    addTerm(holds ? "IsAtMost" : "IsLess", 0, {left, right});
}

/// The same elementwise computation, without the Expands that make it larger than its sources.
MaskTerms::Operand MaskTerms::unexpanded(ValueId value) {
    const Operand same{value, evidence_.leastRank(value)};
    const Node* node = graph_.producer(value);
    if (!mayDropShapes_ || node == nullptr || evidence_.trialShape(value) == nullptr) return same;
    // A node that was made for another graph is out of scope here.
    if (const auto known = unexpanded_.find(value);
        known != unexpanded_.end() && graph_.producer(known->second.value) != nullptr) {
        return known->second;
    }
    if ((!node->is("Expand") && !isElementwise(*node)) || --budget_ < 0) return same;
    if (node->is("Expand")) return unexpanded(node->input(0));

    Node copy = *node;
    Operand result{value, 0};
    for (ValueId& input : copy.inputs) {
        const Operand operand = unexpanded(input);
        input = operand.value;
        result.rank = std::max(result.rank, operand.rank);
    }
    if (copy.inputs != node->inputs) {
        copy.outputs = {result.value = graph_.addValue()};
        graph_.insert(std::move(copy));
    }
    return unexpanded_[value] = result;
}

ValueId MaskTerms::placed(Operand operand, const std::vector<size_t>& addedAxes) {
    for (const size_t axis : addedAxes) {
        if (axis >= operand.rank) continue;
        const Tensor position({1}, std::vector{-1 - static_cast<int64_t>(axis)});
        operand = {insert({"Unsqueeze", {operand.value, graph_.addConstant(position)}}), operand.rank + 1};
    }
    return operand.value;
}

}  // namespace gyre::engine
