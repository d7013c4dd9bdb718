// An adapter is a small graph, so its backward pass is that graph walked in reverse, with a rule for each operator that
// adapters use. The scheduler drops whatever part of the forward pass the gradients don't read.

#include "dnn/adapters/backward.hpp"

#include <gyre/tensor_io.hpp>

#include "dnn/mats/mats.hpp"
#include "dnn/net/net_impl.hpp"
#include "layers/builtin_operators.hpp"

#include <algorithm>
#include <map>

namespace gyre {

using namespace engine;

namespace {

using Ints = std::vector<int64_t>;

bool isRecurrent(const Node& node) {
    const std::string_view type = node.op->info.name;
    return !GraphBuilder::isReshape(node) && (type == "LSTM" || type == "SRU" || type == "GRU" || type == "RNN");
}

class Differentiator {
public:
    explicit Differentiator(GraphBuilder& graph) : graph_(graph), nodes_(graph.nodes()) {}

    void add(ValueId value, ValueId gradient) {
        const auto [entry, isNew] = gradients_.try_emplace(value, gradient);
        if (!isNew) entry->second = graph_.node({"Add", {entry->second, gradient}});
    }

    ValueId gradientOf(ValueId value) const {
        const auto found = gradients_.find(value);
        return found != gradients_.end() ? found->second : kNoValue;
    }

