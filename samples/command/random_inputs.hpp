#pragma once

#include "common.hpp"

namespace gyre::command {

/// Adds a random tensor for each of the model's inputs that `inputs` lacks. A free size is that of an axis of the same
/// name in another input; failing that it is 1 for a batch, 224 for an image's side and 64 otherwise.
void addRandomInputs(const Net& net, std::vector<NamedTensor>& inputs);

}  // namespace gyre::command
