#include <gyre/lstm_cell.hpp>
#include <gyre/tensor_io.hpp>

#include "dnn/adapters/layer_adapter.hpp"
#include "dnn/net/net_impl.hpp"
#include "inference/conform_input.hpp"

namespace gyre {

using engine::failInput;
using engine::failModel;

namespace {

bool isGiven(const Tensor& tensor) { return tensor.type() != DataType::Undefined; }

void checkWeights(const LSTMCell::Weights& weights) {
    const Shape& r = weights.R.shape();
    if (!engine::contains(engine::kFloats, weights.R.type()) || r.size() != 2 || r[0] == 0 || r[1] != 4 * r[0]) {
        failModel("R is {}, expected floating-point [hidden, 4 * hidden]", toString(weights.R));
    }
    const auto expect = [&](std::string_view name, const Tensor& tensor, const Shape& shape, std::string_view meaning) {
        if (tensor.type() == weights.R.type() && tensor.shape() == shape) return;
        failModel("{} is {}, expected {} = {}{}", name, toString(tensor), meaning, weights.R.type(), shape);
    };
    const int64_t features = weights.W.empty() || weights.W.shape().empty() ? 1 : weights.W.shape()[0];
    expect("W", weights.W, {features, r[1]}, "[input, 4 * hidden]");
    if (isGiven(weights.B)) expect("B", weights.B, {r[1]}, "[4 * hidden]");
    if (isGiven(weights.P)) expect("P", weights.P, {3 * r[0]}, "[3 * hidden]");
}

engine::Attributes readOptions(const Dict& options) {
    ParamReader reader(options);
    engine::Attributes attributes;
    reader.passList<std::string>("activations", attributes);
    for (const char* key : {"activation_alpha", "activation_beta"}) reader.passList<float>(key, attributes);
    for (const char* key : {"clip", "cell_clip", "forget_bias"}) reader.pass<float>(key, attributes);
    reader.pass<int64_t>("input_forget", attributes);
    reader.requireAllRead();
    return attributes;
}

/// The graph's inputs, which have a leading axis of 1, and its outputs.
enum Input : size_t { X, H, C, DNewH, DNewC, NewC, GateInputs };
enum Output : size_t { StateEnd = 2, GatesEnd = 4, DX = GatesEnd, DH, DC, FirstDWeight };

/// A call asks only for the outputs of a step or for those of the backward pass, and the rest isn't planned.
engine::Model describeCell(const LSTMCell::Weights& weights, const engine::Attributes& attributes) {
    GraphBuilder graph("LSTMCell", "step");
    const auto constant = [&](const Tensor& tensor) {
        if (!isGiven(tensor)) return kNoValue;
        Shape shape{1};
        for (const int64_t size : tensor.shape()) shape.push_back(size);
        return graph.constant(tensor.clone().reshaped(shape));
    };
    const ValueId x = graph.input("x");
    const ValueId h = graph.input("h");
    const ValueId c = graph.input("c");
    const ValueId w = constant(weights.W);
    const ValueId r = constant(weights.R);
    const ValueId b = constant(weights.B);
    const ValueId p = constant(weights.P);
    const std::vector<ValueId> next =
        graph.node(3, {"LSTM", {x, w, r, b, kNoValue, h, c, p}, attributes, engine::kGyreDomain});

    ValueId sums = graph.node({"Add", {graph.node({"MatMul", {x, w}}), graph.node({"MatMul", {h, r}})}});
    if (b != kNoValue) sums = graph.node({"Add", {sums, b}});
    sums = graph.reshape(sums, [](const Shape& shape) { return Shape{shape[1], shape[2]}; });
    const std::vector<ValueId> gates =
        graph.node(2, {"LSTMGates", {sums, c, next[2], p}, attributes, engine::kInternalDomain});

    const std::vector<ValueId> d =
        graph.nodeGiving({true, true, true, b != kNoValue, true, true, p != kNoValue},
                         {"LSTMGrad",
                          {x, w, r, b, kNoValue, h, c, p, kNoValue, kNoValue, graph.input("dh"), graph.input("dc"),
                           kNoValue, graph.input("new c"), graph.input("gate inputs")},
                          attributes,
                          engine::kInternalDomain});
    std::vector<ValueId> outputs{next[1], next[2], gates[0], gates[1], d[0], d[4], d[5], d[1], d[2]};
    if (b != kNoValue) outputs.push_back(d[3]);
    if (p != kNoValue) outputs.push_back(d[6]);
    return std::move(graph).finish(outputs);
}

}  // namespace

class LSTMCell::Impl {
public:
    Impl(const Weights& weights, const Dict& options) {
        checkWeights(weights);
        type_ = weights.R.type();
        features_ = weights.W.shape()[0];
        hidden_ = weights.R.shape()[0];
        NetAccess::impl(net_).load(describeCell(weights, readOptions(options)));
        for (const TensorInfo& output : net_.outputs()) names_.push_back(output.name);
        const Learned all[] = {{"W", &Weights::W}, {"R", &Weights::R}, {"B", &Weights::B}, {"P", &Weights::P}};
        for (const Learned& entry : all) {
            const Tensor& weight = weights.*entry.member;
            if (isGiven(weight)) learned_.push_back({entry.name, entry.member, weight.shape()});
        }
    }

