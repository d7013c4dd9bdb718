#pragma once

// The operators that rearrange elements, by the file that holds them.

#include "core/registry.hpp"

namespace gyre::engine {

void registerViewLayers(Registry& registry);

}  // namespace gyre::engine
