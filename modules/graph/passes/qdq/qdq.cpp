// A model in QDQ form says "DequantizeLinear, operator, QuantizeLinear" where it means an operator on 8-bit numbers.
// This pass writes it in the QOperator form, in one walk of three rules:
//
// - A convolution or a product of dequantised operands takes their integers, and gives float32.
// - An operator that only moves or selects elements changes places with the DequantizeLinear before it.
// - A QuantizeLinear is pushed back until it meets integers: it becomes the requantisation of a product, a sum or a
//   pooling, or a table where all that lies between is an elementwise function of one tensor.
//
// Every value keeps its meaning, so whatever else reads one still gets it.

#include "graph/passes/qdq/forms.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gyre::engine {
namespace {

constexpr std::string_view kMovers[] = {"DepthToSpace", "Expand", "Flatten", "Gather", "Identity",  "Reshape",  "Slice",
                                        "SpaceToDepth", "Split",  "Squeeze", "Tile",   "Transpose", "Unsqueeze"};
/// How many operators a QuantizeLinear is pushed through.
constexpr int kMostDepth = 8;
/// A bias's scale is the product of two others, rounded to float32.
constexpr double kScaleTolerance = 1e-6;

/// The inputs of QuantizedConv and QuantizedMatMul.
enum ProductInput { YScale = 6, YZeroPoint, Bias, RealBias, ProductInputCount };

template <typename T>
T attributeOr(const Node& node, std::string_view name, T fallback) {
    const T* value = findAttribute<T>(node.attributes, name);
    return value != nullptr ? *value : fallback;
}

bool hasDequantization(const Graph& graph) {
    return std::ranges::any_of(graph.nodes, [](const Node& node) {
        return node.is("DequantizeLinear") || std::ranges::any_of(node.subgraphs, hasDequantization);
    });
}

class QdqLowering {
public:
    QdqLowering(Model& model, const PassContext& context) : model_(model), context_(context), graph_(model, context) {}

    void run() {
        graph_.forEachNode([&](Node& node) {
            if (node.is("Conv")) {
                lowerConv(node);
            } else if (node.is("MatMul") || node.is("Gemm")) {
                lowerProduct(node);
            } else if (node.is("QuantizeLinear")) {
                lowerQuantizer(node);
            } else if (node.is("Shape")) {
                // Otherwise the tensor would be dequantised for its shape alone.
                if (const auto form = dequantizedPerTensor(graph_, node.inputs[0])) node.inputs[0] = form->bytes;
            } else if (commutesWithConversion(node)) {
                sinkDequantizer(node);
            }
        });
    }

private:
    /// Constant weights with one scale, or one for each position along that axis.
    std::optional<ByteForm> weightsOf(ValueId value, int64_t axis) {
        const Node* node = graph_.producer(value, "DequantizeLinear");
        std::optional<ByteForm> form = node != nullptr ? formOf(graph_, *node) : std::nullopt;
        const Weight* weights = form ? graph_.constant(form->bytes) : nullptr;
        const auto rank = weights != nullptr ? std::ssize(weights->shape()) : 0;
        if (!form || rank < 2) return std::nullopt;
        const bool isAlongAxis = (form->axis == axis || form->axis == axis - rank) &&
                                 std::ssize(form->scales) == weights->shape()[static_cast<size_t>(axis)];
        return form->isPerTensor() || isAlongAxis ? form : std::nullopt;
    }

