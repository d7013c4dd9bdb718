#include <gyre/lstm_cell.hpp>

#include "dnn/faces/face.hpp"
#include "dnn/net_impl.hpp"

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

/// From x, h and c, with a leading axis of 1, it gives h, c, and the gates' inputs and values.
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
    return std::move(graph).finish({next[1], next[2], gates[0], gates[1]});
}

}  // namespace

class LSTMCell::Impl {
public:
    Impl(const Weights& weights, const Dict& options) {
        checkWeights(weights);
        type_ = weights.R.type();
        features_ = weights.W.shape()[0];
        hidden_ = weights.R.shape()[0];
        net_ = NetAccess::netOf(describeCell(weights, readOptions(options)));
        stateNames_ = {net_.outputs()[0].name, net_.outputs()[1].name};
    }

    State step(const Tensor& x, const State& previous, Gates* gates) {
        const size_t rank = x.shape().size();
        if (rank < 1 || rank > 2 || x.shape()[rank - 1] != features_) {
            failInput("LSTMCell: x is {}, expected [batch, input] or [input], with input = {}", x.shape(), features_);
        }
        const int64_t batch = rank == 2 ? x.shape()[0] : 1;
        const auto shapeFor = [&](int64_t columns) { return rank == 2 ? Shape{batch, columns} : Shape{columns}; };
        const bool isInteger = engine::contains(engine::kIntegers, x.type());
        store(0, "x", isInteger ? x.convertedTo(type_) : x, x.shape(), batch);
        store(1, "h", previous.h, shapeFor(hidden_), batch);
        store(2, "c", previous.c, shapeFor(hidden_), batch);

        const std::span<const Tensor> results =
            NetAccess::impl(net_).forward(std::span(stateNames_).first(gates == nullptr ? 2 : 0));
        if (gates != nullptr) {
            *gates = {results[2].reshaped(shapeFor(4 * hidden_)), results[3].reshaped(shapeFor(4 * hidden_))};
        }
        return {results[0].reshaped(shapeFor(hidden_)), results[1].reshaped(shapeFor(hidden_))};
    }

private:
    void store(size_t index, std::string_view name, const Tensor& tensor, const Shape& shape, int64_t batch) {
        if (isGiven(tensor) && (tensor.type() != type_ || tensor.shape() != shape)) {
            failInput("LSTMCell: {} is {}, expected {}{}", name, toString(tensor), type_, shape);
        }
        const Shape stored{1, batch, shape[shape.size() - 1]};
        NetAccess::impl(net_).storeInput(index, isGiven(tensor) ? tensor.reshaped(stored) : Tensor(type_, stored));
    }

    DataType type_;
    int64_t features_;
    int64_t hidden_;
    Net net_;
    std::vector<std::string> stateNames_;
};

LSTMCell::LSTMCell(const Weights& weights, const Dict& options) {
    blaming("LSTMCell", "", [&] { impl_ = std::make_shared<Impl>(weights, options); });
}

LSTMCell::State LSTMCell::step(const Tensor& x, const State& previous, Gates* gates) {
    return impl_->step(x, previous, gates);
}

}  // namespace gyre
