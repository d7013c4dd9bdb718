#pragma once

// Inputs that are written on the command line, as in 16000, 0.5, true or 101,2023,102.

#include "common.hpp"

namespace gyre::command {

/// Whether the word is such numbers, and no file has that name.
bool isConstant(const std::string& word);

/// The numbers as a vector of the input's type. It is an error if one doesn't fit that type.
Tensor parseConstant(const std::string& word, const TensorInfo& input);

/// Lays a vector out in the input's shape. Its last free size takes up the numbers, and any other is 1.
Tensor arrange(const Tensor& numbers, const TensorInfo& input);

/// A tensor in which every element is the first of `numbers`.
Tensor fill(const Tensor& numbers, const Shape& shape);

}  // namespace gyre::command
