#pragma once

// Takes a mask apart into the terms of the internal Attention operator. A mask that the graph computes from a column
// and a row of positions, or as a triangle, is then never written whole. Whatever isn't understood stays an operand.

#include "graph/passes/attention/evidence.hpp"

#include <map>

namespace gyre::engine {

class MaskTerms {
public:
    MaskTerms(Rewriter& graph, const Evidence& evidence) : graph_(graph), evidence_(evidence) {}

    /// Starts on the mask of another node. `scores` is the trial shape of Q K', or null.
    void begin(const Shape* scores);
    /// scores += bias * factor.
    void addBias(ValueId bias, float factor);
    /// Where the bool `condition` differs from `shows`: scores = fill, or scores += fill.
    void addFill(ValueId condition, bool shows, float fill, bool replaces);

    /// The layer takes up to 32 terms.
    bool fitLayer() const { return kinds_.size() <= 32; }
    /// Whether the terms say just this: add `mask`, or hide the keys where it is false.
    bool areJust(ValueId mask) const { return operands_ == std::vector{mask}; }
    /// Appends the operands to `inputs`, which has those before them, and the terms to `attributes`.
    void appendTo(std::vector<ValueId>& inputs, Attributes& attributes) const;

private:
    /// A value, and the axes of size 1 that it gets before it meets the scores: each counted from the end, in turn.
    struct Part {
        Part of(ValueId other) const { return {other, addedAxes}; }

        ValueId value;
        std::vector<size_t> addedAxes{};
    };
    struct Operand {
        ValueId value;
        size_t rank;
    };

    bool fitsScores(ValueId mask) const;
    const Node* lookInto(Part& part);
    void addBias(const Part& bias, float factor);
    bool addGate(Part gate, std::optional<double>& fill);
    void addConditions(const Part& condition, bool holds);
    bool addComparison(const Part& part, const Node& node, bool holds);
    void addTriangle(const Part& part, const Node& triangle, bool holds);
    bool isIndicator(ValueId value) const;
    const Node* filledTriangle(ValueId value) const;
    const Node* uniformSource(ValueId value) const;
    std::optional<double> uniformValue(ValueId value) const;

    Operand unexpanded(ValueId value);
    ValueId placed(Operand operand, const std::vector<size_t>& addedAxes);
    ValueId insert(NodeRecipe recipe) { return graph_.insert(std::move(recipe))[0]; }
    void addTerm(std::string kind, float number, std::initializer_list<ValueId> operands = {});

    Rewriter& graph_;
    const Evidence& evidence_;
    /// The layers of a model share their mask, and so the nodes that unexpanded() has made for it.
    std::map<ValueId, Operand> unexpanded_;

    const Shape* scores_ = nullptr;
    /// Whether the mask at hand fits the scores, so that the shapes of its parts no longer matter.
    bool mayDropShapes_ = false;
    /// How many more nodes may be looked into.
    int budget_ = 0;
    std::vector<std::string> kinds_;
    std::vector<float> numbers_;
    std::vector<ValueId> operands_;
};

}  // namespace gyre::engine
