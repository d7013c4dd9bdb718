#include "importer/byte_source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <system_error>

namespace gyre::engine {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read straight from little-endian files");

/// Hundreds of nodes for each system call, yet little to read in vain before a weight that is skipped.
constexpr size_t kWindowBytes = 16384;

struct Magic {
    size_t offset;
    std::string_view bytes;
    std::string_view kind;
};

constexpr Magic kMagics[] = {
    {0, "version https://git-lfs", "a Git LFS pointer: fetch the real file with 'git lfs pull'"},
    {0, "/annex/objects/", "a git-annex pointer: fetch the real file with 'git annex get'"},
    {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint, a .keras file or a NumPy .npz"},
    {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint"},
    {0, "\x80\x03", "a Python pickle, such as a PyTorch checkpoint"},
    {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint"},
    {0, "\x80\x05", "a Python pickle, such as a PyTorch checkpoint"},
    {0, "\x89HDF\r\n", "an HDF5 file, such as a Keras model"},
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "a model in ONNX Runtime's own .ort format"},
    {0, "GGUF", "a GGUF file"},
    {8, "{\"", "a safetensors file, which holds only weights"},
    {0, "\x1f\x8b", "a gzip archive: unpack it first"},
    {257, "ustar", "a tar archive: unpack it first"},
    {0, "\x93NUMPY", "a NumPy array"},
    {0, "\x89PNG", "a PNG image"},
    {0, "\xff\xd8\xff", "a JPEG image"},
    {0, "RIFF", "a WAV, AVI or WebP file"},
};

std::string systemError() { return std::generic_category().message(errno); }

}  // namespace

// Without O_NONBLOCK, opening a pipe would wait for a writer.
ByteSource::ByteSource(File file) : descriptor_(open(file.path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) failModel("cannot open the file: {}", systemError());
    struct stat status {};
    if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(descriptor_);
        failModel(S_ISDIR(status.st_mode) ? "it is a folder, not a file" : "it is not a regular file");
    }
    size_ = static_cast<size_t>(status.st_size);
}

ByteSource::~ByteSource() {
    if (descriptor_ >= 0) close(descriptor_);
}

std::string_view ByteSource::peek(size_t offset, size_t count) {
    if (offset >= size_) return {};
    count = std::min(count, size_ - offset);
    if (offset < windowOffset_ || offset + count > windowOffset_ + window_.size()) {
        window_ = {};
        buffer_.resize(std::min(std::max(count, kWindowBytes), size_ - offset));
        readFile({offset, buffer_.size()}, buffer_.data());
        window_ = buffer_;
        windowOffset_ = offset;
    }
    return window_.substr(offset - windowOffset_, count);
}

void ByteSource::read(ByteRange range, void* target) {
    if (descriptor_ >= 0 && range.size >= kWindowBytes) return readFile(range, static_cast<char*>(target));
    peek(range.offset, range.size).copy(static_cast<char*>(target), range.size);
}

void ByteSource::append(ByteRange range, std::string& target) {
    target.resize(target.size() + range.size);
    read(range, target.data() + target.size() - range.size);
}

void ByteSource::readFile(ByteRange range, char* target) const {
    for (size_t done = 0; done < range.size;) {
        const ssize_t count =
            pread(descriptor_, target + done, range.size - done, static_cast<off_t>(range.offset + done));
        if (count == 0) failModel("the file was cut short while it was being read");
        if (count < 0 && errno != EINTR) failModel("cannot read the file: {}", systemError());
        if (count > 0) done += static_cast<size_t>(count);
    }
}

void rethrowAt(std::string_view place, Fault blame) {
    const auto [fault, message] = caughtFault();
    fail(fault == Fault::Model || fault == Fault::Input ? blame : fault, fmt::format("{}: {}", place, message));
}

std::string_view recognizeForeignFile(ByteSource& source) {
    std::string head(source.peek(0, 512));
    for (const Magic& magic : kMagics) {
        if (magic.offset < head.size() && head.compare(magic.offset, magic.bytes.size(), magic.bytes) == 0) {
            return magic.kind;
        }
    }
    for (char& letter : head) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    // Text may begin with a byte-order mark.
    head.erase(0, head.find_first_not_of(" \t\r\n\xef\xbb\xbf"));
    if (head.starts_with("<!doctype html") || head.starts_with("<html") || head.starts_with("<head")) {
        return "an HTML page, probably saved in place of a download";
    }
    if (head.starts_with("<?xml")) return "an XML file";
    if (head.starts_with("{\"") || head.starts_with("{\n") || head.starts_with("{\r")) return "a JSON file";
    return {};
}

}  // namespace gyre::engine
