#pragma once

#include <optional>
#include <string>

namespace gyre::test {

/// A path in the checkout, or in the build tree. On another machine, $GYRE_SOURCE_DIR stands for the checkout.
std::string sourcePath(const std::string& relative);
std::string buildPath(const std::string& relative);

/// A path in the folder of third-party models and media: $GYRE_SHARED_DIR, or ../shared beside the checkout. Where it
/// is missing the run is marked as skipped, and the test, which is tagged [shared], should return.
std::optional<std::string> sharedPath(const std::string& relative);

std::string readFile(const std::string& path);
void writeFile(const std::string& path, const std::string& bytes);

/// A new folder that is removed with its contents.
class ScratchFolder {
public:
    ScratchFolder();
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    std::string operator/(const std::string& name) const { return path_ + "/" + name; }

private:
    std::string path_;
};

struct CommandResult {
    int status = 0;
    std::string out;
    std::string err;
};

/// Runs a shell command line.
CommandResult runCommand(const std::string& line);

}  // namespace gyre::test
