#include "core/thread_pool.hpp"

#include "core/core_watch.hpp"
#include "core/subnormals.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace gyre::engine {
namespace {

using Clock = std::chrono::steady_clock;

/// Long enough to span the serial layers between two parallel ones; waking a sleeper takes about 50 microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(300);

/// Sharing less than this costs more, in handing over and in moving data between caches, than it saves.
constexpr double kSmallestSharedNanoseconds = 4000;

/// More ranges than threads let the quick ones make up for a slow one.
constexpr int64_t kRangesPerThread = 4;

constexpr int64_t kMaxTasks = int64_t{1} << 30;
constexpr size_t kCacheLine = 64;

void relax() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// What every task of one call shares.
struct Job {
    ThreadPool::Task task;
    SubnormalMode subnormals;
};

/// The tasks dealt to one worker that nobody has begun. Both ends are one word, so a claim is one exchange.
class alignas(kCacheLine) Share {
public:
    void deal(const Job& job, int64_t first, int64_t last) {
        job_ = job;
        ends_ = static_cast<uint64_t>(last << 32 | first);
    }
    /// Only after a claim. Each share has a copy, which reaches the worker in the same cache line as the tasks.
    const Job& job() const { return *job_; }
    bool empty() const { return isEmpty(ends_); }

    /// The owner works from the front and the others from the back.
    std::optional<int64_t> claim(bool asOwner) {
        for (uint64_t ends = ends_; !isEmpty(ends);) {
            if (ends_.compare_exchange_weak(ends, asOwner ? ends + 1 : ends - (uint64_t{1} << 32))) {
                return asOwner ? firstOf(ends) : lastOf(ends) - 1;
            }
        }
        return std::nullopt;
    }

private:
    static int64_t firstOf(uint64_t ends) { return static_cast<uint32_t>(ends); }
    static int64_t lastOf(uint64_t ends) { return static_cast<int64_t>(ends >> 32); }
    static bool isEmpty(uint64_t ends) { return firstOf(ends) >= lastOf(ends); }

    std::atomic<uint64_t> ends_{0};
    std::optional<Job> job_;
};

}  // namespace

/// A worker reads the job only after claiming one of its tasks, which keeps the job alive. So the caller never waits
/// for a worker that hasn't turned up.
class ThreadPool::Team {
public:
    explicit Team(int threads) : shares_(static_cast<size_t>(threads)) {}
    Team(const Team&) = delete;
    Team& operator=(const Team&) = delete;

    ~Team() {
        stopping_ = true;
        wakeSleepers();
        for (std::thread& worker : workers_) worker.join();
    }

    bool tryRun(int64_t count, const Task& task) {
        if (busy_.exchange(true, std::memory_order_acquire)) return false;
        if (!started_) startWorkers();
        if (const int core = currentCore(); core != callersCore_.load(std::memory_order_relaxed)) callersCore_ = core;
        const Job job{task, SubnormalMode::current()};
        const int64_t threads = std::ssize(shares_);
        for (int64_t worker = threads, last = count; worker-- > 0;) {
            const int64_t first = count == threads ? worker : ceilDiv(count * worker, threads);
            shares_[worker].deal(job, first, last);
            last = first;
        }
        if (sleepers_ > 0) wakeSleepers();
        const int64_t own = workOn(0, 0);
        leftToWorkers_ += count - own - helpOthers(0);
        awaitWorkers();
        const std::exception_ptr failure = std::exchange(failure_, nullptr);
        busy_.store(false, std::memory_order_release);
        if (failure) std::rethrow_exception(failure);
        return true;
    }

private:
    void startWorkers() {
        started_ = true;
        try {
            for (int worker = 1; worker < std::ssize(shares_); ++worker)
                workers_.emplace_back(&Team::serve, this, worker);
        } catch (const std::system_error&) {
            // The shares of workers that the system refused are taken by the others.
        }
    }

