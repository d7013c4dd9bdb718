#include "inputs/input_file.hpp"

#include <gyre/tensor_file.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace gyre::command {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kMostPipeGibibytes = 4;

}  // namespace

InputFile::InputFile(const std::string& path) : name_(path == "-" ? "the standard input" : path), path_(path) {
    const auto open = [&] {
        File file(std::fopen(path_.c_str(), "rb"), std::fclose);
        if (!file) failInput("{}: cannot open the file: {}", name_, std::strerror(errno));
        return file;
    };
    std::error_code unknown;
    const fs::file_status status = fs::status(path, unknown);
    if (path == "-") {
        if (isatty(STDIN_FILENO) != 0) failInput("the standard input is a terminal: pipe a file into the command");
        copyPipe(stdin);
    } else if (fs::is_fifo(status)) {
        copyPipe(open().get());
    } else if (fs::exists(status) && !fs::is_regular_file(status)) {
        failInput("{}: it is {}, not a file or a pipe", name_, fs::is_directory(status) ? "a folder" : "a device");
    }

    std::string head(6, '\0');
    head.resize(std::fread(head.data(), 1, head.size(), open().get()));
    if (head.empty()) failInput("{}: it is empty", name_);
    const auto endsIn = [&](const char* ending) { return strcasecmp(fs::path(path).extension().c_str(), ending) == 0; };
    if (endsIn(".npy") || endsIn(".pb") || head == "\x93NUMPY") {
        kind_ = Kind::Tensor;
    } else {
        kind_ = endsIn(".npz") || head.starts_with("PK\x03\x04") ? Kind::Archive : Kind::Media;
    }
}

void InputFile::copyPipe(std::FILE* pipe) {
    const std::string folder = fs::temp_directory_path();
    const auto require = [&](bool holds) {
        if (!holds) failInput("{}: cannot copy the pipe to {}: {}", name_, folder, std::strerror(errno));
    };
    std::string temporary = folder + "/gyre-XXXXXX";
    const int descriptor = mkstemp(temporary.data());
    require(descriptor >= 0);
    // Without a name, the copy is gone however the command ends.
    unlink(temporary.c_str());
    copy_.reset(fdopen(descriptor, "wb"));
    require(copy_ != nullptr);
    path_ = fmt::format("/proc/self/fd/{}", descriptor);

    std::string block(1 << 16, '\0');
    std::uint64_t total = 0;
    while (const std::size_t count = std::fread(block.data(), 1, block.size(), pipe)) {
        total += count;
        if (total > kMostPipeGibibytes << 30) {
            failInput("{}: a pipe may bring up to {} GiB: give a larger input as a file", name_, kMostPipeGibibytes);
        }
        require(std::fwrite(block.data(), 1, count, copy_.get()) == count);
    }
    require(std::ferror(pipe) == 0 && std::fflush(copy_.get()) == 0);
}

Tensor InputFile::readTensor(const std::string& arrayName) const {
    if (kind_ == Kind::Archive) return openArchive().read(arrayName);
    try {
        return gyre::readTensor(path_);
    } catch (const Error& error) {
        std::string message = error.what();
        if (message.starts_with(path_)) message.replace(0, path_.size(), name_);
        throw InputError(message);
    }
}

}  // namespace gyre::command
