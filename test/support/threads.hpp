#pragma once

#include <cstdlib>

namespace gyre::test {

/// The threads that a test of the layers should run on: $GYRE_TEST_THREADS where that is set, and otherwise `usual`.
inline int testThreads(long usual) {
    const char* const forced = std::getenv("GYRE_TEST_THREADS");
    return static_cast<int>(forced != nullptr ? std::strtol(forced, nullptr, 10) : usual);
}

}  // namespace gyre::test
