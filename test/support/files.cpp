#include "support/files.hpp"

#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace gyre::test {

std::string sourcePath(const std::string& relative) {
    const char* moved = std::getenv("GYRE_SOURCE_DIR");
    return (moved != nullptr ? moved : GYRE_SOURCE_DIR) + ("/" + relative);
}

std::string buildPath(const std::string& relative) { return GYRE_BINARY_DIR "/" + relative; }

std::string readFile(const std::string& path) {
    const std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("cannot read " + path);
    std::ostringstream bytes;
    bytes << file.rdbuf();
    return bytes.str();
}

void writeFile(const std::string& path, const std::string& bytes) {
    std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
    std::ofstream file(path, std::ios::binary);
    if (!(file << bytes << std::flush)) throw std::runtime_error("cannot write " + path);
}

ScratchFolder::ScratchFolder() : path_((std::filesystem::temp_directory_path() / "gyre-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

CommandResult runCommand(const std::string& line) {
    const ScratchFolder folder;
    const std::string redirected = "(" + line + ") </dev/null >'" + folder / "out" + "' 2>'" + folder / "err" + "'";
    const int status = std::system(redirected.c_str());
    constexpr int kSignalStatus = 128;
    return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalStatus + WTERMSIG(status),
            .out = readFile(folder / "out"),
            .err = readFile(folder / "err")};
}

}  // namespace gyre::test
