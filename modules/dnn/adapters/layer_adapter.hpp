#pragma once

// gyre's public layer classes compute nothing themselves. Each is an adapter, which describes the layer as a small
// graph of the engine's operators. A Net splices that graph into its own, and a layer used alone runs it in a private
// Net.

#include <gyre/layer.hpp>
#include <gyre/net.hpp>

#include "core/function_ref.hpp"
#include "dnn/adapters/graph_builder.hpp"
#include "dnn/adapters/param_reader.hpp"
#include "dnn/layers/blobs.hpp"
#include "inference/usage_guard.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace gyre {

class BackwardPass;

/// Runs `work`, and puts "type 'name': " before any fault.
void withLayerName(const std::string& type, const std::string& name, engine::FunctionRef<void()> work);

class LayerAdapter {
public:
    virtual ~LayerAdapter() = default;

    /// The layer as a graph, with copies of the blobs as its weights.
    struct Graph {
        std::shared_ptr<const engine::Model> model;
        /// Two graphs of the same revision differ only by what was written into the blobs' elements.
        uint64_t revision = 0;
    };

    /// The graph with one input for each position that is `present`. Its model is the same object, with the same packed
    /// weights, until the blobs or the settings change. Thread-safe.
    Graph graph(const std::vector<bool>& present, BlobSnapshot::Depth depth) const;
    /// For the blobs of the last graph(): see BlobSnapshot.
    bool areBlobsHeld() const;

    void markFinalized() { isFinalized_ = true; }

protected:
    explicit LayerAdapter(const Layer& layer) : layer_(layer) {}

    /// Checks the blobs, and gives the outputs. There is a first input; others may be kNoValue.
    virtual std::vector<ValueId> describe(GraphBuilder& graph, const std::vector<ValueId>& inputs) const = 0;

    /// Runs `change`, which alters what describe() reads, and drops the graph.
    void changeSettings(engine::FunctionRef<void()> change);
    /// For a recurrent adapter's constructor.
    void readKeepTape(ParamReader& reader) { keepsTape_ = reader.flag("keep_tape"); }
    bool isFinalized() const { return isFinalized_; }
    void refuseOnceFinalized(std::string_view setter) const;
    static void expectInputs(const std::vector<ValueId>& inputs, size_t most, std::string_view names);

    struct Plan {
        std::vector<MatShape> outputs;
        int64_t flops = 0;
    };
    Plan planAlone(const std::vector<MatShape>& inputs) const;
    void finalizeAlone(cv::InputArrayOfArrays inputs);
    void forwardAlone(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs);
    LayerGradients backwardAlone(cv::InputArrayOfArrays inputs, cv::InputArrayOfArrays outputGradients);

private:
    Net& privateNet(const std::vector<bool>& present, BlobSnapshot::Depth depth) const;
    /// Gives the outputs, and renews any tape.
    std::span<const Tensor> runPrivateNet(const std::vector<cv::Mat>& inputs);
    bool hasTapeOf(const std::shared_ptr<const engine::Model>& current, const std::vector<cv::Mat>& inputs) const;

    const Layer& layer_;
    std::atomic<bool> isFinalized_ = false;

    mutable std::mutex mutex_;
    mutable Graph graph_;
    mutable std::vector<bool> present_;
    mutable BlobSnapshot snapshot_;

    /// Guards the members below, which serve a layer that is used without a Net.
    mutable engine::UsageGuard guard_{
        "the layer is in use on another thread: create a layer for each thread, or add it to a Net and use clone()"};
    mutable Net net_;
    mutable std::shared_ptr<const engine::Model> graphOfNet_;

    /// The tape was recorded by graphOfNet_, on the inputs that net_ has stored.
    bool keepsTape_ = false;
    mutable Tensor tape_;

    /// Set by the first backward. From then on the layer is being trained, so its blobs may change in place between any
    /// two calls.
    std::shared_ptr<BackwardPass> backward_;
    std::shared_ptr<const engine::Model> graphOfBackward_;
};

/// A public class, with Layer's methods answered by its adapter.
template <typename Public>
class AdapterOf : public Public, public LayerAdapter {
public:
    explicit AdapterOf(const LayerParams& params) : LayerAdapter(static_cast<const Layer&>(*this)) {
        this->setParamsFrom(params);
    }

    using Public::finalize;
    using Public::forward;

    bool getMemoryShapes(const std::vector<MatShape>& inputs, int /*requiredOutputs*/, std::vector<MatShape>& outputs,
                         std::vector<MatShape>& internals) const final {
        outputs = planAlone(inputs).outputs;
        internals.clear();
        return false;
    }
    std::int64_t getFLOPS(const std::vector<MatShape>& inputs, const std::vector<MatShape>& /*outputs*/) const final {
        return planAlone(inputs).flops;
    }
    void finalize(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays /*outputs*/) final { finalizeAlone(inputs); }
    void forward(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs,
                 cv::OutputArrayOfArrays /*internals*/) final {
        forwardAlone(inputs, outputs);
    }
    LayerGradients backward(cv::InputArrayOfArrays inputs, cv::InputArrayOfArrays outputGradients) final {
        return backwardAlone(inputs, outputGradients);
    }
};

/// Builds a ConcreteAdapter(params, reader, arguments...), whose type is `type` unless the parameters name one.
template <typename ConcreteAdapter, typename... Arguments>
cv::Ptr<ConcreteAdapter> createAdapter(const std::string& type, LayerParams params, const Arguments&... arguments) {
    if (params.type.empty()) params.type = type;
    cv::Ptr<ConcreteAdapter> adapter;
    withLayerName(params.type, params.name, [&] {
        ParamReader reader(params);
        adapter = std::make_shared<ConcreteAdapter>(params, reader, arguments...);
        reader.requireAllRead();
    });
    return adapter;
}

}  // namespace gyre
