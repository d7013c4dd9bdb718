// Matches the normal form of a state's next value against the equations of ONNX's LSTM, GRU and RNN.

#include "graph/passes/loops/cells.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// A gate's sum, in the two parts that ONNX has weights and a bias for.
struct Gate {
    Sum ofInput;
    Sum ofState;
};

/// Whether a sum is exactly these monomials, whose factors may come in any order.
bool equals(const Sum& sum, std::vector<Monomial> expected) {
    for (Monomial& monomial : expected) std::ranges::sort(monomial.factors);
    std::ranges::sort(expected, {}, &Monomial::factors);
    const auto isAlike = [](const Monomial& left, const Monomial& right) {
        return left.factors == right.factors && isFactor(left.scale, right.scale);
    };
    return sum.isPolynomial() && std::ranges::equal(sum.monomials, expected, isAlike);
}

/// The factors of each monomial that has two, in both orders.
std::vector<std::pair<AtomId, AtomId>> pairsIn(const Sum& sum) {
    std::vector<std::pair<AtomId, AtomId>> pairs;
    for (const Monomial& monomial : sum.monomials) {
        if (monomial.factors.size() != 2) continue;
        pairs.emplace_back(monomial.factors[0], monomial.factors[1]);
        pairs.emplace_back(monomial.factors[1], monomial.factors[0]);
    }
    return pairs;
}

/// Adds the matrices of a sum to `rows`, which is [the sum's width, depth].
void addMatrices(const Sum& sum, float* rows) {
    for (const Projection& projection : sum.projections) {
        const Tensor plain = projection.weights->plain();
        const int64_t length = plain.shape()[1];
        const int64_t rowStride = projection.isTransposed ? 1 : length;
        const int64_t columnStride = projection.isTransposed ? length : 1;
        const float* source =
            plain.data<float>() + projection.firstRow * rowStride + projection.firstColumn * columnStride;
        for (int64_t unit = 0; unit < sum.width; ++unit) {
            for (int64_t k = 0; k < projection.depth; ++k)
                rows[unit * projection.depth + k] += projection.scale * source[k * rowStride + unit * columnStride];
        }
    }
}

Attributes attributesOf(const std::vector<NamedFunction>& functions, int64_t units) {
    std::vector<std::string> names;
    std::vector<float> alphas, betas;
    for (const NamedFunction& function : functions) {
        names.emplace_back(function.name);
        if (function.alpha) alphas.push_back(*function.alpha);
        if (function.beta) betas.push_back(*function.beta);
    }
    return {{"hidden_size", units}, {"activations", names}, {"activation_alpha", alphas}, {"activation_beta", betas}};
}

class CellMatcher {
public:
    CellMatcher(const StepAlgebra& algebra, std::span<const Sum* const> updates, size_t h)
        : algebra_(algebra), updates_(updates), h_(h), next_(*updates[h]) {}

    std::optional<Cell> matchRnn() const {
        if (next_.monomials.empty()) return std::nullopt;
        const AtomId output = next_.monomials[0].factors[0];
        if (!equals(next_, {{{output}}})) return std::nullopt;
        return assemble({"RNN", {h_}}, {gateOf(output)}, {output});
    }

    /// c = f * c + i * g, and h = o * activation(c)
    std::optional<Cell> matchLstm() const {
        for (const auto& [o, squashed] : pairsIn(next_)) {
            if (!equals(next_, {{{o, squashed}}})) continue;
            const Sum& nextC = algebra_.atom(squashed).argument;
            for (const auto& [f, c] : pairsIn(nextC)) {
                if (c >= updates_.size() || c == h_ || updates_[c] == nullptr || *updates_[c] != nextC) continue;
                for (const auto& [i, g] : pairsIn(nextC)) {
                    if (!equals(nextC, {{{f, c}}, {{i, g}}}) || functionOf(i) != functionOf(f) ||
                        functionOf(o) != functionOf(f)) {
                        continue;
                    }
                    return assemble({"LSTM", {h_, c}}, {gateOf(i), gateOf(o), gateOf(f), gateOf(g)}, {f, g, squashed});
                }
            }
        }
        return std::nullopt;
    }

    /// h = z * h + (1 - z) * n. With a sigmoid the two may also swap their weights, as 1 - sigmoid(x) is sigmoid(-x).
    std::optional<Cell> matchGru() const {
        for (const auto& [z, n] : pairsIn(next_)) {
            std::optional<Gate> update = gateOf(z);
            if (!update) continue;
            if (functionOf(z).name == "Sigmoid" && equals(next_, {{{h_}}, {{z, h_}, -1}, {{z, n}}})) {
                update = {scaled(update->ofInput, -1), scaled(update->ofState, -1)};
            } else if (!equals(next_, {{{z, h_}}, {{n}}, {{z, n}, -1}})) {
                continue;
            }
            const std::optional<Reset> reset = findReset(algebra_.atom(n).argument);
            if (!reset || functionOf(reset->gate) != functionOf(z)) continue;
            std::optional<Cell> cell = assemble({"GRU", {h_}}, {update, gateOf(reset->gate), reset->candidate}, {z, n});
            if (cell) cell->attributes.push_back({"linear_before_reset", int64_t{reset->followsProduct}});
            return cell;
        }
        return std::nullopt;
    }

private:
    struct Reset {
        AtomId gate;
        bool followsProduct;
        Gate candidate;
    };

