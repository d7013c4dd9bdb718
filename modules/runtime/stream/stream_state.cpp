#include "runtime/stream/stream_state.hpp"

#include "graph/trace/recurrence.hpp"
#include "runtime/device/workspace.hpp"
#include "runtime/stream/pairing.hpp"
#include "runtime/stream/saved_state.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Kind = SavedTensor::Kind;

std::vector<Recurrence::State> statesOf(const Node& node) { return recurrenceOf(node).value_or(Recurrence()).states; }

/// Takes from a saved state what a stream needs, and refuses anything missing or left over.
class Loader {
public:
    Loader(const StreamModel& model, SavedState saved)
        : owner_(model), model_(model.model()), saved_(std::move(saved.tensors)), state_{.steps = saved.steps} {}

    StreamState load() && {
        for (size_t k = 0; k < owner_.roles().states.size(); ++k) loadPair(k);
        for (const Node* node : owner_.carriers().nodes) loadCarried(*node);
        if (!saved_.empty()) refuse("it holds '{}', which this stream doesn't carry", saved_.front().name);
        return std::move(state_);
    }

private:
    template <typename... Args>
    [[noreturn]] static void refuse(std::string_view format, const Args&... args) {
        failInput("the saved state is of a stream that was opened with other options: {}",
                  fmt::vformat(format, fmt::make_format_args(args...)));
    }

    std::optional<SavedTensor> take(Kind kind, std::string_view name, std::optional<std::string_view> detail = {}) {
        const auto found = std::ranges::find_if(saved_, [&](const SavedTensor& entry) {
            return entry.kind == kind && entry.name == name && entry.detail == detail.value_or(entry.detail);
        });
        if (found == saved_.end()) return std::nullopt;
        SavedTensor taken = std::move(*found);
        saved_.erase(found);
        return taken;
    }

    void loadPair(size_t index) {
        const StreamRoles& roles = owner_.roles();
        const Port& input = model_.graph.inputs[roles.states[index]];
        const std::string& name = model_.values[input.value].name;
        const std::optional<SavedTensor> entry = take(Kind::Paired, name);
        if (!entry && state_.steps > 0) refuse("it lacks '{}'", name);
        state_.tensors.push_back(entry ? entry->tensor : Tensor());
        if (!entry) return;
        if (!fitsPort(TensorView(entry->tensor), input)) refuse("its '{}' is {}", name, toString(entry->tensor));
        if (state_.steps == 0) return;

        const std::vector<Port>& outputs = model_.graph.outputs;
        size_t source = roles.sources.empty() ? 0 : roles.sources[index];
        const auto isSource = [&] { return model_.values[outputs[source].value].name == entry->detail; };
        while (roles.sources.empty() && source < outputs.size() && !isSource()) ++source;
        if (source == outputs.size() || !isSource()) refuse("it pairs '{}' with '{}'", name, entry->detail);
        state_.sources.push_back(source);
    }

    void loadCarried(const Node& node) {
        if (state_.steps == 0) return;
        const std::string& name = uniqueName(model_, node);
        const auto isOwn = [&](const SavedTensor& entry) { return entry.kind == Kind::Carried && entry.name == name; };
        if (!owner_.carriers().areNamed && std::ranges::none_of(saved_, isOwn)) return;
        for (const Recurrence::State& part : statesOf(node)) {
            const std::optional<SavedTensor> entry = take(Kind::Carried, name, part.name);
            if (!entry) refuse("it lacks the {} of {}", part.name, describe(node));
            if (!couldBeState(model_, node, TensorView(entry->tensor))) {
                failInput("the saved state is malformed: the {} of {} can't be {}", part.name, describe(node),
                          toString(entry->tensor));
            }
            state_.tensors.push_back(entry->tensor);
        }
        state_.carried.push_back(static_cast<size_t>(&node - model_.graph.nodes.data()));
    }

    const StreamModel& owner_;
    const Model& model_;
    std::vector<SavedTensor> saved_;
    StreamState state_;
};

}  // namespace

StreamState onHost(StreamModel& model, StreamState state) {
    for (size_t k = 0; k < state.tensors.size(); ++k) {
        if (!state.isOnDevice(k)) continue;
        Tensor& tensor = state.tensors[k];
        model.withWorkspace([&](Workspace& workspace) { tensor = workspace.onDevice->download(tensor); });
    }
    state.onDevice.clear();
    return state;
}

std::vector<unsigned char> saveState(StreamModel& model, const StreamState& state) {
    const Model& source = model.model();
    SavedState saved{model.fingerprint(), state.steps};
    const std::vector<Tensor> tensors = onHost(model, state).tensors;
    auto tensor = tensors.begin();
    for (size_t k = 0; k < model.roles().states.size(); ++k, ++tensor) {
        if (tensor->type() == DataType::Undefined) continue;
        const ValueId input = source.graph.inputs[model.roles().states[k]].value;
        saved.tensors.push_back({.kind = Kind::Paired, .name = source.values[input].name, .tensor = *tensor});
        if (state.steps > 0)
            saved.tensors.back().detail = source.values[source.graph.outputs[state.sources[k]].value].name;
    }
    for (const size_t position : state.carried) {
        const Node& node = source.graph.nodes[position];
        for (const Recurrence::State& part : statesOf(node)) {
            saved.tensors.push_back({Kind::Carried, uniqueName(source, node), std::string(part.name), *tensor++});
        }
    }
    return encodeState(saved);
}

StreamState loadState(StreamModel& model, std::string_view bytes) {
    SavedState saved = decodeState(bytes);
    if (saved.fingerprint != model.fingerprint()) {
        failInput("the saved state is of another model: its fingerprint is {:016x}, and this model's is {:016x}",
                  saved.fingerprint, model.fingerprint());
    }
    return Loader(model, std::move(saved)).load();
}

}  // namespace gyre::engine
