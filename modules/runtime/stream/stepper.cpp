#include "runtime/stream/stepper.hpp"

#include "graph/hidden_state.hpp"
#include "runtime/stream/analysis/pairing.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

bool isMissing(const Tensor& tensor) { return tensor.type() == DataType::Undefined; }

bool hasSpec(const Tensor& tensor, const TensorSpec& spec) {
    return tensor.type() == spec.type && tensor.shape() == spec.shape;
}

/// Cheaper than a new view where only the address has changed.
void point(TensorView& view, const Tensor& tensor) {
    if (!hasSpec(tensor, view)) view = isMissing(tensor) ? TensorView() : TensorView(tensor);
    view.data = const_cast<void*>(tensor.data());
}

StreamState firstState(const StreamRoles& roles, const std::vector<Tensor>& given) {
    StreamState start;
    for (const size_t k : roles.states) start.tensors.push_back(given[k]);
    return start;
}

}  // namespace

Stepper::Stepper(std::shared_ptr<StreamModel> model, std::shared_ptr<const std::vector<Tensor>> given)
    : model_(std::move(model)), given_(std::move(given)), inputs_(givenViews()) {
    reset();
}

std::vector<TensorView> Stepper::givenViews() const {
    std::vector<TensorView> views(given_->size());
    for (size_t k = 0; k < views.size(); ++k) point(views[k], (*given_)[k]);
    return views;
}

Stepper Stepper::fork() const {
    Stepper copy(model_, given_);
    copy.state_ = state_;
    copy.program_ = program_;
    copy.inputs_ = inputs_;
    return copy;
}

void Stepper::reset() { setState(firstState(model_->roles(), *given_)); }
void Stepper::restore(std::string_view bytes) { setState(loadState(*model_, bytes, givenViews())); }

void Stepper::setState(StreamState state) noexcept {
    state_ = std::move(state);
    program_ = nullptr;
    pipelineStep_ = {};
}

std::shared_ptr<const StreamPlan> Stepper::planFor(std::span<const TensorSpec> frames) const {
    if (frames.empty()) return state_.plan ? state_.plan : model_->planForTrialFrames(givenViews());
    std::vector<TensorView> views = givenViews();
    for (size_t k = 0; k < frames.size(); ++k) views[model_->roles().frames[k]] = {frames[k], nullptr};
    return model_->plan(views);
}

std::string Stepper::batchObstacle() const {
    if (state_.plan && state_.plan->pipeline) return "the stream keeps positions between its layers";
    if (program_ == nullptr || state_.steps == 0) return "the stream has yet to take a step";
    std::vector<TensorView> views = inputs_;
    viewState(state_, views);
    return model_->batchLayout(model_->program(state_.carried, true), views)->obstacle;
}

const std::string& Stepper::inputName(size_t input) const {
    const Model& model = model_->model();
    return model.values[model.graph.inputs[input].value].name;
}

void Stepper::viewState(const StreamState& state, std::vector<TensorView>& views) const {
    const std::vector<size_t>& paired = model_->roles().states;
    const size_t count = state.steps == 0 ? paired.size() : state.tensors.size();
    views.resize(given_->size() + count - paired.size());
    for (size_t k = 0; k < count; ++k) {
        TensorView& view = views[k < paired.size() ? paired[k] : given_->size() + k - paired.size()];
        point(view, state.tensors[k]);
        view.device = state.isOnDevice(k) ? model_->device() : nullptr;
    }
    for (const RoomyCache& cache : state.caches) views[paired[cache.tensor]] = {cache.spec, nullptr};
}