    const NamedFunction& functionOf(AtomId atom) const { return algebra_.atom(atom).function; }

    /// Sets apart the projections of `state` from the rest of a sum.
    static Gate separate(Sum sum, AtomId state) {
        Gate gate{.ofInput = {}, .ofState = {sum.width}};
        const auto isOfState = [&](const Projection& projection) { return projection.atom == state; };
        std::ranges::copy_if(sum.projections, std::back_inserter(gate.ofState.projections), isOfState);
        std::erase_if(sum.projections, isOfState);
        gate.ofInput = std::move(sum);
        return gate;
    }

    std::optional<Gate> gateOf(AtomId id) const {
        const Atom& atom = algebra_.atom(id);
        return atom.kind == Atom::Kind::Activation ? std::optional(separate(atom.argument, h_)) : std::nullopt;
    }

    /// The candidate's sum is x @ W + r * (h @ R + b), or else x @ W + (r * h) @ R.
    std::optional<Reset> findReset(const Sum& sum) const {
        for (const auto& [r, product] : pairsIn(sum)) {
            const Atom& group = algebra_.atom(product);
            const auto isOfH = [&](const Projection& projection) { return projection.atom == h_; };
            if (sum.monomials.size() != 1 || group.kind != Atom::Kind::Group ||
                !std::ranges::all_of(group.argument.projections, isOfH)) {
                continue;
            }
            Gate candidate{sum, scaled(group.argument, sum.monomials[0].scale)};
            candidate.ofInput.monomials.clear();
            return Reset{r, true, std::move(candidate)};
        }
        for (const Projection& projection : sum.projections) {
            const Atom& group = algebra_.atom(projection.atom);
            for (const auto& [r, state] : pairsIn(group.argument)) {
                if (group.kind == Atom::Kind::Group && state == h_ && equals(group.argument, {{{r, h_}}}))
                    return Reset{r, false, separate(sum, projection.atom)};
            }
        }
        return std::nullopt;
    }

    /// `gates` and `activations` are in ONNX's order. Gives nothing unless all the gates are affine in h and one input.
    std::optional<Cell> assemble(Cell cell, const std::vector<std::optional<Gate>>& gates,
                                 const std::vector<AtomId>& activations) const {
        const int64_t units = cell.units = next_.width;
        std::optional<Projection> input;
        for (const std::optional<Gate>& gate : gates) {
            if (!gate) return std::nullopt;
            for (const Sum* part : {&gate->ofInput, &gate->ofState}) {
                if (!part->monomials.empty() || part->width != units) return std::nullopt;
            }
            for (const Projection& projection : gate->ofInput.projections) {
                if (!input) input = projection;
                if (projection.atom != input->atom || projection.depth != input->depth) return std::nullopt;
            }
            const auto& recurrent = gate->ofState.projections;
            if (std::ranges::count(recurrent, units, &Projection::depth) != std::ssize(recurrent)) return std::nullopt;
        }
        std::vector<NamedFunction> functions;
        for (const AtomId id : activations) {
            if (functionOf(id).name.empty() || functionOf(id).name == kHalfClip) return std::nullopt;
            functions.push_back(functionOf(id));
        }
        // Without any R the layer would only multiply by a matrix of zeros, which may be far larger than the model.
        const auto readsState = [](const std::optional<Gate>& gate) { return !gate->ofState.projections.empty(); };
        if (!input || units < 1 || std::ranges::none_of(gates, readsState)) return std::nullopt;

        const int64_t rows = std::ssize(gates) * units;
        Tensor w(DataType::Float32, {1, rows, input->depth}), r(DataType::Float32, {1, rows, units});
        Tensor b(DataType::Float32, {1, 2 * rows});
        for (int64_t first = 0; first < rows; first += units) {
            const Gate& gate = *gates[first / units];
            addMatrices(gate.ofInput, w.data<float>() + first * input->depth);
            addMatrices(gate.ofState, r.data<float>() + first * units);
            for (int64_t unit = 0; unit < units; ++unit) {
                b.data<float>()[first + unit] = gate.ofInput.biasAt(unit);
                b.data<float>()[rows + first + unit] = gate.ofState.biasAt(unit);
            }
        }
        cell.input = input->atom;
        cell.weights = {w, r, b};
        cell.attributes = attributesOf(functions, units);
        return cell;
    }

    const StepAlgebra& algebra_;
    std::span<const Sum* const> updates_;
    const AtomId h_;
    const Sum& next_;
};

}  // namespace

std::optional<Cell> findCell(const StepAlgebra& algebra, std::span<const Sum* const> updates, size_t h) {
    if (updates[h] == nullptr) return std::nullopt;
    const CellMatcher matcher(algebra, updates, h);
    if (std::optional<Cell> cell = matcher.matchLstm()) return cell;
    if (std::optional<Cell> cell = matcher.matchGru()) return cell;
    return matcher.matchRnn();
}

}  // namespace gyre::engine
