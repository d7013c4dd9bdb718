#include "core/axes.hpp"
#include "core/registry.hpp"
#include "layers/reduction/contraction.hpp"
#include "layers/reduction/operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Term = Contraction::Labels;

/// How a parsed term holds its "...".
constexpr char kEllipsis = '.';

/// The labels of the axes that an ellipsis stands for, of which it takes the last ones. None is a letter.
constexpr std::string_view kEllipsisLabels = "0123456789:;";
static_assert(kEllipsisLabels.size() == Shape::kMaxRank);

bool isLetter(char symbol) { return (symbol >= 'a' && symbol <= 'z') || (symbol >= 'A' && symbol <= 'Z'); }

Term parseTerm(std::string_view text, std::string_view equation) {
    Term term(text);
    const size_t dots = term.find("...");
    if (dots != Term::npos) term.erase(dots, 3);
    if (!std::all_of(term.begin(), term.end(), isLetter)) {
        failModel("the equation '{}' has the term '{}', expected letters and at most one '...'", equation, text);
    }
    return dots != Term::npos ? term.insert(dots, 1, kEllipsis) : term;
}

Term expanded(Term term, size_t ellipsisRank) {
    const size_t dots = term.find(kEllipsis);
    return dots != Term::npos ? term.replace(dots, 1, kEllipsisLabels.substr(Shape::kMaxRank - ellipsisRank)) : term;
}

/// Sums of products by an equation such as "bij,bjk->bik". Without "->" the output has the ellipsis, and then the
/// letters that occur once, in ASCII order.
class EinsumLayer final : public Layer {
public:
    explicit EinsumLayer(NodeReader& node) {
        auto equation = node.required<std::string>("equation");
        std::erase(equation, ' ');
        const size_t arrow = equation.find("->");
        const std::string_view left = std::string_view(equation).substr(0, arrow);
        for (size_t start = 0, end = 0; start <= left.size(); start = end + 1) {
            end = std::min(left.find(',', start), left.size());
            inputs_.push_back(parseTerm(left.substr(start, end - start), equation));
        }
        if (inputs_.size() != node.inputCount()) {
            failModel("the equation '{}' has {} terms, but the node has {} inputs", equation, inputs_.size(),
                      node.inputCount());
        }
        if (arrow == std::string::npos) {
            output_ = kEllipsis;
            for (char letter = 'A'; letter <= 'z'; ++letter) {
                if (std::count(left.begin(), left.end(), letter) == 1) output_ += letter;
            }
            return;
        }
        output_ = parseTerm(equation.substr(arrow + 2), equation);
        for (const char letter : output_) {
            if (letter != kEllipsis &&
                (left.find(letter) == Term::npos || output_.find(letter) != output_.rfind(letter))) {
                failModel("the equation '{}' must have '{}' in an input, and only once in the output", equation,
                          letter);
            }
        }
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const Contraction contraction = plan(in);
        MemoryShapes shapes{.outputs = {contraction.output()}, .access = std::vector(in.size(), Access::Strided)};
        if (contraction.isView()) {
            shapes.viewOffsets = {0};
        } else {
            shapes.internals = {contraction.scratchBytes()};
        }
        return shapes;
    }

    void finalize(const Inputs& in, const Outputs& /*out*/) override { contraction_ = plan(in); }

    void forward(const ForwardArgs& args) override { contraction_.run(args); }

    AxisMap describeAxes(const Inputs& in, const Outputs& out) const override {
        const auto labelsOf = [](const Term& term, size_t rank) {
            Labels labels;
            for (const char letter : expanded(term, rank + 1 - term.size())) labels.push_back(letter);
            return labels;
        };
        AxisMap axes{.outputs = {labelsOf(output_, out[0].rank())}};
        for (size_t k = 0; k < in.size(); ++k) axes.inputs.push_back(labelsOf(inputs_[k], in[k].rank()));
        return axes;
    }

private:
    Contraction plan(const Inputs& in) const {
        std::vector<Term> labels;
        size_t widest = 0;
        for (size_t k = 0; k < in.size(); ++k) {
            in.expectSameType(k, 0);
            const bool hasEllipsis = inputs_[k].find(kEllipsis) != Term::npos;
            const size_t letters = inputs_[k].size() - (hasEllipsis ? 1 : 0);
            hasEllipsis ? in.expectRankAtLeast(k, letters, "as in the equation")
                        : in.expectRank(k, letters, "as in the equation");
            labels.push_back(expanded(inputs_[k], in[k].rank() - letters));
            widest = std::max(widest, in[k].rank() - letters);
        }
        return {in, labels, expanded(output_, widest)};
    }

    std::vector<Term> inputs_;
    Term output_;
    Contraction contraction_;
};

}  // namespace

void registerEinsum(Registry& registry) {
    registry.add<EinsumLayer>(
        {.name = "Einsum", .inputs = "Inputs...", .outputs = "Output", .types = kNumbers, .since = 12});
}

}  // namespace gyre::engine
