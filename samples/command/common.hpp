#pragma once

// What the subcommands that run a model share.

#include <gyre/net.hpp>

#include "options.hpp"

#include <map>

namespace gyre::command {

struct NamedTensor {
    std::string name;
    Tensor tensor;
};

Net loadNet(const ModelOptions& model);

std::vector<NamedTensor> readInputs(const std::vector<NamedFile>& files);

/// Creates the folder, and writes output_N.npy for each number N: all of them or none.
void writeOutputs(const std::string& folder, const std::map<std::size_t, Tensor>& outputs);

}  // namespace gyre::command
