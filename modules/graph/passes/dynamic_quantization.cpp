// onnxruntime's dynamic quantisation spells a product as DynamicQuantizeLinear, MatMulInteger or ConvInteger, Cast and
// two Muls. The integers mean nothing without the scale of the same run, so a stream may keep none of them for a later
// step. As one node the product takes float32 and gives float32, which a stream can keep, and it scales its sums, adds
// a bias and applies an activation while they are in the cache.

#include "graph/rewriter.hpp"

namespace gyre::engine {
namespace {

/// `sums` and `scales` are the operands of the last Mul. With `sharesIntegers`, matrix products that have one
/// DynamicQuantizeLinear go on sharing it.
bool join(Rewriter& rewriter, Node& node, ValueId sums, ValueId scales, bool sharesIntegers) {
    const Node* cast = rewriter.producer(sums, "Cast");
    const Node* factors = rewriter.producer(scales, "Mul");
    const Node* product = cast != nullptr ? rewriter.producer(cast->inputs[0]) : nullptr;
    if (factors == nullptr || product == nullptr || !(product->is("MatMulInteger") || product->is("ConvInteger"))) {
        return false;
    }
    const Node* quantizer = rewriter.producer(product->inputs[0], "DynamicQuantizeLinear");
    if (quantizer == nullptr || quantizer->outputs.size() != 3 || quantizer->outputs[0] != product->inputs[0] ||
        quantizer->outputs[2] != product->input(2)) {
        return false;
    }
    const size_t own = factors->inputs[0] == quantizer->outputs[1] ? 0 : 1;
    const ValueId weightScale = factors->inputs[1 - own];
    const Weight* scale = rewriter.constant(weightScale);
    const Weight* weights = rewriter.constant(product->inputs[1]);
    if (factors->inputs[own] != quantizer->outputs[1] || scale == nullptr || weights == nullptr) return false;
    const auto* type = findAttribute<int64_t>(cast->attributes, "to");
    if (type == nullptr || *type != static_cast<int64_t>(DataType::Float32)) return false;

    const bool isConv = product->is("ConvInteger");
    const Shape& shape = weights->shape();
    const bool isPerColumn = !isConv && shape.size() == 2 && scale->shape() == Shape{shape[1]};
    if (shape.size() < 2 || !(isPerColumn || scale->shape().empty() || scale->shape() == Shape{1})) return false;
    const std::string name = product->name;
    NodeRecipe recipe{isConv ? "DynamicQuantizeConv" : "DynamicQuantizeMatMul",
                      {quantizer->inputs[0], product->inputs[1], weightScale, product->input(3)},
                      product->attributes,
                      isConv ? kInternalDomain : kMicrosoftDomain};
    if (sharesIntegers && !isConv && !rewriter.hasOneReader(product->inputs[0])) {
        recipe.type = "MatMulIntegerToFloat";
        recipe.inputs = {product->inputs[0], product->inputs[1], quantizer->outputs[1],
                         weightScale,        product->input(2),  product->input(3)};
    }
    if (!rewriter.replace(node, std::move(recipe))) return false;
    node.name = name;
    return true;
}

void joinAll(Model& model, const PassContext& context, bool sharesIntegers) {
    Rewriter rewriter(model, context);
    rewriter.forEachNode([&](Node& node) {
        if (node.is("Mul") && !join(rewriter, node, node.inputs[0], node.inputs[1], sharesIntegers))
            join(rewriter, node, node.inputs[1], node.inputs[0], sharesIntegers);
    });
}

}  // namespace

void fuseDynamicQuantization(Model& model, const PassContext& context) { joinAll(model, context, true); }

void joinDynamicQuantization(Model& model, const PassContext& context) { joinAll(model, context, false); }

}  // namespace gyre::engine
