#include "graph/passes/qdq/forms.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace gyre::engine {
namespace {

constexpr TypeSet kBytes = typeSet(DataType::Int8, DataType::UInt8);
constexpr int64_t kTableSize = 256;
/// A spelled-out GELU with a conversion after each of its operators has about 30.
constexpr int kMostVisits = 64;

constexpr std::string_view kElementwise[] = {"Abs",
                                             "Add",
                                             "Celu",
                                             "Clip",
                                             "Div",
                                             "Elu",
                                             "Erf",
                                             "Exp",
                                             "Gelu",
                                             "HardSigmoid",
                                             "HardSwish",
                                             "LeakyRelu",
                                             "Log",
                                             "Max",
                                             "Min",
                                             "Mish",
                                             "Mul",
                                             "Neg",
                                             "PRelu",
                                             "Pow",
                                             "Reciprocal",
                                             "Relu",
                                             "Selu",
                                             "Sigmoid",
                                             "Softplus",
                                             "Softsign",
                                             "Sqrt",
                                             "Sub",
                                             "Swish",
                                             "Tanh",
                                             "ThresholdedRelu"};

int64_t integerAttribute(const Node& node, std::string_view name, int64_t fallback) {
    const auto* value = findAttribute<int64_t>(node.attributes, name);
    return value != nullptr ? *value : fallback;
}

Tensor everyByte(DataType type) {
    Tensor bytes(type, {kTableSize});
    auto* first = static_cast<uint8_t*>(bytes.data());
    std::iota(first, first + kTableSize, 0);
    return bytes;
}

/// Runs the nodes that lead to a value on all 256 arguments at once.
class Tabulator {
public:
    Tabulator(Rewriter& graph, const NodeEvaluator& evaluate) : graph_(graph), evaluate_(evaluate) {}

    /// Looks for the one tensor that `value` depends on. With `passesTables` it looks behind earlier lookups too.
    bool findSource(ValueId value, bool passesTables) {
        if (value == kNoValue) return true;
        if (const Weight* constant = graph_.constant(value)) {
            constantRank_ = std::max(constantRank_, constant->shape().size());
            return constant->shape().total() == 1;
        }
        const Node* node = graph_.producer(value);
        if (node == nullptr || ++visits_ > kMostVisits) return false;
        if (const std::optional<ByteForm> form = dequantizedPerTensor(graph_, value)) {
            if (graph_.constant(form->bytes) != nullptr) return findSource(form->bytes, passesTables);
            sourceRank_ = std::max(sourceRank_, graph_.value(value).shape.value_or(Shape()).size());
            return takeSource(form->bytes, form->type, passesTables);
        }
        return node->op->info.domain.empty() && std::ranges::count(kElementwise, node->op->info.name) > 0 &&
               std::ranges::all_of(node->inputs, [&](ValueId input) { return findSource(input, passesTables); });
    }

    /// kNoValue if there is none, or if a constant would raise its rank.
    ValueId source() const { return constantRank_ <= sourceRank_ ? source_ : kNoValue; }

    void assume(ValueId value, const Tensor& results) { known_[value] = makeWeight(results); }

    /// The result of `quantizer` with `value` as its input. Nothing where a node fails, as a run will then report.
    std::optional<Tensor> quantize(const Node& quantizer, ValueId value) {
        try {
            Node last = quantizer;
            last.inputs[0] = value;
            return run(last).reshaped({kTableSize});
        } catch (...) {
            caughtFault();
            return std::nullopt;
        }
    }

private:
    bool takeSource(ValueId bytes, DataType type, bool passesTables) {
        for (const Node* node = graph_.producer(bytes); passesTables && node != nullptr;
             node = graph_.producer(bytes)) {
            if (!node->is("Identity") && !node->is("Lookup", kInternalDomain)) break;
            if (++visits_ > kMostVisits) return false;
            bytes = node->inputs[0];
            if (!node->is("Identity")) type = graph_.value(bytes).type;
        }
        if (source_ != kNoValue || !contains(kBytes, type)) return source_ == bytes;
        source_ = bytes;
        assume(bytes, everyByte(type));
        return true;
    }

    Tensor run(const Node& node) {
        std::vector<WeightPtr> inputs;
        for (const ValueId input : node.inputs) inputs.push_back(input == kNoValue ? nullptr : resultsOf(input));
        return evaluate_(node, inputs)[0];
    }

