#include "dnn/adapters/layer_adapter.hpp"

#include <gyre/tensor_io.hpp>

#include "dnn/adapters/backward.hpp"
#include "dnn/mats/mats.hpp"
#include "dnn/net/net_impl.hpp"
#include "inference/survey.hpp"

#include <algorithm>
#include <cstring>

namespace gyre {

using engine::failInput;
using Depth = BlobSnapshot::Depth;

namespace {

template <typename MatOrShape>
std::vector<bool> presence(const std::vector<MatOrShape>& inputs) {
    std::vector<bool> present;
    for (const MatOrShape& input : inputs) present.push_back(!isUnset(input));
    return present;
}

std::vector<ValueId> addInputs(GraphBuilder& builder, const std::vector<bool>& present) {
    std::vector<ValueId> inputs;
    for (const bool isPresent : present) {
        inputs.push_back(isPresent ? builder.input(fmt::format("input {}", inputs.size())) : kNoValue);
    }
    return inputs;
}

bool fits(const cv::Mat& target, const cv::Mat& result) {
    return target.type() == result.type() && target.size == result.size;
}

bool isIdentical(const Tensor& left, const Tensor& right) {
    return left.type() == right.type() && left.shape() == right.shape() &&
           (left.empty() || std::memcmp(left.data(), right.data(), left.byteSize()) == 0);
}

void fillOutputs(std::vector<cv::Mat> results, cv::OutputArrayOfArrays outputs) {
    const std::vector<cv::Mat> targets = matsOf(outputs);
    const bool allFit = std::equal(targets.begin(), targets.end(), results.begin(), results.end(), fits);
    for (size_t k = 0; k < std::min(targets.size(), results.size()); ++k) {
        if (!fits(targets[k], results[k])) continue;
        results[k].copyTo(targets[k]);
        results[k] = targets[k];
    }
    if (!allFit) deliverMats(std::move(results), outputs);
}

}  // namespace

void withLayerName(const std::string& type, const std::string& name, engine::FunctionRef<void()> work) {
    try {
        work();
    } catch (...) {
        const engine::CaughtFault caught = engine::caughtFault();
        engine::fail(caught.fault, type + (name.empty() ? "" : " '" + name + "'") + ": " + caught.message);
    }
}

LayerAdapter::Graph LayerAdapter::graph(const std::vector<bool>& present, Depth depth) const {
    // Nets on several threads may share the layer, so the blobs are compared outside the lock.
    std::unique_lock lock(mutex_);
    Graph known = present == present_ ? graph_ : Graph();
    const BlobSnapshot snapshot = snapshot_;
    lock.unlock();
    if (known.model && snapshot.matches(layer_.blobs, depth)) return known;

    lock.lock();
    const bool hasSameForm = graph_.model && present == present_ && snapshot_.matches(layer_.blobs, Depth::Headers);
    if (hasSameForm && graph_.model != known.model && snapshot_.matches(layer_.blobs, depth)) return graph_;
    if (!hasSameForm) ++graph_.revision;
    graph_.model = nullptr;
    withLayerName(layer_.type, layer_.name, [&] {
        if (present.empty() || !present[0]) failInput("it has no first input");
        GraphBuilder builder(layer_.type, layer_.name);
        const std::vector<ValueId> outputs = describe(builder, addInputs(builder, present));
        present_ = present;
        snapshot_ = BlobSnapshot(layer_.blobs);
        graph_.model = std::make_shared<const engine::Model>(std::move(builder).finish(outputs));
    });
    return graph_;
}

bool LayerAdapter::areBlobsHeld() const {
    const std::scoped_lock lock(mutex_);
    return snapshot_.areBlobsHeld();
}

void LayerAdapter::changeSettings(engine::FunctionRef<void()> change) {
    const std::scoped_lock lock(mutex_);
    withLayerName(layer_.type, layer_.name, change);
    graph_.model = nullptr;
}

void LayerAdapter::refuseOnceFinalized(std::string_view setter) const {
    if (isFinalized_) failInput("{} can't be called once the layer is finalized", setter);
}

void LayerAdapter::expectInputs(const std::vector<ValueId>& inputs, size_t most, std::string_view names) {
    if (inputs.size() > most) failInput("it has {} inputs, expected {}", inputs.size(), names);
}

LayerAdapter::Plan LayerAdapter::planAlone(const std::vector<MatShape>& inputs) const {
    const engine::UsageGuard::Claim use = guard_.exclusive();
    NetAccess::Impl& net = NetAccess::impl(privateNet(presence(inputs), Depth::Headers));
    const DataType type = layer_.blobs.empty() ? DataType::Float32 : toDataType(layer_.blobs[0].depth());
    std::vector<engine::TensorSpec> specs;
    for (const MatShape& input : inputs) {
        if (!isUnset(input)) specs.emplace_back(type, toShape(input));
    }
    const engine::Survey survey = net.survey(specs);
    Plan plan{.outputs = {}, .flops = survey.totalFlops};
    for (const engine::Port& output : graphOfNet_->graph.outputs) {
        plan.outputs.push_back(toMatShape(survey.values[output.value].shape));
    }
    return plan;
}

void LayerAdapter::finalizeAlone(cv::InputArrayOfArrays inputs) {
    const engine::UsageGuard::Claim use = guard_.exclusive();
    privateNet(presence(matsOf(inputs)), Depth::Elements);
    markFinalized();
}

std::span<const Tensor> LayerAdapter::runPrivateNet(const std::vector<cv::Mat>& inputs) {
    const Depth depth = backward_ || keepsTape_ ? Depth::Elements : Depth::Headers;
    NetAccess::Impl& net = NetAccess::impl(privateNet(presence(inputs), depth));
    tape_ = {};
    size_t position = 0;
    for (const cv::Mat& mat : inputs) {
        if (!isUnset(mat)) net.storeInput(position++, toTensor(mat));
    }
    const std::span<const Tensor> results = net.run({});
    if (keepsTape_) tape_ = results.back();
    return results.first(graphOfNet_->graph.outputs.size());
}

bool LayerAdapter::hasTapeOf(const std::shared_ptr<const engine::Model>& current,
                             const std::vector<cv::Mat>& inputs) const {
    if (tape_.empty() || current != graphOfNet_) return false;
    size_t position = 0;
    return std::ranges::all_of(inputs, [&](const cv::Mat& mat) {
        return isUnset(mat) || isIdentical(toTensor(mat), NetAccess::impl(net_).storedInput(position++));
    });
}

void LayerAdapter::forwardAlone(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs) {
    const engine::UsageGuard::Claim use = guard_.exclusive();
    std::vector<cv::Mat> results;
    for (const Tensor& result : runPrivateNet(matsOf(inputs))) results.push_back(toMat(result));
    markFinalized();
    fillOutputs(std::move(results), outputs);
}

LayerGradients LayerAdapter::backwardAlone(cv::InputArrayOfArrays inputs, cv::InputArrayOfArrays outputGradients) {
    const engine::UsageGuard::Claim use = guard_.exclusive();
    const std::vector<cv::Mat> mats = matsOf(inputs);
    const std::vector<cv::Mat> upstream = matsOf(outputGradients);
    const auto current = graph(presence(mats), Depth::Elements).model;
    if (current != graphOfBackward_ || backward_->hasUpstream() != presence(upstream)) {
        // A clone shares the forward pass's threads, and the pass that it replaces has memory to hand on.
        const Net net = backward_ ? backward_->net() : privateNet(presence(mats), Depth::Headers).clone();
        withLayerName(layer_.type, layer_.name, [&] {
            GraphBuilder builder(layer_.type, layer_.name);
            const std::vector<ValueId> values = addInputs(builder, presence(mats));
            const std::vector<ValueId> outputs = describe(builder, values);
            backward_ = std::make_shared<BackwardPass>(std::move(builder), values, outputs, presence(upstream),
                                                       keepsTape_, net);
        });
        graphOfBackward_ = current;
    }
    if (keepsTape_ && !hasTapeOf(current, mats)) runPrivateNet(mats);
    return backward_->run(mats, upstream, tape_, layer_.blobs);
}

Net& LayerAdapter::privateNet(const std::vector<bool>& present, Depth depth) const {
    if (const auto current = graph(present, depth).model; current != graphOfNet_) {
        tape_ = {};
        NetAccess::impl(net_).load(keepsTape_ ? recordingTape(*current) : *current);
        graphOfNet_ = current;
    }
    return net_;
}

}  // namespace gyre
