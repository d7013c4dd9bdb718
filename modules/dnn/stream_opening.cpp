// From the names in StreamOptions to a stream.

#include "dnn/conform_input.hpp"
#include "dnn/net_impl.hpp"
#include "dnn/stream_impl.hpp"
#include "runtime/stream/pairing.hpp"

#include <algorithm>

namespace gyre {

using namespace engine;

/// The models of a Net's latest streams, so that those opened alike share plans and can be batched.
class StreamCache {
public:
    explicit StreamCache(const NetAccess::Impl& net)
        : inputs(std::make_shared<const std::vector<TensorInfo>>(net.inputs())),
          compiler_(net.compiler()),
          settings_(net.settings()) {}

    std::shared_ptr<StreamModel> modelFor(StreamRoles roles) {
        // Options differ by a few names, so a program has few kinds of stream.
        constexpr size_t kModelsKept = 16;
        const std::scoped_lock lock(mutex_);
        if (settings_.updatePool()) models_.clear();
        const auto found = std::ranges::find_if(models_, [&](const auto& model) { return model->roles() == roles; });
        if (found != models_.end()) return *found;
        StreamModel::Setup setup{compiler_, settings_.disabled, settings_.planOptions(), settings_.pool};
        models_.push_back(std::make_shared<StreamModel>(std::move(setup), std::move(roles)));
        if (models_.size() > kModelsKept) models_.erase(models_.begin());
        return models_.back();
    }

    const std::shared_ptr<const std::vector<TensorInfo>> inputs;

private:
    std::shared_ptr<const Compiler> compiler_;
    std::mutex mutex_;
    NetSettings settings_;
    std::vector<std::shared_ptr<StreamModel>> models_;
};

namespace {

std::shared_ptr<StreamCache> cacheOf(NetAccess::Impl& net) {
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    net.refresh();
    std::shared_ptr<StreamCache>& cache = net.streamCache();
    if (!cache) cache = std::make_shared<StreamCache>(net);
    return cache;
}

size_t outputIndex(const NetAccess::Impl& net, const std::string& name) {
    const auto found = std::ranges::find(net.outputs(), name, &TensorInfo::name);
    if (found != net.outputs().end()) return static_cast<size_t>(found - net.outputs().begin());
    std::string known;
    for (const TensorInfo& output : net.outputs())
        known += fmt::format("{}'{}'", known.empty() ? "" : ", ", output.name);
    failInput("the model has no output '{}'; its outputs: {}", name, known);
}

/// Copies of the constants and first values, by their inputs' positions.
std::vector<Tensor> givenInputs(const NetAccess::Impl& net, const StreamOptions& options) {
    std::vector<Tensor> given(net.inputs().size());
    for (const auto& [name, tensor] : options.inputs) {
        const size_t index = net.inputIndex(name);
        given[index] = conformInput(tensor, net.inputs()[index]).clone();
    }
    return given;
}

StreamRoles assignRoles(const NetAccess::Impl& net, const StreamOptions& options, const std::vector<Tensor>& given) {
    const std::vector<TensorInfo>& inputs = net.inputs();
    StreamRoles roles{.carriers = options.carriedLayers};
    std::ranges::sort(roles.carriers);
    if (options.frames.empty()) roles.frames.push_back(net.inputIndex(""));
    for (const std::string& name : options.frames) roles.frames.push_back(net.inputIndex(name));
    std::vector<size_t> sources(inputs.size(), kNoSource);
    for (const StatePair& pair : options.state) {
        size_t& source = sources[net.inputIndex(pair.input)];
        if (source != kNoSource) failInput("the state '{}' is paired twice", pair.input);
        source = outputIndex(net, pair.output);
    }

    for (size_t k = 0; k < inputs.size(); ++k) {
        const bool isGiven = given[k].type() != DataType::Undefined;
        const bool isPaired = sources[k] != kNoSource;
        if (const auto times = std::ranges::count(roles.frames, k); times > 0) {
            if (times > 1) failInput("the frame '{}' is named twice", inputs[k].name);
            if (isGiven || isPaired) {
                failInput("the input '{}' is a frame, so it can't be {} too", inputs[k].name,
                          isPaired ? "state" : "a constant");
            }
        } else if (isGiven && !isPaired) {
            roles.constants.push_back(k);
        } else if (isPaired || options.state.empty()) {
            roles.states.push_back(k);
            if (isPaired) roles.sources.push_back(sources[k]);
        }
    }
    return roles;
}

}  // namespace

Stream Net::openStream() const { return openStream({}); }

Stream Net::openStream(const StreamOptions& options) const {
    const std::shared_ptr<StreamCache> cache = cacheOf(*impl_);
    const auto given = std::make_shared<const std::vector<Tensor>>(givenInputs(*impl_, options));
    Stepper stepper(cache->modelFor(assignRoles(*impl_, options, *given)), given);
    return StreamAccess::open(std::make_unique<StreamAccess::Impl>(std::move(stepper), cache->inputs));
}

std::vector<StatePair> findStatePairs(const Net& net) {
    NetAccess::impl(net).refresh();
    const Compiler& compiler = *NetAccess::impl(net).compiler();
    const std::vector<size_t> sources = guessSources(*withoutDeadCode(compiler), compiler.registry());
    std::vector<StatePair> pairs;
    for (size_t k = 0; k < sources.size(); ++k) {
        if (sources[k] != kNoSource) pairs.push_back({net.inputs()[k + 1].name, net.outputs()[sources[k]].name});
    }
    return pairs;
}

}  // namespace gyre
