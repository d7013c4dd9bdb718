#pragma once

#include "core/function_ref.hpp"
#include "core/sizes.hpp"

#include <gyre/threads.hpp>

#include <memory>

namespace gyre::engine {

/// A limit on how many threads a call may use: the caller's own, and up to threads() - 1 of the workers that the whole
/// process shares (core/workers.hpp). A ThreadPool owns no thread, so it is free to make, copy and destroy, also after
/// fork(), and any number of threads may call one at once. While the workers spin, a run() costs a few hundred
/// nanoseconds, so it also serves as the barrier of a recurrent step. A call allocates nothing.
class ThreadPool {
public:
    /// `worker` is below threads() and belongs to one task of the call at a time: use it to pick scratch memory.
    using Task = FunctionRef<void(int64_t task, int worker)>;
    using RangeTask = FunctionRef<void(int64_t first, int64_t last, int worker)>;

    static constexpr int kMaxThreads = gyre::kMaxThreads;

    explicit ThreadPool(int threads);

    int threads() const { return threads_; }

    /// Runs tasks [0, count) and waits for them. Each thread starts on its own run of consecutive tasks, so equal calls
    /// find their data in the same caches. A thread that runs out takes what another hasn't begun, so a worker without
    /// a core holds nobody up. Tasks therefore must not wait for each other. A call gets fewer threads while other
    /// callers hold the workers. Inside a call of several tasks, everything runs on this thread as worker 0; a lone
    /// task may use the workers for calls of its own. A task's exception is rethrown here.
    void run(int64_t count, Task task) const;

    /// Shares [0, count) out in ranges. Work too small to share, by `nanosecondsEach`, stays on this thread.
    void parallelFor(int64_t count, double nanosecondsEach, RangeTask task) const;

    /// A pool of one thread, for work that is already inside a task.
    static ThreadPool& serial();

private:
    int threads_;
};

}  // namespace gyre::engine
