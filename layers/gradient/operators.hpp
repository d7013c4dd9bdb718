#pragma once

#include "core/registry.hpp"

namespace gyre::engine {

void registerConvolutionGradients(Registry& registry);
void registerRecurrentGradients(Registry& registry);

/// Refuses a node that asks for that output although it lacks the input whose gradient it is.
void requireInputOfGradient(const NodeReader& node, size_t output, size_t input, std::string_view inputName);

}  // namespace gyre::engine
