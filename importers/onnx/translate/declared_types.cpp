#include "importer/translate/declared_types.hpp"

#include "importer/translate/translation.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

constexpr auto kFloat32Number = static_cast<int64_t>(DataType::Float32);

/// The attributes that give an output's type.
constexpr std::string_view kTypeAttributes[] = {"to", "output_dtype", "dtype", "output_datatype"};

/// The operators whose output has the type of another input than the first.
constexpr std::pair<std::string_view, size_t> kTypeSources[] = {{"CastLike", 1},         {"Where", 1},
                                                                {"DequantizeLinear", 1}, {"QuantizeLinear", 2},
                                                                {"OneHot", 2},           {"GatherBlockQuantized", 2}};

/// The operators that give integers or booleans, whatever they read.
constexpr std::string_view kFixedTypes[] = {"ArgMax",         "ArgMin",      "Equal",   "Greater",
                                            "GreaterOrEqual", "IsInf",       "IsNaN",   "Less",
                                            "LessOrEqual",    "Multinomial", "NonZero", "OptionalHasElement",
                                            "SequenceLength", "Shape",       "Size"};

ValueId castTo(Expansion& expansion, ValueId value, const NarrowType& type, Attributes rounding = {}) {
    rounding.push_back({"to", type.number});
    return expansion.addInternal({"Cast", {value}, std::move(rounding)});
}

void translateQuantize(Translation& t, const NarrowType& type) {
    t.attributes.ignore("output_dtype");
    const std::vector<ValueId> inputs = {t.input(0), t.input(1), t.input(2)};
    if (!type.isInteger()) {
        t.attributes.ignore("precision");
        const ValueId scaled = t.addInternal({"QuantizeFloat", inputs, t.forwarded({"axis", "block_size"})});
        return t.give(0, castTo(t, scaled, type, t.forwarded({"saturate"})));
    }
    Attributes attributes = t.forwarded({"axis", "block_size", "saturate", "precision"});
    attributes.push_back({"output_dtype", static_cast<int64_t>(type.heldAs())});
    const auto bound = [&](double value) {
        return t.constant(Tensor(Shape(), std::vector{value}).convertedTo(type.heldAs()));
    };
    const double least = type.kind == NarrowType::Kind::Signed ? -type.largest - 1 : 0;
    t.give(0, t.add({"Clip",
                     {t.add({"QuantizeLinear", inputs, std::move(attributes)}), bound(least), bound(type.largest)}}));
}

void translateDequantizeFloat(Translation& t) {
    const ValueId y =
        t.addInternal({"DequantizeFloat", {t.input(0), t.input(1), t.input(2)}, t.forwarded({"axis", "block_size"})});
    const int64_t to = t.attributes.integer("output_dtype", 0);
    t.give(0, to == 0 ? y : t.add({"Cast", {y}, {{"to", to}}}));
}

/// Where an attribute asks for bfloat16, the node computes in float32 and doesn't round.
void widenAttributes(Node& node) {
    for (Attribute& attribute : node.attributes) {
        int64_t* number = std::get_if<int64_t>(&attribute.value);
        if (number == nullptr || *number != kBFloat16Number || attribute.name == "to") continue;
        if (attribute.name == "precision" || std::ranges::count(kTypeAttributes, attribute.name) > 0)
            *number = kFloat32Number;
    }
}

}  // namespace

void DeclaredTypes::declare(ValueId value, int64_t number) {
    const bool isFollowed = findNarrowType(number) != nullptr || number == static_cast<int64_t>(DataType::Float64);
    if (value == kNoValue || number == 0 || (!isFollowed && numberOf(value) == 0)) return;
    if (numbers_.size() <= static_cast<size_t>(value)) numbers_.resize(context_.model.values.size());
    numbers_[value] = isFollowed ? static_cast<uint8_t>(number) : 0;
}

int64_t DeclaredTypes::outputNumber(const Node& node) const {
    for (const std::string_view name : kTypeAttributes) {
        const auto* number = findAttribute<int64_t>(node.attributes, name);
        if (number != nullptr && *number != 0) return *number;
    }
    if (numbers_.empty() || std::ranges::count(kFixedTypes, node.op->info.name) > 0) return 0;
    const auto* source =
        std::ranges::find(kTypeSources, node.op->info.name, [](const auto& entry) { return entry.first; });
    return numberOf(node.input(source != std::end(kTypeSources) ? source->second : 0));
}

void DeclaredTypes::follow(const Node& node) {
    const int64_t first = outputNumber(node);
    for (size_t k = 0; k < node.outputs.size(); ++k) {
        if (numberOf(node.outputs[k]) != 0) continue;
        if (!node.subgraphs.empty()) {
            const std::vector<Port>& results = node.subgraphs[0].outputs;
            const size_t position = node.is("Loop") ? k + 1 : k;
            if (position < results.size()) declare(node.outputs[k], numberOf(results[position].value));
        } else if (k == 0 || !(node.is("TopK") || node.is("Unique") || node.is("MaxPool") || node.is("Dropout") ||
                               node.is("LayerNormalization"))) {
            declare(node.outputs[k], first);
        }
    }
}

bool DeclaredTypes::translate(Node& node, Graph& graph) const {
    const NarrowType* input = narrowType(node.input(0));
    const NarrowType* output = findNarrowType(outputNumber(node));
    if (node.is("BitCast") && (input != nullptr || output != nullptr)) {
        failUnsupported("the bits of {}, which gyre holds in a wider type", (input != nullptr ? input : output)->name);
    }
    const bool casts = output != nullptr && (node.is("Cast") || node.is("CastLike"));
    const bool quantizes = output != nullptr && node.op->info.name == "QuantizeLinear";
    const bool dequantizes = input != nullptr && !input->isInteger() && node.op->info.name == "DequantizeLinear";
    widenAttributes(node);
    if (!casts && !quantizes && !dequantizes) return false;

    Translation t(context_, node, DataType::Float32);
    if (casts) {
        t.attributes.ignore("to");
        t.give(0, castTo(t, t.input(0), *output, t.forwarded({"saturate", "round_mode"})));
    } else if (quantizes) {
        translateQuantize(t, *output);
    } else {
        translateDequantizeFloat(t);
    }
    t.attributes.requireAllRead();
    t.appendTo(graph);
    return true;
}

void DeclaredTypes::roundPorts(Graph& graph) const {
    // The port keeps the name, and gets a value of its own on the caller's side of the rounding.
    const auto round = [&](Port& port, bool isInput, Graph& target) {
        const NarrowType* type = narrowType(port.value);
        if (type == nullptr) return;
        const std::string name = context_.model.values[port.value].name;
        const ValueId inner = std::exchange(port.value, context_.model.addValue(name));
        Expansion expansion(context_, name + "/rounding");
        const Attributes keepsInfinity = {{"saturate", int64_t{0}}};
        expansion.bind(isInput ? inner : port.value,
                       castTo(expansion, isInput ? port.value : inner, *type, keepsInfinity));
        expansion.appendTo(target);
    };
    Graph front;
    for (Port& port : graph.inputs) round(port, true, front);
    graph.nodes.insert(graph.nodes.begin(), front.nodes.begin(), front.nodes.end());
    for (Port& port : graph.outputs) round(port, false, graph);
}

}  // namespace gyre::engine
