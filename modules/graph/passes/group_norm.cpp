// PyTorch exports a GroupNorm as
//     y = Reshape(InstanceNormalization(Reshape(x, [batch, groups, -1])), shape of x) * scale + bias
// which this makes one GroupNormalization. The first Reshape would otherwise copy a convolution's channels-last result,
// and the next convolution would copy it back.

#include "graph/rewriter.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr TypeSet kFloat32 = typeSet(DataType::Float32);

/// Whether a value of this rank has more than one channel in every run. Where a map's size is free, annotate loses the
/// number of channels at each convolution, so this looks back through a few residual sums for one.
bool hasSeveralChannels(const Rewriter& graph, ValueId value, size_t rank, int stepsLeft = 8) {
    if (value == kNoValue || !graph.value(value).shape || graph.value(value).shape->size() != rank) return false;
    if ((*graph.value(value).shape)[1] > 1) return true;
    const Node* node = graph.producer(value);
    if (node == nullptr || stepsLeft == 0) return false;
    if (node->is("Conv") || node->is("ConvTranspose")) {
        const Weight* weight = graph.constant(node->input(1));
        return weight != nullptr && weight->shape().size() == rank && weight->shape()[node->is("Conv") ? 0 : 1] > 1;
    }
    if (!node->is("Add") && !node->is("Mul") && !node->is("Div") && !node->is("Concat") && !node->is("Relu"))
        return false;
    return hasSeveralChannels(graph, node->input(0), rank, stepsLeft - 1) ||
           hasSeveralChannels(graph, node->input(1), rank, stepsLeft - 1);
}

/// The number of groups, if the Reshape makes [batch, groups, rest] of whole channels of x in every run. Otherwise 0.
int64_t groupCount(const Rewriter& graph, const Node& reshape, const Shape& x) {
    const std::vector<double> sizes = graph.numbers(reshape.input(1), kIndices).value_or(std::vector<double>());
    if (sizes.size() != 3 || sizes[1] < 1 || sizes[1] > static_cast<double>(x[1])) return 0;
    const auto* allowZero = findAttribute<int64_t>(reshape.attributes, "allowzero");
    const bool keepsBatch =
        sizes[0] == 0 ? allowZero == nullptr || *allowZero == 0 : x[0] > 0 && sizes[0] == static_cast<double>(x[0]);
    const auto groups = static_cast<int64_t>(sizes[1]);
    return keepsBatch && sizes[2] == -1 && x[1] % groups == 0 ? groups : 0;
}

bool restoresShapeOf(const Rewriter& graph, const Node& reshape, ValueId x) {
    if (const Node* shape = graph.producer(reshape.input(1), "Shape")) {
        const auto* start = findAttribute<int64_t>(shape->attributes, "start");
        const bool isWhole =
            (start == nullptr || *start == 0) && findAttribute<int64_t>(shape->attributes, "end") == nullptr;
        return isWhole && shape->input(0) == x;
    }
    const std::optional<Shape>& sizes = graph.value(x).shape;
    return std::ranges::count(*sizes, -1) == 0 && graph.value(reshape.outputs[0]).shape == sizes;
}

/// The elements of a constant that broadcasts to x with one number for each channel.
std::optional<std::vector<double>> perChannel(const Rewriter& graph, ValueId value, const Shape& x) {
    const Weight* weight = graph.constant(value);
    if (weight == nullptr) return std::nullopt;
    const Shape& shape = weight->shape();
    const bool fits = shape.size() + 1 >= x.size() && shape.size() <= x.size() && shape.total() == x[1] &&
                      shape[shape.size() + 1 - x.size()] == x[1];
    return fits ? graph.numbers(value, kFloat32) : std::nullopt;
}

void recognize(Rewriter& graph, Node& sum) {
    if (!sum.is("Add")) return;
    const auto source = [&](const Node* reader, std::string_view type) {
        return reader != nullptr && graph.hasOneReader(reader->input(0)) ? graph.producer(reader->input(0), type)
                                                                         : nullptr;
    };
    const Node* product = source(&sum, "Mul");
    const Node* restored = source(product, "Reshape");
    const Node* norm = source(restored, "InstanceNormalization");
    const Node* grouped = source(norm, "Reshape");
    if (grouped == nullptr) return;

    const ValueId x = grouped->input(0);
    Shape shape = graph.value(x).shape.value_or(Shape());
    const Weight* weight = graph.constant(product->input(1));
    if (graph.value(x).type != DataType::Float32 || shape.size() < 2 || weight == nullptr) return;
    // The Mul would fail on any other number of channels, except 1.
    const int64_t scales = weight->shape().total();
    if (shape[1] < 0 && scales > 1 && hasSeveralChannels(graph, x, shape.size())) shape[1] = scales;
    const int64_t groups = groupCount(graph, *grouped, shape);
    if (groups == 0 || !restoresShapeOf(graph, *restored, x)) return;
    const auto groupScale = graph.numbers(norm->input(1), kFloat32),
               groupBias = graph.numbers(norm->input(2), kFloat32);
    const auto channelScale = perChannel(graph, product->input(1), shape);
    const auto channelBias = perChannel(graph, sum.input(1), shape);
    if (!groupScale || !groupBias || !channelScale || !channelBias || std::ssize(*groupScale) != groups ||
        std::ssize(*groupBias) != groups) {
        return;
    }

    std::vector<float> scale, bias;
    for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const int64_t group = channel / (shape[1] / groups);
        scale.push_back(static_cast<float>((*groupScale)[group] * (*channelScale)[channel]));
        bias.push_back(static_cast<float>((*groupBias)[group] * (*channelScale)[channel] + (*channelBias)[channel]));
    }
    const auto* epsilon = findAttribute<float>(norm->attributes, "epsilon");
    graph.replace(sum, {"GroupNormalization",
                        {x, graph.addConstant(Tensor({shape[1]}, scale)), graph.addConstant(Tensor({shape[1]}, bias))},
                        {{"num_groups", groups}, {"epsilon", epsilon != nullptr ? *epsilon : 1e-5F}}});
}

}  // namespace

void recognizeGroupNorm(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) { recognize(graph, node); });
}

}  // namespace gyre::engine