    /// The integers of a bias that is counted in the steps of the sums, or kNoValue.
    ValueId integerBias(ValueId bias, const ByteForm& x, const ByteForm& w, int64_t columns) const {
        const Node* node = graph_.producer(bias, "DequantizeLinear");
        const Weight* integers = node != nullptr ? graph_.constant(node->inputs[0]) : nullptr;
        if (integers == nullptr || integers->type() != DataType::Int32 || integers->shape() != Shape{columns})
            return kNoValue;
        if (node->input(2) != kNoValue) {
            const auto zeros = graph_.numbers(node->input(2), typeSet(DataType::Int32));
            if (!zeros || std::ranges::any_of(*zeros, [](double zero) { return zero != 0; })) return kNoValue;
        }
        const auto scales = graph_.numbers(node->inputs[1], typeSet(DataType::Float32));
        if (!scales || (scales->size() != 1 && std::ssize(*scales) != columns)) return kNoValue;
        for (size_t k = 0; k < std::max(scales->size(), w.scales.size()); ++k) {
            const double expected = x.scales[0] * w.scales[k % w.scales.size()];
            if (!(std::abs((*scales)[k % scales->size()] - expected) <= kScaleTolerance * expected)) return kNoValue;
        }
        return node->inputs[0];
    }

    std::vector<ValueId> productInputs(const ByteForm& x, const ByteForm& w, ValueId bias, int64_t columns) const {
        const ValueId integers = integerBias(bias, x, w, columns);
        return {x.bytes,     x.scale,  x.zeroPoint, w.bytes,  w.scale,
                w.zeroPoint, kNoValue, kNoValue,    integers, integers == kNoValue ? bias : kNoValue};
    }

    void lowerConv(Node& node) {
        const auto x = dequantizedPerTensor(graph_, node.inputs[0]), w = weightsOf(node.inputs[1], 0);
        if (!x || !w) return;
        const int64_t filters = graph_.constant(w->bytes)->shape()[0];
        graph_.replace(
            node, {"QuantizedConv", productInputs(*x, *w, node.input(2), filters), node.attributes, kInternalDomain});
    }

    void lowerProduct(Node& node) {
        if (attributeOr(node, "alpha", 1.0F) != 1 || attributeOr(node, "beta", 1.0F) != 1 ||
            attributeOr<int64_t>(node, "transA", 0) != 0) {
            return;
        }
        bool isTransposed = attributeOr<int64_t>(node, "transB", 0) != 0;
        ValueId weights = node.inputs[1];
        if (const Node* transpose = graph_.producer(weights, "Transpose")) {
            const std::vector<int64_t> swapped = {1, 0};
            if (attributeOr(*transpose, "perm", swapped) != swapped) return;
            weights = transpose->inputs[0];
            isTransposed = !isTransposed;
        }
        const auto x = dequantizedPerTensor(graph_, node.inputs[0]), w = weightsOf(weights, isTransposed ? 0 : 1);
        if (!x || !w || graph_.constant(w->bytes)->shape().size() != 2) return;
        const std::optional<Shape> left = graph_.value(node.inputs[0]).shape;
        if (node.is("Gemm") && left && left->size() != 2) return;
        const int64_t columns = graph_.constant(w->bytes)->shape()[isTransposed ? 0 : 1];

        NodeRecipe product{"QuantizedMatMul",
                           productInputs(*x, *w, node.input(2), columns),
                           {{"transB", int64_t{isTransposed ? 1 : 0}}},
                           kInternalDomain};
        // Gemm's C may have any shape that broadcasts, so it is left to an Add, which the product absorbs if it can.
        const ValueId addend = std::exchange(product.inputs[RealBias], kNoValue);
        if (addend != kNoValue) product = {"Add", {graph_.insert(std::move(product))[0], addend}};
        graph_.replace(node, std::move(product));
    }