void Stepper::begin(std::span<const Tensor> frames) {
    frames_ = frames;
    next_.reset();
    isEnding_ = false;
    for (size_t k = 0; k < frames.size(); ++k) point(inputs_[model_->roles().frames[k]], frames[k]);
    viewState(state_, inputs_);
    // A model that is taken at its word needs nothing more decided when its frames change.
    const StreamPlan* plan = state_.plan.get();
    if (plan == nullptr || (plan->isProven && plan->positionsIn(inputs_, model_->roles().frames) == 0)) choosePlan();

    const StreamState& state = starting();
    exchange_.outputs.clear();
    if (state.plan->pipeline) {
        program_ = nullptr;
        return;
    }
    const bool resumes = state.steps > 0 && !state.carried.empty();
    if (next_ || program_ == nullptr || program_->resumes != resumes)
        program_ = &model_->program(state.carried, resumes);
    const size_t count = program_->program->outputs.size();
    if (generations_.size() != count) generations_ = ResultPool(count);
    results_ = generations_.next();
}

void Stepper::choosePlan() {
    const StreamRoles& roles = model_->roles();
    if (state_.plan && state_.plan->pipeline) {
        const StreamPlan& plan = *state_.plan;
        const size_t k = frames_.size() - 1;
        failInput(
            "the frame '{}' is {}, but must be whole positions of {} along axis {}, as the stream's frames so far",
            inputName(roles.frames[k]), toString(frames_[k]), plan.frames[k], static_cast<int64_t>(plan.timeAxes[k]));
    }
    const std::shared_ptr<const StreamPlan> plan =
        model_->plan(std::span(inputs_).first(given_->size()), state_.sources);
    if (plan->refusal) fail(plan->refusal->fault, plan->refusal->message);
    if (plan->pipeline) pipelineStep_ = {};
    if (state_.steps > 0 && plan->pipeline) {
        next_ = movedToPipeline(*model_, onHost(*model_, state_), plan);
        return;
    }
    if (state_.steps > 0 && plan->carried != state_.carried) {
        failInput("with these frames other layers would carry their state than those that have so far");
    }
    StreamState next = state_;
    next.plan = plan;
    if (next.steps == 0 && !plan->pipeline) start(next);
    viewState(next, inputs_);
    next_ = std::move(next);
}

/// Makes the zeros of the paired state, and room for the state of the carried nodes.
void Stepper::start(StreamState& state) const {
    const StreamPlan& plan = *state.plan;
    for (size_t k = 0; k < plan.states.size(); ++k) {
        if (!isMissing(state.tensors[k])) continue;
        if (!plan.states[k].present()) {
            failInput("the state '{}' needs a first value, as the model doesn't declare its shape: {}",
                      inputName(model_->roles().states[k]), kHowToPair);
        }
        checkMemory(plan.states[k].byteSize(), model_->memoryLimit());
        state.tensors[k] = Tensor(plan.states[k].type, plan.states[k].shape);
    }
    state.sources = plan.sources;
    state.carried = plan.carried;
    for (const Node* node : plan.carried) {
        state.tensors.resize(state.tensors.size() + recurrenceOf(*node).value_or(Recurrence()).states.size());
    }
}

/// The state stays on the side that computes it.
void Stepper::keepStateOnDevice() {
    const size_t ownCount = model_->model().graph.outputs.size();
    StreamState& state = starting();
    std::vector<DeviceExchange::Output>& outputs = exchange_.outputs;
    outputs.resize(ownCount);
    for (const size_t source : state.sources) outputs[source].wanted = Destination::Either;
    // If all are state, the caller may get a copy of the first.
    if (ownCount > 0 && std::ranges::count(outputs, Destination::Host, &DeviceExchange::Output::wanted) == 0) {
        outputs[0].wanted = Destination::Host;
    }
    outputs.resize(results_.size(), {.wanted = Destination::Either});
    state.onDevice.resize(state.tensors.size());
}

void Stepper::moveStateToHost() {
    StreamState& state = starting();
    if (state.onDevice.empty() && state.caches.empty()) return;
    state = onHost(*model_, state);
    viewState(state, inputs_);
}