    /// `tape` may be kNoValue.
    void propagate(ValueId tape) {
        tape_ = tape;
        for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
            std::vector<ValueId> upstream;
            for (const ValueId output : node->outputs) upstream.push_back(gradientOf(output));
            if (std::ranges::count(upstream, kNoValue) < std::ssize(upstream)) apply(*node, upstream);
        }
    }

private:
    void apply(const Node& node, const std::vector<ValueId>& upstream) {
        const std::string_view type = node.op->info.name;
        const ValueId x = node.inputs[0];
        const ValueId g = upstream[0];
        if (GraphBuilder::isReshape(node)) return add(x, graph_.reshapeLike(g, x));
        if (type == "LSTM") return callOperator(node, upstream, "LSTMGrad", 8, {0, 1, 2, 3, 5, 6, 7});
        if (type == "SRU") return callOperator(node, upstream, "SRUGrad", 8, {0, 1, 2, 4, 5});
        if (type == "GRU") return callOperator(node, upstream, "GRUGrad", 6, {0, 1, 2, 3, 5});
        if (type == "RNN") return callOperator(node, upstream, "RNNGrad", 6, {0, 1, 2, 3, 5});
        if (type == "Conv") return callOperator(node, upstream, "ConvGrad", 3, {0, 1, 2});
        if (type == "Conv2D") return callOperator(node, upstream, "Conv2DGrad", 3, {0, 1, 2});
        if (type == "Transpose") {
            const Ints& order = *findAttribute<Ints>(node.attributes, "perm");
            Ints inverse(order.size());
            for (size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = static_cast<int64_t>(axis);
            return add(x, graph_.node({"Transpose", {g}, {{"perm", inverse}}}));
        }
        // The rest are the RNN's projection: tanh(h @ weights + bias), for h [steps, batch, hidden].
        if (type == "Tanh") {
            const ValueId square = graph_.node({"Mul", {node.outputs[0], node.outputs[0]}});
            return add(x, graph_.node({"Sub", {g, graph_.node({"Mul", {g, square}})}}));
        }
        if (type == "Add") {
            add(node.inputs[1], einsum("tno->o", {g}));
            return add(x, g);
        }
        if (type != "MatMul") failUnsupported("it has no backward pass");
        add(node.inputs[1], einsum("tnh,tno->ho", {x, g}));
        add(x, einsum("tno,ho->tnh", {g, node.inputs[1]}));
    }

    ValueId einsum(const std::string& equation, std::vector<ValueId> operands) {
        return graph_.node({"Einsum", std::move(operands), {{"equation", equation}}});
    }

    /// The operator takes the node's inputs, any tape and the upstream gradients, and gives those of the inputs listed.
    void callOperator(const Node& node, const std::vector<ValueId>& upstream, std::string_view name, size_t inputCount,
                      std::initializer_list<size_t> differentiable) {
        GraphBuilder::Call call{name, node.inputs, node.attributes,
                                name == "Conv2DGrad" ? kGyreDomain : kInternalDomain};
        if (call.domain == kInternalDomain) call.opset = kNewestOpset;
        call.inputs.resize(inputCount, kNoValue);
        if (isRecurrent(node)) call.inputs.push_back(tape_);
        call.inputs.insert(call.inputs.end(), upstream.begin(), upstream.end());
        std::vector<bool> isWanted;
        for (const size_t input : differentiable) isWanted.push_back(node.input(input) != kNoValue);
        const std::vector<ValueId> results = graph_.nodeGiving(isWanted, std::move(call));
        for (size_t k = 0; k < results.size(); ++k) {
            if (results[k] != kNoValue) add(node.inputs[differentiable.begin()[k]], results[k]);
        }
    }

    GraphBuilder& graph_;
    /// The forward pass: a copy, since the graph grows.
    std::vector<Node> nodes_;
    std::map<ValueId, ValueId> gradients_;
    ValueId tape_ = kNoValue;
};

/// The same elements in the Mat's own shape, channels included.
cv::Mat shapedLike(const Tensor& gradient, const cv::Mat& model) {
    const cv::Mat flat = toMat(gradient.reshaped({1, gradient.total()}));
    if (model.dims == 0 || gradient.empty()) return toMat(gradient);
    return flat.reshape(model.channels(), model.dims, model.size.p);
}

}  // namespace

engine::Model recordingTape(engine::Model model) {
    for (Node& node : model.graph.nodes) {
        if (!isRecurrent(node)) continue;
        node.op = builtinOperators().find(kInternalDomain, fmt::format("{}Tape", node.op->info.name), kNewestOpset);
        node.opset = kNewestOpset;
        node.outputs.insert(node.outputs.begin(), model.addValue("tape"));
        prepareLayer(node);
        model.graph.outputs.push_back({node.outputs[0]});
    }
    return model;
}

BackwardPass::BackwardPass(GraphBuilder graph, const std::vector<ValueId>& inputs, const std::vector<ValueId>& outputs,
                           std::vector<bool> hasUpstream, bool takesTape, Net net)
    : hasUpstream_(std::move(hasUpstream)), takesTape_(takesTape), net_(std::move(net)) {
    if (hasUpstream_.size() > outputs.size() || std::ranges::count(hasUpstream_, true) == 0) {
        failInput("backward was given {} gradients, expected one for some or all of the {} outputs",
                  std::ranges::count(hasUpstream_, true), outputs.size());
    }
    Differentiator differentiator(graph);
    for (size_t k = 0; k < hasUpstream_.size(); ++k) {
        if (!hasUpstream_[k]) continue;
        const std::string name = fmt::format("the gradient of output {}", k);
        differentiator.add(outputs[k], graph.expectLike(graph.input(name), outputs[k], name));
    }
    differentiator.propagate(takesTape ? graph.input("tape") : kNoValue);

    std::vector<ValueId> results;
    const auto deliver = [&](ValueId value) {
        const ValueId gradient = differentiator.gradientOf(value);
        if (gradient != kNoValue) results.push_back(gradient);
        return gradient != kNoValue;
    };
    for (size_t k = 0; k < inputs.size(); ++k) {
        if (deliver(inputs[k])) inputPositions_.push_back(k);
    }
    for (const GraphBuilder::BlobUse& use : graph.blobUses()) {
        if (!deliver(use.value)) continue;
        blobUses_.push_back(use);
        if (use.permutation.empty()) continue;
        results.back() = graph.node({"Transpose", {results.back()}, {{"perm", use.permutation}}});
    }
    NetAccess::impl(net_).load(std::move(graph).finish(results));
}

LayerGradients BackwardPass::run(const std::vector<cv::Mat>& inputs, const std::vector<cv::Mat>& upstream,
                                 const Tensor& tape, const std::vector<cv::Mat>& blobs) {
    NetAccess::Impl& net = NetAccess::impl(net_);
    size_t position = 0;
    for (const auto* mats : {&inputs, &upstream}) {
        for (const cv::Mat& mat : *mats) {
            if (!isUnset(mat)) net.storeInput(position++, toTensor(mat));
        }
    }
    if (takesTape_) net.shareInput(position, tape);
    const std::span<const Tensor> results = net.run({});
    // The next tape can have this one's memory only if nobody holds it.
    if (takesTape_) net.shareInput(position, Tensor());

    LayerGradients gradients{std::vector<cv::Mat>(inputs.size()), std::vector<cv::Mat>(blobs.size())};
    auto result = results.begin();
    for (const size_t k : inputPositions_) gradients.inputs[k] = shapedLike(*result++, inputs[k]);
    for (const GraphBuilder::BlobUse& use : blobUses_) {
        gradients.blobs[use.index] = shapedLike(use.toBlobOrder ? use.toBlobOrder(*result) : *result, blobs[use.index]);
        ++result;
    }
    for (size_t k = 0; k < blobs.size(); ++k) {
        if (!gradients.blobs[k].empty() || blobs[k].empty()) continue;
        gradients.blobs[k] = cv::Mat::zeros(blobs[k].dims, blobs[k].size.p, blobs[k].type());
    }
    return gradients;
}

}  // namespace gyre
