#pragma once

// From the names in StreamOptions to a stream.

#include <gyre/stream_options.hpp>

#include "inference/network_settings.hpp"
#include "inference/stream/network_stream.hpp"

#include <mutex>

namespace gyre::engine {

/// Opens the streams of one model. Streams that are opened alike share a StreamModel, so they share plans and can be
/// batched. Thread-safe.
class StreamOpener {
public:
    /// `optionalInputs` are for messages. Those that the streams use must already be inputs of the compiler's model.
    StreamOpener(std::shared_ptr<const Compiler> compiler, std::vector<TensorInfo> optionalInputs,
                 NetworkSettings settings);

    std::unique_ptr<NetworkStream> open(const StreamOptions& options, const RunLimits& limits);

private:
    size_t inputIndex(const std::string& name) const;
    size_t outputIndex(const std::string& name) const;
    /// Copies of the constants and first values, by their inputs' positions.
    std::vector<Tensor> givenInputs(const StreamOptions& options) const;
    StreamRoles assignRoles(const StreamOptions& options, const std::vector<Tensor>& given) const;
    std::shared_ptr<StreamModel> modelFor(StreamRoles roles);

    const std::shared_ptr<const Compiler> compiler_;
    const std::shared_ptr<const std::vector<TensorInfo>> inputs_;
    const std::vector<TensorInfo> optionalInputs_;
    const std::vector<TensorInfo> outputs_;

    std::mutex mutex_;
    NetworkSettings settings_;
    std::vector<std::shared_ptr<StreamModel>> models_;
};

/// The positions in `optionalInputs` of those that the options name as a frame, a constant or state.
std::vector<size_t> optionalInputsNamed(const StreamOptions& options, std::span<const TensorInfo> optionalInputs);

}  // namespace gyre::engine
