#pragma once

#include <gyre/descriptions.hpp>

#include <string>

namespace gyre {

/// Describes a model even if gyre can't run it.
GYRE_API ModelInfo inspectONNX(const std::string& path);

}  // namespace gyre
