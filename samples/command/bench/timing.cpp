#include "bench/timing.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::command {
namespace {

/// The first call plans and packs; the second finds the memory already touched.
constexpr std::size_t kWarmUpCalls = 2;
constexpr double kWarmUpShare = 0.1;

}  // namespace

double millisecondsSince(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::vector<double> timeCalls(const std::function<void()>& call, double seconds, std::size_t fewest) {
    std::vector<double> times;
    for (const auto begin = Clock::now(); times.size() < fewest || millisecondsSince(begin) < 1000 * seconds;) {
        const auto start = Clock::now();
        call();
        times.push_back(millisecondsSince(start));
    }
    return times;
}

void BenchReport::measure(const std::function<void()>& call, double seconds) {
    firstCallMilliseconds = timeCalls(call, kWarmUpShare * seconds, kWarmUpCalls).front();
    times = timeCalls(call, seconds, kFewestTimedCalls);
    std::ranges::sort(times);
}

double BenchReport::mean() const {
    return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
}

}  // namespace gyre::command
