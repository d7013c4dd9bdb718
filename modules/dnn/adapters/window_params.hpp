#pragma once

#include "dnn/adapters/param_reader.hpp"

#include <string>
#include <vector>

namespace gyre {

/// OpenCV's parameters of a sliding window. A list is empty, or has one value for all the axes, or one for each.
struct WindowParams {
    WindowParams() = default;
    explicit WindowParams(ParamReader& params);

    /// The number of axes that the lists imply, which is 2 unless they say otherwise.
    size_t impliedRank() const;
    /// Gives every list but an empty kernel one value for each axis.
    void expand(size_t rank);
    /// As ONNX's attributes, once expanded.
    engine::Attributes attributes() const;

    std::vector<size_t> kernel, strides, dilations, padsBegin, padsEnd;
    std::string padMode;
};

}  // namespace gyre
