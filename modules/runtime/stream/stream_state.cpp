#include "runtime/stream/stream_state.hpp"

#include "graph/hidden_state.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/stream/analysis/pairing.hpp"
#include "runtime/stream/saved_state.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Kind = SavedTensor::Kind;

/// Three years of sound at 96 kHz are fewer, and sums of lengths that are made from it can't overflow.
constexpr int64_t kMostPositions = int64_t{1} << 44;

std::vector<Recurrence::State> statesOf(const Node& node) { return recurrenceOf(node).value_or(Recurrence()).states; }

/// The rows of a queue that a stream needs once n positions have been fed.
RowRange heldRows(const Pipeline& pipeline, size_t queue, int64_t n) {
    const int64_t last = pipeline.queues[queue].ready.at(n);
    return {std::min(pipeline.firstNeededRow(queue, n), last), last};
}

template <typename... Args>
[[noreturn]] void refuseForeign(std::string_view format, const Args&... args) {
    failInput("the saved state is of a stream that was opened with other options: {}",
              fmt::vformat(format, fmt::make_format_args(args...)));
}

/// Takes from a saved state what a stream needs, and refuses anything missing or left over.
class Loader {
public:
    Loader(StreamModel& model, SavedState saved)
        : owner_(model), model_(model.model()), saved_(std::move(saved.tensors)), state_{.steps = saved.steps} {}

    StreamState load(std::vector<TensorView> inputs) && {
        if (const std::optional<SavedTensor> counts = take(Kind::Counts, "")) {
            loadPipeline(counts->tensor, inputs);
        } else {
            for (size_t k = 0; k < owner_.roles().states.size(); ++k) loadPair(k);
            for (const Node& node : model_.graph.nodes) loadCarried(node);
        }
        if (!saved_.empty()) refuseForeign("it holds '{}', which this stream doesn't carry", saved_.front().name);
        return std::move(state_);
    }

private:
    std::optional<SavedTensor> take(Kind kind, std::string_view name, std::optional<std::string_view> detail = {}) {
        const auto found = std::ranges::find_if(saved_, [&](const SavedTensor& entry) {
            return entry.kind == kind && entry.name == name && entry.detail == detail.value_or(entry.detail);
        });
        if (found == saved_.end()) return std::nullopt;
        SavedTensor taken = std::move(*found);
        saved_.erase(found);
        return taken;
    }

    Tensor takeExactly(Kind kind, std::string_view name, std::string_view detail, const TensorSpec& spec) {
        const std::optional<SavedTensor> entry = take(kind, name, detail);
        if (!entry) refuseForeign("it lacks '{}'", name);
        if (entry->tensor.type() != spec.type || entry->tensor.shape() != spec.shape) {
            failInput("the saved state is malformed: its '{}' is {}, expected {}", name, toString(entry->tensor), spec);
        }
        return entry->tensor;
    }

    void loadPair(size_t index) {
        const StreamRoles& roles = owner_.roles();
        const Port& input = model_.graph.inputs[roles.states[index]];
        const std::string& name = model_.values[input.value].name;
        const std::optional<SavedTensor> entry = take(Kind::Paired, name);
        if (!entry && state_.steps > 0) refuseForeign("it lacks '{}'", name);
        state_.tensors.push_back(entry ? entry->tensor : Tensor());
        if (!entry) return;
        if (!fitsPort(TensorView(entry->tensor), input)) refuseForeign("its '{}' is {}", name, toString(entry->tensor));
        if (state_.steps == 0) return;

        const std::vector<Port>& outputs = model_.graph.outputs;
        size_t source = roles.sources.empty() ? 0 : roles.sources[index];
        const auto isSource = [&] { return model_.values[outputs[source].value].name == entry->detail; };
        while (roles.sources.empty() && source < outputs.size() && !isSource()) ++source;
        if (source == outputs.size() || !isSource()) refuseForeign("it pairs '{}' with '{}'", name, entry->detail);
        state_.sources.push_back(source);
    }

    void loadCarried(const Node& node) {
        const StreamRoles& roles = owner_.roles();
        const std::string& name = uniqueName(model_, node);
        const auto isOwn = [&](const SavedTensor& entry) { return entry.kind == Kind::Carried && entry.name == name; };
        const bool isProven = roles.carriedNames.empty() && roles.states.empty() && !roles.framesAreIndependent;
        const bool isCarried =
            isProven ? std::ranges::any_of(saved_, isOwn) : std::ranges::binary_search(roles.carriedNames, node.name);
        if (state_.steps == 0 || !isCarried || !recurrenceOf(node)) return;
        for (const Recurrence::State& part : statesOf(node)) {
            const std::optional<SavedTensor> entry = take(Kind::Carried, name, part.name);
            if (!entry) refuseForeign("it lacks the {} of {}", part.name, describe(node));
            if (!couldBeState(model_, node, TensorView(entry->tensor))) {
                failInput("the saved state is malformed: the {} of {} can't be {}", part.name, describe(node),
                          toString(entry->tensor));
            }
            state_.tensors.push_back(entry->tensor);
        }
        state_.carried.push_back(&node);
    }