    /// Whether the node gives the same on quantised numbers, since it only copies its first input's or picks among
    /// them.
    bool commutesWithConversion(const Node& node) const {
        if (!node.op->info.domain.empty()) return false;
        if (node.is("MaxPool")) return node.outputs.size() == 1;
        if (node.is("Resize") || node.is("Upsample")) {
            return attributeOr<std::string>(node, "mode", "nearest") == "nearest" &&
                   attributeOr<std::string>(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize";
        }
        if (node.is("Pad")) {
            return node.inputs.size() > 1 &&
                   (node.input(2) == kNoValue || graph_.numbers(node.input(2), kFloats) == std::vector<double>{0});
        }
        return std::ranges::count(kMovers, node.op->info.name) > 0;
    }

    ValueId addBytes(DataType type) {
        const ValueId value = graph_.addValue();
        model_.values[value].type = type;
        return value;
    }

    /// Inserts a copy of a node for which commutesWithConversion holds, on `bytes` in that form.
    std::vector<ValueId> insertOnBytes(const Node& node, ValueId bytes, const ByteForm& form) {
        Node copy = node;
        copy.inputs[0] = bytes;
        for (ValueId& output : copy.outputs) {
            if (output != kNoValue) output = addBytes(form.type);
        }
        if (node.is("Pad")) {
            copy.inputs.resize(std::max<size_t>(copy.inputs.size(), 3));
            copy.inputs[2] = form.zeroPoint;
            prepareLayer(copy);
        }
        std::vector<ValueId> outputs = copy.outputs;
        graph_.insert(std::move(copy));
        return outputs;
    }

    void sinkDequantizer(const Node& node) {
        const auto form = dequantizedPerTensor(graph_, node.inputs[0]);
        // Constants are folded later, but for the table of an embedding, which is better kept in 8 bits.
        if (!form || (graph_.constant(form->bytes) != nullptr && !node.is("Gather"))) return;
        const std::vector<ValueId> moved = insertOnBytes(node, form->bytes, *form);
        for (size_t k = 0; k < moved.size(); ++k) {
            if (moved[k] != kNoValue)
                graph_.define(node.outputs[k], {"DequantizeLinear", {moved[k], form->scale, form->zeroPoint}});
        }
        graph_.remove();
    }

    /// A QuantizeLinear that is being pushed back.
    struct Target {
        const Node& quantizer;
        ByteForm form;
    };

    void lowerQuantizer(Node& node) {
        const std::optional<ByteForm> form = formOf(graph_, node);
        if (!form || !form->isPerTensor()) return;
        model_.values[form->bytes].type = form->type;
        const ValueId bytes = lower({node, *form}, node.inputs[0], 0);
        if (bytes != kNoValue) graph_.replace(node, {"Identity", {bytes}});
    }

    /// Inserts nodes that give `value` in the target's form from integers. kNoValue if there are none such.
    ValueId lower(const Target& target, ValueId value, int depth) {
        if (const auto function = tabulate(graph_, context_.evaluate, target.quantizer, value)) {
            const Node* producer = graph_.producer(value);
            const auto direct = dequantizedPerTensor(graph_, value);
            if (direct && direct->type == target.form.type && isIdentity(function->table)) return direct->bytes;
            return insertLookup(*producer, function->source, function->table);
        }
        const Node* node = graph_.producer(value);
        if (node == nullptr || !graph_.hasOneReader(value) || node->outputs.size() != 1 || depth == kMostDepth)
            return kNoValue;
        if (node->is("Concat")) return lowerConcat(target, *node, depth);
        if (node->is("Relu") || node->is("Clip")) {
            // Limiting a number and rounding it can be done in either order.
            const ValueId bytes = lower(target, node->inputs[0], depth + 1);
            if (bytes == kNoValue) return kNoValue;
            const std::optional<Tensor> table = tabulateWithin(graph_, context_.evaluate, target.quantizer, *node);
            return !table ? kNoValue : isIdentity(*table) ? bytes : insertLookup(*node, bytes, *table);
        }
        if (commutesWithConversion(*node)) {
            const ValueId bytes = lower(target, node->inputs[0], depth + 1);
            return bytes == kNoValue ? kNoValue : insertOnBytes(*node, bytes, target.form)[0];
        }
        std::optional<NodeRecipe> recipe = requantizing(*node, target.form);
        return recipe ? insertFor(*node, *std::move(recipe), target.form.type) : kNoValue;
    }

    /// The operator that does the node's work and gives its result in the form `y`.
    std::optional<NodeRecipe> requantizing(const Node& node, const ByteForm& y) {
        if (node.is("QuantizedConv", kInternalDomain) || node.is("QuantizedMatMul", kInternalDomain)) {
            if (node.input(RealBias) != kNoValue) return std::nullopt;
            NodeRecipe recipe{node.op->info.name, node.inputs, node.attributes, kInternalDomain};
            recipe.inputs.resize(ProductInputCount, kNoValue);
            recipe.inputs[YScale] = y.scale;
            recipe.inputs[YZeroPoint] = y.zeroPoint;
            return recipe;
        }
        NodeRecipe recipe{.type = {}, .inputs = {}, .attributes = node.attributes, .domain = kMicrosoftDomain};
        if (node.is("Add")) recipe.type = "QLinearAdd";
        if (node.is("Mul")) recipe.type = "QLinearMul";
        if (node.is("GlobalAveragePool")) recipe.type = "QLinearGlobalAveragePool";
        if (node.is("AveragePool")) {
            // QLinearAveragePool has no dilations, and counts what ceil_mode adds as padding.
            const auto dilations = attributeOr(node, "dilations", std::vector<int64_t>());
            if (std::ranges::any_of(dilations, [](int64_t dilation) { return dilation != 1; }) ||
                (attributeOr<int64_t>(node, "ceil_mode", 0) != 0 &&
                 attributeOr<int64_t>(node, "count_include_pad", 0) != 0)) {
                return std::nullopt;
            }
            std::erase_if(recipe.attributes, [](const Attribute& entry) { return entry.name == "dilations"; });
            recipe.type = "QLinearAveragePool";
        }
        if (recipe.type.empty()) return std::nullopt;
        for (const ValueId input : node.inputs) {
            const auto x = dequantizedPerTensor(graph_, input);
            if (!x || x->type != y.type) return std::nullopt;
            recipe.inputs.insert(recipe.inputs.end(), {x->bytes, x->scale, x->zeroPoint});
        }
        recipe.inputs.insert(recipe.inputs.end(), {y.scale, y.zeroPoint});
        return recipe;
    }

    /// Brings each part into the target's form, so that a plain Concat joins them.
    ValueId lowerConcat(const Target& target, const Node& concat, int depth) {
        std::vector<ValueId> parts;
        for (const ValueId input : concat.inputs) parts.push_back(lower(target, input, depth + 1));
        if (std::ranges::count(parts, kNoValue) == std::ssize(parts)) return kNoValue;
        for (size_t k = 0; k < parts.size(); ++k) {
            if (parts[k] != kNoValue) continue;
            parts[k] =
                insertFor(concat, {"QuantizeLinear", {concat.inputs[k], target.form.scale, target.form.zeroPoint}},
                          target.form.type);
        }
        return insertFor(concat, {"Concat", parts, concat.attributes}, target.form.type);
    }

    ValueId insertLookup(const Node& origin, ValueId bytes, const Tensor& table) {
        return insertFor(origin, {"Lookup", {bytes, graph_.addConstant(table)}, {}, kInternalDomain}, table.type());
    }

    /// The new node takes the name of the one whose work it does, for profiles and errors.
    ValueId insertFor(const Node& origin, NodeRecipe recipe, DataType type) {
        const ValueId output = addBytes(type);
        graph_.insert(makeNode(context_.registry, origin.name, std::move(recipe), {output}));
        return output;
    }

    Model& model_;
    const PassContext& context_;
    Rewriter graph_;
};

}  // namespace

void lowerQdq(Model& model, const PassContext& context) {
    if (!hasDequantization(model.graph)) return;
    // Exporters compute zero points, and quantise float32 weights, with nodes.
    foldConstantsBut(model, context, "DequantizeLinear");
    annotate(model, context);
    QdqLowering(model, context).run();
    // Else the weights that are no longer dequantised would be folded to float32 after all.
    removeDeadCode(model);
}

}  // namespace gyre::engine
