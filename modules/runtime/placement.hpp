#pragma once

#include "runtime/stage_builder.hpp"

namespace gyre::engine {

/// Moves the steps that matter from the builder into the stage, gives each buffer its place, and finalizes the layers.
/// Unless the stage ends with the outputs, the builder's last step becomes the stage's `last`.
/// Layers with large weights are finalized on `pool`.
void place(StageBuilder& builder, Stage& stage, bool blameModel, ThreadPool& pool);

}  // namespace gyre::engine
