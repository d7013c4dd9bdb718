#pragma once

#include "npz.hpp"
#include "plugins.hpp"

#include <cstdio>
#include <memory>

namespace gyre::command {

/// A file, a pipe, or "-" for the standard input. A pipe is copied to a temporary file, since most formats need to
/// seek.
class InputFile {
public:
    enum class Kind { Tensor, Archive, Media };

    explicit InputFile(const std::string& path);

    /// For messages.
    const std::string& name() const { return name_; }
    /// By the name's ending if that is .npy, .npz or .pb, and otherwise by the first bytes.
    Kind kind() const { return kind_; }

    /// From an archive, the array of this name or else the only one.
    Tensor readTensor(const std::string& arrayName) const;
    NpzReader openArchive() const { return {path_, name_}; }
    Media openMedia(int sampleRate) const { return command::openMedia({path_, name_, sampleRate}); }

private:
    using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

    void copyPipe(std::FILE* pipe);

    std::string name_;
    std::string path_;
    Kind kind_ = Kind::Tensor;
    File copy_{nullptr, std::fclose};
};

}  // namespace gyre::command
