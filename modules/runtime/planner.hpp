#pragma once

#include "runtime/plan_options.hpp"
#include "runtime/stage.hpp"

#include <memory>

namespace gyre::engine {

/// Prepares the program from `start` as far as it can without running it. The program and the options must outlive
/// the stage. The pool serves the layers that are computed while planning, and packs the weights of a first plan.
std::shared_ptr<Stage> planStage(const Program& program, const StageStart& start, const PlanOptions& options,
                                 ThreadPool& pool, bool isFirst);

}  // namespace gyre::engine
