#pragma once

#include "common.hpp"

#include <chrono>
#include <functional>

namespace gyre::command {

using Clock = std::chrono::steady_clock;

inline constexpr std::size_t kFewestTimedCalls = 5;

double millisecondsSince(Clock::time_point start);

/// Calls for that many seconds, and at least `fewest` times. Gives each call's milliseconds, in order.
std::vector<double> timeCalls(const std::function<void()>& call, double seconds, std::size_t fewest);

/// What gyre bench has measured, of whole calls or of a stream's steps.
struct BenchReport {
    /// Warms up, and then times the calls.
    void measure(const std::function<void()>& call, double seconds);

    double percentile(double share) const { return times[static_cast<std::size_t>(share * (times.size() - 1))]; }
    double median() const { return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2; }
    double mean() const;

    std::vector<NamedTensor> inputs;
    std::vector<std::string> randomInputs;
    double loadMilliseconds = 0;
    double firstCallMilliseconds = 0;
    /// Sorted.
    std::vector<double> times;

    // Of whole calls.
    std::size_t arenaBytes = 0;
    /// With median times.
    std::vector<LayerProfile> layers;

    /// Of a stream: how much of the signal one step stands for, or 0 where that is unknown.
    double signalMilliseconds = 0;
};

}  // namespace gyre::command