/// Kernels may read past the end of a tensor, which the caller's own memory doesn't allow.
void Stepper::stageFrames(std::vector<Tensor>& copies) {
    for (size_t k = 0; k < frames_.size(); ++k) {
        if (TensorStorage::hasSlack(frames_[k])) continue;
        const size_t input = model_->roles().frames[k];
        Tensor& copy = copies[input];
        TensorStorage::recycle(copy, frames_[k].type(), frames_[k].shape());
        if (!copy.empty()) std::memcpy(copy.data(), frames_[k].data(), copy.byteSize());
        inputs_[input].data = copy.data();
    }
}

void Stepper::run() {
    if (const StreamPlan& plan = *starting().plan; plan.pipeline) {
        frameCopies_.resize(inputs_.size());
        stageFrames(frameCopies_);
        return runPipeline(plan.positionsIn(inputs_, model_->roles().frames));
    }
    if (program_->mayDecode && runDecoder()) return;
    if (!starting().caches.empty()) moveStateToHost();
    if (model_->device() != nullptr) keepStateOnDevice();
    model_->withRunner(*program_, [&](Workspace::Runner& runner) {
        stageFrames(runner.staged);
        try {
            runner.scheduler.run(inputs_, results_, model_->pool(), exchange_);
        } catch (...) {
            const CaughtFault caught = caughtFault();
            fail(caught.fault, caught.message + noteOnZeros());
        }
    });
}

bool Stepper::runDecoder() {
    StreamState& state = starting();
    // A program changes when its recurrent layers first resume.
    if (state.decoder != nullptr && state.decoder->whole != program_->program) moveStateToHost();
    const Decoder* decoder =
        state.decoder != nullptr ? state.decoder : model_->decoder(*program_, state.sources, inputs_);
    const auto hasSteps = [&](const PairedPorts& cache) {
        return inputs_[cache.input].rank() == 4 && inputs_[cache.input].total() > 0;
    };
    // A first step checks the shapes of its zeros, in settle.
    if (decoder == nullptr || std::ranges::any_of(std::span(state_.tensors).first(state.sources.size()), isMissing) ||
        !std::ranges::all_of(decoder->caches, hasSteps)) {
        return false;
    }
    frameCopies_.resize(inputs_.size());
    stageFrames(frameCopies_);
    bool isDone = false;
    model_->withDecoderRunner(*decoder, [&](DecoderRunner& runner) {
        const std::optional<int64_t> added = runner.begin(inputs_, model_->pool());
        if (!added) return;
        addedSteps_ = *added;
        makeRoom(*model_, *decoder, *added, state);
        rooms_.clear();
        for (const RoomyCache& cache : state.caches) rooms_.push_back(&state.tensors[cache.tensor]);
        isDone = runner.finish(inputs_, rooms_, results_, model_->pool());
    });
    return isDone;
}

/// Without a pipeline in the plan, it gives nothing new for each output.
void Stepper::runPipeline(int64_t positions) {
    StreamState& state = starting();
    const StreamPlan& plan = *state.plan;
    pipelineResults_.resize(plan.outputs.size());
    std::ranges::transform(plan.outputs, pipelineResults_.begin(), &OutputTiming::nothing);
    results_ = pipelineResults_;
    if (!plan.pipeline) return;
    model_->withPipelineWorkspace(plan, [&](PipelineWorkspace& workspace) {
        pipelineStep_.run(
            {*plan.pipeline, workspace, inputs_, positions, results_, model_->pool(), model_->memoryLimit()},
            state.pipeline);
    });
}

void Stepper::runToEnd() {
    next_.reset();
    isEnding_ = true;
    if (state_.plan) {
        runPipeline(0);
    } else {
        pipelineResults_.assign(model_->model().graph.outputs.size(), Tensor(DataType::Float32, {0}));
        results_ = pipelineResults_;
    }
    for (const size_t source : state_.sources) results_[source] = Tensor();
    next_ = firstState(model_->roles(), *given_);
}

