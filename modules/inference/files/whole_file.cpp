#include "inference/files/whole_file.hpp"

#include "core/fail.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

namespace gyre::engine {
namespace {

/// Closes the file too. Gives 0, or the system's error number.
int writeParts(int descriptor, std::initializer_list<std::string_view> parts) {
    if (descriptor < 0) return errno;
    int error = 0;
    for (std::string_view rest : parts) {
        while (error == 0 && !rest.empty()) {
            const ssize_t count = write(descriptor, rest.data(), rest.size());
            if (count >= 0) rest.remove_prefix(static_cast<size_t>(count));
            if (count < 0 && errno != EINTR) error = errno;
        }
    }
    return close(descriptor) != 0 && error == 0 ? errno : error;
}

int replaceFile(const std::string& path, std::initializer_list<std::string_view> parts) {
    static std::atomic<unsigned> count = 0;
    std::string temporary;
    int descriptor = -1;
    do {
        temporary = fmt::format("{}.{}-{}.partial", path, getpid(), count++);
        descriptor = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (descriptor < 0 && errno == EEXIST);
    int error = writeParts(descriptor, parts);
    if (error == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) error = errno;
    if (error != 0) unlink(temporary.c_str());
    return error;
}

}  // namespace

void writeWholeFile(const std::string& path, std::initializer_list<std::string_view> parts) {
    // A device or a pipe, such as /dev/null, must be written to and never replaced.
    struct stat status {};
    const bool isSpecial = stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
    const int error =
        isSpecial ? writeParts(open(path.c_str(), O_WRONLY | O_CLOEXEC), parts) : replaceFile(path, parts);
    if (error != 0) failResource("{}: cannot write the file: {}", path, std::generic_category().message(error));
}

}  // namespace gyre::engine
