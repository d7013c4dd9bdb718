// The operators that mix tokens through a state of fixed size, which they take and give back.

#include "core/axes.hpp"
#include "core/registry.hpp"
#include "kernels/activation.hpp"
#include "kernels/attention.hpp"
#include "kernels/copy.hpp"
#include "layers/attention/heads.hpp"
#include "layers/attention/operators.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

constexpr TypeSet kTypes = typeSet(DataType::Float16, DataType::Float32);

/// Copies `count` values of an optional state, which is zeros by default.
void loadState(const TensorView& past, int64_t first, int64_t count, float* state) {
    past.present() ? std::copy_n(past.as<float>() + first, count, state) : std::fill_n(state, count, 0.0F);
}

/// Runs kernels::LinearAttentionStep over the tokens, for each sample and key head. The state may be float32 beside
/// float16 tokens, so the layer widens and narrows for itself.
class LinearAttentionLayer final : public Layer {
public:
    explicit LinearAttentionLayer(NodeReader& node)
        : queryHeads_(node.required<int64_t>("q_num_heads")),
          keyHeads_(node.required<int64_t>("kv_num_heads")),
          scale_(node.number("scale", 0)) {
        if (keyHeads_ < 1 || queryHeads_ < 1 || queryHeads_ % keyHeads_ != 0) {
            failModel("q_num_heads is {}, expected a positive multiple of kv_num_heads, {}", queryHeads_, keyHeads_);
        }
        enum class Rule { GatedDelta, Gated, Delta, Linear };
        const auto rule = node.choice<Rule>("update_rule", {"gated_delta", "gated", "delta", "linear"});
        const auto expectInput = [&](Input input, std::string_view name, bool needed) {
            if (node.hasInput(input) == needed) return;
            failModel("the update_rule '{}' {} the input {}", node.text("update_rule", "gated_delta"),
                      needed ? "needs" : "doesn't take", name);
        };
        expectInput(Decay, "decay", rule == Rule::GatedDelta || rule == Rule::Gated);
        expectInput(Beta, "beta", rule == Rule::GatedDelta || rule == Rule::Delta);
        node.ignore("chunk_size");
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (const size_t input : {Key, Value, Decay, Beta}) in.expectSameType(input, Query);
        in.expectType(PastState, kTypes);
        const auto [batch, steps, width] = in.dims<3>(Query, "[batch, steps, heads * size]");
        const int64_t valueWidth = in.dims<3>(Value, "[batch, steps, heads * size]")[2];
        const int64_t keySize = splitHeads(in[Query], "query", queryHeads_, "q_num_heads").shape[3];
        const int64_t valueSize = splitHeads(in[Value], "value", keyHeads_, "kv_num_heads").shape[3];
        in.expect(Key, {batch, steps, keyHeads_ * keySize}, "[batch, steps, heads * size]");
        in.expect(Value, {batch, steps, valueWidth}, "[batch, steps, heads * size]");
        const Shape state{batch, keyHeads_, keySize, valueSize};
        if (in.has(PastState)) in.expect(PastState, state, "[batch, heads, key size, value size]");
        if (in.has(Decay) && in[Decay].shape != Shape{batch, steps, keyHeads_}) {
            in.expect(Decay, in[Key].shape, "[batch, steps, heads] or the shape of key");
        }
        if (in.has(Beta) && in[Beta].shape != Shape{batch, steps, 1}) {
            in.expect(Beta, {batch, steps, keyHeads_}, "[batch, steps, 1] or [batch, steps, heads]");
        }
        MemoryShapes shapes{.outputs = {{in[Query].type, {batch, steps, checkedMultiply(queryHeads_, valueSize)}},
                                        {in[in.has(PastState) ? PastState : Query].type, state}}};
        for (size_t k = 0; k < kTensors; ++k) {
            const TensorSpec tensor = k < kInputs ? TensorSpec(in[k]) : shapes.outputs[k - kInputs];
            shapes.internals.push_back(tensor.type == DataType::Float16 ? tensor.total() * sizeof(float) : 0);
        }
        shapes.internals.push_back(keySize * in.settings().threads * sizeof(float));
        return shapes;
    }

