// Swish, HardSwish and Gelu are all c * x * gate(x), and exporters spell that product in every order, with Mul or Div.
// So a product is first flattened into its factors, and only the gate is matched node by node. As one node, the
// activation can be absorbed by the layer before it.

#include "graph/rewriter.hpp"

#include <cmath>
#include <numbers>

namespace gyre::engine {
namespace {

/// No spelling is deeper, and the bound keeps a long chain of Muls linear.
constexpr int kDeepestProduct = 4;

struct Product {
    bool isMultipleOf(ValueId x, double expected) const {
        return factors == std::vector{x} && isAbout(static_cast<float>(coefficient), expected);
    }

    double coefficient = 1;
    std::vector<ValueId> factors{};
};

class Matcher {
public:
    explicit Matcher(Rewriter& graph) : graph_(graph) {}

    void visit(Node& node) {
        Product product;
        if (!flatten(node, kDeepestProduct, product) || product.factors.size() != 2) return;
        if (!rewrite(node, product.coefficient, product.factors[0], product.factors[1])) {
            rewrite(node, product.coefficient, product.factors[1], product.factors[0]);
        }
    }

private:
    bool flatten(const Node& node, int depth, Product& product) const {
        if (node.is("Div")) {
            const auto divisor = graph_.scalar(node.input(1), node.input(0));
            if (!divisor) return false;
            product.coefficient /= *divisor;
            addFactor(node.input(0), depth, product);
            return true;
        }
        if (!node.is("Mul")) return false;
        for (size_t k = 0; k < 2; ++k) {
            if (const auto factor = graph_.scalar(node.input(k), node.input(1 - k))) {
                product.coefficient *= *factor;
            } else {
                addFactor(node.input(k), depth, product);
            }
        }
        return true;
    }

    /// x has several readers, so it is never taken apart.
    void addFactor(ValueId value, int depth, Product& product) const {
        const Node* node = depth > 0 && graph_.hasOneReader(value) ? graph_.producer(value) : nullptr;
        if (node == nullptr || !flatten(*node, depth - 1, product)) product.factors.push_back(value);
    }

    Product productOf(ValueId value) const {
        Product product;
        addFactor(value, kDeepestProduct, product);
        return product;
    }

    /// The other operand, if the value is `constant` plus something.
    ValueId addendOf(ValueId value, double constant) const {
        const Node* sum = graph_.producer(value, "Add");
        for (size_t k = 0; sum != nullptr && k < 2; ++k) {
            if (isAbout(graph_.scalar(sum->input(k), sum->input(1 - k)), constant)) return sum->input(1 - k);
        }
        return kNoValue;
    }

    bool rewrite(Node& node, double coefficient, ValueId x, ValueId gateValue) {
        const Node* gate = graph_.producer(gateValue);
        if (gate == nullptr) return false;
        const auto factor = static_cast<float>(coefficient);
        if (gate->is("Sigmoid") && factor == 1) {
            const Product argument = productOf(gate->input(0));
            return argument.factors == std::vector{x} &&
                   graph_.replace(node, {"Swish", {x}, {{"alpha", static_cast<float>(argument.coefficient)}}});
        }
        if ((factor == 1 && isHardSigmoid(*gate, x)) || (isAbout(factor, 1.0 / 6) && isShiftedRelu6(*gate, x))) {
            return graph_.replace(node, {"HardSwish", {x}});
        }
        const Node* curve = factor == 0.5F ? graph_.producer(addendOf(gateValue, 1)) : nullptr;
        if (curve == nullptr) return false;
        if (curve->is("Erf") && productOf(curve->input(0)).isMultipleOf(x, 1 / std::numbers::sqrt2)) {
            return graph_.replace(node, {"Gelu", {x}});
        }
        return curve->is("Tanh") && isGeluCubic(curve->input(0), x) &&
               graph_.replace(node, {"Gelu", {x}, {{"approximate", std::string("tanh")}}});
    }

    static bool isHardSigmoid(const Node& gate, ValueId x) {
        const auto* alpha = findAttribute<float>(gate.attributes, "alpha");
        const auto* beta = findAttribute<float>(gate.attributes, "beta");
        return gate.is("HardSigmoid") && gate.input(0) == x && alpha != nullptr && isAbout(*alpha, 1.0 / 6) &&
               (beta == nullptr || *beta == 0.5F);
    }

    bool isShiftedRelu6(const Node& gate, ValueId x) const {
        const auto bound = [&](size_t input, std::string_view name) {
            const auto* attribute = findAttribute<float>(gate.attributes, name);
            return attribute != nullptr ? *attribute : graph_.scalar(gate.input(input), x);
        };
        return gate.is("Clip") && addendOf(gate.input(0), 3) == x && bound(1, "min") == 0.F && bound(2, "max") == 6.F;
    }

    /// sqrt(2 / pi) * (x + 0.044715 * x^3)
    bool isGeluCubic(ValueId value, ValueId x) const {
        const Product outer = productOf(value);
        const Node* sum = outer.factors.size() == 1 ? graph_.producer(outer.factors[0], "Add") : nullptr;
        if (sum == nullptr || !outer.isMultipleOf(outer.factors[0], std::sqrt(2 / std::numbers::pi))) return false;
        if (sum->input(0) != x && sum->input(1) != x) return false;
        const Product term = productOf(sum->input(sum->input(0) == x ? 1 : 0));
        const Node* power = term.factors.size() == 1 ? graph_.producer(term.factors[0], "Pow") : nullptr;
        const bool isCube = power != nullptr ? power->input(0) == x && graph_.scalar(power->input(1), x) == 3.F
                                             : term.factors == std::vector{x, x, x};
        return isCube && isAbout(static_cast<float>(term.coefficient), 0.044715);
    }

    Rewriter& graph_;
};

}  // namespace

void recognizeActivations(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) { Matcher(graph).visit(node); });
}

}  // namespace gyre::engine
