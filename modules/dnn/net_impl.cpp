#include "dnn/net_impl.hpp"

#include "core/cpu_limits.hpp"
#include "dnn/device_link.hpp"
#include "dnn/ports.hpp"
#include "layers/builtin_operators.hpp"

#include <algorithm>
#include <cstring>

namespace gyre {

using namespace engine;

namespace {

/// A program asks for few different lists of results; one that walks every layer shouldn't keep plans for each.
constexpr size_t kRequestsKept = 8;

[[noreturn]] void failEmpty() { failInput("the Net is empty: load a model with readNetFromONNX, or add layers"); }

std::string listNames(const std::vector<TensorInfo>& ports) {
    constexpr size_t kMostShown = 20;
    std::string list = ports.empty() ? "none" : "";
    for (size_t k = 0; k < std::min(ports.size(), kMostShown); ++k) {
        list += fmt::format("{}'{}'", k == 0 ? "" : ", ", ports[k].name);
    }
    return ports.size() > kMostShown ? list + " ..." : list;
}

LayerProfile describeStep(const Step& step, double milliseconds) {
    const BackendNode* const onDevice = step.choice != nullptr ? step.choice->node.get() : nullptr;
    LayerProfile entry{.name = std::string(step.name),
                       .type = std::string(step.node->op->info.name),
                       .kernel = onDevice != nullptr ? onDevice->kernelName() : step.layer->kernelName(),
                       .device = onDevice != nullptr ? step.context.settings->device->name() : "cpu",
                       .outputShape = {},
                       .flops = step.layer->flops(step.layerInputs(), Outputs(step.outputs)),
                       .milliseconds = milliseconds,
                       .fallbackReason = step.choice != nullptr ? step.choice->declinedBecause : ""};
    for (const Node* node : step.absorbed) entry.type += fmt::format("+{}", node->op->info.name);
    const auto output = std::ranges::find_if(step.outputs, &TensorSpec::present);
    if (output != step.outputs.end()) entry.outputShape = output->shape;
    return entry;
}

}  // namespace

bool NetSettings::updatePool() {
    const int wanted =
        std::clamp(threads > 0 ? threads : withinCpuQuota(cv::getNumThreads()), 1, ThreadPool::kMaxThreads);
    if (pool && pool->threads() == wanted) return false;
    pool = std::make_shared<ThreadPool>(wanted);
    plan.threads = wanted;
    return true;
}

PlanOptions NetSettings::planOptions() const {
    PlanOptions options = engine::planOptions(plan, disabled);
    options.mayFallBack = mayFallBack;
    return options;
}

Net NetAccess::netOf(Model model, NetSettings settings) {
    Net net;
    impl(net) = Impl(std::make_shared<Compiler>(std::move(model), builtinOperators()), std::move(settings));
    return net;
}

Net::Impl::Impl(std::shared_ptr<const Compiler> compiler, NetSettings settings) : settings_(std::move(settings)) {
    setCompiler(std::move(compiler));
    describeInputs(compiler_->model());
    settings_.updatePool();
}

Net::Impl Net::Impl::clone() {
    refresh();
    Impl copy(compiler_, settings_);
    if (layers_) copy.layers_ = layers_->clone();
    return copy;
}

void Net::Impl::replaceModel(Model model) {
    setCompiler(std::make_shared<Compiler>(std::move(model), builtinOperators()));
    describeInputs(compiler_->model());
    settings_.updatePool();
}

void Net::Impl::describeInputs(const Model& model) {
    inputs_.clear();
    for (const Port& port : model.graph.inputs) inputs_.push_back(describePort(model, port));
    inputTensors_.resize(inputs_.size());
    inputViews_.resize(inputs_.size());
}

void Net::Impl::setCompiler(std::shared_ptr<const Compiler> compiler) {
    requests_.clear();
    streamCache_ = nullptr;
    compiler_ = std::move(compiler);
    outputs_.clear();
    for (const Port& port : compiler_->model().graph.outputs)
        outputs_.push_back(describePort(compiler_->model(), port));
}

void Net::Impl::refresh() {
    if (empty()) failEmpty();
    if (layers_ && layers_->isStale()) setCompiler(std::make_shared<Compiler>(layers_->build(), builtinOperators()));
}

const std::shared_ptr<const Compiler>& Net::Impl::compiler() const {
    if (!compiler_) failEmpty();
    return compiler_;
}

LayerGraph& Net::Impl::layers() {
    if (!layers_) layers_.emplace(compiler_ ? compiler_->model() : Model());
    return *layers_;
}

void Net::Impl::editLayers(FunctionRef<void(LayerGraph&)> edit) {
    edit(layers());
    describeInputs(layers_->imported());
}

Survey Net::Impl::survey(std::span<const TensorSpec> inputs) {
    if (settings_.updatePool()) requests_.clear();
    const auto take = [&] {
        refresh();
        Settings onHost = settings_.plan;
        onHost.device = nullptr;
        return surveyModel(*compiler_, onHost, inputs, inputTensors_, *settings_.pool);
    };
    const Survey first = take();
    // A user's layer may have turned out to have more outputs.
    return layers_ && layers_->isStale() ? take() : first;
}

void Net::Impl::countUsersOutputs(std::span<const std::string> names) {
    for (const std::string& name : names) {
        const std::optional<ValueId> output = layers_ ? layers_->uncountedOutput(name) : std::nullopt;
        if (!output) continue;
        PlanOptions onHost = settings_.planOptions();
        onHost.settings.device = nullptr;
        Scheduler(compiler_->compile({*output}, settings_.disabled), onHost).outputSpecs(inputViews_, *settings_.pool);
        refresh();
    }
}

void Net::Impl::changeSettings(FunctionRef<void(NetSettings&)> change) {
    change(settings_);
    requests_.clear();
    streamCache_ = nullptr;
    arena_ = std::make_shared<Arena>();
    if (!deviceLink_) return;
    if (settings_.plan.device == &deviceLink_->workspace()->device()) return deviceLink_->workspace()->release();
    deviceLink_ = nullptr;
    for (TensorView& input : inputViews_) {
        if (input.device != nullptr) input = {};
    }
}

DeviceLink& Net::Impl::deviceLink() {
    if (settings_.plan.device == nullptr) {
        failInput("tensors on the GPU need a Net that runs there: call setPreferableBackend(DNN_BACKEND_CUDA) first");
    }
    if (!deviceLink_) deviceLink_ = std::make_shared<DeviceLink>(*settings_.plan.device);
    return *deviceLink_;
}

size_t Net::Impl::inputIndex(const std::string& name) const {
    if (empty() && inputs_.empty()) failEmpty();
    const auto found = name.empty() ? inputs_.begin() : std::ranges::find(inputs_, name, &TensorInfo::name);
    if (found == inputs_.end()) failInput("the model has no input '{}'; its inputs: {}", name, listNames(inputs_));
    return static_cast<size_t>(found - inputs_.begin());
}

void Net::Impl::storeInput(size_t index, const Tensor& tensor) {
    Tensor& stored = inputTensors_[index];
    if (settings_.plan.device != nullptr) {
        stored = deviceLink().pinInput(index, tensor.type(), tensor.shape());
    } else {
        TensorStorage::recycle(stored, tensor.type(), tensor.shape());
    }
    if (!tensor.empty()) std::memcpy(stored.data(), tensor.data(), tensor.byteSize());
    inputViews_[index] = TensorView(stored);
}

void Net::Impl::shareInput(size_t index, const Tensor& result) {
    inputTensors_[index] = result;
    inputViews_[index] = TensorView(inputTensors_[index]);
}

void Net::Impl::borrowInput(size_t index, const DeviceTensor& tensor) {
    inputViews_[index] = deviceLink().borrowInput(index, tensor, inputs_[index]);
    inputTensors_[index] = {};
}

std::vector<ValueId> Net::Impl::valuesNamed(const std::string& name) const {
    if (auto added = layers_ ? layers_->addedValues(name) : std::vector<ValueId>(); !added.empty()) return added;
    const Model& model = compiler_->model();
    const auto isNamed = [&](ValueId value) { return value != kNoValue && model.values[value].name == name; };
    if (name.empty() && !model.graph.outputs.empty()) return {model.graph.outputs[0].value};
    for (const auto* ports : {&model.graph.outputs, &model.graph.inputs}) {
        if (const auto port = std::ranges::find_if(*ports, isNamed, &Port::value); port != ports->end()) {
            return {port->value};
        }
    }
    for (const Node& node : model.graph.nodes) {
        for (const auto* values : {&node.outputs, &node.inputs}) {
            if (const auto value = std::ranges::find_if(*values, isNamed); value != values->end()) return {*value};
        }
    }
    const auto node = std::ranges::find(model.graph.nodes, name, &Node::name);
    if (node == model.graph.nodes.end() || node->outputs.empty()) {
        failInput("the model has no tensor or node '{}'; its outputs: {}", name, listNames(outputs_));
    }
    std::vector<ValueId> values = node->outputs;
    std::erase(values, kNoValue);
    return values;
}

std::span<const Tensor> Net::Impl::forward(std::span<const std::string> names, bool wholeNodes) {
    return run(names, wholeNodes, false);
}

std::vector<DeviceTensor> Net::Impl::forwardOnDevice(std::span<const std::string> names) {
    DeviceLink& link = deviceLink();
    run(names, false, true);
    return link.takeResults();
}

std::span<const Tensor> Net::Impl::run(std::span<const std::string> names, bool wholeNodes, bool leavesOnDevice) {
    try {
        refresh();
        if (settings_.updatePool()) requests_.clear();
        Request& request = requestFor(names, wholeNodes);
        const std::span<Tensor> results = request.results.next();
        if (deviceLink_) {
            DeviceExchange& exchange =
                deviceLink_->beginRun(inputViews_, leavesOnDevice ? results.size() : 0, cudaStream_);
            request.scheduler->run(inputViews_, results, *settings_.pool, exchange);
        } else {
            request.scheduler->run(inputViews_, results, *settings_.pool);
        }
        return results;
    } catch (const std::bad_alloc&) {
        failResource("out of memory");
    }
}

std::vector<LayerProfile> Net::Impl::profile() const {
    std::vector<LayerProfile> entries;
    if (requests_.empty()) return entries;
    requests_.front().scheduler->forEachStep(
        [&](const Step& step, double milliseconds) { entries.push_back(describeStep(step, milliseconds)); });
    return entries;
}

size_t Net::Impl::arenaBytes() const {
    size_t bytes = arena_->capacity() + (deviceLink_ ? deviceLink_->workspace()->bytes() : 0);
    for (const Request& request : requests_) bytes += request.scheduler->ownBytes();
    return bytes;
}

Net::Impl::Request& Net::Impl::requestFor(std::span<const std::string> names, bool wholeNodes) {
    const auto found = std::ranges::find_if(requests_, [&](const Request& request) {
        return request.wholeNodes == wholeNodes && std::ranges::equal(request.names, names);
    });
    if (found != requests_.end()) {
        requests_.splice(requests_.begin(), requests_, found);
        return requests_.front();
    }

    countUsersOutputs(names);
    std::vector<ValueId> values;
    std::vector<size_t> counts;
    if (names.empty()) {
        for (const Port& output : compiler_->model().graph.outputs) values.push_back(output.value);
        counts.assign(values.size(), 1);
    }
    for (const std::string& name : names) {
        const std::vector<ValueId> named = valuesNamed(name);
        counts.push_back(wholeNodes ? named.size() : 1);
        values.insert(values.end(), named.begin(), named.begin() + static_cast<int64_t>(counts.back()));
    }
    lastProgram_ = compiler_->compile(values, settings_.disabled);
    const auto workspace = settings_.plan.device != nullptr ? deviceLink().workspace() : nullptr;
    if (requests_.size() == kRequestsKept) requests_.pop_back();
    requests_.push_front({{names.begin(), names.end()},
                          wholeNodes,
                          std::make_unique<Scheduler>(lastProgram_, settings_.planOptions(), arena_, workspace),
                          ResultPool(values.size()),
                          std::move(counts)});
    return requests_.front();
}

}  // namespace gyre
