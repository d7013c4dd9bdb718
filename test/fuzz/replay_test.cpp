// inputs/TARGET holds a target's seeds and everything that it has found. They count most under the sanitizers.

#include "fuzz/targets.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"

#include <filesystem>

namespace gyre::test {
namespace {

void replay(const std::string& name, void (*target)(std::string_view)) {
    for (const auto& entry : std::filesystem::directory_iterator(sourcePath("test/fuzz/inputs/" + name))) {
        const std::string path = entry.path();
        CAPTURE(path);
        CHECK_NOTHROW(target(readFile(path)));
    }
}

}  // namespace

TEST_CASE("Models that once broke gyre are run or refused", "[fuzz]") { replay("model", fuzz::model); }

TEST_CASE("Stored tensor files are read or refused", "[fuzz]") {
    replay("npy", fuzz::npy);
    replay("pb", fuzz::pb);
}

TEST_CASE("Stored states are restored or refused", "[fuzz]") { replay("state", fuzz::state); }

}  // namespace gyre::test
