#pragma once

#include <gyre/net.hpp>

#include "dnn/layer_graph.hpp"
#include "dnn/survey.hpp"
#include "runtime/compiler.hpp"
#include "runtime/scheduler.hpp"

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gyre {

class DeviceLink;
class StreamCache;

/// What the user has chosen. Clones and streams begin with a copy.
struct NetSettings {
    /// Makes `pool` and `plan.threads` match `threads`, and says whether they changed.
    bool updatePool();
    engine::PlanOptions planOptions() const;

    /// 0 follows OpenCV.
    int threads = 0;
    /// The GPU that is used, or would be.
    int cudaDevice = 0;
    bool mayFallBack = true;
    engine::Settings plan;
    engine::DisabledPasses disabled;
    std::shared_ptr<engine::ThreadPool> pool;
};

class Net::Impl {
public:
    Impl() = default;
    explicit Impl(std::shared_ptr<const engine::Compiler> compiler, NetSettings settings = {});

    Impl clone();
    /// For a Net without added layers. It keeps its settings and its memory.
    void replaceModel(engine::Model model);

    bool empty() const { return compiler_ == nullptr && (!layers_ || layers_->entries().size() == 1); }
    /// Brings compiler() and outputs() up to date with the layers. An InputError if the Net is empty.
    void refresh();
    const std::shared_ptr<const engine::Compiler>& compiler() const;
    const std::vector<TensorInfo>& inputs() const { return inputs_; }
    const std::vector<TensorInfo>& outputs() const { return outputs_; }

    /// Made on first use. Only editLayers may add to it.
    LayerGraph& layers();
    void editLayers(engine::FunctionRef<void(LayerGraph&)> edit);
    Survey survey(std::span<const engine::TensorSpec> inputs);

    const NetSettings& settings() const { return settings_; }
    /// Drops the plans, which were made for the old settings.
    void changeSettings(engine::FunctionRef<void(NetSettings&)> change);

    /// An empty name means the first.
    size_t inputIndex(const std::string& name) const;
    /// Copies a tensor that conformInput has passed.
    void storeInput(size_t index, const Tensor& tensor);
    /// Takes another Net's result without a copy. Tensor() lets go of it.
    void shareInput(size_t index, const Tensor& result);
    void borrowInput(size_t index, const DeviceTensor& tensor);
    /// Tensor() for one that is on a device.
    const Tensor& storedInput(size_t index) const { return inputTensors_[index]; }

    /// The values that a name stands for: a tensor, or else each output of a node.
    std::vector<engine::ValueId> valuesNamed(const std::string& name) const;
    /// No names means the model's outputs. A name gives its first value, or all if `wholeNodes`.
    std::span<const Tensor> forward(std::span<const std::string> names, bool wholeNodes = false);
    std::vector<DeviceTensor> forwardOnDevice(std::span<const std::string> names);
    void setCudaStream(void* stream) { cudaStream_ = stream; }
    /// How many results each name of the last forward gave.
    const std::vector<size_t>& resultCounts() const { return requests_.front().counts; }

    std::vector<LayerProfile> profile() const;
    size_t arenaBytes() const;

    /// What this Net's streams share. Null until one is opened, and after a change of settings.
    std::shared_ptr<StreamCache>& streamCache() { return streamCache_; }

private:
    /// A list of results that has been asked for, with its plans.
    struct Request {
        std::vector<std::string> names;
        bool wholeNodes;
        std::unique_ptr<engine::Scheduler> scheduler;
        engine::ResultPool results;
        std::vector<size_t> counts;
    };

    void describeInputs(const engine::Model& model);
    void setCompiler(std::shared_ptr<const engine::Compiler> compiler);
    /// A user's layer tells how many outputs it has only when it is planned.
    void countUsersOutputs(std::span<const std::string> names);
    std::span<const Tensor> run(std::span<const std::string> names, bool wholeNodes, bool leavesOnDevice);
    /// An InputError on the CPU.
    DeviceLink& deviceLink();
    Request& requestFor(std::span<const std::string> names, bool wholeNodes);

    std::shared_ptr<const engine::Compiler> compiler_;
    std::optional<LayerGraph> layers_;
    std::vector<TensorInfo> inputs_;
    std::vector<TensorInfo> outputs_;
    NetSettings settings_;
    std::vector<Tensor> inputTensors_;
    std::vector<engine::TensorView> inputViews_;
    std::shared_ptr<engine::Arena> arena_ = std::make_shared<engine::Arena>();
    /// Made on first use.
    std::shared_ptr<DeviceLink> deviceLink_;
    void* cudaStream_ = nullptr;
    /// The latest is first.
    std::list<Request> requests_;
    /// Keeps folded weights, and so their packed forms, across a change of settings.
    std::shared_ptr<const engine::Program> lastProgram_;
    std::shared_ptr<StreamCache> streamCache_;
};

/// The way into a Net for the rest of this module.
struct NetAccess {
    using Impl = Net::Impl;

    static Impl& impl(const Net& net) { return *net.impl_; }
    /// The model must use only the built-in operators and users' layers.
    static Net netOf(engine::Model model, NetSettings settings = {});
};

}  // namespace gyre
