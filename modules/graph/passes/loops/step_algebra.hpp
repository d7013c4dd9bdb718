#pragma once

// Brings the arithmetic of one step of a Scan into a normal form, in which the many spellings of a cell look alike.
// Every value is a matrix [batch, width], and is a Sum: elementwise products of atoms, plus products of atoms with
// constant matrices, plus a bias.

#include "graph/passes/loops/symbolic_facts.hpp"

#include <deque>

namespace gyre::engine {

/// A position among the atoms of a StepAlgebra. Equal atoms have the same one.
using AtomId = size_t;

inline constexpr int64_t kUnknownWidth = -1;

/// scale * factors[0] * factors[1] ..., elementwise. The factors are sorted.
struct Monomial {
    bool operator==(const Monomial&) const = default;

    std::vector<AtomId> factors;
    float scale = 1;
};

/// scale * atom @ weights[firstRow : firstRow + depth, firstColumn : firstColumn + the Sum's width]
struct Projection {
    bool operator==(const Projection&) const = default;

    AtomId atom = 0;
    /// Of float32. With isTransposed it is stored as [columns, rows].
    WeightPtr weights{};
    bool isTransposed = false;
    int64_t firstRow = 0;
    int64_t depth = 0;
    int64_t firstColumn = 0;
    float scale = 1;
};

struct Sum {
    bool operator==(const Sum&) const = default;
    float biasAt(int64_t column) const { return bias[bias.size() == 1 ? 0 : column]; }
    /// Whether it has only monomials.
    bool isPolynomial() const { return projections.empty() && bias == std::vector{0.0F}; }

    int64_t width = kUnknownWidth;
    /// Sorted by their factors.
    std::vector<Monomial> monomials{};
    std::vector<Projection> projections{};
    /// One number for each column, or one for all.
    std::vector<float> bias{0};
};

/// As ONNX's recurrent layers name it, with the parameters that it takes.
struct NamedFunction {
    bool operator==(const NamedFunction&) const = default;

    std::string_view name{};
    std::optional<float> alpha{};
    std::optional<float> beta{};
};

/// The one function that those layers lack: a bound on one side only, which a later Min or Max may complete. Its alpha
/// and beta are the two bounds.
inline constexpr std::string_view kHalfClip = "Clip";

struct Atom {
    enum class Kind : uint8_t {
        /// The input of the body at `position`.
        Input,
        /// `function` of `argument`.
        Activation,
        /// `argument` in brackets.
        Group,
    };
    bool operator==(const Atom&) const = default;

    Kind kind = Kind::Input;
    size_t position = 0;
    NamedFunction function{};
    Sum argument{};
};

class StepAlgebra {
public:
    /// `widths` has one for each input of the body, or nothing for one that is no matrix of float32. Input k is atom k.
    StepAlgebra(const Graph& body, std::span<const std::optional<int64_t>> widths, SymbolicFacts& facts);

    /// Null if the value has no such form.
    const Sum* sumOf(ValueId value) const;
    const Atom& atom(AtomId id) const { return atoms_[id]; }
    /// The one atom that the sum equals.
    AtomId asAtom(const Sum& sum);

private:
    void read(const Node& node);
    Sum compute(const Node& node);
    Sum operand(ValueId value);
    float number(ValueId value);
    Sum sumOfAtom(Atom atom);

    Sum multiply(const Sum& left, const Sum& right);
    Sum project(const Node& node, bool isTransposed);
    Sum activate(const NamedFunction& function, Sum argument);
    Sum clip(Sum argument, float low, float high);
    Sum columns(const Sum& sum, int64_t first, int64_t last);
    Sum slice(const Node& node);
    void split(const Node& node);

    SymbolicFacts& facts_;
    std::deque<Atom> atoms_;
    std::unordered_map<ValueId, Sum> sums_;
    /// The values that are several sums side by side.
    std::unordered_map<ValueId, std::vector<Sum>> concatenations_;
    size_t cuts_ = 0;
};

/// Whether a factor is `expected`, but for the rounding of constants such as 1 / 6.
bool isFactor(float scale, float expected);

Sum scaled(Sum sum, float factor);

}  // namespace gyre::engine
