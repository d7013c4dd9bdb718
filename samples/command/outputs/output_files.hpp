#pragma once

// Writes outputs whole or not at all. After an error, or a signal such as Ctrl-C, the files are as they were before,
// and the signal then ends the program.

#include "common.hpp"

namespace gyre::command {

/// Creates the folder, and makes its files named output_N.npy exactly `outputs`, by their numbers. It is an error if
/// one of `inputs` is an earlier output that would be removed.
void writeFolder(const std::string& folder, const Outputs& outputs, const std::vector<Argument>& inputs);

/// It is an error if writeArchive could plainly not write this file, or would replace one of `inputs`.
void checkArchivePlace(const std::string& path, const std::vector<Argument>& inputs);
void writeArchive(const std::string& path, const std::vector<NamedTensor>& arrays);

}  // namespace gyre::command
