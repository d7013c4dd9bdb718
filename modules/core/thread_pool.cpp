#include "core/thread_pool.hpp"

#include "core/workers.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Sharing less than this costs more, in handing over and in moving data between caches, than it saves.
constexpr double kSmallestSharedNanoseconds = 4000;

/// More ranges than threads let the quick ones make up for a slow one.
constexpr int64_t kRangesPerThread = 4;

}  // namespace

ThreadPool::ThreadPool(int threads) : threads_(std::clamp(threads, 1, kMaxThreads)) {}

void ThreadPool::run(int64_t count, Task task) const {
    for (int64_t first = 0; first < count; first += kMaxSharedTasks) {
        const int64_t tasks = std::min(count - first, kMaxSharedTasks);
        const auto shifted = [&](int64_t index, int worker) { task(first + index, worker); };
        if (threads_ > 1 && tasks > 1 && runOnWorkers(threads_, tasks, first == 0 ? task : Task(shifted))) continue;
        for (int64_t index = 0; index < tasks; ++index) shifted(index, 0);
    }
}

void ThreadPool::parallelFor(int64_t count, double nanosecondsEach, RangeTask task) const {
    if (count <= 0) return;
    const double affordable = static_cast<double>(count) * nanosecondsEach / kSmallestSharedNanoseconds;
    if (threads_ == 1 || affordable < 2) return task(0, count, 0);
    auto ranges =
        std::min(count, static_cast<int64_t>(std::min<double>(affordable, threads_ * double{kRangesPerThread})));
    if (ranges > threads_) ranges -= ranges % threads_;
    run(ranges, [&](int64_t range, int worker) { task(count * range / ranges, count * (range + 1) / ranges, worker); });
}

ThreadPool& ThreadPool::serial() {
    static ThreadPool pool(1);
    return pool;
}

}  // namespace gyre::engine
