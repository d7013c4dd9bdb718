#include "layers/recurrent/nodes.hpp"

#include "support/tensors.hpp"

#include <fmt/core.h>

#include <cmath>

namespace gyre::test {
namespace {

using reference::NamedFunction;

bool isPresent(const Tensor& tensor) { return tensor.type() != DataType::Undefined; }

/// Gates stay within [-1, 1], so that no state explodes. ThresholdedRelu's jump would magnify rounding, so here its
/// threshold is 0.
NamedFunction randomFunction(bool isGate) {
    if (isGate) {
        return randomChoice<NamedFunction>(
            {{"Sigmoid"}, {"HardSigmoid", 0.25, 0.375}, {"Softsign"}, {"ScaledTanh", 0.75, 0.5}});
    }
    return randomChoice<NamedFunction>({{"Tanh"},
                                        {"Relu"},
                                        {"Sigmoid"},
                                        {"Affine", 0.5, 0.125},
                                        {"LeakyRelu", 0.25},
                                        {"ThresholdedRelu", 0},
                                        {"ScaledTanh", 1.5, 0.625},
                                        {"HardSigmoid", 0.25, 0.5},
                                        {"Elu", 0.75},
                                        {"Softsign"},
                                        {"Softplus"}});
}

void drawAttributes(RecurrentNode& node) {
    node.direction = node.isOnnx() ? randomChoice({"forward", "reverse", "bidirectional"})
                                   : randomChoice({"forward", "reverse", "sum", "concat", "stack"});
    node.format = node.isOnnx() ? randomChoice({"TNC", "NTC"}) : randomChoice({"TNC", "NTC", "NCT"});
    node.alignsRight = !node.isOnnx() && randomFlag();
    if (randomFlag()) {
        const int each = node.isLstm() ? 3 : node.op == "GRU" ? 2 : 1;
        const int64_t lists = node.isOnnx() || (node.isLstm() && randomFlag()) ? node.directions() : 1;
        for (int k = 0; k < each * lists; ++k) node.activations.push_back(randomFunction(each > 1 && k % each == 0));
    }
    if (node.isSru()) {
        node.highwayScale = randomChoice({1.0, 0.0, 1.75});
        node.weightsInBlocks = randomFlag();
        return;
    }
    if (randomInt(0, 2) == 0) node.clip = 0.5;
    node.linearBeforeReset = node.op == "GRU" && randomFlag();
    node.inputForget = node.isLstm() && randomInt(0, 2) == 0;
    if (node.isOnnx()) return;
    if (randomFlag()) node.cellClip = 0.375;
    if (randomFlag()) node.forgetBias = 0.75;
}

void addActivations(const RecurrentNode& node, Attributes& attributes) {
    Names names;
    Floats alphas;
    Floats betas;
    for (const auto& [name, alpha, beta] : node.activations) {
        const bool takesBeta = name == "Affine" || name == "ScaledTanh" || name == "HardSigmoid";
        const bool takesAlpha = takesBeta || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu";
        names.push_back(name);
        if (takesAlpha || !node.isOnnx()) alphas.push_back(static_cast<float>(alpha));
        if (takesBeta || !node.isOnnx()) betas.push_back(static_cast<float>(beta));
    }
    if (!names.empty()) attributes.emplace_back("activations", names);
    if (!alphas.empty()) attributes.emplace_back("activation_alpha", alphas);
    if (!betas.empty()) attributes.emplace_back("activation_beta", betas);
}

}  // namespace

RecurrentNode withTensors(RecurrentNode node, const RecurrentSizes& sizes, DataType type) {
    const auto [steps, batch, input, hidden] = sizes;
    const int64_t directions = node.directions();
    const auto weight = [&](const Shape& shape, int64_t depth) {
        const double bound = 1 / std::sqrt(static_cast<double>(depth));
        return randomTensor(shape, type, -bound, bound);
    };
    Shape shapeOfX;
    for (const char axis : node.format) shapeOfX.push_back(axis == 'T' ? steps : axis == 'N' ? batch : input);
    node.x = randomTensor(shapeOfX, type, -2, 2);
    const bool batchFirst = node.isOnnx() && node.format == "NTC";
    const Shape state = batchFirst ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
    if (!node.isSru()) node.initialH = randomTensor(state, type);
    if (node.isSru() || node.isLstm()) node.initialC = randomTensor(state, type);

    if (node.isSru()) {
        const int64_t columns = directions * hidden * (input == directions * hidden || node.highwayScale == 0 ? 3 : 4);
        node.w = weight(node.weightsInBlocks ? Shape{columns, input} : Shape{input, columns}, input);
        node.bias = weight({2 * directions * hidden}, 4);
        return node;
    }
    const int64_t columns = hidden * (node.isLstm() ? 4 : node.op == "GRU" ? 3 : 1);
    node.w = weight(node.isOnnx() ? Shape{directions, columns, input} : Shape{directions, input, columns}, input);
    node.r = weight(node.isOnnx() ? Shape{directions, columns, hidden} : Shape{directions, hidden, columns}, hidden);
    node.bias = weight({directions, node.isOnnx() ? 2 * columns : columns}, 4);
    return node;
}

RecurrentNode randomNode(const std::string& op, RecurrentSizes sizes, DataType type) {
    RecurrentNode node{op};
    drawAttributes(node);
    const int64_t directions = node.directions();
    const int64_t hidden = sizes.hidden;
    if (node.isSru() && randomFlag()) sizes.input = directions * hidden;
    node = withTensors(node, sizes, type);

    if (!node.isSru() && randomInt(0, 3) == 0) node.bias = {};
    if (randomInt(0, 2) == 0) node.initialH = {};
    if (randomInt(0, 2) == 0) node.initialC = {};
    if (randomFlag()) {
        const DataType lengthType = randomChoice({DataType::Int32, DataType::Int64});
        node.lengths = randomTensor({sizes.batch}, lengthType, 0, static_cast<double>(sizes.steps));
    }
    if (node.isLstm() && randomFlag()) {
        const bool areMatrices = !node.isOnnx() && randomFlag();
        const double bound = areMatrices ? 1 / std::sqrt(static_cast<double>(hidden)) : 0.5;
        node.peepholes = randomTensor(
            areMatrices ? Shape{directions, 3, hidden, hidden} : Shape{directions, 3 * hidden}, type, -bound, bound);
    }
    if (node.isSru()) {
        if (randomFlag()) node.peepholes = randomTensor({2 * directions * hidden}, type);
        if (randomFlag()) node.inputMask = randomTensor({sizes.batch, sizes.input}, type);
        if (randomFlag()) node.cellMask = randomTensor({directions, sizes.batch, hidden}, type);
    }
    return node;
}

Attributes attributesOf(const RecurrentNode& node) {
    Attributes attributes{{"direction", node.direction}};
    if (node.isOnnx()) {
        attributes.emplace_back("layout", node.format == "NTC" ? 1 : 0);
    } else {
        attributes.emplace_back("data_format", node.format);
        attributes.emplace_back("sequence_align", node.alignsRight ? "right" : "left");
    }
    addActivations(node, attributes);
    if (std::isfinite(node.clip)) attributes.emplace_back("clip", node.clip);
    if (std::isfinite(node.cellClip)) attributes.emplace_back("cell_clip", node.cellClip);
    if (node.forgetBias != 0) attributes.emplace_back("forget_bias", node.forgetBias);
    if (node.inputForget) attributes.emplace_back("input_forget", 1);
    if (node.linearBeforeReset) attributes.emplace_back("linear_before_reset", 1);
    if (node.highwayScale != 1) attributes.emplace_back("highway_scale", node.highwayScale);
    if (node.weightsInBlocks) attributes.emplace_back("weight_layout", "blocks");
    return attributes;
}

std::vector<Tensor> inputsOf(const RecurrentNode& node) {
    if (node.isSru()) {
        return {node.x, node.w, node.bias, node.lengths, node.initialC, node.peepholes, node.inputMask, node.cellMask};
    }
    if (!node.isLstm()) return {node.x, node.w, node.r, node.bias, node.lengths, node.initialH};
    return {node.x, node.w, node.r, node.bias, node.lengths, node.initialH, node.initialC, node.peepholes};
}

size_t outputCountOf(const RecurrentNode& node) {
    return node.isSru() ? 3 : !node.isLstm() ? 2 : node.isOnnx() ? 3 : 4;
}

std::string describe(const RecurrentNode& node) {
    std::string text = fmt::format("{} {} {} right={} clip={} cell_clip={} input_forget={} linear={} highway={}",
                                   node.op, node.direction, node.format, node.alignsRight, node.clip, node.cellClip,
                                   node.inputForget, node.linearBeforeReset, node.highwayScale);
    for (const NamedFunction& function : node.activations) text += " " + function.name;
    for (const Tensor& input : inputsOf(node)) text += isPresent(input) ? " " + toString(input) : " -";
    return text;
}

RecurrentModel::RecurrentModel(const RecurrentNode& node, bool weightsAreInputs, unsigned outputs) {
    const std::string_view roles = node.isSru() ? "xww--w--" : "xwww---w";
    Names inputNames;
    for (const Tensor& input : inputsOf(node)) {
        const size_t position = inputNames.size();
        if (!isPresent(input)) {
            inputNames.emplace_back();
        } else if (roles[position] == 'w' && !weightsAreInputs) {
            inputNames.push_back(builder.constant(input));
        } else {
            inputNames.push_back(builder.input(fmt::format("input{}", position), input.type()));
            fedPositions.push_back(position);
        }
    }
    Names outputNames;
    for (size_t k = 0; k < outputCountOf(node); ++k)
        outputNames.push_back(outputs >> k & 1 ? fmt::format("output{}", k) : "");
    builder.namedNode("layer", node.op, inputNames, outputNames, attributesOf(node));
    for (const std::string& name : outputNames) {
        if (!name.empty()) builder.output(name);
    }
}

std::vector<Tensor> RecurrentModel::feeds(const RecurrentNode& node) const {
    const std::vector<Tensor> all = inputsOf(node);
    std::vector<Tensor> fed;
    for (const size_t position : fedPositions) fed.push_back(all[position]);
    return fed;
}

}  // namespace gyre::test
