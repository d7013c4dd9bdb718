// A Loop ends at M or at the first false condition. Where each of those compares a counter with a size or a constant,
// the number of iterations is the least of their limits.

#include "graph/passes/loops/loops.hpp"

#include <algorithm>
#include <limits>

namespace gyre::engine {
namespace {

/// Tells `facts` what the carried integers hold. Each one that starts from a constant is first taken for a counter,
/// and those that then don't grow by 1 are given up, until the rest prove each other by induction.
void findCounters(const Node& loop, SymbolicFacts& facts) {
    const Graph& body = loop.subgraphs[0];
    const size_t iterationRank = body.inputs[0].shape.value_or(Shape()).size();
    facts.assume(body.inputs[0].value, Symbols{iterationRank, {Symbol::iteration()}});
    if (loop.input(1) != kNoValue) facts.assumeTrue(body.inputs[1].value);

    std::vector<std::pair<size_t, Symbols>> nextValues;
    for (size_t k = 0; kFirstCarriedInput + k < loop.inputs.size(); ++k) {
        std::optional<Symbols> held = facts.symbols(loop.inputs[kFirstCarriedInput + k]);
        if (held && !isInvariant(body, k)) {
            const bool mayCount = held->elements.size() == 1 && held->elements[0].isConstant() &&
                                  held->elements[0].offset < std::numeric_limits<int32_t>::max();
            if (mayCount) {
                const int64_t start = held->elements[0].offset;
                nextValues.emplace_back(k, Symbols{held->rank, {Symbol::iteration(start + 1)}});
                held->elements[0] = Symbol::iteration(start);
            } else {
                held.reset();
            }
        }
        facts.assume(body.inputs[kFirstCarriedInput + k].value, held);
    }
    for (size_t givenUp = 1; givenUp > 0;) {
        facts.derive(body);
        givenUp = std::erase_if(nextValues, [&](const std::pair<size_t, Symbols>& next) {
            if (facts.symbols(body.outputs[kFirstCarriedOutput + next.first].value) == next.second) return false;
            facts.assume(body.inputs[kFirstCarriedInput + next.first].value, std::nullopt);
            return true;
        });
    }
}

/// Exporters write "no limit" as the largest int32 or int64.
bool isAtLeast(const Symbol& limit, const Symbol& count) {
    if (limit.isShiftOf(count)) return limit.offset >= count.offset;
    return limit.isConstant() && limit.offset >= std::numeric_limits<int32_t>::max();
}

/// For a left side that is a constant: the amount that is positive exactly where the inequality holds.
Symbol marginOf(const Inequality& inequality) {
    return {inequality.right.value, inequality.right.axis, inequality.right.offset - inequality.left.offset};
}

std::optional<Symbol> leastLimit(const Node& loop, SymbolicFacts& facts) {
    std::vector<Symbol> limits;
    // The first iteration runs only if all of these are positive.
    std::vector<Symbol> margins;
    if (loop.input(0) != kNoValue) {
        const std::optional<Symbols> most = facts.symbols(loop.inputs[0]);
        if (!most || most->elements.size() != 1) return std::nullopt;
        limits = margins = most->elements;
    }
    if (loop.input(1) != kNoValue) {
        const auto first = facts.condition(loop.inputs[1]);
        const auto next = facts.condition(loop.subgraphs[0].outputs[0].value);
        if (!first || !next) return std::nullopt;
        for (const Inequality& inequality : *first) {
            if (!inequality.left.isConstant()) return std::nullopt;
            margins.push_back(marginOf(inequality));
        }
        for (Inequality inequality : *next) {
            if (!inequality.left.isIteration()) return std::nullopt;
            // Iteration i decides whether iteration i + 1 runs.
            --inequality.left.offset;
            limits.push_back(marginOf(inequality));
        }
    }
    if (std::ranges::any_of(limits, &Symbol::isIteration)) return std::nullopt;
    const auto count = std::ranges::find_if(limits, [&](const Symbol& own) {
        return std::ranges::all_of(limits, [&](const Symbol& other) { return isAtLeast(other, own); });
    });
    if (count == limits.end()) return std::nullopt;

    const auto isPositive = [](const Symbol& amount) { return amount.isConstant() && amount.offset > 0; };
    const auto letsStart = [&](const Symbol& margin) { return isPositive(margin) || isAtLeast(margin, *count); };
    const bool skipsEmpty = isPositive(*count) || std::ranges::count(margins, *count) > 0;
    return skipsEmpty && std::ranges::all_of(margins, letsStart) ? std::optional(*count) : std::nullopt;
}

}  // namespace

bool isInvariant(const Graph& body, size_t carried) {
    ValueId value = body.outputs[kFirstCarriedOutput + carried].value;
    for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
        if (node->is("Identity") && node->outputs[0] == value) value = node->inputs[0];
    }
    return value == body.inputs[kFirstCarriedInput + carried].value;
}

std::optional<Symbol> countIterations(const Node& loop, SymbolicFacts& facts) {
    findCounters(loop, facts);
    return leastLimit(loop, facts);
}

}  // namespace gyre::engine
