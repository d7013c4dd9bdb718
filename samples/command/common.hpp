#pragma once

// What the subcommands that run a model share.

#include <gyre/net.hpp>

#include "options.hpp"

namespace gyre::command {

struct NamedTensor {
    std::string name;
    Tensor tensor;
};

Net loadNet(const ModelOptions& model);

std::vector<NamedTensor> readInputs(const std::vector<NamedFile>& files);

}  // namespace gyre::command
