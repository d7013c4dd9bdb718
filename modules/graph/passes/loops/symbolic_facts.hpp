#pragma once

// What holds in every run of a model, whatever its free sizes are: which sizes are equal, which integers are sizes or
// loop counters, and which values are constants.

#include "graph/passes.hpp"

#include <unordered_map>

namespace gyre::engine {

/// A constant, the size of one axis of a value, or the number of a loop's iteration; the last two plus a constant.
struct Symbol {
    /// Stands in `value` for the number of the iteration.
    static constexpr ValueId kIteration = -2;

    static Symbol constant(int64_t number) { return {.offset = number}; }
    static Symbol iteration(int64_t offset = 0) { return {.value = kIteration, .offset = offset}; }

    bool isConstant() const { return value == kNoValue; }
    bool isIteration() const { return value == kIteration; }
    /// Whether the two differ only by a constant.
    bool isShiftOf(const Symbol& other) const { return value == other.value && axis == other.axis; }
    bool operator==(const Symbol&) const = default;

    ValueId value = kNoValue;
    size_t axis = 0;
    int64_t offset = 0;
};

/// A small tensor of whole numbers, such as a shape or an index.
struct Symbols {
    bool operator==(const Symbols&) const = default;

    size_t rank = 0;
    std::vector<Symbol> elements{};
};

/// left < right
struct Inequality {
    Symbol left;
    Symbol right;
};

/// It keeps a copy of the model, so its answers stay true while a pass replaces nodes. It knows nothing of new values.
class SymbolicFacts {
public:
    SymbolicFacts(Model model, const NodeEvaluator& evaluate);
    SymbolicFacts(const SymbolicFacts&) = delete;
    SymbolicFacts& operator=(const SymbolicFacts&) = delete;

    /// Null where even the rank is unknown.
    const std::vector<Symbol>* sizes(ValueId value) const;
    /// Undefined where it is unknown.
    DataType type(ValueId value) const;
    /// Null unless the value is a constant, or is computed from constants.
    WeightPtr constant(ValueId value) { return constant(value, 0); }
    /// A constant list that a node takes as an input or, in older opsets, as an attribute. Empty if it takes neither.
    std::optional<std::vector<int64_t>> integers(const Node& node, size_t input, std::string_view attribute);
    std::optional<Symbols> symbols(ValueId value);
    /// For a bool of one element: it is true exactly where all of these hold.
    std::optional<std::vector<Inequality>> condition(ValueId value);

    /// These two say what an input of a loop's body holds, and `derive` then works out what follows in the body.
    void assume(ValueId input, const std::optional<Symbols>& symbols);
    void assumeTrue(ValueId input) { conditions_[input].clear(); }
    void derive(const Graph& body);

private:
    WeightPtr constant(ValueId value, size_t depth);
    bool isFixed(ValueId value) const { return value >= 0 && value < std::ssize(isFixed_) && isFixed_[value]; }
    bool hasConstantSizes(ValueId value) const;

    void declareInputs(const Graph& graph, bool isMain);
    void visit(const NodeFacts& entry);
    void findSizes(const NodeFacts& entry);
    Symbol sizeByLabel(const NodeFacts& entry, size_t output, size_t axis);
    void derive(const Node& node);
    std::optional<Symbols> computeSymbols(const Node& node);
    std::optional<Symbols> selectSymbols(const Node& node, const Symbols& list);
    std::optional<std::vector<Inequality>> computeCondition(const Node& node);

    const Model model_;
    const NodeEvaluator& evaluate_;
    ModelFacts walk_;
    /// These three are by ValueId.
    std::vector<const Node*> producers_;
    std::vector<bool> isFixed_;
    std::vector<std::optional<std::vector<Symbol>>> sizes_;
    std::unordered_map<ValueId, Symbols> symbols_;
    std::unordered_map<ValueId, std::vector<Inequality>> conditions_;
};

/// An integer attribute of a node.
int64_t attributeOr(const Node& node, std::string_view name, int64_t fallback);

/// The positions [first, last) that Slice takes from an axis of this size, in steps of 1.
std::pair<int64_t, int64_t> clampedRange(int64_t start, int64_t end, int64_t size);

}  // namespace gyre::engine
