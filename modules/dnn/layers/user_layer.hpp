#pragma once

// Runs a user's gyre::Layer as a step of the engine's plans.

#include <gyre/layer.hpp>

#include "graph/graph.hpp"
#include "importer/onnx.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace gyre {

/// Whether a user has registered the type with LayerFactory.
bool isUsersLayer(const std::string& type);

/// A user's layer object, which every plan, clone and stream shares.
struct UserLayer {
    explicit UserLayer(cv::Ptr<Layer> object) : layer(std::move(object)) {}

    /// Makes the next forward call the layer's finalize first.
    void forgetShapes();

    const cv::Ptr<Layer> layer;
    /// How many outputs the layer gave when it was last planned.
    std::atomic<size_t> outputCount = 0;

    /// Held for every call of the layer.
    std::mutex mutex;
    /// The inputs for which the layer was last finalized.
    std::optional<std::vector<std::pair<DataType, Shape>>> finalizedFor;
};

/// Makes the node run the layer, which must give at least `requiredOutputs`.
void bindUserLayer(engine::Node& node, const std::string& type, std::shared_ptr<UserLayer> user,
                   size_t requiredOutputs);

/// Null unless the node runs a user's layer.
std::shared_ptr<UserLayer> userLayerOf(const engine::Node& node);

/// The users' layers as ONNX operators.
const engine::ExtraOperators& userOperators();

}  // namespace gyre
