#pragma once

// What the subcommands that run a model share.

#include <gyre/net.hpp>

#include "options.hpp"

namespace gyre::command {

struct NamedTensor {
    std::string name;
    Tensor tensor;
};

/// The timeout counts from this call, and covers all the runs of the Net and its streams together.
Net loadNet(const ModelOptions& model);

std::vector<NamedTensor> readInputs(const std::vector<NamedFile>& files);

}  // namespace gyre::command
