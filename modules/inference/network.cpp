#include "inference/network.hpp"

#include "inference/device_link.hpp"
#include "inference/files/whole_file.hpp"
#include "inference/graphviz.hpp"
#include "inference/ports.hpp"
#include "inference/stream/stream_opener.hpp"
#include "layers/builtin_operators.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// A program asks for few different lists of results; one that walks every layer shouldn't keep plans for each.
constexpr size_t kRequestsKept = 8;

constexpr std::string_view kInUse =
    "the Net is in use on another thread: a Net serves one thread at a time, so give each thread its own clone()";

[[noreturn]] void failEmpty() { failInput("the Net is empty: load a model with readNetFromONNX, or add layers"); }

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

/// Sets a flag for the life of the object.
class FlagScope {
public:
    explicit FlagScope(bool& flag) : flag_(flag) { flag_ = true; }
    FlagScope(const FlagScope&) = delete;
    FlagScope& operator=(const FlagScope&) = delete;
    ~FlagScope() { flag_ = false; }

private:
    bool& flag_;
};

}  // namespace

Network::Network(NetworkSettings settings) : settings_(std::move(settings)), guard_(kInUse) {}
Network::~Network() = default;

Network::Claim Network::claim() const {
    Claim use = guard_.exclusive();
    if (isRunning_) failInput("a layer can't use the Net that is running it: give the layer a clone()");
    return use;
}

void Network::load(Model model, std::vector<Port> optionalInputs) {
    const Claim use = claim();
    const Lock held = lock();
    overridden_.clear();
    inputShapes_.clear();
    optionalShapes_.clear();
    optionalPorts_ = std::move(optionalInputs);
    optionalInputs_ = describePorts(model, optionalPorts_);
    describeInputs(model);
    replaceModel(std::move(model));
    // The inputs keep their memory for the next values, but count as unset.
    std::ranges::fill(inputViews_, TensorView());
    loans_.clear();
    requests_.clear();
    settings_.updatePool();
}

std::unique_ptr<Network> Network::clone() {
    auto copy = std::make_unique<Network>();
    const Lock held = lock();
    copy->copyModelFrom(*this);
    return copy;
}

void Network::copyModelFrom(Network& source) {
    settings_ = source.settings_;
    if (source.empty()) return;
    source.refresh();
    optionalPorts_ = source.optionalPorts_;
    optionalInputs_ = source.optionalInputs_;
    inputShapes_ = source.inputShapes_;
    optionalShapes_ = source.optionalShapes_;
    setCompiler(source.compiler_);
    describeInputs(compiler_->model());
    settings_.updatePool();
}

void Network::replaceModel(Model model) {
    declareInputShapes(model);
    setCompiler(std::make_shared<Compiler>(std::move(model), builtinOperators()));
}

void Network::setCompiler(std::shared_ptr<const Compiler> compiler) {
    arePlansStale_ = true;
    ++revision_;
    streamOpeners_.clear();
    compiler_ = std::move(compiler);
    // Another thread may hold a reference to outputs_, which an edit of the weights must leave alone.
    std::vector<TensorInfo> outputs = describePorts(compiler_->model(), compiler_->model().graph.outputs);
    const auto isSame = [](const TensorInfo& left, const TensorInfo& right) {
        return left.name == right.name && toString(left) == toString(right);
    };
    if (!std::ranges::equal(outputs, outputs_, isSame)) outputs_ = std::move(outputs);
}

void Network::describeInputs(const Model& model) {
    if (model.graph.inputs.size() != inputs_.size() && !overridden_.empty()) {
        // The optional inputs' positions have moved, so they go back to their defaults.
        overridden_.clear();
        inputViews_.resize(inputs_.size());
        loans_.erase(loans_.lower_bound(inputs_.size()), loans_.end());
    }
    std::vector<Port> ports = model.graph.inputs;
    for (const auto& [index, shape] : inputShapes_) declareShape(ports[index], shape);
    inputs_ = describePorts(model, ports);
    inputTensors_.resize(inputs_.size() + overridden_.size());
    inputViews_.resize(inputTensors_.size());
    loans_.erase(loans_.lower_bound(inputTensors_.size()), loans_.end());
}

bool Network::empty() const {
    const Lock held = lock();
    return compiler_ == nullptr;
}

const std::vector<TensorInfo>& Network::outputs() {
    const Lock held = lock();
    if (!empty()) refresh();
    return outputs_;
}

uint64_t Network::revision() {
    const Lock held = lock();
    refresh();
    return revision_;
}

void Network::refresh() {
    if (!compiler_ && empty()) failEmpty();
    applyEdits();
}

