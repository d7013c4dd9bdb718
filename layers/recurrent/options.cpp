#include "layers/recurrent/options.hpp"

#include "core/fail.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace gyre::engine {
namespace {

using kernels::recurrent::CellActivations;
using kernels::recurrent::kNoClip;

struct NamedActivation {
    std::string_view name;
    /// How many of alpha and beta it takes.
    int parameters;
    Activation defaults;
};

constexpr NamedActivation kActivations[] = {
    {"Tanh", 0, {Activation::Kind::Tanh}},
    {"Relu", 0, {Activation::Kind::Relu}},
    {"Sigmoid", 0, {Activation::Kind::Sigmoid}},
    {"Affine", 2, {Activation::Kind::Affine, 1, 0}},
    {"LeakyRelu", 1, {Activation::Kind::LeakyRelu, 0.01f}},
    {"ThresholdedRelu", 1, {Activation::Kind::ThresholdedRelu, 1}},
    {"ScaledTanh", 2, {Activation::Kind::ScaledTanh, 1, 1}},
    {"HardSigmoid", 2, {Activation::Kind::HardSigmoid, 0.2f, 0.5f}},
    {"Elu", 1, {Activation::Kind::Elu, 1}},
    {"Softsign", 0, {Activation::Kind::Softsign}},
    {"Softplus", 0, {Activation::Kind::Softplus}},
};

/// Some exporters write the names in lower case.
const NamedActivation& findActivation(std::string_view name) {
    const auto sameLetter = [](unsigned char left, unsigned char right) {
        return std::tolower(left) == std::tolower(right);
    };
    std::string known;
    for (const NamedActivation& entry : kActivations) {
        if (std::equal(name.begin(), name.end(), entry.name.begin(), entry.name.end(), sameLetter)) return entry;
        known += (known.empty() ? "" : ", ") + std::string(entry.name);
    }
    failModel("activations has '{}', expected one of {}", name, known);
}

/// The activations that a cell's list names, in its order.
std::vector<Activation CellActivations::*> rolesOf(CellKind kind) {
    switch (kind) {
        case CellKind::Lstm: return {&CellActivations::gate, &CellActivations::candidate, &CellActivations::output};
        case CellKind::Gru: return {&CellActivations::gate, &CellActivations::candidate};
        case CellKind::Rnn: return {&CellActivations::candidate};
        case CellKind::Sru: break;
    }
    return {&CellActivations::output};
}

/// ai.gyre lists a value for every activation, and ONNX only for those that take one.
class ParameterList {
public:
    ParameterList(NodeReader& node, std::string_view name, Convention convention, size_t activations)
        : values_(node.numbers(name)), skipsUnused_(convention == Convention::Gyre) {
        if (values_.size() > activations || (skipsUnused_ && !values_.empty() && values_.size() != activations)) {
            failModel("{} has {} values, expected {} for each of the {} activations", name, values_.size(),
                      skipsUnused_ ? "one" : "at most one", activations);
        }
    }

