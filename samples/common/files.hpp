#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace samples {

/// Throws the formatted message, which CommandLine::run prints.
template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
    throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

/// The path of one of the models that come with gyre, in the build tree or where they are installed.
std::string bundledFile(const std::string& name);

/// The first `limit` bytes of a file. It is an error if there are none.
std::string readBytes(const std::string& path, std::size_t limit = std::string::npos);

/// A text file in UTF-8, or in UTF-16 with a byte-order mark, as UTF-8 with no mark and with "\n" between lines.
std::string readText(const std::string& path);

/// The characters in UTF-8 text.
std::size_t countCharacters(std::string_view text);

/// The characters of a text file that has one on each line.
std::vector<std::string> readCharset(const std::string& path);

/// Writes to standard output at once.
void print(std::string_view text);

/// A JSON string, quotes included.
std::string toJson(const std::string& text);

/// A file that is written under a hidden name, and takes its own only when it is complete.
class PendingFile {
public:
    explicit PendingFile(std::string path);
    PendingFile(const PendingFile&) = delete;
    PendingFile& operator=(const PendingFile&) = delete;
    ~PendingFile();

    /// Where to write. It has the same extension.
    const std::string& draft() const { return draft_; }
    void write(std::string_view bytes);
    void commit();

private:
    std::string path_;
    std::string draft_;
};

}  // namespace samples
