#pragma once

// What gyre reports about a model and a run.

#include <gyre/tensor.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gyre {

/// An input or output as the model declares it.
struct TensorInfo {
    std::string name;
    DataType type = DataType::Undefined;
    /// Absent where even the rank is free. A free size is -1.
    std::optional<Shape> shape;
    /// For each axis of `shape`, the model's name for a free size, or "".
    std::vector<std::string> axisNames;
};

/// As in "float32[batch, 3, ?, ?]".
GYRE_API std::string toString(const TensorInfo& info);

/// A tensor that a node computes. Net::forward takes its name.
struct InnerTensor {
    std::string name;
    std::string nodeName;
    std::string nodeType;
};

struct ModelInfo {
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
    /// How often each operator occurs, subgraphs included.
    std::map<std::string, std::size_t> operators;
    /// The elements of all the constants.
    std::int64_t parameters = 0;
    /// Everything that would make readNetFromONNX throw an UnsupportedError, one line each.
    std::vector<std::string> unsupported;
    /// The inputs that have a default value in the model. `inputs` leaves them out.
    std::vector<TensorInfo> optionalInputs;
    /// The results of the main graph's nodes, in an order in which they can be computed. Empty if anything is
    /// unsupported.
    std::vector<InnerTensor> innerTensors;
};

/// One step of the last forward.
struct LayerProfile {
    /// The node's name, and its operator followed by those fused into it, as in "Conv+Relu".
    std::string name;
    std::string type;
    std::string kernel;
    /// "cpu", or as in "cuda:0".
    std::string device;
    Shape outputShape;
    std::int64_t flops = 0;
    /// On a GPU, consecutive steps are timed together and the last step gets the sum, unless the pass "replay" is off.
    double milliseconds = 0;
    /// Why a Net that runs on a GPU left this step on the CPU.
    std::string fallbackReason{};
};

}  // namespace gyre
