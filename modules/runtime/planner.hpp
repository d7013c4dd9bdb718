#pragma once

#include "runtime/plan_options.hpp"
#include "runtime/stage.hpp"

#include <memory>

namespace gyre::engine {

/// What the caller expects of a plan. Neither changes what it computes.
struct PlanOutlook {
    /// Its weights are not packed yet, so the pool is worth waking for that.
    bool isFirst = false;
    /// Other sizes will follow, so it keeps its draft if it could be refitted to them.
    bool sizesVary = false;
};

/// Prepares the program from `start` as far as it can without running it. The program and the options must outlive
/// the stage. The pool serves the layers that are computed while planning.
std::shared_ptr<Stage> planStage(const Program& program, const Frontier& start, const PlanOptions& options,
                                 ThreadPool& pool, PlanOutlook outlook);

}  // namespace gyre::engine
