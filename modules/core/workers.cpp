#include "core/workers.hpp"

#include "core/core_watch.hpp"
#include "core/cpu_limits.hpp"
#include "core/subnormals.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace gyre::engine {
namespace {

using Clock = std::chrono::steady_clock;

/// Long enough to span the serial layers between two parallel ones; waking a sleeper takes about 50 microseconds.
constexpr auto kSpinTime = std::chrono::microseconds(300);

constexpr size_t kCacheLine = 64;
constexpr int kMaxWorkers = kMaxThreads - 1;

void relax() {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
}

/// The workers [first, first + size) that one call has borrowed. The caller is member 0 of the team, and worker
/// `first` is member 1.
struct Team {
    int first = 0;
    int size = 0;

    bool operator==(const Team&) const = default;
};

/// What every task of one call shares.
struct Job {
    ThreadPool::Task task;
    SubnormalMode subnormals;
};

/// The tasks dealt to one member that nobody has begun. Both ends and the team are one word, so a claim is one
/// exchange, and a worker that comes late can't take a task from a team that it isn't in.
class alignas(kCacheLine) Share {
public:
    void deal(const Job& job, Team team, int64_t first, int64_t last) {
        job_ = job;
        word_ = static_cast<uint64_t>(team.size) << kSizeShift | static_cast<uint64_t>(team.first) << kTeamShift |
                static_cast<uint64_t>(last << kLastShift | first);
    }

    /// Only after a claim. Each share has a copy, which reaches the worker in the same cache line as the tasks.
    const Job& job() const { return *job_; }

    /// The team that the tasks are for, or nothing if there are none.
    std::optional<Team> waitingTeam() const {
        const uint64_t word = word_;
        return isEmpty(word) ? std::nullopt : std::optional(teamOf(word));
    }

    /// The owner works from the front and the others from the back.
    std::optional<int64_t> claim(Team team, bool asOwner) {
        for (uint64_t word = word_; !isEmpty(word) && teamOf(word) == team;) {
            if (word_.compare_exchange_weak(word, asOwner ? word + 1 : word - (uint64_t{1} << kLastShift))) {
                return asOwner ? firstOf(word) : lastOf(word) - 1;
            }
        }
        return std::nullopt;
    }

private:
    static constexpr int kLastShift = 24;
    static constexpr int kTeamShift = 48;
    static constexpr int kSizeShift = 56;
    static_assert(kMaxSharedTasks == (int64_t{1} << kLastShift) - 1 && kMaxWorkers <= UINT8_MAX);

    static int64_t firstOf(uint64_t word) { return static_cast<int64_t>(word & kMaxSharedTasks); }
    static int64_t lastOf(uint64_t word) { return firstOf(word >> kLastShift); }
    static bool isEmpty(uint64_t word) { return firstOf(word) >= lastOf(word); }
    static Team teamOf(uint64_t word) {
        return {static_cast<uint8_t>(word >> kTeamShift), static_cast<uint8_t>(word >> kSizeShift)};
    }

    std::atomic<uint64_t> word_{0};
    std::optional<Job> job_;
};

/// One worker's state, grouped into cache lines by who writes it. A team keeps its common state in its first worker.
struct Worker {
    Share share;
    Share callersShare;

    /// `finishedByTeam` and `leftToTeam` count from the start of the process, so that a call needn't take the workers'
    /// cache line to reset one.
    alignas(kCacheLine) std::atomic<int64_t> finishedByTeam{0};

    /// Whoever sets `isBorrowed` owns `leftToTeam`.
    alignas(kCacheLine) std::atomic<bool> isBorrowed{false};
    int64_t leftToTeam = 0;