std::string Stepper::noteOnZeros() const {
    constexpr size_t kMostShown = 8;
    const std::vector<size_t>& paired = model_->roles().states;
    std::string names;
    for (size_t k = 0, count = 0; k < paired.size() && count <= kMostShown; ++k) {
        if (!isMissing(state_.tensors[k])) continue;
        names += ++count > kMostShown ? " ..." : fmt::format(" '{}'", inputName(paired[k]));
    }
    return names.empty() ? names : "\n  given no value, these were taken for state that begins as zeros:" + names;
}

bool Stepper::isLike(const Stepper& other) const {
    const auto hasSameSpec = [](const TensorView& left, const TensorView& right) {
        return left.type == right.type && left.shape == right.shape;
    };
    const auto hasSameValue = [&](size_t k) {
        const TensorView& own = inputs_[k];
        return own.total() == 0 || std::memcmp(own.data, other.inputs_[k].data, own.byteSize()) == 0;
    };
    return program_ != nullptr && program_ == other.program_ &&
           std::ranges::equal(inputs_, other.inputs_, hasSameSpec) &&
           (given_ == other.given_ || std::ranges::all_of(model_->roles().constants, hasSameValue));
}

void Stepper::settle() {
    const Model& model = model_->model();
    const std::vector<size_t>& sources = starting().sources;
    for (size_t k = 0; k < sources.size(); ++k) {
        const size_t input = model_->roles().states[k];
        const Tensor& next = results_[sources[k]];
        if (hasSpec(next, inputs_[input]) || starting().hasRoom(k)) continue;
        // State may grow, as a cache of keys does, but not from zeros whose shape was a guess.
        const bool fits = next.type() == inputs_[input].type && fitsPort(TensorView(next), model.graph.inputs[input]);
        if (fits && (!isMissing(state_.tensors[k]) || inputs_[input].total() == 0)) continue;
        failInput("the output '{}' is {}, but the state '{}' that it renews is {}{}",
                  model.values[model.graph.outputs[sources[k]].value].name, toString(next), inputName(input),
                  inputs_[input], fits ? ": a state that changes its shape needs a first value" : "");
    }
}

Tensor Stepper::firstResult() const {
    const std::vector<size_t>& sources = isEnding_ ? state_.sources : starting().sources;
    const size_t count = model_->model().graph.outputs.size();
    for (size_t output = 0; output < count; ++output) {
        if (std::ranges::count(sources, output) == 0) return results_[output];
    }
    return count == 0 || isEnding_ ? Tensor() : results_[0].clone();
}

void Stepper::commit(std::span<Tensor> outputs) noexcept {
    std::ranges::copy(results_.first(outputs.size()), outputs.begin());
    // A result that stayed here would keep its memory from being used again.
    std::ranges::fill(pipelineResults_, Tensor());
    if (next_) state_ = std::move(*next_);
    next_.reset();
    if (isEnding_) return setState(std::move(state_));
    // A restored count may be anything, and 0 means that there is no state yet.
    state_.steps = std::max(state_.steps, state_.steps + 1);
    if (state_.plan->pipeline) return pipelineStep_.commit(state_.pipeline);

    size_t tensor = 0;
    const auto renewFrom = [&](size_t result) {
        const bool isOnDevice = !exchange_.outputs.empty() && !isMissing(exchange_.outputs[result].onDevice);
        if (!state_.onDevice.empty()) state_.onDevice[tensor] = isOnDevice;
        if (!state_.hasRoom(tensor))
            state_.tensors[tensor] = isOnDevice ? exchange_.outputs[result].onDevice : results_[result];
        ++tensor;
    };
    for (RoomyCache& cache : state_.caches) {
        cache.spec.shape[kCacheStepAxis] += addedSteps_;
        cache.spec.strides = denseStrides(cache.spec.shape);
    }
    for (const size_t source : state_.sources) {
        renewFrom(source);
        if (!outputs.empty()) outputs[source] = Tensor();
    }
    for (size_t result = state_.plan->outputs.size(); result < results_.size(); ++result) renewFrom(result);
    exchange_.outputs.clear();
}

}  // namespace gyre::engine
