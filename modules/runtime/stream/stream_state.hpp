#pragma once

#include "runtime/stream/stream_model.hpp"

namespace gyre::engine {

/// All that a stream remembers. Its tensors are never written, so copies may share them.
struct StreamState {
    bool isOnDevice(size_t tensor) const { return tensor < onDevice.size() && onDevice[tensor]; }

    uint64_t steps = 0;
    /// One for each of StreamRoles::states, then those of the carried nodes. Before the first step a paired one may be
    /// Tensor(), for zeros, and there are no others.
    std::vector<Tensor> tensors{};
    /// The first step finds these: see StreamRoles::sources and TimeAxis::carried.
    std::vector<size_t> sources{};
    std::vector<size_t> carried{};
    /// Which of `tensors` have an address on the model's device. It may be shorter.
    std::vector<bool> onDevice{};
};

/// The same state, all in the host's memory.
StreamState onHost(StreamModel& model, StreamState state);

std::vector<unsigned char> saveState(StreamModel& model, const StreamState& state);

/// Bytes that aren't a state of this model, in these roles, are an Input fault.
StreamState loadState(StreamModel& model, std::string_view bytes);

}  // namespace gyre::engine
