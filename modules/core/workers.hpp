#pragma once

// The worker threads of the process, which every ThreadPool shares. A call borrows some for its own length, so Nets
// that take turns use the same workers, and Nets that run at once get different ones.
//
// A worker starts when a call first needs it, spins briefly after its last task and then sleeps. There are no more
// workers than it takes to fill the usable cores, or the largest number of threads that a call has asked for. A child
// of fork() starts workers of its own.

#include "core/thread_pool.hpp"

namespace gyre::engine {

inline constexpr int64_t kMaxSharedTasks = (int64_t{1} << 24) - 1;

/// Runs tasks [0, count) on this thread and on up to threads - 1 workers, where 1 < count <= kMaxSharedTasks. Returns
/// false, having run nothing, if no worker is free or this thread is already inside such a call.
bool runOnWorkers(int threads, int64_t count, const ThreadPool::Task& task);

}  // namespace gyre::engine
