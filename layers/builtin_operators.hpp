#pragma once

#include "core/registry.hpp"

namespace gyre::engine {

const Registry& builtinOperators();

}  // namespace gyre::engine
