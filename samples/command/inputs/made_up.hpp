#pragma once

// Shapes and values for the inputs that the user hasn't given.

#include "common.hpp"

#include <functional>
#include <map>

namespace gyre::command {

/// Chooses free sizes, so that axes of one name get one size.
class FreeSizes {
public:
    /// Notes the sizes of an input that has its value.
    void learn(const TensorInfo& input, const Shape& shape);

    /// A size whose name is new is `otherwise`.
    Shape choose(const TensorInfo& input, std::int64_t otherwise);
    /// A size whose name is new is 1 for a batch, 224 for an image's side and 64 otherwise.
    Shape guess(const TensorInfo& input);

private:
    /// `size` gives the size for an axis whose name is new.
    Shape complete(const TensorInfo& input, const std::function<std::int64_t(std::size_t axis)>& size);

    std::map<std::string, std::int64_t> known_;
};

/// Floats are in [-1, 1). Integers are 0 or 1, which suits masks and most indices.
Tensor randomTensor(DataType type, const Shape& shape, cv::RNG& random);

}  // namespace gyre::command
