#if __has_include(<catch2/catch_test_macros.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using ListenerBase = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
using ListenerBase = Catch::TestEventListenerBase;
#endif

#include "support/tensors.hpp"

#include <cstdio>

namespace {

/// CTest's sign of a skipped test, and Automake's.
constexpr int kSkippedStatus = 77;

bool skipped = false;

/// A test case sees the same random values whether it runs alone or among others.
class Seeder final : public ListenerBase {
public:
    using ListenerBase::ListenerBase;

    void testCaseStarting(const Catch::TestCaseInfo& info) override {
        ListenerBase::testCaseStarting(info);
        gyre::test::seedRandom(info.name);
    }
};

}  // namespace

CATCH_REGISTER_LISTENER(Seeder)

namespace gyre::test {

void skip(const std::string& reason) {
    std::printf("skipped: %s\n", reason.c_str());
    skipped = true;
}

}  // namespace gyre::test

int main(int argc, char** argv) {
    // Catch2 2 returns the number of failures, which could be the status of a skip.
    if (Catch::Session().run(argc, argv) != 0) return 1;
    return skipped ? kSkippedStatus : 0;
}
