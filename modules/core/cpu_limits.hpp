#pragma once

// How much of the machine this process may use.

#include <optional>
#include <string>

namespace gyre::engine {

/// The tightest CPU quota of this process's control group and of its ancestors, under cgroup v1 or v2, in cores and
/// rounded up. The kernel's files are looked for under `root`, which is empty outside tests.
std::optional<int> readCpuQuota(const std::string& root);

/// `threads`, or fewer if the process has a smaller CPU quota. The quota is read once.
int withinCpuQuota(int threads);

/// The cores that the process may run on, within its CPU quota, from 1 to kMaxThreads. It takes two system calls.
int usableCores();

/// Lets this thread run on the main thread's cores too. A new thread inherits the cores of the thread that made it,
/// and a worker that serves the whole process must not stay on a core that its first caller was pinned to.
void allowCoresOfProcess();

}  // namespace gyre::engine
