#pragma once

#include <gyre/tensor.hpp>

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
    /// One for each axis of `shape`: the model's name for a free size, or "".
    std::vector<std::string> axisNames;
};

/// As in "float32[batch, 3, ?, ?]".
GYRE_API std::string toString(const TensorInfo& info);

struct ModelInfo {
    std::vector<TensorInfo> inputs;
    std::vector<TensorInfo> outputs;
    /// How often each operator occurs, subgraphs included.
    std::map<std::string, std::size_t> operators;
    /// The elements of all the constants.
    std::int64_t parameters = 0;
    /// Everything that would make readNetFromONNX throw an UnsupportedError, one line each.
    std::vector<std::string> unsupported;
};

/// Describes a model even if gyre can't run it.
GYRE_API ModelInfo inspectONNX(const std::string& path);

}  // namespace gyre
