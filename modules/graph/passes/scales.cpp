// A BatchNormalization after a convolution, or a Mul, Div, Add or Sub by one constant for each channel, is an affine
// map of the channels. It becomes part of the convolution as Y = conv(X, W) * S + B. W itself is never rewritten, so
// the imported graph and this one hold it once between them.

#include "graph/rewriter.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

using Channels = std::vector<double>;

struct Affine {
    Channels scale;
    Channels shift;
};

constexpr TypeSet kFloat32 = typeSet(DataType::Float32);

struct Convolution {
    const Node* node;
    bool transposed;
    size_t rank;
    size_t channels;
};

std::optional<Convolution> findConvolution(const Rewriter& graph, ValueId value) {
    const Node* node = graph.hasOneReader(value) ? graph.producer(value) : nullptr;
    if (node == nullptr) return std::nullopt;
    const bool transposed = node->is("ConvTranspose") || node->is("ScaledConvTranspose", kInternalDomain);
    if (!transposed && !node->is("Conv") && !node->is("ScaledConv", kInternalDomain)) return std::nullopt;
    const Weight* weight = graph.constant(node->input(1));
    if (weight == nullptr || weight->type() != DataType::Float32 || weight->shape().size() < 3) return std::nullopt;
    const Shape& shape = weight->shape();
    const auto* attribute = findAttribute<int64_t>(node->attributes, "group");
    const int64_t groups = attribute != nullptr ? *attribute : 1;
    if (shape.total() == 0 || groups < 1 || groups > shape[0]) return std::nullopt;
    return Convolution{node, transposed, shape.size(), static_cast<size_t>(transposed ? shape[1] * groups : shape[0])};
}

/// A vector of one number for each channel, or `fallback` for each if it is absent.
std::optional<Channels> channelVector(const Rewriter& graph, ValueId value, size_t channels, double fallback = 0) {
    if (value == kNoValue) return Channels(channels, fallback);
    const Weight* weight = graph.constant(value);
    if (weight == nullptr || weight->shape() != Shape{static_cast<int64_t>(channels)}) return std::nullopt;
    return graph.numbers(value, kFloat32);
}

/// A constant that broadcasts along every axis of the convolution's output but the channels.
std::optional<Channels> broadcastVector(const Rewriter& graph, ValueId value, const Convolution& conv) {
    const Weight* weight = graph.constant(value);
    if (weight == nullptr || weight->shape().size() > conv.rank) return std::nullopt;
    const Shape& shape = weight->shape();
    const auto channels = static_cast<int64_t>(conv.channels);
    const bool isPerChannel =
        shape.size() + 1 >= conv.rank && shape.total() == channels && shape[shape.size() + 1 - conv.rank] == channels;
    if (!isPerChannel && shape.total() != 1) return std::nullopt;
    auto values = graph.numbers(value, kFloat32);
    if (values) values->resize(conv.channels, double{values->front()});
    return values;
}

std::optional<Affine> batchNormAsAffine(const Rewriter& graph, const Node& node, size_t channels) {
    const auto* training = findAttribute<int64_t>(node.attributes, "training_mode");
    const auto* spatial = findAttribute<int64_t>(node.attributes, "spatial");
    if ((training != nullptr && *training != 0) || (spatial != nullptr && *spatial == 0)) return std::nullopt;
    auto scale = channelVector(graph, node.input(1), channels);
    auto shift = channelVector(graph, node.input(2), channels);
    const auto mean = channelVector(graph, node.input(3), channels);
    const auto variance = channelVector(graph, node.input(4), channels);
    if (!scale || !shift || !mean || !variance) return std::nullopt;
    const auto* epsilon = findAttribute<float>(node.attributes, "epsilon");
    for (size_t c = 0; c < channels; ++c) {
        (*scale)[c] /= std::sqrt((*variance)[c] + (epsilon != nullptr ? *epsilon : 1e-5F));
        (*shift)[c] -= (*mean)[c] * (*scale)[c];
    }
    return Affine{*std::move(scale), *std::move(shift)};
}

/// What the node does to its input `link`.
std::optional<Affine> asAffine(const Rewriter& graph, const Node& node, size_t link, const Convolution& conv) {
    if (node.is("BatchNormalization")) return link == 0 ? batchNormAsAffine(graph, node, conv.channels) : std::nullopt;
    auto operand = broadcastVector(graph, node.input(1 - link), conv);
    if (!operand || (link == 1 && (node.is("Div") || node.is("Sub")))) return std::nullopt;
    for (double& value : *operand) value = node.is("Div") ? 1 / value : node.is("Sub") ? -value : value;
    if (node.is("Mul") || node.is("Div")) return Affine{*std::move(operand), Channels(conv.channels, 0)};
    return Affine{Channels(conv.channels, 1), *std::move(operand)};
}

bool fold(Rewriter& graph, Node& node, size_t link) {
    const auto conv = findConvolution(graph, node.input(link));
    const auto affine = conv ? asAffine(graph, node, link, *conv) : std::nullopt;
    if (!affine) return false;
    const Node& source = *conv->node;
    const auto bias = channelVector(graph, source.input(2), conv->channels);
    const auto scale = channelVector(graph, source.input(3), conv->channels, 1);
    if (!bias || !scale) return false;

    std::vector<float> newBias;
    std::vector<float> newScale;
    for (size_t c = 0; c < conv->channels; ++c) {
        newBias.push_back(static_cast<float>((*bias)[c] * affine->scale[c] + affine->shift[c]));
        newScale.push_back(static_cast<float>((*scale)[c] * affine->scale[c]));
        // Infinities don't distribute over a sum.
        if (!std::isfinite(newBias.back()) || !std::isfinite(newScale.back())) return false;
    }
    const Shape shape{static_cast<int64_t>(conv->channels)};
    std::vector<ValueId> inputs = {source.inputs[0], source.inputs[1], graph.addConstant(Tensor(shape, newBias))};
    const bool isScaled = std::ranges::any_of(newScale, [](float factor) { return factor != 1; });
    if (isScaled) inputs.push_back(graph.addConstant(Tensor(shape, newScale)));
    const std::string type = std::string(isScaled ? "Scaled" : "") + (conv->transposed ? "ConvTranspose" : "Conv");
    if (!graph.replace(node, {type, std::move(inputs), source.attributes, isScaled ? kInternalDomain : ""}))
        return false;
    node.name = source.name;
    return true;
}

}  // namespace

void foldScales(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) {
        if (node.is("BatchNormalization") || node.is("Mul") || node.is("Div") || node.is("Add") || node.is("Sub")) {
            if (!fold(graph, node, 0)) fold(graph, node, 1);
        }
    });
}

}  // namespace gyre::engine
