#pragma once

// Layers read their inputs by strides, but a model's inputs are dense. These put views in between.

#include "support/model_builder.hpp"

namespace gyre::test {

/// Adds an input to the model and its data to `feeds`, and returns a value that equals `tensor` but has a random
/// layout: its axes in any order, and at times one of them reversed. The opset must be 10 or later.
std::string scrambledInput(ModelBuilder& model, const Tensor& tensor, std::vector<Tensor>& feeds);

/// Like runNode, with such inputs, and on one to three threads.
std::vector<Tensor> runScrambled(const NodeCase& node);

/// A shape of that rank and at most about `total` elements, with sizes of 1 and sizes on both sides of a vector's.
Shape randomShapeOfRank(size_t rank, int64_t total);

/// A shape that broadcasts to this one.
Shape randomBroadcastSource(const Shape& shape);

}  // namespace gyre::test
