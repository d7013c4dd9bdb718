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

using Parts = std::initializer_list<std::string_view>;

// These functions give 0, or the system's error number.

int writeParts(int descriptor, Parts parts) {
    int error = 0;
    for (std::string_view rest : parts) {
        while (error == 0 && !rest.empty()) {
            const ssize_t count = write(descriptor, rest.data(), rest.size());
            if (count >= 0) rest.remove_prefix(static_cast<size_t>(count));
            if (count < 0 && errno != EINTR) error = errno;
        }
    }
    return error;
}

int writeAndClose(int descriptor, Parts parts) {
    if (descriptor < 0) return errno;
    const int error = writeParts(descriptor, parts);
    return close(descriptor) != 0 && error == 0 ? errno : error;
}

/// Writes a new file that gets its name only when it is complete, so that a program that is killed meanwhile leaves
/// nothing. Gives ENOTSUP where the system can't do that.
int createUnnamed([[maybe_unused]] const std::string& path, [[maybe_unused]] Parts parts) {
#ifdef O_TMPFILE
    const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
    const int descriptor = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    if (descriptor < 0) return ENOTSUP;
    int error = writeParts(descriptor, parts);
    const std::string self = fmt::format("/proc/self/fd/{}", descriptor);
    if (error == 0 && linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0) error = ENOTSUP;
    return close(descriptor) != 0 && error == 0 ? errno : error;
#else
    return ENOTSUP;
#endif
}

int replaceFile(const std::string& path, Parts parts) {
    static std::atomic<unsigned> count = 0;
    std::string temporary;
    int error = 0;
    do {
        temporary = fmt::format("{}.{}-{}.partial", path, getpid(), count++);
        error = createUnnamed(temporary, parts);
        if (error == ENOTSUP) {
            error = writeAndClose(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), parts);
        }
    } while (error == EEXIST);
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
        isSpecial ? writeAndClose(open(path.c_str(), O_WRONLY | O_CLOEXEC), parts) : replaceFile(path, parts);
    if (error != 0) failResource("{}: cannot write the file: {}", path, std::generic_category().message(error));
}

}  // namespace gyre::engine
