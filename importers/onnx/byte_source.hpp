#pragma once

#include "core/fail.hpp"
#include "core/sizes.hpp"

#include <string>
#include <string_view>

namespace gyre::engine {

struct ByteRange {
    size_t offset = 0;
    size_t size = 0;

    size_t end() const { return offset + size; }
};

/// Random access to a file or to memory. A file is never held whole, nor mapped: a mapping would turn a file that
/// shrinks meanwhile into a crash. Its faults are Model faults that don't name the file: see rethrowAt.
class ByteSource {
public:
    struct File {
        const std::string& path;
    };

    /// The bytes must outlive this.
    explicit ByteSource(std::string_view bytes) : size_(bytes.size()), window_(bytes) {}
    explicit ByteSource(File file);
    ByteSource(const ByteSource&) = delete;
    ByteSource& operator=(const ByteSource&) = delete;
    ~ByteSource();

    size_t size() const { return size_; }

    /// A few bytes from `offset` on, fewer where the source ends. They are valid until the next call.
    std::string_view peek(size_t offset, size_t count);

    /// The range must lie within size().
    void read(ByteRange range, void* target);
    void append(ByteRange range, std::string& target);

private:
    void readFile(ByteRange range, char* target) const;

    int descriptor_ = -1;
    size_t size_ = 0;
    std::string buffer_;
    std::string_view window_;
    size_t windowOffset_ = 0;
};

/// Inside a catch block: throws the fault again as "place: message". Model and Input faults become `blame`.
[[noreturn]] void rethrowAt(std::string_view place, Fault blame);

/// Names a kind of file that is often mistaken for a model or a tensor, as in "an HTML page", with what to do about it.
/// Empty if the first bytes are none of those.
std::string_view recognizeForeignFile(ByteSource& source);

}  // namespace gyre::engine
