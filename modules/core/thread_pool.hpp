#pragma once

#include "core/function_ref.hpp"
#include "core/sizes.hpp"

#include <memory>

namespace gyre::engine {

/// Runs tasks on the caller's thread and on up to threads() - 1 others, which start on first use, spin briefly
/// after their last task and then sleep. While they spin, a run() costs a few hundred nanoseconds, so it also
/// serves as the barrier of a recurrent step. A call allocates nothing.
class ThreadPool {
public:
    /// `worker` is below threads() and belongs to one task of the call at a time: use it to pick scratch memory.
    using Task = FunctionRef<void(int64_t task, int worker)>;
    using RangeTask = FunctionRef<void(int64_t first, int64_t last, int worker)>;

    static constexpr int kMaxThreads = 256;

    explicit ThreadPool(int threads);
    ThreadPool(const ThreadPool&) = delete;
    ThreadPool& operator=(const ThreadPool&) = delete;
    ~ThreadPool();

    int threads() const { return threads_; }

    /// Runs tasks [0, count) and waits for them. Worker w starts on the w-th of threads() equal runs of tasks, so equal
    /// calls find their data in the same caches; whoever runs out takes what another hasn't begun, so a worker without
    /// a core holds nobody up. Tasks therefore must not wait for each other. If the pool is busy, with another
    /// caller or an enclosing call of several tasks, everything runs on this thread as worker 0; a lone task leaves the
    /// pool free for calls of its own. A task's exception is rethrown here.
    void run(int64_t count, Task task);

    /// Shares [0, count) out in ranges. Work too small to share, by `nanosecondsEach`, stays on this thread.
    void parallelFor(int64_t count, double nanosecondsEach, RangeTask task);

    /// A pool of one thread, for work that is already inside a task.
    static ThreadPool& serial();

private:
    class Team;

    int threads_;
    std::unique_ptr<Team> team_;
};

}  // namespace gyre::engine
