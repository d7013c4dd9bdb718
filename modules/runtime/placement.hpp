#pragma once

#include "runtime/draft.hpp"

namespace gyre::engine {

/// Moves the steps that matter from the draft into the stage, gives each buffer its place, and finalizes the layers.
/// Unless the stage ends with the outputs, the draft's last step becomes the stage's `last`.
/// Layers with large weights are finalized on `pool`.
void place(Draft& draft, Stage& stage, bool blameModel, ThreadPool& pool);

}  // namespace gyre::engine