    /// Seldom written from here on.
    alignas(kCacheLine) std::atomic<bool> isAsleep{false};
    std::atomic<bool> isStarted{false};
    std::atomic<bool> isStopping{false};
    std::atomic<int> callersCore{kUnknownCore};
    std::exception_ptr teamsFailure;
    std::optional<pthread_t> thread;
    std::mutex mutex;
    std::condition_variable wake;
};

/// What a thread remembers between its calls.
struct Caller {
    /// Borrowing the same workers again finds the weights in their caches, and keeps callers out of each other's way.
    int firstWorker = 0;
    bool isInsideCall = false;
};

constinit thread_local Caller thisCaller;

/// A worker reads a job only after claiming one of its tasks, which keeps the job alive. So a caller never waits for
/// a worker that hasn't turned up, and a worker that the system refused to start costs only speed.
class Workers {
public:
    /// The workers are never freed, so they still serve the destructors of static objects, though without threads.
    static Workers& instance() {
        static Workers* const workers = [] {
            auto* made = new Workers;
            current_ = made;
            // A child has none of the threads, and a lock may have been held at the fork. So all is made anew.
            pthread_atfork(nullptr, nullptr, [] { std::construct_at(current_); });
            return made;
        }();
        // No thread may be left in the library's code when the library is unloaded.
        static const std::unique_ptr<Workers, void (*)(Workers*)> stopper(workers, [](Workers* all) { all->stop(); });
        return *workers;
    }

    bool run(int threads, int64_t count, const ThreadPool::Task& task) {
        Caller& caller = thisCaller;
        if (caller.isInsideCall) return false;
        const int wanted = static_cast<int>(std::min<int64_t>(threads, count)) - 1;
        const Team team = borrow(caller.firstWorker, wanted, std::max(threads, cores_) - 1);
        if (team.size == 0) return false;
        caller = {.firstWorker = team.first, .isInsideCall = true};

        deal(team, count, {task, SubnormalMode::current()});
        Worker& leader = workers_[team.first];
        const int64_t own = workOn(team, 0, 0);
        leader.leftToTeam += count - own - helpOthers(team, 0);
        awaitTeam(leader);

        const std::exception_ptr failure = leader.teamsFailure ? std::exchange(leader.teamsFailure, nullptr) : nullptr;
        giveBack(team);
        caller.isInsideCall = false;
        if (failure) std::rethrow_exception(failure);
        return true;
    }

private:
    /// Up to `wanted` neighbouring workers among the first `usable`, from `preferred` on if those are free.
    Team borrow(int preferred, int wanted, int usable) {
        if (preferred + wanted <= usable) {
            const Team team = borrowFrom({preferred, wanted});
            if (team.size == wanted) return team;
            giveBack(team);
        }
        Team longest;
        for (int index = 0, length = 0; index < usable && longest.size < wanted; ++index) {
            length = workers_[index].isBorrowed.load(std::memory_order_relaxed) ? 0 : length + 1;
            if (length > longest.size) longest = {index + 1 - length, length};
        }
        return borrowFrom(longest);
    }

    /// Stops at the first of `wanted` that is taken.
    Team borrowFrom(Team wanted) {
        int size = 0;
        for (; size < wanted.size; ++size) {
            if (workers_[wanted.first + size].isBorrowed.exchange(true, std::memory_order_acquire)) break;
        }
        return {wanted.first, size};
    }

    void giveBack(Team team) {
        for (int index = team.first + team.size; index-- > team.first;) {
            workers_[index].isBorrowed.store(false, std::memory_order_release);
        }
    }

    Share& shareOf(Team team, int member) {
        return member == 0 ? workers_[team.first].callersShare : workers_[team.first + member - 1].share;
    }

    void deal(Team team, int64_t count, const Job& job) {
        const int members = team.size + 1;
        int64_t last = count;
        for (int member = members; member-- > 0;) {
            const int64_t first = count == members ? member : ceilDiv(count * member, members);
            shareOf(team, member).deal(job, team, first, last);
            last = first;
        }
        const int core = currentCore();
        for (int index = team.first; index < team.first + team.size; ++index) {
            Worker& worker = workers_[index];
            if (worker.callersCore.load(std::memory_order_relaxed) != core) worker.callersCore = core;
            if (!worker.isStarted.load(std::memory_order_relaxed)) start(worker);
            if (worker.isAsleep) wake(worker);
        }
    }

    /// These two return how many tasks they ran.
    int64_t workOn(Team team, int owner, int member) {
        Share& share = shareOf(team, owner);
        int64_t finished = 0;
        for (; const auto task = share.claim(team, owner == member); ++finished) {
            if (finished == 0) share.job().subnormals.apply();
            try {
                share.job().task(*task, member);
            } catch (...) {
                Worker& leader = workers_[team.first];
                const std::scoped_lock lock(leader.mutex);
                leader.teamsFailure = std::current_exception();
            }
        }
        return finished;
    }

