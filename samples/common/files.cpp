#include "common/files.hpp"

#include <iconv.h>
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

std::string toUtf8(std::string bytes, const std::string& path) {
    const char* encoding = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") ? "UTF-16" : "UTF-8";
    const iconv_t converter = iconv_open("UTF-8", encoding);
    if (converter == reinterpret_cast<iconv_t>(-1)) fail("{}: this system can't decode {}", path, encoding);
    std::string text(2 * bytes.size(), '\0');
    char* from = bytes.data();
    char* to = text.data();
    std::size_t unread = bytes.size();
    std::size_t room = text.size();
    iconv(converter, &from, &unread, &to, &room);
    iconv_close(converter);
    text.resize(text.size() - room);
    if (unread > 0) {
        fail("{}: line {} is not {} text; save the file as UTF-8", path, std::count(text.begin(), text.end(), '\n') + 1,
             encoding);
    }
    if (text.find('\0') != std::string::npos) fail("{}: has zero bytes, so it is not UTF-8 text", path);
    return text;
}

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

std::string readText(const std::string& path) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    const std::string raw = toUtf8(readBytes(path), path);
    std::string text;
    for (std::size_t k = raw.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; k < raw.size(); ++k) {
        if (raw[k] == '\r' && raw[k + 1] == '\n') continue;
        text += raw[k] == '\r' ? '\n' : raw[k];
    }
    if (text.empty()) fail("{}: the file is empty", path);
    return text;
}

std::size_t countCharacters(std::string_view text) {
    return std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::vector<std::string> readCharset(const std::string& path) {
    std::string text = readText(path);
    text.erase(text.find_last_not_of('\n') + 1);
    std::vector<std::string> characters;
    for (std::size_t start = 0; start <= text.size();) {
        std::string line = text.substr(start, text.find('\n', start) - start);
        start += line.size() + 1;
        while (line.size() > 1 && (line.back() == ' ' || line.back() == '\t')) line.pop_back();
        characters.push_back(line);
        if (const std::size_t count = countCharacters(characters.back()); count != 1) {
            fail("{}: line {} has {} characters, and a charset has one on each line", path, characters.size(), count);
        }
    }
    return characters;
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
