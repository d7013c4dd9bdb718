#pragma once

#include "support/catch.hpp"
#include "support/files.hpp"

namespace gyre::test {

using Arguments = std::vector<std::string>;

/// The shell's line for gyre-NAME.
inline std::string sampleLine(const std::string& name, const Arguments& arguments) {
    std::string line = "'" + buildPath("gyre-" + name) + "' --threads 1";
    for (const std::string& argument : arguments) line += " '" + argument + "'";
    return line;
}

/// What a sample prints, where it must succeed.
inline std::string outputOf(const std::string& name, const Arguments& arguments) {
    const CommandResult result = runCommand(sampleLine(name, arguments));
    CAPTURE(name, arguments, result.err);
    REQUIRE(result.status == 0);
    return result.out;
}

/// Checks that a sample exits with 1, and with a message that has this phrase.
inline void checkFails(const std::string& name, const Arguments& arguments, const std::string& phrase) {
    const CommandResult result = runCommand(sampleLine(name, arguments));
    CAPTURE(name, arguments, result.err, phrase);
    CHECK(result.status == 1);
    CHECK(result.out.empty());
    CHECK(result.err.find(phrase) != std::string::npos);
}

}  // namespace gyre::test