    WeightPtr resultsOf(ValueId value) {
        if (const WeightPtr& constant = graph_.value(value).constant) return constant;
        if (!known_.contains(value)) assume(value, run(*graph_.producer(value)));
        return known_[value];
    }

    Rewriter& graph_;
    const NodeEvaluator& evaluate_;
    std::map<ValueId, WeightPtr> known_;
    ValueId source_ = kNoValue;
    size_t sourceRank_ = 0;
    size_t constantRank_ = 0;
    int visits_ = 0;
};

}  // namespace

std::optional<ByteForm> formOf(Rewriter& graph, const Node& conversion) {
    const bool quantizes = conversion.is("QuantizeLinear");
    ByteForm form{.bytes = quantizes ? conversion.outputs[0] : conversion.inputs[0],
                  .scale = conversion.inputs[1],
                  .zeroPoint = conversion.input(2),
                  .axis = integerAttribute(conversion, "axis", 1)};
    // ONNX numbers float32 as 1, and 0 stands for the scale's type.
    const int64_t realType = integerAttribute(conversion, quantizes ? "precision" : "output_dtype", 0);
    const Weight* scale = graph.constant(form.scale);
    if (realType > 1 || integerAttribute(conversion, "block_size", 0) != 0 || scale == nullptr ||
        scale->type() != DataType::Float32 || scale->shape().size() > 1 || scale->shape().total() == 0) {
        return std::nullopt;
    }
    form.scales = scale->plain().convertedTo(DataType::Float64).toVector<double>();
    if (!std::ranges::all_of(form.scales, [](double step) { return step > 0 && std::isfinite(step); }))
        return std::nullopt;

    form.type = graph.value(form.bytes).type;
    if (form.zeroPoint != kNoValue) {
        const Weight* zero = graph.constant(form.zeroPoint);
        if (zero == nullptr || zero->shape().size() > 1 || zero->shape().total() != scale->shape().total() ||
            (form.type != DataType::Undefined && form.type != zero->type())) {
            return std::nullopt;
        }
        form.type = zero->type();
    }
    if (!contains(kBytes, form.type)) return std::nullopt;
    if (form.zeroPoint == kNoValue) form.zeroPoint = graph.addConstant(Tensor(form.type, {}));
    return form;
}

std::optional<ByteForm> dequantizedPerTensor(Rewriter& graph, ValueId value) {
    const Node* node = graph.producer(value, "DequantizeLinear");
    std::optional<ByteForm> form = node != nullptr ? formOf(graph, *node) : std::nullopt;
    return form && form->isPerTensor() ? form : std::nullopt;
}

std::optional<ByteFunction> tabulate(Rewriter& graph, const NodeEvaluator& evaluate, const Node& quantizer,
                                     ValueId value) {
    // The nearest source comes first, because a further one would get a second reader.
    for (const bool passesTables : {false, true}) {
        Tabulator tabulator(graph, evaluate);
        if (!tabulator.findSource(value, passesTables) || tabulator.source() == kNoValue) continue;
        const std::optional<Tensor> table = tabulator.quantize(quantizer, value);
        if (table) return ByteFunction{tabulator.source(), *table};
    }
    return std::nullopt;
}

std::optional<Tensor> tabulateWithin(Rewriter& graph, const NodeEvaluator& evaluate, const Node& quantizer,
                                     const Node& activation) {
    const std::optional<ByteForm> form = formOf(graph, quantizer);
    const auto isScalar = [&](ValueId input) { return input == kNoValue || graph.scalar(input, activation.inputs[0]); };
    if (!form || !std::all_of(activation.inputs.begin() + 1, activation.inputs.end(), isScalar)) return std::nullopt;
    const double zero = graph.constant(form->zeroPoint)->plain().convertedTo(DataType::Float64).toVector<double>()[0];
    std::vector<double> reals = everyByte(form->type).convertedTo(DataType::Float64).toVector<double>();
    for (double& real : reals) real = (real - zero) * form->scales[0];
    Tabulator tabulator(graph, evaluate);
    tabulator.assume(activation.inputs[0], Tensor({kTableSize}, reals).convertedTo(DataType::Float32));
    return tabulator.quantize(quantizer, activation.outputs[0]);
}

bool isIdentity(const Tensor& table) {
    const Tensor bytes = everyByte(table.type());
    const auto* first = static_cast<const uint8_t*>(bytes.data());
    return std::equal(first, first + kTableSize, static_cast<const uint8_t*>(table.data()));
}

}  // namespace gyre::engine