std::shared_ptr<const Compiler> Network::compilerWithInputs(std::span<const size_t> optional) const {
    if (optional.empty()) return compiler_;
    std::vector<Port> ports;
    for (const size_t index : optional) ports.push_back(optionalPorts_[index]);
    return std::make_shared<Compiler>(withConstantsAsInputs(compiler_->model(), ports), builtinOperators());
}

void Network::prepareToRun() {
    refresh();
    if (settings_.updatePool() || arePlansStale_) requests_.clear();
    if (arePlansStale_) runCompiler_ = compilerWithInputs(overridden_);
    arePlansStale_ = false;
}

void Network::changeSettings(FunctionRef<void(NetworkSettings&)> change) {
    const Claim use = claim();
    const Lock held = lock();
    change(settings_);
    ++revision_;
    requests_.clear();
    streamOpeners_.clear();
    arena_ = std::make_shared<Arena>();
    if (!deviceLink_) return;
    if (settings_.plan.device == &deviceLink_->workspace()->device()) return deviceLink_->workspace()->release();
    deviceLink_ = nullptr;
    for (TensorView& input : inputViews_) {
        if (input.device != nullptr) input = {};
    }
}

DeviceLink& Network::deviceLink() {
    if (settings_.plan.device == nullptr) {
        failInput("tensors on the GPU need a Net that runs there: call setPreferableBackend(DNN_BACKEND_CUDA) first");
    }
    if (!deviceLink_) deviceLink_ = std::make_shared<DeviceLink>(*settings_.plan.device);
    return *deviceLink_;
}

std::optional<size_t> Network::findOptionalInput(const std::string& name) const {
    if (inputs_.empty() && empty()) failEmpty();
    if (name.empty() || std::ranges::find(inputs_, name, &TensorInfo::name) != inputs_.end()) return std::nullopt;
    const auto found = std::ranges::find(optionalInputs_, name, &TensorInfo::name);
    if (found == optionalInputs_.end()) return std::nullopt;
    return static_cast<size_t>(found - optionalInputs_.begin());
}

void Network::assignInput(const std::string& name, FunctionRef<void(size_t, const TensorInfo&)> store) {
    const Claim use = claim();
    const std::optional<size_t> optional = findOptionalInput(name);
    if (!optional) {
        const size_t index = findInput(name, inputs_, optionalInputs_);
        return store(index, inputs_[index]);
    }

    const size_t number = *optional;
    const auto position = static_cast<size_t>(std::ranges::find(overridden_, number) - overridden_.begin());
    const size_t index = inputs_.size() + position;
    inputTensors_.resize(std::max(inputTensors_.size(), index + 1));
    inputViews_.resize(inputTensors_.size());
    store(index, optionalInputs_[number]);
    if (position < overridden_.size()) return;
    const Lock held = lock();
    overridden_.push_back(number);
    arePlansStale_ = true;
}

std::span<const TensorView> Network::inputViews() const {
    return std::span(inputViews_).first(inputs_.size() + overridden_.size());
}

