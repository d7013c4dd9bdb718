#pragma once

// NumPy's .npz format: a zip archive of .npy files.

#include "common.hpp"

#include <memory>

namespace gyre::command {

/// Reads only the arrays that are asked for.
class NpzReader {
public:
    /// `shownName` stands for the file in messages.
    NpzReader(const std::string& path, std::string shownName);

    /// There is at least one.
    const std::vector<std::string>& names() const { return names_; }
    /// The array of this name, or else the archive's only array.
    Tensor read(const std::string& name) const;

private:
    std::string shownName_;
    std::unique_ptr<void, int (*)(void*)> zip_;
    std::vector<std::string> names_;
    /// For each name, the offset of its entry in the archive's directory.
    std::vector<std::uint64_t> offsets_;
};

/// Writes the arrays uncompressed, as numpy.savez does. Gives 0, or the system's error number.
int writeNpz(const std::string& path, const std::vector<NamedTensor>& arrays);

}  // namespace gyre::command
