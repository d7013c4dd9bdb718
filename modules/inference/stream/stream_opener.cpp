#include "inference/stream/stream_opener.hpp"

#include "inference/conform_input.hpp"
#include "inference/ports.hpp"

#include <algorithm>

namespace gyre::engine {

StreamOpener::StreamOpener(std::shared_ptr<const Compiler> compiler, std::vector<TensorInfo> optionalInputs,
                           NetworkSettings settings)
    : compiler_(std::move(compiler)),
      inputs_(std::make_shared<const std::vector<TensorInfo>>(
          describePorts(compiler_->model(), compiler_->model().graph.inputs))),
      optionalInputs_(std::move(optionalInputs)),
      outputs_(describePorts(compiler_->model(), compiler_->model().graph.outputs)),
      settings_(std::move(settings)) {}

std::unique_ptr<NetworkStream> StreamOpener::open(const StreamOptions& options, const RunLimits& limits) {
    const auto given = std::make_shared<const std::vector<Tensor>>(givenInputs(options));
    return std::make_unique<NetworkStream>(Stepper(modelFor(assignRoles(options, *given)), given), inputs_, limits);
}

std::shared_ptr<StreamModel> StreamOpener::modelFor(StreamRoles roles) {
    // Options differ by a few names, so a program has few kinds of stream.
    constexpr size_t kModelsKept = 16;
    const std::scoped_lock lock(mutex_);
    if (settings_.updatePool()) models_.clear();
    const auto found = std::ranges::find_if(models_, [&](const auto& model) { return model->roles() == roles; });
    if (found != models_.end()) return *found;
    StreamModel::Setup setup{compiler_, settings_.skippedPasses(), settings_.planOptions(), settings_.pool};
    models_.push_back(std::make_shared<StreamModel>(std::move(setup), std::move(roles)));
    if (models_.size() > kModelsKept) models_.erase(models_.begin());
    return models_.back();
}

size_t StreamOpener::inputIndex(const std::string& name) const { return findInput(name, *inputs_, optionalInputs_); }

size_t StreamOpener::outputIndex(const std::string& name) const {
    const auto found = std::ranges::find(outputs_, name, &TensorInfo::name);
    if (found == outputs_.end()) failInput("the model has no output '{}'; its outputs: {}", name, listNames(outputs_));
    return static_cast<size_t>(found - outputs_.begin());
}

std::vector<Tensor> StreamOpener::givenInputs(const StreamOptions& options) const {
    std::vector<Tensor> given(inputs_->size());
    for (const auto& [name, tensor] : options.inputs) {
        const size_t index = inputIndex(name);
        given[index] = conformInput(tensor, (*inputs_)[index]).clone();
    }
    return given;
}

StreamRoles StreamOpener::assignRoles(const StreamOptions& options, const std::vector<Tensor>& given) const {
    const std::vector<TensorInfo>& inputs = *inputs_;
    StreamRoles roles{.carriedNames = options.carriedLayers, .framesAreIndependent = options.independentFrames};
    std::ranges::sort(roles.carriedNames);
    if (options.frames.empty()) roles.frames.push_back(inputIndex(""));
    for (const std::string& name : options.frames) roles.frames.push_back(inputIndex(name));
    roles.timeAxes.resize(roles.frames.size());
    for (const auto& [name, axis] : options.timeAxes) {
        const auto frame = std::ranges::find(roles.frames, inputIndex(name));
        if (frame == roles.frames.end()) failInput("the input '{}' is given an axis of time, but is not a frame", name);
        roles.timeAxes[frame - roles.frames.begin()] = axis;
    }
    std::vector<size_t> sources(inputs.size(), kNoPosition);
    for (const StatePair& pair : options.state) {
        size_t& source = sources[inputIndex(pair.input)];
        if (source != kNoPosition) failInput("the state '{}' is paired twice", pair.input);
        source = outputIndex(pair.output);
    }

    for (size_t k = 0; k < inputs.size(); ++k) {
        const bool isGiven = given[k].type() != DataType::Undefined;
        const bool isPaired = sources[k] != kNoPosition;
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

std::vector<size_t> optionalInputsNamed(const StreamOptions& options, std::span<const TensorInfo> optionalInputs) {
    std::vector<size_t> named;
    for (size_t k = 0; k < optionalInputs.size(); ++k) {
        const std::string& name = optionalInputs[k].name;
        if (options.inputs.contains(name) || std::ranges::count(options.frames, name) > 0 ||
            std::ranges::count(options.state, name, &StatePair::input) > 0) {
            named.push_back(k);
        }
    }
    return named;
}

}  // namespace gyre::engine