    void readNext(bool isUsed, float& parameter) {
        if (isUsed && next_ < values_.size()) parameter = values_[next_];
        if (isUsed || skipsUnused_) ++next_;
    }

private:
    std::vector<float> values_;
    bool skipsUnused_;
    size_t next_ = 0;
};

void checkActivationCount(const RecurrentOptions& options, size_t count, size_t each) {
    const size_t all = options.cell.kind == CellKind::Sru ? each : each * static_cast<size_t>(options.directions());
    const bool mayShare = options.convention == Convention::Gyre;
    // The default in ONNX's schema of RNN has two names whatever the direction, and some exporters spell it out.
    if (count == all || (mayShare && count == each) || (options.cell.kind == CellKind::Rnn && count == 2)) return;
    failModel("activations has {} names, expected {}{}", count,
              mayShare && each != all ? fmt::format("{} or ", each) : "", all);
}

void readActivations(NodeReader& node, RecurrentOptions& options) {
    const std::vector<std::string> names = node.texts("activations");
    const auto roles = rolesOf(options.cell.kind);
    if (!names.empty()) checkActivationCount(options, names.size(), roles.size());
    const size_t defaults = roles.size() * (options.convention == Convention::Onnx ? options.directions() : 1);
    const size_t count = names.empty() ? defaults : names.size();
    ParameterList alphas(node, "activation_alpha", options.convention, count);
    ParameterList betas(node, "activation_beta", options.convention, count);

    auto& activations = options.cell.activations;
    for (size_t index = 0; index < names.size(); ++index) {
        const NamedActivation& named = findActivation(names[index]);
        Activation& activation = activations[index / roles.size()].*roles[index % roles.size()];
        activation = named.defaults;
        alphas.readNext(named.parameters >= 1, activation.alpha);
        betas.readNext(named.parameters >= 2, activation.beta);
    }
    if (names.size() == roles.size()) activations[1] = activations[0];
}

float readClip(NodeReader& node, std::string_view name, Convention convention) {
    const float clip = node.number(name, kNoClip);
    if (clip < 0 || std::isnan(clip)) failModel("{} is {}, expected 0 or more", name, clip);
    return clip == 0 && convention == Convention::Gyre ? kNoClip : clip;
}

void readOnnxTraversal(NodeReader& node, RecurrentOptions& options) {
    constexpr int kFirstOpsetWithLayout = 14;
    constexpr int64_t kLargestHiddenSize = int64_t{1} << 24;  // R would be larger than any tensor
    constexpr Direction kDirections[] = {Direction::Forward, Direction::Reverse, Direction::Stack};
    options.direction = kDirections[node.choice<size_t>("direction", {"forward", "reverse", "bidirectional"})];
    if (node.opset() >= kFirstOpsetWithLayout && node.flag("layout")) options.format = SequenceFormat::NTC;
    options.hiddenSize = node.find<int64_t>("hidden_size");
    if (const int64_t size = options.hiddenSize.value_or(1); size < 1 || size > kLargestHiddenSize) {
        failModel("hidden_size is {}, expected 1 to {}", size, kLargestHiddenSize);
    }
}

void readGyreTraversal(NodeReader& node, RecurrentOptions& options) {
    options.direction = node.choice<Direction>("direction", {"forward", "reverse", "sum", "concat", "stack"});
    options.format = node.choice<SequenceFormat>("data_format", {"TNC", "NTC", "NCT"});
    options.align = node.choice<SequenceAlign>("sequence_align", {"left", "right"});
}

}  // namespace

RecurrentOptions readRecurrentOptions(NodeReader& node, CellKind kind, Convention convention) {
    const bool hasZeroCell = convention == Convention::Internal && node.flag("zero_cell");
    if (convention == Convention::Internal) convention = Convention::Gyre;
    const Ranges ranges = convention == Convention::Quantized           ? Ranges::OfBatch
                          : convention == Convention::QuantizedBySample ? Ranges::OfSample
                                                                        : Ranges::None;
    if (ranges != Ranges::None) convention = Convention::Onnx;
    RecurrentOptions options{.convention = convention, .cell = {.kind = kind}, .ranges = ranges};
    convention == Convention::Onnx ? readOnnxTraversal(node, options) : readGyreTraversal(node, options);
    readActivations(node, options);

    kernels::recurrent::CellOptions& cell = options.cell;
    if (kind == CellKind::Sru) {
        cell.highwayScale = node.number("highway_scale", 1);
        options.weightLayout = node.choice<SruWeightLayout>("weight_layout", {"interleaved", "blocks"});
        return options;
    }
    cell.clip = readClip(node, "clip", convention);
    if (kind == CellKind::Gru) cell.linearBeforeReset = node.flag("linear_before_reset");
    if (kind == CellKind::Lstm) cell.inputForget = node.flag("input_forget");
    if (kind == CellKind::Lstm && convention == Convention::Gyre) {
        cell.cellClip = hasZeroCell ? 0 : readClip(node, "cell_clip", convention);
        cell.forgetBias = node.number("forget_bias", 0);
    }
    return options;
}

}  // namespace gyre::engine