    int64_t helpOthers(Team team, int member) {
        int64_t finished = 0;
        for (int other = member + 1; other <= team.size; ++other) finished += workOn(team, other, member);
        for (int other = 0; other < member; ++other) finished += workOn(team, other, member);
        return finished;
    }

    static void awaitTeam(const Worker& leader) {
        constexpr int kSpinsBeforeYielding = 1024;  // a worker may be waiting for this very core
        for (int64_t spins = 0; leader.finishedByTeam.load(std::memory_order_acquire) != leader.leftToTeam; ++spins) {
            spins < kSpinsBeforeYielding ? relax() : std::this_thread::yield();
        }
    }

    /// A worker blocks the signals that are sent to the process, so that the program's own threads receive them.
    static void start(Worker& worker) {
        const std::scoped_lock lock(worker.mutex);
        worker.isStarted = true;
        if (worker.isStopping) return;
        sigset_t blocked;
        sigset_t before;
        sigfillset(&blocked);
        for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF}) sigdelset(&blocked, own);
        pthread_sigmask(SIG_BLOCK, &blocked, &before);
        const auto main = [](void* self) -> void* {
            current_->serve(*static_cast<Worker*>(self));
            return nullptr;
        };
        if (pthread_t thread{}; pthread_create(&thread, nullptr, main, &worker) == 0) worker.thread = thread;
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }

    void stop() {
        for (Worker& worker : workers_) {
            std::unique_lock lock(worker.mutex);
            worker.isStopping = true;
            const std::optional<pthread_t> thread = std::exchange(worker.thread, std::nullopt);
            lock.unlock();
            worker.wake.notify_one();
            // A task may be what calls exit().
            if (thread && pthread_equal(*thread, pthread_self()) == 0) pthread_join(*thread, nullptr);
        }
    }

    void serve(Worker& worker) {
        thisCaller.isInsideCall = true;
        allowCoresOfProcess();
        CoreWatch watch;
        while (!worker.isStopping) {
            if (const auto pause = watch.restNeeded(worker.callersCore.load(std::memory_order_relaxed))) {
                rest(worker, *pause);
                watch.restart();
            } else if (const std::optional<Team> team = spinForWork(worker)) {
                const auto report = [&](int64_t finished) {
                    if (finished > 0)
                        workers_[team->first].finishedByTeam.fetch_add(finished, std::memory_order_release);
                };
                const int member = static_cast<int>(&worker - workers_.data()) - team->first + 1;
                report(workOn(*team, member, member));
                report(helpOthers(*team, member));
            } else {
                sleep(worker);
                watch.restart();
            }
        }
    }

    static std::optional<Team> spinForWork(const Worker& worker) {
        constexpr int kSpinsPerClockReading = 64;
        std::optional<Clock::time_point> deadline;
        while (!worker.isStopping) {
            for (int spin = 0; spin < kSpinsPerClockReading; ++spin) {
                if (const std::optional<Team> team = worker.share.waitingTeam()) return team;
                relax();
            }
            if (!deadline) deadline = Clock::now() + kSpinTime;
            if (Clock::now() > *deadline) break;
        }
        return std::nullopt;
    }

    /// Unlike a sleeper, a worker at rest isn't woken for work: the others take its shares.
    static void rest(Worker& worker, Clock::duration pause) {
        std::unique_lock lock(worker.mutex);
        worker.wake.wait_for(lock, pause, [&] { return worker.isStopping.load(); });
    }

    static void sleep(Worker& worker) {
        std::unique_lock lock(worker.mutex);
        worker.isAsleep = true;
        if (!worker.share.waitingTeam()) worker.wake.wait(lock, [&] { return !worker.isAsleep || worker.isStopping; });
        worker.isAsleep = false;
    }

    static void wake(Worker& worker) {
        {
            const std::scoped_lock lock(worker.mutex);
            worker.isAsleep = false;
        }
        worker.wake.notify_one();
    }

    static inline Workers* current_ = nullptr;

    std::array<Worker, kMaxWorkers> workers_;
    int cores_ = usableCores();
};

}  // namespace

bool runOnWorkers(int threads, int64_t count, const ThreadPool::Task& task) {
    return Workers::instance().run(threads, count, task);
}

}  // namespace gyre::engine
