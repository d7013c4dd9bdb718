#pragma once

#include <gyre/tensor.hpp>

#include "options.hpp"

#include <map>

namespace gyre::command {

/// Creates the folder, and makes its files named output_N.npy exactly `outputs`, by their numbers. After an error, or
/// a signal such as Ctrl-C, the folder holds what it held before, and the signal then ends the program. It is an error
/// if one of `inputs` is an earlier output that would be removed.
void writeOutputs(const std::string& folder, const std::map<std::size_t, Tensor>& outputs,
                  const std::vector<NamedFile>& inputs);

}  // namespace gyre::command
