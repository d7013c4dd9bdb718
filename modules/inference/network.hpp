#pragma once

#include <gyre/descriptions.hpp>
#include <gyre/device_tensor.hpp>
#include <gyre/stream_options.hpp>

#include "importer/onnx.hpp"
#include "inference/network_settings.hpp"
#include "inference/survey.hpp"
#include "inference/usage_guard.hpp"
#include "runtime/block_pool.hpp"
#include "runtime/scheduler.hpp"

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace gyre::engine {

struct Converter;
class DeviceLink;
class NetworkStream;
class StreamOpener;

using NamedTensor = std::pair<std::string, Tensor>;

/// A model with its settings, inputs and plans: gyre::Net on Tensor alone. <gyre/net.hpp> documents the methods that
/// the two share. A call that throws leaves the Network usable.
///
/// Threads. The descriptions of inputs and outputs, clone, openStream and findStatePairs may be called from any thread
/// at any time: they take lock(), which a run holds only while it prepares. Every other method takes claim(), and so is
/// an error while another thread is in one of them.
class Network {
public:
    using Claim = UsageGuard::Claim;
    using Lock = std::unique_lock<std::recursive_mutex>;

    /// It is empty until a model is loaded.
    explicit Network(NetworkSettings settings = {});
    Network(const Network&) = delete;
    Network& operator=(const Network&) = delete;
    virtual ~Network();

    /// Replaces the model, and keeps the settings and the memory. See loading.hpp.
    void load(ImportedModel imported) { load(std::move(imported.model), std::move(imported.optionalInputs)); }
    void load(Model model, std::vector<Port> optionalInputs = {});
    std::unique_ptr<Network> clone();

    virtual bool empty() const;
    const std::vector<TensorInfo>& inputs() const { return inputs_; }
    const std::vector<TensorInfo>& optionalInputs() const { return optionalInputs_; }
    const std::vector<TensorInfo>& outputs();

    /// Replaces the shape that the model declares for an input; -1 is a free size.
    void setInputShape(const std::string& name, const Shape& shape);
    void setInput(const std::string& name, const Tensor& tensor);
    /// Sets an input to a copy of what `conform` gives, which must be of the input's type and shape.
    void setInputFrom(const std::string& name, FunctionRef<Tensor(const TensorInfo& input, const Converter&)> conform);
    void lendInput(const std::string& name, FunctionRef<Tensor(const TensorInfo& input)> tensorFor);
    /// Net::inputTensor.
    Tensor inputBuffer(const std::string& name, FunctionRef<Shape(const TensorInfo& input)> shapeFor);
    void setDeviceInput(const std::string& name, const DeviceTensor& tensor);

    /// Computes the named tensors, or with no names the model's outputs.
    void forward(std::span<const std::string> names, std::vector<Tensor>& outputs);
    /// Runs on these inputs alone, and copies only those that need converting. Afterwards no input is set, so the
    /// tensors need only last for the call. An optional input that is not among them has its default.
    void forwardWith(std::span<const NamedTensor> inputs, std::span<const std::string> names,
                     std::vector<Tensor>& outputs);
    std::vector<DeviceTensor> forwardOnDevice(std::span<const std::string> names);

    std::unique_ptr<NetworkStream> openStream(const StreamOptions& options = {});
    std::vector<StatePair> findStatePairs();

    void useCpu();
    /// By default the GPU that was last chosen, or GPU 0.
    void useCuda(std::optional<int> number = std::nullopt);
    void setCudaStream(void* stream);
    /// A move between the CPU and a GPU sets it back to float32.
    void setWeightPrecision(WeightPrecision precision);
    void enableCpuFallback(bool enabled);
    void setNumThreads(int threads);
    void setMemoryLimit(size_t bytes);
    void setTimeLimit(std::chrono::duration<double> limit);
    void setCancelToken(const CancelToken& token);
    void enableWinograd(bool enabled);
    void enableFusion(bool enabled);
    void enablePass(const std::string& name, bool enabled);
    /// Drops the plans, which were made for the old settings.
    void changeSettings(FunctionRef<void(NetworkSettings&)> change);

    std::vector<LayerProfile> profile() const;
    /// The model in Graphviz's DOT language, with the kernels and devices of the last run.
    std::string dump();
    void dumpToFile(const std::string& path);
    size_t arenaBytes() const;
    /// Takes a spec for each of inputs().
    Survey survey(std::span<const TensorSpec> inputs);

    // For the APIs that are built on this class. The methods after claim() and lock() need the caller to hold a claim.

    /// Keeps other threads out across several calls.
    Claim claim() const;
    Lock lock() const { return Lock(mutex_); }

    /// Copies a tensor into the input at this position, unchecked.
    void storeInput(size_t index, const Tensor& tensor);
    /// Takes another Network's result as an input without a copy. Tensor() lets go of it.
    void shareInput(size_t index, const Tensor& result);
    /// Tensor() for an input that is unset or on a device.
    const Tensor& storedInput(size_t index) const { return inputTensors_[index]; }
    /// As forward, but the span lasts only until the next call. A node's name gives its first output, or all of them if
    /// `wholeNodes`.
    std::span<const Tensor> run(std::span<const std::string> names, bool wholeNodes = false) {
        return runRequest(names, wholeNodes, false);
    }
    /// How many results each name of the last run gave.
    const std::vector<size_t>& resultCounts() const { return requests_.front().counts; }
    /// Copies of the inputs that are set, by name. An input on a device is an Unsupported fault.
    std::map<std::string, Tensor> copyInputs() const;
    /// Changes whenever the model or a setting does, so that a clone can be known to be out of date.
    uint64_t revision();

protected:
    // For a subclass that edits the model. All of these are called with the lock held.

    /// Calls replaceModel if the model has been edited.
    virtual void applyEdits() {}
    /// The values that a name stands for: a tensor, or else each output of a node.
    virtual std::vector<ValueId> valuesNamed(const std::string& name);
    /// Takes an edited model, in which the optional inputs have the same ValueIds. The inputs stay set.
    void replaceModel(Model model);
    void describeInputs(const Model& model);
    /// Takes the model, the weights and the settings of `source`, but not its inputs or plans.
    void copyModelFrom(Network& source);
    const NetworkSettings& settings() const { return settings_; }
    /// Null while no model has been given.
    const Model* model() const { return compiler_ ? &compiler_->model() : nullptr; }
    /// Plans on the CPU as far as `value`, for the inputs that are set, and applies the edits that this causes.
    void planOnly(ValueId value);

private:
    /// A list of results that has been asked for, with its plans.
    struct Request {
        std::vector<std::string> names;
        bool wholeNodes;
        std::unique_ptr<Scheduler> scheduler;
        ResultPool results;
        std::vector<size_t> counts;
    };

    /// An input whose entry in inputTensors_ the caller may write between runs.
    struct Loan {
        /// Whether it came from inputBuffer.
        bool isOwnBuffer = false;
        /// What a run reads where it can't read the lent tensor itself.
        Tensor copy;
    };

    /// Applies any edits. An Input fault if the Network is empty.
    void refresh();
    /// Writes the shapes of setInputShape into a model.
    void declareInputShapes(Model& model) const;
    /// Inside a catch block: throws again. Once setInputShape has changed a shape, a Model fault is blamed on that.
    [[noreturn]] void rethrowWithInputShapes() const;
    void setCompiler(std::shared_ptr<const Compiler> compiler);
    /// The compiler of the model in which these optional inputs are inputs rather than constants.
    std::shared_ptr<const Compiler> compilerWithInputs(std::span<const size_t> optional) const;
    /// Refreshes, and drops the plans that the model or the pool has outdated.
    void prepareToRun();
    /// The position in optionalInputs_ of the input that a name stands for, if it is one of those.
    std::optional<size_t> findOptionalInput(const std::string& name) const;
    /// Calls `store` with an input's position in inputViews_. If it throws, an optional input keeps its default.
    void assignInput(const std::string& name, FunctionRef<void(size_t index, const TensorInfo& input)> store);
    void beginLoan(size_t index, const Tensor& tensor, bool isOwnBuffer);
    void unsetInputs();
    /// Before a run: points inputViews_ at the present values of the lent inputs.
    void readLoans();
    /// Makes `copy` hold the tensor's values, and the input's view show `copy`.
    void copyInput(size_t index, const Tensor& tensor, Tensor& copy);
    ThreadPool& copyingThreads() const;
    std::span<const TensorView> inputViews() const;
    std::span<const Tensor> runRequest(std::span<const std::string> names, bool wholeNodes, bool leavesOnDevice);
    Request& requestFor(std::span<const std::string> names, bool wholeNodes);
    /// An Input fault on the CPU.
    DeviceLink& deviceLink();

    // Written under the lock.

    mutable std::recursive_mutex mutex_;
    /// Of the model with every optional input at its default.
    std::shared_ptr<const Compiler> compiler_;
    std::vector<Port> optionalPorts_;
    std::vector<TensorInfo> inputs_;
    std::vector<TensorInfo> optionalInputs_;
    std::vector<TensorInfo> outputs_;
    /// The shapes that setInputShape has changed, by position in inputs_ and in optionalInputs_.
    std::map<size_t, Shape> inputShapes_;
    std::map<size_t, Shape> optionalShapes_;
    NetworkSettings settings_;
    uint64_t revision_ = 0;
    /// By the optional inputs that a stream's options name.
    std::map<std::vector<size_t>, std::shared_ptr<StreamOpener>> streamOpeners_;
    /// The model or `overridden_` has changed since runCompiler_ and the requests were made.
    bool arePlansStale_ = true;

    // Used under the claim.

    mutable UsageGuard guard_;
    bool isRunning_ = false;
    /// The optional inputs that have been set, in order. In inputTensors_ and inputViews_ they follow the required
    /// ones.
    std::vector<size_t> overridden_;
    std::vector<Tensor> inputTensors_;
    std::vector<TensorView> inputViews_;
    /// By position in inputTensors_.
    std::map<size_t, Loan> loans_;
    BlockPool inputMemory_;
    std::shared_ptr<const Compiler> runCompiler_;
    std::shared_ptr<Arena> arena_ = std::make_shared<Arena>();
    /// Made on first use.
    std::shared_ptr<DeviceLink> deviceLink_;
    void* cudaStream_ = nullptr;
    /// The latest is first.
    std::list<Request> requests_;
    /// Keeps folded weights, and so their packed forms, across a change of settings.
    std::shared_ptr<const Program> lastProgram_;
};

}  // namespace gyre::engine