    void loadFrames(std::vector<TensorView>& inputs) {
        for (const size_t frame : owner_.roles().frames) {
            const Port& port = model_.graph.inputs[frame];
            const std::string& name = model_.values[port.value].name;
            const std::optional<SavedTensor> entry = take(Kind::Frame, name);
            if (!entry) refuseForeign("its frames don't include '{}'", name);
            // The tensor has no elements, and a first axis of size 0 before those of the frame.
            const Shape& shape = entry->tensor.shape();
            if (!shape.empty())
                inputs[frame] = {{entry->tensor.type(), Shape(shape.begin() + 1, shape.end())}, nullptr};
            if (shape.empty() || !fitsPort(inputs[frame], port))
                failInput("the saved state is malformed: '{}' can't be {}", name, inputs[frame]);
        }
    }

    void loadPipeline(const Tensor& counts, std::vector<TensorView>& inputs) {
        const auto isCount = [](int64_t count) { return count > 0 && count <= kMostPositions; };
        if (counts.type() != DataType::Int64 || counts.total() != 2 ||
            !std::ranges::all_of(counts.toVector<int64_t>(), isCount) || state_.steps == 0) {
            failInput("the saved state is malformed: its number of positions is impossible");
        }
        loadFrames(inputs);
        state_.plan = owner_.plan(inputs, {}, counts.data<int64_t>()[1]);
        if (state_.plan->refusal) refuseForeign("{}", state_.plan->refusal->message);
        if (!state_.plan->pipeline) refuseForeign("it holds positions, which this stream doesn't keep");

        const Pipeline& pipeline = *state_.plan->pipeline;
        PipelineState& held = state_.pipeline;
        held.positions = counts.data<int64_t>()[0];
        for (const RegisterInfo& info : pipeline.registers) {
            held.registers.push_back(held.positions < info.earliest
                                         ? Tensor()
                                         : takeExactly(Kind::Carried, info.name, info.detail, info.spec));
        }
        for (size_t k = 0; k < pipeline.queues.size(); ++k) {
            const QueueInfo& info = pipeline.queues[k];
            const RowRange rows = heldRows(pipeline, k, held.positions);
            RowQueue& queue = held.queues.emplace_back();
            if (rows.size() == 0) continue;
            const Tensor tensor = takeExactly(Kind::Rows, info.name, std::to_string(rows.first),
                                              {info.row.type, shapeOfRows(info.row, rows.size())});
            queue.write(tensor, rows.first, rows.first, owner_.memoryLimit());
        }
    }

    StreamModel& owner_;
    const Model& model_;
    std::vector<SavedTensor> saved_;
    StreamState state_;
};

void addPipeline(const StreamModel& model, const StreamState& state, std::vector<SavedTensor>& saved) {
    const StreamPlan& plan = *state.plan;
    const Pipeline& pipeline = *plan.pipeline;
    const PipelineState& held = state.pipeline;
    saved.push_back({.kind = Kind::Counts, .tensor = Tensor({2}, std::vector{held.positions, plan.probe})});
    for (size_t k = 0; k < plan.frames.size(); ++k) {
        const ValueId frame = model.model().graph.inputs[model.roles().frames[k]].value;
        saved.push_back({Kind::Frame, model.model().values[frame].name, "",
                         Tensor(plan.frames[k].type, shapeOfRows(plan.frames[k], 0))});
    }
    for (size_t k = 0; k < pipeline.registers.size(); ++k) {
        const RegisterInfo& info = pipeline.registers[k];
        if (held.positions >= info.earliest)
            saved.push_back({Kind::Carried, info.name, info.detail, held.registers[k]});
    }
    for (size_t k = 0; k < pipeline.queues.size(); ++k) {
        const RowRange rows = heldRows(pipeline, k, held.positions);
        if (rows.size() == 0) continue;
        const TensorView view = held.queues[k].view(pipeline.queues[k].row, rows);
        saved.push_back({Kind::Rows, pipeline.queues[k].name, std::to_string(rows.first),
                         Tensor::wrap(view.type, view.shape, view.data)});
    }
}

}  // namespace

