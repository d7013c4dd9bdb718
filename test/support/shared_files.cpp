// Apart from files.cpp, so that benchmarks can use that without Catch2's runner.

#include "support/catch.hpp"
#include "support/files.hpp"

#include <cstdlib>
#include <filesystem>

namespace gyre::test {

std::optional<std::string> sharedPath(const std::string& relative) {
    const char* folder = std::getenv("GYRE_SHARED_DIR");
    std::string path = (folder != nullptr ? folder : sourcePath("../shared")) + "/" + relative;
    if (std::filesystem::exists(path)) return path;
    skip(path + " is missing");
    return std::nullopt;
}

}  // namespace gyre::test
