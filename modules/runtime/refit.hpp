#pragma once

#include "runtime/stage.hpp"

namespace gyre::engine {

/// Turns a stage that has kept its draft into the one that planning would give for these inputs. It returns false if
/// the planner would decide anything differently, or report a fault. The stage then can't run until a refit succeeds.
bool refitStage(Stage& stage, std::span<const TensorView> inputs, ThreadPool& pool);

}  // namespace gyre::engine