    void forward(const ForwardArgs& args) override {
        std::array<TensorView, kTensors> wide;
        for (size_t k = 0; k < kTensors; ++k) {
            const TensorView& tensor = wide[k] = k < kInputs ? args.in[k] : args.out[k - kInputs];
            if (tensor.type != DataType::Float16) continue;
            if (k < kInputs)
                kernels::convert(tensor.data, tensor.type, args.internals[k], DataType::Float32, tensor.total(),
                                 args.pool);
            wide[k].data = args.internals[k];
        }
        const TensorList in({wide.data(), kInputs});
        const Outputs out({wide.data() + kInputs, kTensors - kInputs});
        const Shape& state = out[PresentState].shape;
        const double cost = static_cast<double>(args.in[Query].shape[1]) * static_cast<double>(state[2] * state[3]) / 2;
        args.pool.parallelFor(state[0] * keyHeads_, cost, [&](int64_t first, int64_t last, int worker) {
            float* decay = static_cast<float*>(args.internals[kTensors]) + worker * state[2];
            for (int64_t task = first; task < last; ++task) runHead(in, out, task / keyHeads_, task % keyHeads_, decay);
        });
        for (const size_t k : {Result, PresentState}) {
            if (out[k].type != DataType::Float16) continue;
            kernels::convert(out[k].data, DataType::Float32, args.out[k].data, out[k].type, out[k].total(), args.pool);
        }
    }

    AxisMap describeAxes(const Inputs& in, const Outputs& /*out*/) const override {
        return {.inputs = std::vector<Labels>(in.size(), {0}), .outputs = {{0}, {0}}};
    }

    std::optional<Recurrence> recurrence() const override {
        return Recurrence{.inputs = {{Query, 1}, {Key, 1}, {Value, 1}, {Decay, 1}, {Beta, 1}},
                          .outputs = {{Result, 1}},
                          .states = {{"state", PastState, PresentState}},
                          .stateShape = Shape{-1, 1, 1, 1}};
    }

private:
    enum Input { Query, Key, Value, PastState, Decay, Beta };
    enum Output { Result, PresentState };

    /// Each input and output has an internal buffer for its float32 form.
    static constexpr size_t kInputs = 6;
    static constexpr size_t kTensors = kInputs + 2;

    void runHead(const TensorList& in, const Outputs& out, int64_t sample, int64_t head, float* decay) const {
        const int64_t steps = in[Query].shape[1];
        const int64_t keySize = out[PresentState].shape[2];
        const int64_t valueSize = out[PresentState].shape[3];
        const int64_t group = queryHeads_ / keyHeads_;
        const int64_t stateStart = (sample * keyHeads_ + head) * keySize * valueSize;
        float* state = out[PresentState].as<float>() + stateStart;
        loadState(in[PastState], stateStart, keySize * valueSize, state);
        std::fill_n(decay, keySize, 1.0F);
        const float scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(std::max<int64_t>(keySize, 1)));
        for (int64_t token = sample * steps; token < (sample + 1) * steps; ++token) {
            const int64_t row = token * keyHeads_ + head;
            if (in.has(Decay) && in[Decay].shape[2] == keyHeads_) {
                std::fill_n(decay, keySize, std::exp(in[Decay].as<float>()[row]));
            } else if (in.has(Decay)) {
                for (int64_t k = 0; k < keySize; ++k) decay[k] = std::exp(in[Decay].as<float>()[row * keySize + k]);
            }
            const float* beta = in.has(Beta) ? in[Beta].as<float>() + (in[Beta].shape[2] == 1 ? token : row) : nullptr;
            kernels::advanceLinearAttention({.keySize = keySize,
                                             .valueSize = valueSize,
                                             .queryCount = group,
                                             .scale = scale,
                                             .queries = in[Query].as<float>() + row * group * keySize,
                                             .key = in[Key].as<float>() + row * keySize,
                                             .value = in[Value].as<float>() + row * valueSize,
                                             .decay = decay,
                                             .beta = beta,
                                             .outputs = out[Result].as<float>() + row * group * valueSize},
                                            state);
        }
    }

    int64_t queryHeads_;
    int64_t keyHeads_;
    float scale_;
};

