#pragma once

#include "runtime/form_budget.hpp"
#include "runtime/plan_options.hpp"
#include "runtime/stage.hpp"

#include <memory>

namespace gyre::engine {

/// Plans the program from `start`, as far as that is possible without running it. The program and the options must
/// outlive the stage. `budget` has the packed weights of the run's earlier stages, and gets this stage's too.
/// `pool` runs the layers that are computed while planning, and if `packsInParallel` it packs large weights.
std::shared_ptr<Stage> planStage(const Program& program, const StageStart& start, const PlanOptions& options,
                                 FormBudget& budget, ThreadPool& pool, bool packsInParallel);

}  // namespace gyre::engine
