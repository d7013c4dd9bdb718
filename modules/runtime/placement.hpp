#pragma once

#include "runtime/form_budget.hpp"
#include "runtime/stage_builder.hpp"

namespace gyre::engine {

/// Drops the steps whose outputs nothing reads, gives each buffer its base and offset, moves the steps from the builder
/// into the stage, and finalizes their layers. Unless the stage ends with the outputs, the builder's last step becomes
/// Stage::last. Layers with large weights are finalized on `pool`, and `budget` is checked after each layer.
void place(StageBuilder& builder, Stage& stage, FormBudget& budget, bool blameModel, ThreadPool& pool);

}  // namespace gyre::engine
