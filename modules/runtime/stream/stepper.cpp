#include "runtime/stream/stepper.hpp"

#include "runtime/stream/pairing.hpp"

#include <algorithm>
#include <cstring>

namespace gyre::engine {
namespace {

constexpr std::string_view kHowToPair =
    "name the pairs with --state IN=OUT (StreamOptions::state), and give other inputs values with --input "
    "(StreamOptions::inputs)";

bool isMissing(const Tensor& tensor) { return tensor.type() == DataType::Undefined; }

bool hasSpec(const Tensor& tensor, const TensorSpec& spec) {
    return tensor.type() == spec.type && tensor.shape() == spec.shape;
}

/// Cheaper than a new view where only the address has changed.
void point(TensorView& view, const Tensor& tensor) {
    if (!hasSpec(tensor, view)) view = isMissing(tensor) ? TensorView() : TensorView(tensor);
    view.data = const_cast<void*>(tensor.data());
}

}  // namespace

Stepper::Stepper(std::shared_ptr<StreamModel> model, std::shared_ptr<const std::vector<Tensor>> given)
    : model_(std::move(model)), given_(std::move(given)), inputs_(given_->size()) {
    for (const size_t k : model_->roles().constants) point(inputs_[k], (*given_)[k]);
    reset();
}

Stepper Stepper::fork() const {
    Stepper copy(model_, given_);
    copy.state_ = state_;
    copy.program_ = program_;
    copy.inputs_ = inputs_;
    return copy;
}

void Stepper::reset() {
    StreamState start;
    for (const size_t k : model_->roles().states) start.tensors.push_back((*given_)[k]);
    setState(std::move(start));
}

void Stepper::setState(StreamState state) noexcept {
    state_ = std::move(state);
    program_ = nullptr;
}

std::string Stepper::batchObstacle() const {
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
    views.resize(given_->size() + state.tensors.size() - paired.size());
    for (size_t k = 0; k < state.tensors.size(); ++k) {
        TensorView& view = views[k < paired.size() ? paired[k] : given_->size() + k - paired.size()];
        point(view, state.tensors[k]);
        view.device = state.isOnDevice(k) ? model_->device() : nullptr;
    }
}

void Stepper::begin(std::span<const Tensor> frames) {
    frames_ = frames;
    for (size_t k = 0; k < frames.size(); ++k) {
        TensorView& view = inputs_[model_->roles().frames[k]];
        if (!hasSpec(frames[k], view)) program_ = nullptr;
        point(view, frames[k]);
    }
    viewState(state_, inputs_);
    if (state_.steps == 0) startWithZeros();
    if (state_.steps == 0 || program_ == nullptr || (!program_->resumes && !state_.carried.empty())) chooseProgram();

    const size_t count = program_->program->outputs.size();
    if (results_.size() != count) generations_ = ResultPool(count);
    results_ = generations_.next();
    exchange_.outputs.clear();
}

void Stepper::startWithZeros() {
    first_ = state_;
    if (std::ranges::none_of(first_.tensors, isMissing)) return;
    const StreamRoles& roles = model_->roles();
    TraceSubject subject = model_->subject(inputs_);
    shapeStates(subject, roles.frames, roles.states);
    for (size_t k = 0; k < roles.states.size(); ++k) {
        const TensorSpec& spec = subject.inputs[roles.states[k]].spec;
        if (!spec.present()) {
            failInput("the state '{}' needs a first value, as the model doesn't declare its shape: {}",
                      inputName(roles.states[k]), kHowToPair);
        }
        if (!isMissing(first_.tensors[k])) continue;
        checkMemory(spec.byteSize(), model_->memoryLimit());
        first_.tensors[k] = Tensor(spec.type, spec.shape);
    }
    viewState(first_, inputs_);
}

void Stepper::chooseProgram() {
    program_ = nullptr;
    std::vector<size_t> carried = model_->carriedNodes(std::span(inputs_).first(given_->size()));
    if (state_.steps > 0 && carried != state_.carried) {
        failInput("with these frames other layers would carry their state than those that have so far");
    }
    program_ = &model_->program(carried, state_.steps > 0);
    if (state_.steps > 0) return;
    first_.carried = std::move(carried);
    first_.tensors.resize(model_->roles().states.size() + program_->program->outputs.size() -
                          model_->model().graph.outputs.size());
}

/// The state stays on the side that computes it. Pairs that the first step has yet to find come to the host.
void Stepper::keepStateOnDevice() {
    const size_t ownCount = model_->model().graph.outputs.size();
    const std::vector<size_t>& sources = state_.steps == 0 ? model_->roles().sources : state_.sources;
    std::vector<DeviceExchange::Output>& outputs = exchange_.outputs;
    outputs.resize(ownCount);
    for (const size_t source : sources) outputs[source].wanted = Destination::Either;
    // If all are state, the caller may get a copy of the first.
    if (ownCount > 0 && std::ranges::count(outputs, Destination::Host, &DeviceExchange::Output::wanted) == 0) {
        outputs[0].wanted = Destination::Host;
    }
    outputs.resize(results_.size(), {.wanted = Destination::Either});
    StreamState& next = state_.steps == 0 ? first_ : state_;
    next.onDevice.resize(next.tensors.size());
}

void Stepper::moveStateToHost() {
    if (state_.onDevice.empty()) return;
    state_ = onHost(*model_, state_);
    viewState(state_, inputs_);
}

void Stepper::run() {
    if (model_->device() != nullptr) keepStateOnDevice();
    model_->withRunner(*program_, [&](Workspace::Runner& runner) {
        for (size_t k = 0; k < frames_.size(); ++k) {
            if (TensorStorage::hasSlack(frames_[k])) continue;
            const size_t input = model_->roles().frames[k];
            Tensor& copy = runner.staged[input];
            TensorStorage::recycle(copy, frames_[k].type(), frames_[k].shape());
            if (!copy.empty()) std::memcpy(copy.data(), frames_[k].data(), copy.byteSize());
            inputs_[input].data = copy.data();
        }
        try {
            runner.scheduler.run(inputs_, results_, model_->pool(), exchange_);
        } catch (...) {
            const CaughtFault caught = caughtFault();
            fail(caught.fault, caught.message + noteOnZeros());
        }
    });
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
    return program_ == other.program_ && std::ranges::equal(inputs_, other.inputs_, hasSameSpec) &&
           (given_ == other.given_ || std::ranges::all_of(model_->roles().constants, hasSameValue));
}

void Stepper::findSources() {
    const StreamRoles& roles = model_->roles();
    first_.sources = roles.sources;
    if (roles.sources.size() == roles.states.size()) return;
    std::vector<TensorSpec> outputs;
    for (const Tensor& result : results_.first(model_->model().graph.outputs.size())) {
        outputs.emplace_back(result.type(), result.shape());
    }
    Pairing pairing = pairByShape(model_->subject(inputs_), roles.frames, roles.states, outputs);
    if (!pairing.obstacle.empty()) failInput("the state doesn't pair up: {}; {}", pairing.obstacle, kHowToPair);
    first_.sources = std::move(pairing.sources);
}

void Stepper::settle() {
    if (state_.steps == 0) findSources();
    const Model& model = model_->model();
    const std::vector<size_t>& sources = (state_.steps == 0 ? first_ : state_).sources;
    for (size_t k = 0; k < sources.size(); ++k) {
        const size_t input = model_->roles().states[k];
        const Tensor& next = results_[sources[k]];
        if (hasSpec(next, inputs_[input])) continue;
        // State may grow, as a cache of keys does, but not from zeros whose shape was a guess.
        const bool fits = next.type() == inputs_[input].type && fitsPort(TensorView(next), model.graph.inputs[input]);
        if (fits && !isMissing(state_.tensors[k])) continue;
        failInput("the output '{}' is {}, but the state '{}' that it renews is {}{}",
                  model.values[model.graph.outputs[sources[k]].value].name, toString(next), inputName(input),
                  inputs_[input], fits ? ": a state that changes its shape needs a first value" : "");
    }
}

void Stepper::commit(std::span<Tensor> outputs) noexcept {
    if (state_.steps == 0) state_ = std::move(first_);
    std::ranges::copy(results_.first(outputs.size()), outputs.begin());
    size_t tensor = 0;
    const auto renewFrom = [&](size_t result) {
        const bool isOnDevice = !exchange_.outputs.empty() && !isMissing(exchange_.outputs[result].onDevice);
        if (!state_.onDevice.empty()) state_.onDevice[tensor] = isOnDevice;
        state_.tensors[tensor++] = isOnDevice ? exchange_.outputs[result].onDevice : results_[result];
    };
    for (const size_t source : state_.sources) {
        renewFrom(source);
        outputs[source] = Tensor();
    }
    for (size_t result = outputs.size(); result < results_.size(); ++result) renewFrom(result);
    exchange_.outputs.clear();
    // A restored count may be anything, and 0 means that there is no state yet.
    state_.steps = std::max(state_.steps, state_.steps + 1);
}

}  // namespace gyre::engine
