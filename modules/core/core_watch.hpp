#pragma once

#include <chrono>
#include <optional>

namespace gyre::engine {

inline constexpr int kUnknownCore = -1;

/// The core that this thread is running on.
int currentCore();

/// Tells a pool's worker when it does more harm than good. One that shares its core with another busy thread is
/// switched out for milliseconds, usually in the middle of a task, and everybody waits for it. It had better rest, and
/// for longer each time that it finds the core still taken. Outside Linux it is never told to.
class CoreWatch {
public:
    using Clock = std::chrono::steady_clock;

    /// To be called by the worker between tasks. If it is on the core of the thread that it works for, it is moved off.
    std::optional<Clock::duration> restNeeded(int callersCore);

    /// After a sleep or a rest, which is not lost time.
    void restart();

    CoreWatch() { restart(); }

private:
    Clock::duration nextRest();

    Clock::time_point began_;
    Clock::duration processorTime_{};
    long preemptions_ = 0;
    Clock::duration rest_{};
    Clock::time_point lastRestEnded_;
};

}  // namespace gyre::engine