    /// These two return how many tasks they ran.
    int64_t workOn(size_t owner, int worker) {
        Share& share = shares_[owner];
        int64_t finished = 0;
        for (; const auto task = share.claim(owner == static_cast<size_t>(worker)); ++finished) {
            if (finished == 0) share.job().subnormals.apply();
            try {
                share.job().task(*task, worker);
            } catch (...) {
                const std::scoped_lock lock(mutex_);
                failure_ = std::current_exception();
            }
        }
        return finished;
    }

    int64_t helpOthers(int worker) {
        const auto own = static_cast<size_t>(worker);
        int64_t finished = 0;
        for (size_t other = own + 1; other < shares_.size(); ++other) finished += workOn(other, worker);
        for (size_t other = 0; other < own; ++other) finished += workOn(other, worker);
        return finished;
    }

    void awaitWorkers() const {
        constexpr int kSpinsBeforeYielding = 1024;  // a worker may be waiting for this very core
        for (int64_t spins = 0; finishedByWorkers_.load(std::memory_order_acquire) != leftToWorkers_; ++spins) {
            spins < kSpinsBeforeYielding ? relax() : std::this_thread::yield();
        }
    }

    void serve(int worker) {
        const auto report = [&](int64_t finished) {
            if (finished > 0) finishedByWorkers_.fetch_add(finished, std::memory_order_release);
        };
        CoreWatch watch;
        while (!stopping_) {
            if (const auto pause = watch.restNeeded(callersCore_.load(std::memory_order_relaxed))) {
                rest(*pause);
                watch.restart();
            } else if (spinForWork(shares_[worker])) {
                report(workOn(static_cast<size_t>(worker), worker));
                report(helpOthers(worker));
            } else {
                sleep(shares_[worker]);
                watch.restart();
            }
        }
    }

    bool spinForWork(const Share& share) const {
        constexpr int kSpinsPerClockReading = 64;
        std::optional<Clock::time_point> deadline;
        while (!stopping_) {
            for (int spin = 0; spin < kSpinsPerClockReading; ++spin) {
                if (!share.empty()) return true;
                relax();
            }
            if (!deadline) deadline = Clock::now() + kSpinTime;
            if (Clock::now() > *deadline) break;
        }
        return false;
    }

    /// Unlike a sleeper, a worker at rest isn't woken for work: the others take its shares.
    void rest(Clock::duration pause) {
        std::unique_lock lock(mutex_);
        wake_.wait_for(lock, pause, [&] { return stopping_.load(); });
    }

    void sleep(const Share& share) {
        std::unique_lock lock(mutex_);
        ++sleepers_;
        const uint64_t alarm = alarms_;
        if (share.empty()) wake_.wait(lock, [&] { return alarms_ != alarm || stopping_; });
    }

    void wakeSleepers() {
        {
            const std::scoped_lock lock(mutex_);
            sleepers_ = 0;
            ++alarms_;
        }
        wake_.notify_all();
    }

    std::vector<Share> shares_;
    std::atomic<bool> stopping_{false};
    std::atomic<int> sleepers_{0};
    std::atomic<int> callersCore_{kUnknownCore};
    /// Both count from the pool's beginning, so that a call needn't take the workers' cache line to reset one.
    alignas(kCacheLine) std::atomic<int64_t> finishedByWorkers_{0};
    alignas(kCacheLine) int64_t leftToWorkers_ = 0;
    std::atomic<bool> busy_{false};
    bool started_ = false;
    std::exception_ptr failure_;
    std::vector<std::thread> workers_;
    std::mutex mutex_;
    std::condition_variable wake_;
    uint64_t alarms_ = 0;
};

ThreadPool::ThreadPool(int threads)
    : threads_(std::clamp(threads, 1, kMaxThreads)), team_(threads_ > 1 ? std::make_unique<Team>(threads_) : nullptr) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int64_t count, Task task) {
    if (count > 1 && count <= kMaxTasks && team_ && team_->tryRun(count, task)) return;
    for (int64_t index = 0; index < count; ++index) task(index, 0);
}

void ThreadPool::parallelFor(int64_t count, double nanosecondsEach, RangeTask task) {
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
