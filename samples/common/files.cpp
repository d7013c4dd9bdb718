#include "common/files.hpp"

#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

namespace samples {
namespace {

namespace fs = std::filesystem;

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

File open(const std::string& path, const char* mode) { return {std::fopen(path.c_str(), mode), std::fclose}; }

}  // namespace

std::string bundledFile(const std::string& name) {
    const fs::path programs = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path built = programs / "share/gyre" / name;
    const fs::path installed = (programs / GYRE_DATA_FROM_PROGRAMS / name).lexically_normal();
    if (fs::exists(built)) return built;
    if (!fs::exists(installed))
        fail("{} is missing: install gyre again, or name a model with --model", installed.string());
    return installed;
}

std::string readBytes(const std::string& path, std::size_t limit) {
    const File file = open(path, "rb");
    if (!file) fail("{}: {}", path, std::strerror(errno));
    std::string bytes;
    std::array<char, 1 << 16> block;
    while (const std::size_t count =
               std::fread(block.data(), 1, std::min(block.size(), limit - bytes.size()), file.get())) {
        bytes.append(block.data(), count);
    }
    if (std::ferror(file.get())) fail("{}: {}", path, std::strerror(errno));
    if (bytes.empty()) fail("{}: the file is empty", path);
    return bytes;
}

void print(std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
        fail("standard output: {}", std::strerror(errno));
    }
}

std::string toJson(const std::string& text) { return nlohmann::json(text).dump(); }

PendingFile::PendingFile(std::string path) : path_(std::move(path)) {
    const fs::path target = fs::absolute(path_);
    if (fs::exists(target) && !fs::is_regular_file(target)) fail("{}: can't be written: it is not a plain file", path_);
    draft_ = target.parent_path() / fmt::format(".gyre-{}{}", getpid(), target.extension().string());
    write("");
}

PendingFile::~PendingFile() { std::remove(draft_.c_str()); }

void PendingFile::write(std::string_view bytes) {
    const File file = open(draft_, "wb");
    if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
        std::fflush(file.get()) != 0) {
        const int cause = errno;
        std::remove(draft_.c_str());
        fail("{}: can't be written: {}", path_, std::strerror(cause));
    }
}

void PendingFile::commit() {
    if (std::rename(draft_.c_str(), path_.c_str()) != 0) fail("{}: can't be written: {}", path_, std::strerror(errno));
}

}  // namespace samples
