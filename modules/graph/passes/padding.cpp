// Exporters write "same" padding as a Pad of zeros before the Conv. The Conv can read those zeros without a copy.

#include "graph/rewriter.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Beyond this a Pad is better refused, or run, as itself.
constexpr double kLargestPadding = 1 << 16;

/// Its pads as [starts..., ends...], if the node pads every axis with zeros.
std::optional<std::vector<double>> zeroPadding(const Rewriter& graph, const Node& pad) {
    const auto* mode = findAttribute<std::string>(pad.attributes, "mode");
    if ((mode != nullptr && *mode != "constant") || pad.input(3) != kNoValue) return std::nullopt;
    if (const auto* pads = findAttribute<std::vector<int64_t>>(pad.attributes, "pads")) {
        const auto* value = findAttribute<float>(pad.attributes, "value");
        if (value != nullptr && *value != 0) return std::nullopt;
        return std::vector<double>(pads->begin(), pads->end());
    }
    if (pad.input(2) != kNoValue && graph.numbers(pad.input(2), kFloats) != std::vector<double>{0}) return std::nullopt;
    return graph.numbers(pad.input(1), kIndices);
}

void fold(Rewriter& graph, Node& conv) {
    const Node* pad = conv.is("Conv") ? graph.producer(conv.input(0), "Pad") : nullptr;
    const auto padding = pad != nullptr ? zeroPadding(graph, *pad) : std::nullopt;
    if (!padding || padding->size() < 6 || padding->size() % 2 != 0) return;
    const auto* automatic = findAttribute<std::string>(conv.attributes, "auto_pad");
    if (automatic != nullptr && *automatic != "NOTSET" && *automatic != "VALID") return;

    const size_t rank = padding->size() / 2;
    std::vector<int64_t> pads;
    for (size_t k = 0; k < padding->size(); ++k) {
        const double amount = (*padding)[k];
        const bool isSpatial = k % rank >= 2;
        if (amount < 0 || amount > (isSpatial ? kLargestPadding : 0)) return;
        if (isSpatial) pads.push_back(static_cast<int64_t>(amount));
    }
    if (const auto* own = findAttribute<std::vector<int64_t>>(conv.attributes, "pads")) {
        if (own->size() != pads.size() || (automatic != nullptr && *automatic == "VALID")) return;
        for (size_t k = 0; k < pads.size(); ++k) {
            if ((*own)[k] < 0 || static_cast<double>((*own)[k]) > kLargestPadding) return;
            pads[k] += (*own)[k];
        }
    }

    Attributes attributes = conv.attributes;
    std::erase_if(attributes, [](const Attribute& entry) { return entry.name == "pads" || entry.name == "auto_pad"; });
    attributes.push_back({"pads", std::move(pads)});
    std::vector<ValueId> inputs = conv.inputs;
    inputs[0] = pad->inputs[0];
    graph.replace(conv, {"Conv", std::move(inputs), std::move(attributes)});
}

}  // namespace

void foldPadding(Model& model, const PassContext& context) {
    Rewriter graph(model, context);
    graph.forEachNode([&](Node& node) { fold(graph, node); });
}

}  // namespace gyre::engine
