#include "core/thread_pool.hpp"
#include "core/workers.hpp"
#include "support/catch.hpp"
#include "threads/models.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <numeric>
#include <stdexcept>
#include <thread>

namespace gyre::test {
namespace {

using engine::ThreadPool;

TEST_CASE("Callers with different limits share the workers, and each sees only its own", "[threads]") {
    const std::vector<int> limits{2, 3, 3, 7, 16};
    std::atomic<int> faults = 0;
    onThreads(static_cast<int>(limits.size()), [&](int caller) {
        const ThreadPool pool(limits[caller]);
        // Not atomic, so that ThreadSanitizer sees a worker number that is used twice, or a missing barrier.
        std::vector<int> tasksOfWorker(pool.threads());
        int total = 0;
        for (int call = 0; call < 2000; ++call) {
            std::vector<int> runs(call % 23);
            pool.run(std::ssize(runs), [&](int64_t task, int worker) {
                ++tasksOfWorker.at(worker);
                ++runs[task];
                if (call % 100 == 0) std::this_thread::yield();
            });
            faults += std::ranges::count(runs, 1) == std::ssize(runs) ? 0 : 1;
            total += static_cast<int>(runs.size());
        }
        faults += std::accumulate(tasksOfWorker.begin(), tasksOfWorker.end(), 0) == total ? 0 : 1;
    });
    CHECK(faults == 0);
}

TEST_CASE("A task's exception reaches its own caller and no other", "[threads]") {
    std::vector<int> caught(4);
    onThreads(4, [&](int caller) {
        for (int call = 0; call < 200; ++call) {
            try {
                ThreadPool(3 + caller).run(9, [&](int64_t task, int) {
                    if (caller % 2 == 0 && task == 8) throw std::runtime_error("eight");
                });
            } catch (const std::runtime_error&) {
                ++caught[caller];
            }
        }
    });
    CHECK(caught == std::vector{200, 0, 200, 0});
}

TEST_CASE("A caller gets the workers that another has left", "[threads]") {
    std::atomic<bool> isHeld = false;
    std::atomic<bool> wasHelped = false;
    std::atomic<bool> isOver = false;
    onThreads(2, [&](int caller) {
        const ThreadPool pool(4);
        if (caller == 0) {
            return pool.run(2, [&](int64_t, int) {
                isHeld = true;
                while (!isOver) std::this_thread::sleep_for(std::chrono::milliseconds(1));
            });
        }
        while (!isHeld) std::this_thread::yield();
        for (int call = 0; call < 5000 && !wasHelped; ++call) {
            pool.run(4, [&](int64_t, int worker) {
                if (worker > 0) wasHelped = true;
                std::this_thread::sleep_for(std::chrono::milliseconds(1));
            });
        }
        isOver = true;
    });
    CHECK(wasHelped);
}

TEST_CASE("A call may have more tasks than the workers take at once", "[threads]") {
    struct alignas(64) Sum {
        int64_t value = 0;
    };
    constexpr int64_t kTasks = engine::kMaxSharedTasks + 5;
    Sum sums[2];
    ThreadPool(2).run(kTasks, [&](int64_t task, int worker) { sums[worker].value += task; });
    CHECK(sums[0].value + sums[1].value == kTasks * (kTasks - 1) / 2);
}

}  // namespace
}  // namespace gyre::test