StreamState onHost(StreamModel& model, StreamState state) {
    for (size_t k = 0; k < state.tensors.size(); ++k) {
        if (!state.isOnDevice(k)) continue;
        Tensor& tensor = state.tensors[k];
        model.withWorkspace([&](Workspace& workspace) { tensor = workspace.onDevice->download(tensor); });
    }
    state.onDevice.clear();
    for (const auto& [tensor, spec] : std::exchange(state.caches, {})) {
        const int64_t steps = spec.shape[kCacheStepAxis];
        state.tensors[tensor] = resizedCache(state.tensors[tensor], steps, spec.type, steps, 0);
    }
    state.decoder = nullptr;
    return state;
}

void makeRoom(const StreamModel& model, const Decoder& decoder, int64_t added, StreamState& state) {
    const auto hasRoom = [&](const RoomyCache& cache) {
        const Tensor& room = state.tensors[cache.tensor];
        return TensorStorage::isUnshared(room) &&
               cache.spec.shape[kCacheStepAxis] + added <= room.shape()[kCacheStepAxis];
    };
    if (state.decoder != nullptr && std::ranges::all_of(state.caches, hasRoom)) return;

    std::vector<RoomyCache> caches = state.caches;
    const std::vector<size_t>& paired = model.roles().states;
    for (size_t k = caches.size(); k < decoder.caches.size(); ++k) {
        const auto tensor = static_cast<size_t>(std::ranges::find(paired, decoder.caches[k].input) - paired.begin());
        caches.push_back({tensor, TensorView(state.tensors[tensor])});
    }
    std::vector<Tensor> tensors = state.tensors;
    for (const auto& [tensor, spec] : caches) {
        const int64_t steps = spec.shape[kCacheStepAxis];
        tensors[tensor] =
            resizedCache(tensors[tensor], steps, DataType::Float32, capacityFor(steps + added), model.memoryLimit());
    }
    state.tensors = std::move(tensors);
    state.caches = std::move(caches);
    state.decoder = &decoder;
}

std::vector<unsigned char> saveState(StreamModel& model, const StreamState& state) {
    const Model& source = model.model();
    SavedState saved{model.fingerprint(), state.steps};
    if (state.plan && state.plan->pipeline) addPipeline(model, state, saved.tensors);
    const std::vector<Tensor> tensors = onHost(model, state).tensors;
    auto tensor = tensors.begin();
    for (size_t k = 0; k < model.roles().states.size(); ++k, ++tensor) {
        if (tensor->type() == DataType::Undefined) continue;
        const ValueId input = source.graph.inputs[model.roles().states[k]].value;
        saved.tensors.push_back({.kind = Kind::Paired, .name = source.values[input].name, .tensor = *tensor});
        if (state.steps > 0)
            saved.tensors.back().detail = source.values[source.graph.outputs[state.sources[k]].value].name;
    }
    for (const Node* node : state.carried) {
        for (const Recurrence::State& part : statesOf(*node)) {
            saved.tensors.push_back({Kind::Carried, uniqueName(source, *node), part.name, *tensor++});
        }
    }
    return encodeState(saved);
}

StreamState loadState(StreamModel& model, std::string_view bytes, std::vector<TensorView> inputs) {
    SavedState saved = decodeState(bytes);
    if (saved.fingerprint != model.fingerprint()) {
        failInput("the saved state is of another model: its fingerprint is {:016x}, and this model's is {:016x}",
                  saved.fingerprint, model.fingerprint());
    }
    return Loader(model, std::move(saved)).load(std::move(inputs));
}

StreamState movedToPipeline(const StreamModel& model, const StreamState& state,
                            std::shared_ptr<const StreamPlan> plan) {
    const Pipeline& pipeline = *plan->pipeline;
    // The probe is a length that ends on a whole frame, as each chunk then had to.
    StreamState moved{.steps = state.steps,
                      .pipeline = {plan->probe, {}, std::vector<Tensor>(pipeline.registers.size())}};
    bool fits = state.carried == plan->carried && !state.carried.empty() && plan->buffered.empty();
    for (size_t k = 0; k < pipeline.queues.size(); ++k) fits = fits && heldRows(pipeline, k, plan->probe).size() == 0;
    auto tensor = state.tensors.begin();
    for (const Node* node : state.carried) {
        for (const Recurrence::State& part : statesOf(*node)) {
            const auto info = std::ranges::find_if(pipeline.registers, [&](const RegisterInfo& own) {
                return own.name == uniqueName(model.model(), *node) && own.detail == part.name;
            });
            fits = fits && info != pipeline.registers.end() && info->spec.shape == tensor->shape();
            if (fits) moved.pipeline.registers[info - pipeline.registers.begin()] = *tensor++;
        }
    }
    if (!fits) failInput("these frames don't fit the state that the stream has so far");
    moved.plan = std::move(plan);
    return moved;
}

}  // namespace gyre::engine