/// A depthwise convolution of [batch, channels, length] that looks only backwards, into the past state at the start.
class CausalConvLayer final : public Layer {
public:
    explicit CausalConvLayer(NodeReader& node) {
        if (node.choice<int>("activation", {"none", "silu", "swish"}) != 0) activation_ = {Activation::Kind::Swish, 1};
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        for (const size_t input : {W, Bias, PastState}) in.expectSameType(input, X);
        const auto [batch, channels, length] = in.dims<3>(X, "[batch, channels, length]");
        const int64_t taps = std::max<int64_t>(in.dims<3>(W, "[channels, 1, taps]")[2], 1);
        in.expect(W, {channels, 1, taps}, "[channels, 1, taps]");
        if (in.has(Bias)) in.expect(Bias, {channels}, "[channels]");
        const Shape state{batch, channels, taps - 1};
        if (in.has(PastState)) in.expect(PastState, state, "[batch, channels, taps - 1]");
        return {.outputs = {{DataType::Float32, in[X].shape}, {DataType::Float32, state}},
                .internals = {(length + taps) * in.settings().threads * sizeof(float)}};
    }

    void forward(const ForwardArgs& args) override {
        const Inputs& in = args.in;
        const int64_t channels = in[X].shape[1];
        const int64_t length = in[X].shape[2];
        const int64_t taps = in[W].shape[2];
        const int64_t kept = taps - 1;
        args.pool.parallelFor(
            in[X].shape[0] * channels, static_cast<double>(length + taps),
            [&](int64_t first, int64_t last, int worker) {
                float* joined = static_cast<float*>(args.internals[0]) + worker * (length + taps);
                for (int64_t row = first; row < last; ++row) {
                    const int64_t channel = row % channels;
                    float* y = args.out[Y].as<float>() + row * length;
                    loadState(in[PastState], row * kept, kept, joined);
                    std::copy_n(in[X].as<float>() + row * length, length, joined + kept);
                    const float bias = in.has(Bias) ? in[Bias].as<float>()[channel] : 0;
                    kernels::filterRow(joined, in[W].as<float>() + channel * taps, taps, bias, length, y);
                    std::copy_n(joined + length, kept, args.out[PresentState].as<float>() + row * kept);
                }
                float* done = args.out[Y].as<float>() + first * length;
                kernels::activate(activation_, done, done, (last - first) * length);
            });
    }

    AxisMap describeAxes(const Inputs& /*in*/, const Outputs& /*out*/) const override {
        return {.inputs = {{0}, {}, {}, {0}}, .outputs = {{0}, {0}}};
    }

    std::optional<Recurrence> recurrence() const override {
        return Recurrence{.inputs = {{X, 2}},
                          .outputs = {{Y, 2}},
                          .states = {{"state", PastState, PresentState}},
                          .stateShape = Shape{-1, 1, 1}};
    }

private:
    enum Input { X, W, Bias, PastState };
    enum Output { Y, PresentState };

    Activation activation_;
};

}  // namespace

void registerStatefulMixers(Registry& registry) {
    constexpr std::string_view kOutputs = "output present_state";
    registry.add<LinearAttentionLayer>({.name = "LinearAttention",
                                        .inputs = "query key value past_state? decay? beta?",
                                        .outputs = kOutputs,
                                        .types = kTypes,
                                        .since = 27,
                                        .takesFloat16 = true});
    registry.add<CausalConvLayer>({.name = "CausalConvWithState",
                                   .inputs = "input weight bias? past_state?",
                                   .outputs = kOutputs,
                                   .types = kTypes,
                                   .since = 27});
}

}  // namespace gyre::engine
