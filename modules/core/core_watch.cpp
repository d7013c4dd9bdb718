#include "core/core_watch.hpp"

#ifdef __linux__
#include <sched.h>
#include <sys/resource.h>
#endif

#include <algorithm>
#include <ctime>
#include <utility>

namespace gyre::engine {
namespace {

using namespace std::chrono_literals;
using Duration = CoreWatch::Clock::duration;

/// Reading the thread's own clock is a system call, so it is done only this often.
constexpr Duration kCheckInterval = 2ms;

/// Interrupts and the kernel's own threads take less than this, and a rival's time slice is longer.
constexpr Duration kLongLoss = 1ms;

/// Each return to a core that is still taken costs one time slice of about 4 ms: a few per cent of the longest rest.
constexpr Duration kShortestRest = 2ms;
constexpr Duration kLongestRest = 128ms;

/// Working this long undisturbed shows that the rival has gone.
constexpr Duration kCalm = 20ms;

#ifdef __linux__

Duration processorTime() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

long countPreemptions() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

/// The kernel likes to wake a thread on its waker's core. This moves it to another, and leaves it free to go anywhere.
bool leaveCore(int core) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return false;
    cpu_set_t others = allowed;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others) != 0) return false;
    sched_setaffinity(0, sizeof allowed, &allowed);
    return true;
}

#else

Duration processorTime() { return {}; }
long countPreemptions() { return 0; }
bool leaveCore(int /*core*/) { return false; }

#endif

}  // namespace

int currentCore() {
#ifdef __linux__
    return sched_getcpu();
#else
    return kUnknownCore;
#endif
}

std::optional<Duration> CoreWatch::restNeeded(int callersCore) {
    if (callersCore != kUnknownCore && currentCore() == callersCore) {
        if (!leaveCore(callersCore)) return nextRest();
        restart();
    }
    const Duration elapsed = Clock::now() - began_;
    if (elapsed < kCheckInterval) return std::nullopt;

    const Duration before = processorTime_;
    restart();
    const Duration lost = elapsed - (processorTime_ - before);
    if (lost < std::max(kLongLoss, elapsed / 4)) return std::nullopt;
    // Time is also lost to page faults, and seems to be where the thread's clock is coarse.
    const long earlier = std::exchange(preemptions_, countPreemptions());
    return preemptions_ != earlier ? std::optional(nextRest()) : std::nullopt;
}

void CoreWatch::restart() {
    began_ = Clock::now();
    processorTime_ = processorTime();
}

Duration CoreWatch::nextRest() {
    const Clock::time_point now = Clock::now();
    rest_ = now - lastRestEnded_ > kCalm ? kShortestRest : std::clamp(4 * rest_, kShortestRest, kLongestRest);
    lastRestEnded_ = now + rest_;
    return rest_;
}

}  // namespace gyre::engine
