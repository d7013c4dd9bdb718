#include "core/core_watch.hpp"

#include "support/catch.hpp"

#ifdef __linux__
#include <sched.h>

namespace gyre::test {
namespace {

/// This thread's set of cores, put back at the end.
struct SavedAffinity {
    SavedAffinity() { sched_getaffinity(0, sizeof cores, &cores); }
    ~SavedAffinity() { sched_setaffinity(0, sizeof cores, &cores); }

    cpu_set_t cores{};
};

TEST_CASE("A worker that finds itself on its caller's core moves, and may still use every core", "[core]") {
    const SavedAffinity before;
    const bool rests = engine::CoreWatch().restNeeded(engine::currentCore()).has_value();
    CHECK(rests == (CPU_COUNT(&before.cores) == 1));
    const SavedAffinity after;
    CHECK(CPU_EQUAL(&before.cores, &after.cores));
}

TEST_CASE("A worker that can't leave its caller's core rests, for longer each time up to a limit", "[core]") {
    const SavedAffinity saved;
    const int core = engine::currentCore();
    cpu_set_t only{};
    CPU_SET(core, &only);
    REQUIRE(sched_setaffinity(0, sizeof only, &only) == 0);

    engine::CoreWatch watch;
    const auto first = watch.restNeeded(core).value();
    auto longest = first;
    for (int trial = 0; trial < 20; ++trial) longest = std::max(longest, watch.restNeeded(core).value());
    CHECK(longest > first);
    CHECK(longest < std::chrono::seconds(1));
}

}  // namespace
}  // namespace gyre::test
#endif
