#include "core/cpu_limits.hpp"

#include "core/control_groups.hpp"
#include "core/sizes.hpp"

#include <gyre/threads.hpp>

#ifdef __linux__
#include <sched.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <fstream>
#include <thread>

namespace gyre::engine {
namespace {

/// One group's own quota. Without a limit, cpu.max (v2) starts with "max" and cpu.cfs_quota_us (v1) holds -1.
std::optional<int> quotaOf(const std::string& group) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
        std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(group + "/cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) return std::nullopt;
    return static_cast<int>(std::min<int64_t>(ceilDiv(quota, period), kMaxThreads));
}

#ifdef __linux__
/// The cores of this thread and of the main thread.
std::optional<cpu_set_t> coresOfProcess() {
    cpu_set_t own;
    cpu_set_t main;
    if (sched_getaffinity(0, sizeof own, &own) != 0) return std::nullopt;
    if (sched_getaffinity(getpid(), sizeof main, &main) == 0) CPU_OR(&own, &own, &main);
    return own;
}
#endif

}  // namespace

std::optional<int> readCpuQuota(const std::string& root) {
    std::optional<int> tightest;
    for (const std::string& group : controlGroupFolders("cpu", root)) {
        if (const auto quota = quotaOf(group)) tightest = std::min(*quota, tightest.value_or(*quota));
    }
    return tightest;
}

int withinCpuQuota(int threads) {
    static const std::optional<int> quota = readCpuQuota("");
    return std::min(threads, quota.value_or(threads));
}

int usableCores() {
    int cores = 0;
#ifdef __linux__
    if (const auto allowed = coresOfProcess()) cores = CPU_COUNT(&*allowed);
#endif
    if (cores == 0) cores = static_cast<int>(std::thread::hardware_concurrency());
    return withinCpuQuota(std::clamp(cores, 1, kMaxThreads));
}

void allowCoresOfProcess() {
#ifdef __linux__
    if (const auto allowed = coresOfProcess()) sched_setaffinity(0, sizeof *allowed, &*allowed);
#endif
}

}  // namespace gyre::engine