    State step(const Tensor& x, const State& previous, Gates* gates) {
        const engine::UsageGuard::Claim use = guard_.exclusive();
        storeStep(x, previous);
        const std::span<const Tensor> results =
            NetAccess::impl(net_).run(std::span(names_).first(gates == nullptr ? StateEnd : GatesEnd));
        if (gates != nullptr) {
            *gates = {results[2].reshaped(shapeFor(4 * hidden_)), results[3].reshaped(shapeFor(4 * hidden_))};
        }
        return {results[0].reshaped(shapeFor(hidden_)), results[1].reshaped(shapeFor(hidden_))};
    }

    Gradients backward(const Tensor& x, const State& previous, const Gates& gates, const Tensor& newC,
                       const State& upstream, Weights& sums) {
        if (!isGiven(gates.inputs) || !isGiven(gates.values) || !isGiven(newC)) {
            failInput("LSTMCell: backward needs the gates and the new c that step gave");
        }
        const engine::UsageGuard::Claim use = guard_.exclusive();
        storeStep(x, previous);
        store(DNewH, "the gradient of h", upstream.h, hidden_);
        store(DNewC, "the gradient of c", upstream.c, hidden_);
        store(NewC, "the new c", newC, hidden_);
        store(GateInputs, "gates.inputs", gates.inputs, 4 * hidden_);
        expect("gates.values", gates.values, shapeFor(4 * hidden_));
        for (const Learned& entry : learned_)
            expect(fmt::format("the sum for {}", entry.name), sums.*entry.member, entry.shape);

        const std::span<const Tensor> results = NetAccess::impl(net_).run(std::span(names_).subspan(DX));
        for (size_t k = 0; k < learned_.size(); ++k)
            addTo(sums.*learned_[k].member, results[FirstDWeight - DX + k].reshaped(learned_[k].shape));
        const Shape state = shapeFor(hidden_);
        return {results[0].reshaped(x.shape()), {results[DH - DX].reshaped(state), results[DC - DX].reshaped(state)}};
    }

private:
    struct Learned {
        std::string_view name;
        Tensor Weights::*member;
        Shape shape{};
    };

    static void addTo(Tensor& sum, const Tensor& gradient) {
        if (!isGiven(sum)) sum = Tensor(gradient.type(), gradient.shape());
        const DataType type = sum.type() == DataType::Float64 ? sum.type() : DataType::Float32;
        cv::Mat wide = toMat(sum.convertedTo(type));
        wide += toMat(gradient.convertedTo(type));
        if (type != sum.type()) engine::convertElements(wide.data, type, sum.data(), sum.type(), sum.total());
    }

    Shape shapeFor(int64_t columns) const { return batch_ ? Shape{*batch_, columns} : Shape{columns}; }

    void storeStep(const Tensor& x, const State& previous) {
        const size_t rank = x.shape().size();
        if (rank < 1 || rank > 2 || x.shape()[rank - 1] != features_) {
            failInput("LSTMCell: x is {}, expected [batch, input] or [input], with input = {}", x.shape(), features_);
        }
        batch_ = rank == 2 ? std::optional(x.shape()[0]) : std::nullopt;
        store(X, "x",
              engine::contains(engine::kIntegers, x.type()) ? engine::convertChecked(x, type_, "input", "x") : x,
              features_);
        store(H, "h", previous.h, hidden_);
        store(C, "c", previous.c, hidden_);
    }

    void expect(std::string_view name, const Tensor& tensor, const Shape& shape) const {
        if (isGiven(tensor) && (tensor.type() != type_ || tensor.shape() != shape)) {
            failInput("LSTMCell: {} is {}, expected {}{}", name, toString(tensor), type_, shape);
        }
    }

    void store(Input index, std::string_view name, const Tensor& tensor, int64_t columns) {
        expect(name, tensor, shapeFor(columns));
        const Shape stored{1, batch_.value_or(1), columns};
        NetAccess::impl(net_).storeInput(index, isGiven(tensor) ? tensor.reshaped(stored) : Tensor(type_, stored));
    }

    engine::UsageGuard guard_{"the LSTMCell is in use on another thread: give each thread a cell of its own"};
    DataType type_;
    int64_t features_;
    int64_t hidden_;
    /// Of the current call, unless its x has no such axis.
    std::optional<int64_t> batch_;
    Net net_;
    std::vector<std::string> names_;
    std::vector<Learned> learned_;
};

LSTMCell::LSTMCell(const Weights& weights, const Dict& options) {
    withLayerName("LSTMCell", "", [&] { impl_ = std::make_shared<Impl>(weights, options); });
}

LSTMCell::State LSTMCell::step(const Tensor& x, const State& previous, Gates* gates) {
    return impl_->step(x, previous, gates);
}

LSTMCell::Gradients LSTMCell::backward(const Tensor& x, const State& previous, const Gates& gates, const Tensor& newC,
                                       const State& stateGradients, Weights& sums) {
    return impl_->backward(x, previous, gates, newC, stateGradients, sums);
}

}  // namespace gyre
