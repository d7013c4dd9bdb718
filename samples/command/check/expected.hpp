#pragma once

#include "common.hpp"

namespace gyre::command {

/// The right values that --expect gives, by the names of outputs or inner tensors. A folder holds output_N.npy or
/// output_N.pb. An archive without NAME= gives each of its arrays, and any other such file the model's only output.
std::map<std::string, Tensor> readExpected(const Net& net, const std::vector<Argument>& files);

}  // namespace gyre::command
