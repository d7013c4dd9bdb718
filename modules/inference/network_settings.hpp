#pragma once

#include "core/cancellation.hpp"
#include "runtime/compiler.hpp"

#include <memory>

namespace gyre::engine {

/// The cores that the process could use when this was first called.
int coresAtStart();

/// What the user has chosen for a Network. Its clones and streams begin with a copy.
struct NetworkSettings {
    /// Makes `pool` and `plan.threads` match `threads`, and says whether they changed.
    bool updatePool();
    PlanOptions planOptions() const;
    /// `disabled`, and the passes that would take work off the device.
    DisabledPasses skippedPasses() const;

    /// 0 asks `defaultThreads` before each run.
    int threads = 0;
    int (*defaultThreads)() = coresAtStart;
    /// The GPU that is used, or would be.
    int cudaDevice = 0;
    bool mayFallBack = true;
    Settings plan{};
    DisabledPasses disabled{};
    RunLimits limits{};
    std::shared_ptr<ThreadPool> pool{};
};

}  // namespace gyre::engine
