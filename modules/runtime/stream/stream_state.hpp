#pragma once

#include "runtime/stream/stream_model.hpp"

#include <algorithm>

namespace gyre::engine {

/// A state that is held as float32, with room for more steps than it has.
struct RoomyCache {
    /// A position in StreamState::tensors.
    size_t tensor;
    /// As the model sees it.
    TensorSpec spec;
};

/// All that a stream remembers. Copies share their tensors, and nothing that one of them holds is ever overwritten.
struct StreamState {
    bool isOnDevice(size_t tensor) const { return tensor < onDevice.size() && onDevice[tensor]; }
    bool hasRoom(size_t tensor) const { return std::ranges::count(caches, tensor, &RoomyCache::tensor) > 0; }

    uint64_t steps = 0;
    /// Null until a step has made it, unless the state was restored for a pipeline.
    std::shared_ptr<const StreamPlan> plan{};

    /// For a model that runs as one program: a tensor for each of StreamRoles::states, then those of the carried nodes.
    /// Before the first step a paired one may be Tensor(), for zeros, and there are no others.
    std::vector<Tensor> tensors{};
    /// From the first step on, as in the plan.
    std::vector<size_t> sources{};
    std::vector<const Node*> carried{};
    /// Which of `tensors` have an address on the model's device. It may be shorter.
    std::vector<bool> onDevice{};
    /// Set after a step of a Decoder: that decoder, and an entry for each of its caches.
    const Decoder* decoder = nullptr;
    std::vector<RoomyCache> caches{};

    /// For a plan with a pipeline.
    PipelineState pipeline{};
};

/// The same state, all in the host's memory and in the model's own types and shapes.
StreamState onHost(StreamModel& model, StreamState state);

/// Gives the state's caches room for `added` more steps, in memory that no fork shares. It changes no value.
void makeRoom(const StreamModel& model, const Decoder& decoder, int64_t added, StreamState& state);

std::vector<unsigned char> saveState(StreamModel& model, const StreamState& state);

/// Bytes that aren't a state of this model, in these roles, are an Input fault. `inputs` has the stream's constants.
StreamState loadState(StreamModel& model, std::string_view bytes, std::vector<TensorView> inputs);

/// The same state for a plan with a pipeline, where it was saved with nothing but recurrent state. That is how format 1
/// holds a stream whose model cuts its input into frames.
StreamState movedToPipeline(const StreamModel& model, const StreamState& state, std::shared_ptr<const StreamPlan> plan);

}  // namespace gyre::engine