std::vector<ValueId> Network::valuesNamed(const std::string& name) {
    const Model& model = runCompiler_->model();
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

void Network::forward(std::span<const std::string> names, std::vector<Tensor>& outputs) {
    const Claim use = claim();
    const std::span<const Tensor> results = run(names);
    outputs.assign(results.begin(), results.end());
}

std::vector<DeviceTensor> Network::forwardOnDevice(std::span<const std::string> names) {
    const Claim use = claim();
    DeviceLink& link = deviceLink();
    runRequest(names, false, true);
    return link.takeResults();
}

std::span<const Tensor> Network::runRequest(std::span<const std::string> names, bool wholeNodes, bool leavesOnDevice) {
    try {
        const FlagScope running(isRunning_);
        CancelScope scope;
        scope.watch(settings_.limits);
        Request& request = requestFor(names, wholeNodes);
        readLoans();
        const std::span<Tensor> results = request.results.next();
        if (deviceLink_) {
            DeviceExchange& exchange =
                deviceLink_->beginRun(inputViews(), leavesOnDevice ? results.size() : 0, cudaStream_);
            request.scheduler->run(inputViews(), results, *settings_.pool, exchange);
        } else {
            request.scheduler->run(inputViews(), results, *settings_.pool);
        }
        return results;
    } catch (const std::bad_alloc&) {
        failResource("out of memory");
    } catch (...) {
        rethrowWithInputShapes();
    }
}

Network::Request& Network::requestFor(std::span<const std::string> names, bool wholeNodes) {
    const Lock held = lock();
    prepareToRun();
    const auto found = std::ranges::find_if(requests_, [&](const Request& request) {
        return request.wholeNodes == wholeNodes && std::ranges::equal(request.names, names);
    });
    if (found != requests_.end()) {
        requests_.splice(requests_.begin(), requests_, found);
        return requests_.front();
    }

    // Looking a name up may edit the model, and so renumber the values of the names before it.
    for (const std::string& name : names) valuesNamed(name);
    std::vector<ValueId> values;
    std::vector<size_t> counts;
    if (names.empty()) {
        for (const Port& output : runCompiler_->model().graph.outputs) values.push_back(output.value);
        counts.assign(values.size(), 1);
    }
    for (const std::string& name : names) {
        const std::vector<ValueId> named = valuesNamed(name);
        counts.push_back(wholeNodes ? named.size() : 1);
        values.insert(values.end(), named.begin(), named.begin() + static_cast<int64_t>(counts.back()));
    }
    lastProgram_ = runCompiler_->compile(values, settings_.skippedPasses());
    const auto workspace = settings_.plan.device != nullptr ? deviceLink().workspace() : nullptr;
    if (requests_.size() == kRequestsKept) requests_.pop_back();
    requests_.push_front({{names.begin(), names.end()},
                          wholeNodes,
                          std::make_unique<Scheduler>(lastProgram_, settings_.planOptions(), arena_, workspace),
                          ResultPool(values.size()),
                          std::move(counts)});
    return requests_.front();
}

void Network::planOnly(ValueId value) {
    PlanOptions onHost = settings_.planOptions();
    onHost.settings.device = nullptr;
    Scheduler(runCompiler_->compile({value}, settings_.skippedPasses()), onHost)
        .outputSpecs(inputViews(), *settings_.pool);
    prepareToRun();
}

Survey Network::survey(std::span<const TensorSpec> inputs) {
    const Claim use = claim();
    const Lock held = lock();
    CancelScope scope;
    scope.watch(settings_.limits);
    prepareToRun();
    std::vector<TensorSpec> specs(inputs.begin(), inputs.end());
    for (const TensorView& optional : inputViews().subspan(inputs_.size()))
        specs.emplace_back(optional.type, optional.shape);
    Settings onHost = settings_.plan;
    onHost.device = nullptr;
    const auto take = [&] {
        try {
            return surveyModel(*runCompiler_, onHost, specs, inputTensors_, *settings_.pool);
        } catch (...) {
            rethrowWithInputShapes();
        }
    };

    const std::shared_ptr<const Compiler> surveyed = runCompiler_;
    const Survey first = take();
    // Planning may edit the model: a user's layer tells only then how many outputs it has.
    prepareToRun();
    return runCompiler_ == surveyed ? first : take();
}

std::vector<LayerProfile> Network::profile() const {
    const Claim use = claim();
    std::vector<LayerProfile> entries;
    if (requests_.empty()) return entries;
    requests_.front().scheduler->forEachStep(
        [&](const Step& step, double milliseconds) { entries.push_back(describeStep(step, milliseconds)); });
    return entries;
}

std::string Network::dump() {
    const Claim use = claim();
    const Lock held = lock();
    refresh();
    // The steps of a run before an edit may no longer be this model's.
    return toGraphviz(compiler_->model(), arePlansStale_ ? std::vector<LayerProfile>() : profile());
}

void Network::dumpToFile(const std::string& path) { writeWholeFile(path, {dump()}); }

size_t Network::arenaBytes() const {
    const Claim use = claim();
    size_t bytes = arena_->capacity() + (deviceLink_ ? deviceLink_->workspace()->bytes() : 0);
    for (const Request& request : requests_) bytes += request.scheduler->ownBytes();
    return bytes;
}

std::unique_ptr<NetworkStream> Network::openStream(const StreamOptions& options) {
    Lock held = lock();
    refresh();
    const std::vector<size_t> named = optionalInputsNamed(options, optionalInputs_);
    if (!streamOpeners_.contains(named)) {
        streamOpeners_[named] = std::make_shared<StreamOpener>(compilerWithInputs(named), optionalInputs_, settings_);
    }
    const std::shared_ptr<StreamOpener> opener = streamOpeners_[named];
    const RunLimits limits = settings_.limits;
    // An optional input that is paired as state begins at its default.
    StreamOptions completed = options;
    for (const size_t index : named) {
        const Value& value = compiler_->model().values[optionalPorts_[index].value];
        if (std::ranges::count(options.state, value.name, &StatePair::input) == 0) continue;
        completed.inputs.try_emplace(value.name, value.constant->plain());
    }
    held.unlock();
    return opener->open(completed, limits);
}

std::vector<StatePair> Network::findStatePairs() {
    std::vector<StatePair> pairs;
    if (inputs().size() < 2) return pairs;
    for (const StreamInfo::Input& input : openStream()->describe({}).inputs) {
        if (!input.output.empty()) pairs.push_back({input.name, input.output});
    }
    return pairs;
}

}  // namespace gyre::engine
